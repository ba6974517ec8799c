"""Summaries of a field's values that add up, so that a scan can make them block by block."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchlens.core.values import Array

MAX_DISTINCT = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Frequencies:
    counts: Counter[Any] | None = None
    """None for free text, and for more than `MAX_DISTINCT` values, so that memory is bounded."""

    @classmethod
    def of(cls, counts: Counter[Any]) -> Frequencies:
        return cls(counts if len(counts) <= MAX_DISTINCT else None)

    def __add__(self, other: Frequencies) -> Frequencies:
        if self.counts is None or other.counts is None:
            return Frequencies()
        return Frequencies.of(self.counts + other.counts)


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """Each array has an entry for each column, about its finite values."""

    rows: int
    counts: Array
    means: Array
    squares: Array
    """The sum of the squared distances from the mean."""
    lows: Array
    highs: Array

    @classmethod
    def of(cls, matrix: Array) -> Moments:
        values = np.asarray(matrix).astype(np.float64)
        finite = np.isfinite(values)
        counts = finite.sum(0)
        with np.errstate(all="ignore"):
            means = values.sum(0, where=finite) / np.maximum(counts, 1)
            squares = np.square(values - means).sum(0, where=finite)
        lows = values.min(0, initial=np.inf, where=finite)
        highs = values.max(0, initial=-np.inf, where=finite)
        return cls(len(values), counts, means, squares, lows, highs)

    def __add__(self, other: Moments) -> Moments:
        counts = self.counts + other.counts
        with np.errstate(all="ignore"):
            gaps, shares = other.means - self.means, other.counts / np.maximum(counts, 1)
            means = self.means + gaps * shares
            squares = self.squares + other.squares + gaps * gaps * self.counts * shares
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return Moments(self.rows + other.rows, counts, means, squares, lows, highs)
