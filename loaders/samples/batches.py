"""What a collator or a DataLoader gave, in whatever form, as a Batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchlens.core.sample import Batch, Sample
from batchlens.core.values import normalise
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.samples.shapes import (
    is_tuple_of_columns,
    known_field,
    length_of,
    shape_of,
    shared_fields,
)
from batchlens.loaders.samples.tuples import positional_names

_MAX_COLUMNS = 8


def batch_of(content: Any, samples: int) -> Batch | None:
    """What a collator returned for this many samples, as a Batch. None if it is not one."""
    if isinstance(content, list | tuple) and content:
        is_columns = isinstance(content, tuple) or is_tuple_of_columns(content)
        if len(content) == samples and not is_columns:  # It returned the samples uncollated.
            return Batch.of([sample_of(row, record) for row, record in enumerate(content)])
    elif shape_of(content):
        content = [content]
    is_unnamed = isinstance(content, list | tuple) and not any(isinstance(p, dict) for p in content)
    if isinstance(content, list | tuple) and content:
        first_row = [normalise(part[0]) if length_of(part) else None for part in content]
        merged: dict[str, Any] = {}
        for name, part in zip(positional_names(first_row), content, strict=True):
            merged |= part if isinstance(part, dict) else {name: part}  # As in `(inputs, labels)`.
        content = merged
    if not isinstance(content, dict):
        return None
    fields = {str(name): normalise(part) for name, part in content.items()}
    field = known_field(fields)
    if field is not None and not field.is_stacked:  # One flat row, with no axis for the batch.
        return Batch.of([Sample(0, fields)])
    size = len(field.value) if field else samples if fields else 0
    return Batch(fields, size, shared_fields(fields, size), form="tuple" if is_unnamed else "dict")


def recorded_batch(content: Any) -> Batch:
    """The batch size of a recorded batch is not stored, so it is taken from the first array."""
    first = next(arrays_of(content), None)
    if isinstance(content, list) and first is not None and len(content) <= _MAX_COLUMNS:
        kinds = {(type(part), getattr(part, "ndim", None)) for part in content}
        if len(kinds) > 1 or getattr(content[0], "ndim", 0) > 1:
            content = tuple(content)  # torch's default collator gives `(x, y)` as a list.
    if isinstance(content, list):
        size = len(content)
    elif first is not None:
        size = len(first)
    elif isinstance(content, dict | tuple):
        parts = content.values() if isinstance(content, dict) else content
        size = next((len(part) for part in parts if isinstance(part, list)), 1)
    else:
        size = 1
    batch = batch_of(content, size) if size else Batch({}, 0)
    return batch or Batch({"value": [content]}, 1)


def arrays_of(content: Any) -> Iterator[Any]:
    if isinstance(content, dict | list | tuple):
        for part in content.values() if isinstance(content, dict) else content:
            yield from arrays_of(part)
    elif isinstance(content, np.ndarray) and content.ndim:
        yield content
