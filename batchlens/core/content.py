"""What a model would learn from a sample that has no token ids, without its bookkeeping."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from batchlens.core.prose import chat_of, sequence_fields
from batchlens.core.sample import Sample

# Fields that change what a text means, however short their values are.
_CONTENT = re.compile(
    r"system(_prompt)?|tools|functions|history|context|input|title|rejected|choices|options"
    r"|summary|answers?|output|target|response|completion|solution|translation"
    r"|(.+_)?(image|img|audio|video|speech)s?(_.+)?|file_name"
)
_BOOKKEEPING = re.compile(
    r"(.*[_.])?(u?u?id|guid|idx|index|key|hash|source|origin|dataset|split|subset|meta|metadata"
    r"|date|timestamp|at|license)"
)
_DOCUMENTS = (("text",), ("content",), ("sentence",))
_PROSE_WORDS = 4


def content_of(sample: Sample, apart: Collection[str | None]) -> dict[str, Any]:
    """Equal for two samples that differ only in columns such as `id` and `source`."""
    fields = {k: v for k, v in sample.fields.items() if k not in apart and v is not None}
    sequence = sequence_fields(sample)
    if not sequence and not any(map(_is_prose, fields.values())):
        return fields  # In a table, an id may be what is learned.
    rest = {name: value for name, value in fields.items() if name not in sequence}
    kept = {name: v for name, v in rest.items() if _is_content(name.lower(), v, sequence)}
    return {**kept, "": [_said(sample[name]) for name in sequence]}


def _is_content(name: str, value: Any, sequence: tuple[str, ...]) -> bool:
    if _CONTENT.fullmatch(name):
        return True
    if _BOOKKEEPING.fullmatch(name):
        return False
    if sequence in ((), ("prompt",)):  # The answer may be in any field.
        return True
    is_array = isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return is_array or (sequence in _DOCUMENTS and _is_prose(value))


def _is_prose(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(_is_prose, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and len(value.split(None, _PROSE_WORDS)) >= _PROSE_WORDS


def _said(value: Any) -> Any:
    """A turn may have an id of its own too."""
    if (chat := chat_of(value)) is None:
        return value
    return [{k: v for k, v in turn.items() if not _BOOKKEEPING.fullmatch(str(k))} for turn in chat]
