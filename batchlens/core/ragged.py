"""Rows of any length, stored end to end in one flat array, as Arrow stores lists.

An *offset* is an index into that flat array. A *position* counts from the start of a row.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from batchlens.core.values import Array

NO_OFFSETS: Array = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """Half-open ranges of offsets, in order. None crosses from one row to the next."""

    starts: Array
    stops: Array
    rows: Array = field(default_factory=lambda: NO_OFFSETS)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Array) -> Runs:
        return Runs(self.starts[which], self.stops[which], self.rows[which])

    def overlap(self, starts: Array, stops: Array) -> Array:
        """How many offsets of each of these ranges lie inside a run."""
        if not len(self):
            return np.zeros(np.shape(starts), np.int64)
        totals = np.append(0, np.cumsum(self.stops - self.starts))

        def count_below(limits: Array) -> Array:
            begun = np.searchsorted(self.starts, limits)
            excess = np.maximum(np.append(0, self.stops)[begun] - limits, 0)
            return np.asarray(totals[begun] - excess)

        return count_below(stops) - count_below(starts)


@dataclass(frozen=True, eq=False, repr=False)
class RowLayout:
    """Where the rows lie in the flat array."""

    offsets: Array
    """Where each row starts, from 0, and where the last one ends."""

    @classmethod
    def of(cls, lengths: Sequence[int] | Array) -> RowLayout:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def total(self) -> int:
        return int(self.offsets[-1])

    @property
    def starts(self) -> Array:
        return self.offsets[:-1]

    @property
    def stops(self) -> Array:
        return self.offsets[1:]

    @cached_property
    def lengths(self) -> Array:
        return self.stops - self.starts

    def span(self, row: int) -> slice:
        return slice(self.offsets[row], self.offsets[row + 1])

    def rows_of(self, offsets: Array) -> Array:
        if self._common_length:
            return np.asarray(np.minimum(offsets // self._common_length, len(self)))
        return np.searchsorted(self.offsets, offsets, side="right") - 1

    def locate(self, offsets: Array) -> tuple[Array, Array]:
        """The row of each offset, and its position in that row."""
        rows = self.rows_of(offsets)
        return rows, offsets - self.offsets[rows]

    @cached_property
    def _common_length(self) -> int:
        """0 unless all rows have the same length."""
        lengths = self.lengths
        return int(lengths[0]) if len(lengths) > 1 and (lengths == lengths[0]).all() else 0

    def runs(self, flags: Array) -> Runs:
        """The runs of True, split at the ends of rows."""
        is_edge = np.empty(len(flags) + 1, np.bool_)
        np.not_equal(flags[1:], flags[:-1], out=is_edge[1:-1])
        is_edge[self.offsets] = True
        edges = np.flatnonzero(is_edge)
        is_set = flags[edges[:-1]]
        starts = edges[:-1][is_set]
        return Runs(starts, edges[1:][is_set], self.rows_of(starts))

    def count_in_runs(self, runs: Runs) -> Array:
        """For each row, the total length of its runs."""
        return np.bincount(runs.rows, runs.stops - runs.starts, len(self)).astype(np.int64)

    def count(self, offsets: Array) -> Array:
        """For each row, how many of these sorted offsets it holds."""
        return np.diff(np.searchsorted(offsets, self.offsets))

    def first_in_each_row(self, flags: Array) -> Array:
        """The offset of the first True of each row that has one."""
        if not flags.any():
            return NO_OFFSETS
        runs = self.runs(flags)
        return runs.starts[first_of_group(runs.rows)]


def runs(flags: Array) -> tuple[Array, Array]:
    """The starts and stops of the runs of True in a single row."""
    found = RowLayout.of([len(flags)]).runs(flags)
    return found.starts, found.stops


def first_of_group(groups: Array) -> Array:
    """Which entries are the first of their group. Equal entries must be adjacent."""
    first = np.ones(len(groups), np.bool_)
    np.not_equal(groups[1:], groups[:-1], out=first[1:])
    return first


def last_of_group(groups: Array) -> Array:
    """Which entries are the last of their group."""
    return first_of_group(groups[::-1])[::-1]


def is_in(values: Array, wanted: Collection[int]) -> Array:
    """Like `np.isin`, but faster for a handful of wanted values."""
    flags = (values == each for each in wanted)
    return reduce(np.logical_or, flags) if wanted else np.zeros(values.shape, np.bool_)


def common_prefix(one: Array, other: Array) -> int:
    """How many leading values two rows share."""
    length = min(len(one), len(other))
    return int(np.append(one[:length] != other[:length], True).argmax())
