"""Samples and batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from batchlens.core.values import (
    DeferredRows,
    as_mapping,
    is_torch_tensor,
    lookup,
    normalise,
    stack,
)


class _Absent:
    def __repr__(self) -> str:
        return "absent"


ABSENT = _Absent()
"""Stands in a batch's column for a sample that lacks the field. None would be a value."""


@dataclass(frozen=True, eq=False, repr=False)
class Sample(Mapping[str, Any]):
    """An index and named fields. `sample["meta.id"]` reaches nested ones.

    A row of a saved batch knows that batch, and reaches its whole-batch fields by name too.
    """

    index: int
    fields: Mapping[str, Any]
    batch: Batch | None = None
    row: int = 0
    form: Literal["dict", "tuple", "value"] = "dict"
    """How it was stored. batchlens names the fields of a tuple or of a bare value."""

    def __getitem__(self, path: str) -> Any:
        return lookup(self.everything, path)

    def __iter__(self) -> Iterator[str]:
        return iter(self.everything)

    def __len__(self) -> int:
        return len(self.everything)

    def __repr__(self) -> str:
        return f"Sample({self.index}, {dict(self.fields)!r})"

    @cached_property
    def everything(self) -> Mapping[str, Any]:
        """The sample's own fields, then those of its whole batch."""
        return {**self.fields, **self.batch.shared_fields} if self.batch else self.fields

    @property
    def batch_indices(self) -> range | None:
        """The indices of the saved batch that this sample is a row of."""
        if self.batch is None:
            return None
        first = self.index - self.row
        return range(first, first + self.batch.size)


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Columns whose first axis is the batch, and `shared` ones that belong to all of it.

    A column may still be on disk: `row` and `take` fetch only the rows that they need.
    """

    columns: Mapping[str, Any]
    size: int
    shared: frozenset[str] = frozenset()
    collated: bool = True
    raw_events: Sequence[Any] | None = None
    """For each row, the events that the collator made it from."""
    sources: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    """By row, a `Reading` of each sample that the collator made it from."""
    form: Literal["dict", "tuple"] = "dict"
    """The `Sample.form` of its rows."""

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Batch:
        """The samples' own batch if they are rows of one, else a ragged list for each field."""
        origin = samples[0].batch
        if origin is not None and all(sample.batch is origin for sample in samples):
            return origin.take([sample.row for sample in samples])
        return cls.ragged(samples)

    @classmethod
    def ragged(cls, samples: Sequence[Sample]) -> Batch:
        names = dict.fromkeys(name for sample in samples for name in sample)
        columns = {name: [s.everything.get(name, ABSENT) for s in samples] for name in names}
        return cls(columns, len(samples), collated=False)

    @property
    def as_stored(self) -> Batch:
        """With the rows that the model gets. A batch of pairs has two for each of its own."""
        return self

    @cached_property
    def shared_fields(self) -> dict[str, Any]:
        return {name: normalise(v) for name, v in self.columns.items() if name in self.shared}

    def row(self, row: int, index: int | None = None) -> Sample:
        cells = {name: _cell(v, row) for name, v in self.columns.items() if name not in self.shared}
        fields = {name: cell for name, cell in cells.items() if cell is not ABSENT}
        return Sample(row if index is None else index, fields, self, row, self.form)

    def take(self, rows: Sequence[int]) -> Batch:
        """These rows, in this order and in memory, with the whole-batch fields unchanged."""
        columns = {
            name: self.shared_fields[name] if name in self.shared else _cells(column, rows)
            for name, column in self.columns.items()
        }
        raw = self.raw_events and [self.raw_events[row] for row in rows]
        return Batch(columns, len(rows), self.shared, self.collated, raw, form=self.form)


def _cell(column: Any, row: int) -> Any:
    if (parts := as_mapping(column)) is not None:
        return {name: _cell(part, row) for name, part in parts.items()}
    # The ellipsis keeps one element of a vector an array, with its dtype and its container type.
    return normalise(column[row, ...] if isinstance(column, np.ndarray) else column[row])


def _cells(column: Any, rows: Sequence[int]) -> Any:
    if (parts := as_mapping(column)) is not None:
        return {name: _cells(part, rows) for name, part in parts.items()}
    if isinstance(column, np.ndarray) or is_torch_tensor(column):
        return normalise(column[list(rows)])
    cells = [_cell(column, row) for row in rows]
    if isinstance(column, DeferredRows) and (stacked := stack(cells)) is not None:
        return stacked.view(type(cells[0]))
    return cells
