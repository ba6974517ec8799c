"""Telling from shapes whether a value is one sample, or the columns of many."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import ROLE_NAMES, TOKEN_ROLES
from batchlens.core.values import PLAIN_TYPES, DeferredRows, Opaque, as_mapping
from batchlens.loaders.source import NoSamplesError

MAX_REPEATED_ENTRIES = 1 << 20

# For well-known fields: the dimensions in one sample. More mean a stack of samples.
_SAMPLE_NDIM = {
    **{
        name: 1 for role in (Role.INPUT, *TOKEN_ROLES, Role.EVENT_TYPE) for name in ROLE_NAMES[role]
    },
    "input_features": 2,
    "input_values": 1,
    "pixel_values": 3,
}
_LIST_FIELDS = (*ROLE_NAMES[Role.EVENTS], "messages", "conversations")
BATCH_LEVEL_FIELD = re.compile(r"cu_seq_?lens.*|max_(length|seqlen)_[qk]|.*_encoder_inputs|.*_pool")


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


def ndim_of(value: Any, depth: int = 0) -> int:
    """The number of dimensions of nested lists and arrays, going by their first elements."""
    if (shape := shape_of(value)) is not None:
        return len(shape)
    if (size := length_of(value)) is None or depth > 8:
        return 0
    first = next((item for n in range(min(size, 8)) if (item := value[n]) is not None), None)
    return 1 + ndim_of(first, depth + 1)


def is_sample_field(name: Any) -> bool:
    return name in _SAMPLE_NDIM or name in _LIST_FIELDS


class KnownField(NamedTuple):
    """A field such as `input_ids`, whose shape in one sample is known."""

    value: Any
    is_stacked: bool
    """It has more dimensions than one sample's, so it holds several."""


def known_field(fields: Mapping[Any, Any]) -> KnownField | None:
    return next(filter(None, map(_known_field_in, nested_mappings(fields))), None)


def nested_mappings(fields: Mapping[Any, Any]) -> Iterator[Mapping[Any, Any]]:
    """The dict and those nested in it, depth first. A pickle can repeat one dict endlessly."""
    seen: dict[int, Any] = {}
    stack: list[Any] = [fields]
    repeats = 0
    while stack:
        if type(value := stack.pop()) not in PLAIN_TYPES and (parts := as_mapping(value)):
            repeats += len(parts) if id(value) in seen else 0
            if repeats > MAX_REPEATED_ENTRIES:
                raise NoSamplesError(
                    f"holds dicts that repeat past the limit of {MAX_REPEATED_ENTRIES:,} entries."
                )
            seen[id(value)] = value
            yield parts
            stack += reversed(list(parts.values()))


def _known_field_in(fields: Mapping[Any, Any]) -> KnownField | None:
    for name, axes in _SAMPLE_NDIM.items():
        if length_of(value := fields.get(name)) is not None and not _holds_text(value):
            return KnownField(value, ndim_of(value) > axes)
    for name in _LIST_FIELDS:
        if length_of(value := fields.get(name)) is not None:
            return KnownField(value, ndim_of(value) > 1)
    return None


def has_token_rows(content: Any) -> bool:
    """Whether a dict holds the ids of several samples."""
    field = known_field(as_mapping(content) or {})
    return field is not None and field.is_stacked and len(field.value) > 1


def stacked_rows(fields: Mapping[Any, Any]) -> int:
    field = known_field(fields)
    return len(field.value) if field and field.is_stacked and shape_of(field.value) else 0


def column_length(fields: Mapping[str, Any]) -> int | None:
    """The number of rows in a dict of columns. None if the dict is one sample."""
    lengths = [length_of(value) for value in fields.values()]
    if set(lengths) == {0}:
        return 0
    if (field := known_field(fields)) is not None:
        return len(field.value) if field.is_stacked else None
    if not lengths or None in lengths or len(set(lengths)) > 1:
        return None
    deep = any(ndim_of(value) > 1 or _holds_text(value) for value in fields.values())
    return lengths[0] if deep else None


def shared_fields(fields: Mapping[str, Any], size: int) -> frozenset[str]:
    """The fields that belong to the whole batch, and have no value for each row."""
    return frozenset(
        name
        for name, value in fields.items()
        if BATCH_LEVEL_FIELD.fullmatch(name) or not _has_rows(value, size)
    )


def is_tuple_of_columns(content: Any) -> bool:
    """`(x, y)`. A DataLoader's default collator gives it as a short list."""
    if not isinstance(content, list | tuple) or len(content) > 8:
        return False
    tensors = content[:-1] if len(content) > 2 and ndim_of(content[-1]) == 1 else content
    shapes = [shape_of(part) for part in tensors]  # A last column of numbers may be a list.
    if isinstance(content, list) and (None in shapes or max(len(s or ()) for s in shapes) < 2):
        return False
    lengths = {length_of(part) for part in content}
    if isinstance(content, list) and lengths == {1}:  # One tokenizer call for each sample.
        return False
    return len(lengths) == 1 and bool(lengths.pop()) and max(map(ndim_of, content)) > 1


def _holds_text(value: Any) -> bool:
    return shape_of(value) is None and len(value) > 0 and isinstance(value[0], str)


def _has_rows(value: Any, size: int) -> bool:
    if not isinstance(value, Opaque) and (parts := as_mapping(value)) is not None:
        return bool(parts) and all(_has_rows(part, size) for part in parts.values())
    return length_of(value) == size
