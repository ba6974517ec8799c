"""Where a forecast window repeats the end of its history."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchlens.core.block import Block, BlockColumn
from batchlens.core.values import Array

_FIRST_STEPS = 4
_MAX_LAGS = 8


class Windows(NamedTuple):
    """Rows of one shape. Both arrays are rows by steps by channels."""

    rows: Array
    past: Array
    future: Array

    def only(self, which: Array) -> Windows:
        return Windows(self.rows[which], self.past[which], self.future[which])

    def likely_lags(self) -> list[int]:
        """By how many steps most futures may start too early, going by their first steps."""
        steps = self.past.shape[1]
        matches = np.ones(self.past.shape[:2], np.bool_)
        for step in range(min(_FIRST_STEPS, steps, self.future.shape[1])):
            matches[:, : steps - step] &= (self.past[:, step:] == self.future[:, step, None]).all(2)
        counts = matches.sum(0)
        starts = np.argsort(-counts, kind="stable")[:_MAX_LAGS]
        return [steps - start for start in starts.tolist() if 2 * counts[start] >= len(self.rows)]

    def overlap(self, lag: int) -> Array:
        """The rows whose future starts with their past's last `lag` steps, as far as it goes."""
        shared = min(lag, self.future.shape[1])
        return np.asarray((self.past[:, -lag:][:, :shared] == self.future[:, :shared]).all((1, 2)))

    def repeats(self, lag: int) -> Array:
        """How often each past equals itself `lag` steps earlier, or one step if that is more."""
        lags = {1, lag} - {self.past.shape[1]}
        shares = [(self.past[:, n:] == self.past[:, :-n]).all(2).mean(1) for n in lags]
        return np.asarray(np.maximum.reduce(shares))


def varied_windows(block: Block, past_path: str, future_path: str) -> Iterator[Windows]:
    """The rows whose past is not constant, in groups of one shape."""
    past, future = block.columns[past_path], block.columns[future_path]
    sizes = np.column_stack([past.layout.lengths, future.layout.lengths])
    for size in np.unique(sizes[sizes.min(1) > 0], axis=0):
        rows = np.flatnonzero((sizes == size).all(1))
        sample = block.sample(rows[0])
        shapes = [getattr(sample.get(path), "shape", ()) for path in (past_path, future_path)]
        if not all(shapes):
            continue
        one, other = _stacked(past, rows, shapes[0]), _stacked(future, rows, shapes[1])
        if one.shape[2] != other.shape[2]:  # The channels may come first.
            one, other = one.swapaxes(1, 2), other.swapaxes(1, 2)
        if one.shape[2] == other.shape[2]:
            windows = Windows(rows, one, other).only((one[:, 1:] != one[:, :-1]).any((1, 2)))
            if len(windows.rows):
                yield windows


def _stacked(column: BlockColumn, rows: Array, shape: tuple[int, ...]) -> Array:
    values = column.row(rows[0]) if len(rows) == 1 else column.values
    if 1 < len(rows) < len(column.layout):
        values = np.stack([column.row(row) for row in rows.tolist()])
    return values.reshape(len(rows), shape[0], -1)
