"""The fields of an untokenized sample that a model would learn from, for finding duplicates."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from batchlens.core.reading.raw_text import chat_of, sequence_fields
from batchlens.core.sample import Sample
from batchlens.loaders.samples.record import is_sentence

# Fields that change what a text means, however short their values are.
_CONTENT_NAME = re.compile(
    r"system(_prompt)?|tools|functions|history|context|input|title|choices|options"
    r"|rejected(_messages)?|chat_template_kwargs|summary|answers?|output|target|response|completion|solution|translation|caption"
    r"|(.+_)?(image|img|audio|video|speech|path|file)s?(_.+)?"
)
BOOKKEEPING_NAME = re.compile(
    r"(.*[_.])?([a-z]?u?id|guid|idx|index|key|hash|url|source|origin|dataset|split|subset|date"
    r"|timestamp|at|license|no|row)"
)
MEDIA_FILE = re.compile(r"\.(jpe?g|png|gif|webp|wav|flac|mp3|ogg|mp4|webm)($|\?)", re.IGNORECASE)


def content_of(sample: Sample, excluded: Collection[str | None]) -> dict[str, Any]:
    """Equal for two samples that differ only in columns such as `id` and `source`."""
    fields = {k: v for k, v in sample.fields.items() if k not in excluded and v is not None}
    sequence = sequence_fields(sample)
    if not sequence and not any(map(_is_prose, fields.values())):
        return fields  # In a table, an id may be what is learned.
    texts = [_without_turn_ids(sample[name]) for name in sequence]
    is_labelled = any(name in excluded and not name.startswith("__") for name in sample.fields)
    # Beside a chat, a pair or a plain document, trainers read no other short column.
    is_self_contained = (
        any(isinstance(part, list) for part in texts)
        or sequence[-1:] in (("chosen",), ("completion",))
        or (sequence in (("text",), ("content",)) and not is_labelled)
    )
    rest = {name: value for name, value in fields.items() if name not in sequence}
    kept = {k: v for k, v in rest.items() if _is_content(k, v, fields, is_self_contained)}
    return {**{name: _without_ids(name, value) for name, value in kept.items()}, "": texts}


def _without_ids(name: str, value: Any) -> Any:
    """verl's `extra_info` holds the row's index beside its question."""
    if not isinstance(value, Mapping) or _CONTENT_NAME.fullmatch(name):
        return value
    return {k: v for k, v in value.items() if _is_content(str(k), v, value, False)}


def _is_content(name: str, value: Any, fields: Collection[str], is_self_contained: bool) -> bool:
    """True when in doubt, since a false duplicate would get a good row dropped."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if name in ("meta", "metadata"):
        return False
    is_array = isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if is_array or _is_prose(value) or _CONTENT_NAME.fullmatch(name):
        return True
    if isinstance(value, str) and MEDIA_FILE.search(value):
        return True
    if (name == "source" and "target" in fields) or (name == "url" and "caption" in fields):
        return True
    return not (is_self_contained or BOOKKEEPING_NAME.fullmatch(name))


def _is_prose(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(_is_prose, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and is_sentence(value)


def _without_turn_ids(value: Any) -> Any:
    if (chat := chat_of(value)) is None:
        return value
    return [
        {k: v for k, v in turn.items() if not BOOKKEEPING_NAME.fullmatch(str(k))} for turn in chat
    ]
