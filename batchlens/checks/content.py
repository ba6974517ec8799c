"""What a model would learn from a sample that has no token ids, without its bookkeeping."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from batchlens.core.reading.raw_text import chat_of, sequence_fields
from batchlens.core.sample import Sample

# Fields that change what a text means, however short their values are.
_CONTENT = re.compile(
    r"system(_prompt)?|tools|functions|history|context|input|title|rejected|choices|options"
    r"|summary|answers?|output|target|response|completion|solution|translation|caption"
    r"|(.+_)?(image|img|audio|video|speech|path|file)s?(_.+)?"
)
_BOOKKEEPING = re.compile(
    r"(.*[_.])?([a-z]?u?id|guid|idx|index|key|hash|url|source|origin|dataset|split|subset|date"
    r"|timestamp|at|license|no|row)"
)
_MEDIA_FILE = re.compile(r"\.(jpe?g|png|gif|webp|wav|flac|mp3|ogg|mp4|webm)($|\?)", re.IGNORECASE)
_METADATA = ("meta", "metadata")
_PROSE_WORDS = 4


def content_of(sample: Sample, apart: Collection[str | None]) -> dict[str, Any]:
    """Equal for two samples that differ only in columns such as `id` and `source`."""
    fields = {k: v for k, v in sample.fields.items() if k not in apart and v is not None}
    sequence = sequence_fields(sample)
    if not sequence and not any(map(_is_prose, fields.values())):
        return fields  # In a table, an id may be what is learned.
    said = [_said(sample[name]) for name in sequence]
    is_labelled = any(name in apart and not name.startswith("__") for name in sample.fields)
    # Of a chat, a pair or a plain document, trainers use no other short column.
    is_whole = (
        any(isinstance(part, list) for part in said)
        or sequence[-1:] in (("chosen",), ("completion",))
        or (sequence in (("text",), ("content",)) and not is_labelled)
    )
    rest = ((name, value) for name, value in fields.items() if name not in sequence)
    kept = {name: value for name, value in rest if _is_content(name, value, fields, is_whole)}
    return {**kept, "": said}


def _is_content(name: str, value: Any, fields: Collection[str], is_whole: bool) -> bool:
    """In doubt it is, since a false finding would have good rows dropped."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if name in _METADATA:
        return False
    is_array = isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if is_array or _is_prose(value) or _CONTENT.fullmatch(name):
        return True
    if isinstance(value, str) and _MEDIA_FILE.search(value):
        return True
    if (name == "source" and "target" in fields) or (name == "url" and "caption" in fields):
        return True
    return not (is_whole or _BOOKKEEPING.fullmatch(name))


def _is_prose(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(_is_prose, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and len(value.split(None, _PROSE_WORDS)) >= _PROSE_WORDS


def _said(value: Any) -> Any:
    """A turn may have an id of its own too."""
    if (chat := chat_of(value)) is None:
        return value
    return [{k: v for k, v in turn.items() if not _BOOKKEEPING.fullmatch(str(k))} for turn in chat]
