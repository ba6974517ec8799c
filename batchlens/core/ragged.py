"""Rows of any length, laid end to end. A place counts through all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from batchlens.core.values import Array

NOWHERE: Array = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Runs:
    """Half-open stretches of places, in order. None crosses from one row to the next."""

    starts: Array
    stops: Array
    rows: Array = field(default_factory=lambda: NOWHERE)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: Array) -> Runs:
        return Runs(self.starts[which], self.stops[which], self.rows[which])

    @cached_property
    def _before(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.stops - self.starts)])

    def covered(self, starts: Array, stops: Array) -> Array:
        """How many places of each of these stretches the runs cover."""

        if not len(self):
            return np.zeros(np.shape(starts), np.int64)

        def up_to(limits: Array) -> Array:
            begun = np.searchsorted(self.starts, limits)
            unreached = np.maximum(np.append(0, self.stops)[begun] - limits, 0)
            return np.asarray(self._before[begun] - unreached)

        return np.asarray(up_to(stops) - up_to(starts))


@dataclass(frozen=True, eq=False)
class Layout:
    offsets: Array
    """Where each row starts, from 0, and where the last one ends."""

    @classmethod
    def of(cls, lengths: Sequence[int] | Array) -> Layout:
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
        return np.asarray(self.stops - self.starts)

    def span(self, row: int) -> slice:
        return slice(self.offsets[row], self.offsets[row + 1])

    def rows_of(self, places: Array) -> Array:
        if self._width:
            return np.asarray(np.minimum(places // self._width, len(self)))
        return np.searchsorted(self.offsets, places, side="right") - 1

    @cached_property
    def _width(self) -> int:
        """That of all rows, if they are alike."""
        lengths = self.lengths
        return int(lengths[0]) if len(lengths) > 1 and (lengths == lengths[0]).all() else 0

    def runs(self, flags: Array) -> Runs:
        cut = np.empty(len(flags) + 1, np.bool_)
        np.not_equal(flags[1:], flags[:-1], out=cut[1:-1])
        cut[self.offsets] = True
        cuts = np.flatnonzero(cut)
        on = flags[cuts[:-1]]
        starts = cuts[:-1][on]
        return Runs(starts, cuts[1:][on], self.rows_of(starts))

    def covered(self, runs: Runs) -> Array:
        """How many places of each row these runs cover."""
        sizes = runs.stops - runs.starts
        return np.bincount(runs.rows, sizes, len(self)).astype(np.int64)

    def count(self, places: Array) -> Array:
        """How many of these sorted places each row has."""
        return np.diff(np.searchsorted(places, self.offsets))

    def firsts(self, flags: Array) -> Array:
        """The first place of each row where a flag is set."""
        if not flags.any():
            return NOWHERE
        runs = self.runs(flags)
        return np.asarray(runs.starts[leading(runs.rows)])


def leading(groups: Array) -> Array:
    """Which entries are the first of their group. Equal entries must stand together."""
    first = np.ones(len(groups), np.bool_)
    np.not_equal(groups[1:], groups[:-1], out=first[1:])
    return first


def trailing(groups: Array) -> Array:
    return leading(groups[::-1])[::-1]


def among(values: Array, wanted: frozenset[int] | Sequence[int]) -> Array:
    """As `np.isin`, which is slower for a handful."""
    flags = (values == each for each in wanted)
    return reduce(np.logical_or, flags) if wanted else np.zeros(values.shape, np.bool_)
