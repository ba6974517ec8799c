"""What the axes of values tell: whether they are one sample, or the columns of many."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import NAMES, TOKEN_ROLES
from batchlens.core.values import PLAIN, DeferredRows, Opaque, as_mapping
from batchlens.loaders.source import NoSamplesError

MAX_REPEATED_ENTRIES = 1 << 20

# The axes that one sample's value has, for fields that tell a sample from a stack of them.
_SAMPLE_AXES = {
    **{name: 1 for role in (Role.INPUT, *TOKEN_ROLES, Role.EVENT_TYPE) for name in NAMES[role]},
    "input_features": 2,
    "input_values": 1,
    "pixel_values": 3,
}
_LISTS_OF_A_SAMPLE = (*NAMES[Role.EVENTS], "messages", "conversations")
WHOLE_BATCH = re.compile(r"cu_seq_?lens.*|max_(length|seqlen)_[qk]|.*_encoder_inputs|.*_pool")


def shape_of(value: Any) -> tuple[int, ...] | None:
    """The shape of an array or a tensor, on disk or not."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.kind == "O" else value.shape
    is_array = isinstance(value, DeferredRows) or hasattr(value, "dtype")
    shape = getattr(value, "shape", None) if is_array else None
    return None if shape is None else tuple(shape)


def length_of(value: Any) -> int | None:
    if isinstance(value, str | bytes | Mapping) or shape_of(value) == ():
        return None
    return len(value) if hasattr(value, "__len__") and hasattr(value, "__getitem__") else None


def axes_of(value: Any, depth: int = 0) -> int:
    """How deep lists and arrays go, along their first elements."""
    if (shape := shape_of(value)) is not None:
        return len(shape)
    if (size := length_of(value)) is None or depth > 8:
        return 0
    first = next((item for n in range(min(size, 8)) if (item := value[n]) is not None), None)
    return 1 + axes_of(first, depth + 1)


def is_sample_field(name: Any) -> bool:
    return name in _SAMPLE_AXES or name in _LISTS_OF_A_SAMPLE


def anchor_of(fields: Mapping[Any, Any]) -> tuple[Any, int] | None:
    """A field whose shape in one sample is known, and how many axes it has beyond that."""
    return next(filter(None, map(_own_anchor, nested_mappings(fields))), None)


def nested_mappings(fields: Mapping[Any, Any]) -> Iterator[Mapping[Any, Any]]:
    """It and the dicts within it, depth first. A pickle may hold one dict without end."""
    seen: dict[int, Any] = {}
    waiting: list[Any] = [fields]
    repeats = 0
    while waiting:
        if type(value := waiting.pop()) not in PLAIN and (parts := as_mapping(value)):
            repeats += len(parts) if id(value) in seen else 0
            if repeats > MAX_REPEATED_ENTRIES:
                raise NoSamplesError(
                    f"holds dicts that repeat past the limit of {MAX_REPEATED_ENTRIES:,} entries."
                )
            seen[id(value)] = value
            yield parts
            waiting += reversed(list(parts.values()))


def _own_anchor(fields: Mapping[Any, Any]) -> tuple[Any, int] | None:
    for name, axes in _SAMPLE_AXES.items():
        if length_of(value := fields.get(name)) is not None and not _holds_text(value):
            return value, axes_of(value) - axes
    for name in _LISTS_OF_A_SAMPLE:
        if length_of(value := fields.get(name)) is not None:
            return value, axes_of(value) - 1
    return None


def has_token_rows(content: Any) -> bool:
    """Whether a dict holds the ids of several samples."""
    anchor = anchor_of(as_mapping(content) or {})
    return anchor is not None and anchor[1] > 0 and len(anchor[0]) > 1


def stacked_rows(fields: Mapping[Any, Any]) -> int:
    anchor = anchor_of(fields)
    return len(anchor[0]) if anchor and anchor[1] > 0 and shape_of(anchor[0]) else 0


def rows_in(fields: Mapping[str, Any]) -> int | None:
    """The rows of a dict of columns. None if the dict is one sample."""
    lengths = [length_of(value) for value in fields.values()]
    if set(lengths) == {0}:
        return 0
    if (anchor := anchor_of(fields)) is not None:
        return len(anchor[0]) if anchor[1] > 0 else None
    if not lengths or None in lengths or len(set(lengths)) > 1:
        return None
    deep = any(axes_of(value) > 1 or _holds_text(value) for value in fields.values())
    return lengths[0] if deep else None


def shared_fields(fields: Mapping[str, Any], size: int) -> frozenset[str]:
    """Those that belong to a batch of `size` rows as a whole."""
    return frozenset(
        name
        for name, value in fields.items()
        if WHOLE_BATCH.fullmatch(name) or not _has_rows(value, size)
    )


def is_tuple_of_columns(content: Any) -> bool:
    """`(x, y)`. A DataLoader's default collator gives it as a short list."""
    if not isinstance(content, list | tuple) or len(content) > 8:
        return False
    shapes = [shape_of(part) for part in content]
    if isinstance(content, list) and (None in shapes or max(len(s or ()) for s in shapes) < 2):
        return False
    lengths = {length_of(part) for part in content}
    if isinstance(content, list) and lengths == {1}:  # One tokenizer call for each sample.
        return False
    return len(lengths) == 1 and bool(lengths.pop()) and max(map(axes_of, content)) > 1


def _holds_text(value: Any) -> bool:
    return shape_of(value) is None and len(value) > 0 and isinstance(value[0], str)


def _has_rows(value: Any, size: int) -> bool:
    if not isinstance(value, Opaque) and (parts := as_mapping(value)) is not None:
        return bool(parts) and all(_has_rows(part, size) for part in parts.values())
    return length_of(value) == size
