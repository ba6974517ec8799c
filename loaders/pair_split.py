"""Saved `[2B, L]` batches, with one index for each pair."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from batchlens.core.errors import SampleError
from batchlens.core.sample import Sample
from batchlens.core.stacked_pairs import pair_batch
from batchlens.loaders.source import Split

if TYPE_CHECKING:
    from batchlens.runs.format.folder import Origin

_CACHED_BATCHES = 4


@dataclass(frozen=True, eq=False)
class _SavedPair(Sample):
    pairs: range = range(0)

    @property
    def batch_indices(self) -> range:
        return self.pairs


class PairSplit(Split):
    """It counts batch by batch. A row that cannot be read takes an index, and raises there."""

    def __init__(self, rows: Split) -> None:
        self._rows, self._pair_batch = rows, lru_cache(_CACHED_BATCHES)(pair_batch)
        self.is_stored, self.store = rows.is_stored, rows.store
        self.server_error, self.complete = rows.server_error, False
        self._first_rows, self._first_pairs = [0], [0]
        """Of each batch that has been counted, and of the next one."""
        self.advance()

    def advance(self) -> None:
        if self._rows.reaches(first := self._first_rows[-1]):
            try:
                batch = self._rows.sample(first).batch
            except SampleError:
                batch = None
            size = batch.size if batch else 1
            self._first_rows.append(first + size)
            self._first_pairs.append(self.known + (size + 1) // 2)
            self.known = self._first_pairs[-1]
        self.damage = self._rows.damage
        self.complete = self._rows.complete and self._first_rows[-1] >= self._rows.known

    def _row_of(self, index: int) -> int:
        """A row of the pair's batch. It is twice as far into the batch as the pair is."""
        number = bisect_right(self._first_pairs, index) - 1
        return self._first_rows[number] + 2 * (index - self._first_pairs[number])

    def _pair_at(self, first_row: int) -> int:
        """The index of the first pair of the batch that starts at this row."""
        while self._first_rows[-1] < first_row and not self.complete:
            self.advance()
        return self._first_pairs[bisect_left(self._first_rows, first_row)]

    def read(self, index: int) -> Sample:
        row = self._rows.read(self._row_of(index))
        pair, saved = self._pair_batch(row.batch).row(row.row // 2), row.batch_indices
        assert saved is not None
        pairs = range(self._pair_at(saved.start), self._pair_at(saved.stop))
        return _SavedPair(index, pair.fields, pair.batch, pair.row, pairs=pairs)

    def origin(self, index: int) -> Origin | None:
        origin = self._rows.origin(self._row_of(index))
        return origin and origin._replace(row=origin.row // 2)

    def epoch_of(self, index: int) -> object:
        return self._rows.epoch_of(self._row_of(index))

    def release(self, before: int) -> None:
        self._rows.release(self._row_of(before))
