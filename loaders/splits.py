"""Ready-made kinds of split. A format picks the one that fits how it stores its samples:

    RecordSplit     a sequence of records that has a length and an index
    ColumnSplit     a dict of equally long columns
    ChunkedSplit    records that must be scanned to be found, such as lines (subclass it)
    ConcatSplit     several splits end to end, such as the shards of a folder

If a record's offset follows from its index, subclass `Split` itself, as `formats/megatron.py` does.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from batchlens.core.block import BlockRange, BlockSpec, stacked_block
from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import is_real, leaves, normalise
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Split, SplitFiles

_OPEN_PARTS = 16
_PARTS_WITH_CACHE = 2
_CACHED_CHUNKS = 4
_SMALL_PART_ROWS = 32


def _without_traceback(error: Exception) -> BatchlensError:
    """A traceback's frames would keep the file open."""
    hint = error.hint if isinstance(error, BatchlensError) else ""
    return BatchlensError(f"{reason(error)}.", hint)


class RecordSplit(Split):
    """`is_stored` is False for a live dataset, whose `__getitem__` runs the user's code."""

    def __init__(self, records: Any, is_stored: bool = True) -> None:
        self._records, self.known, self.is_stored = records, len(records), is_stored

    def read(self, index: int) -> Sample:
        return sample_of(index, self._records[index])

    def original(self, index: int) -> Any:
        record = self._records[index] if self.is_stored else None
        return record if isinstance(record, dict) else None


class ColumnSplit(Split):
    """If the columns are a collated batch, each row keeps a link to that batch."""

    def __init__(self, columns: Batch, is_batch: bool) -> None:
        self._columns, self._is_batch = columns, is_batch
        self.known = columns.size

    def read(self, index: int) -> Sample:
        row = self._columns.row(index)
        return row if self._is_batch else Sample(index, row.everything, form=row.form)

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        columns = dict(leaves(self._columns.columns))
        shapes = [getattr(column, "shape", None) for column in columns.values()]
        if self._is_batch or self._columns.shared or None in shapes:
            return super().read_range(start, stop, spec)
        row_bytes = 8 * sum(math.prod(shape[1:]) for shape in shapes if shape)
        stop = min(stop, self.known, start + min(spec.rows, 2 * spec.bytes // (row_bytes + 1) + 1))
        try:
            arrays = {path: normalise(column[start:stop]) for path, column in columns.items()}
        except BatchlensError:
            arrays = {}
        if not arrays or not all(isinstance(a, np.ndarray) and is_real(a) for a in arrays.values()):
            return super().read_range(start, stop, spec)
        block = stacked_block(start, arrays, spec.paths, lambda row: self.read(start + row))
        return BlockRange(start, stop, [block])


class UnreadableSplit(Split):
    """A file that cannot be opened. It takes one index, and reading that raises the error."""

    known = 1

    def __init__(self, error: Exception) -> None:
        self._error = _without_traceback(error)

    def read(self, index: int) -> Sample:
        raise _without_traceback(self._error)


class Chunk(NamedTuple):
    """Consecutive records. What `start` and `stop` mean is up to the format."""

    start: int
    stop: int
    rows: int


class ChunkedSplit(Split):
    """A file that is indexed a chunk at a time, so that memory does not grow with its rows.

    A subclass writes `find_chunk` and `load_chunk`. If it parses each record only when that is
    read, so that a bad one fails alone, it also writes `read`, with `record_at`.
    """

    def __init__(self) -> None:
        self.complete = False
        self.chunks: list[Chunk] = []
        self._starts: list[int] = []
        self._scanned = 0
        self._cache: LRUCache[Chunk, Any] = LRUCache(_CACHED_CHUNKS)

    @abstractmethod
    def find_chunk(self, start: int) -> Chunk | None:
        """The next chunk, or None at the end. `start` is the previous chunk's `stop`, or 0.

        If it raises, the earlier chunks stay readable, and one more index holds the error.
        """

    @abstractmethod
    def load_chunk(self, chunk: Chunk) -> Any:
        """The chunk's records, as a sequence."""

    def keep_first(self, chunk: Chunk, records: Any) -> Chunk:
        """For a `find_chunk` that has parsed the records anyway: the first are about to be read."""
        if not self.chunks:
            self._cache[chunk] = records
        return chunk

    def advance(self) -> None:
        try:
            chunk = self.find_chunk(self._scanned)
        except StoreError:
            raise
        except Exception as error:
            self.damage, chunk = _without_traceback(error), None
            self.known += 1
        if chunk is None:
            self.complete = True
            return
        self._scanned = chunk.stop
        if chunk.rows:
            self.chunks.append(chunk)
            self._starts.append(self.known)
            self.known += chunk.rows

    def read(self, index: int) -> Sample:
        return sample_of(index, self.record_at(index))

    def rows_of(self, number: int) -> range:
        """The indices of a chunk."""
        return range(self._starts[number], self._starts[number] + self.chunks[number].rows)

    def record_at(self, index: int) -> Any:
        records, position = self.locate(index)
        return records[position]

    def locate(self, index: int) -> tuple[Any, int]:
        """The loaded chunk that holds an index, and the record's position in it."""
        if self.damage is not None and index == self.known - 1:
            raise _without_traceback(self.damage)
        number = bisect_right(self._starts, index) - 1
        chunk = self.chunks[number]
        if chunk not in self._cache:
            self._cache[chunk] = self.load_chunk(chunk)
        return self._cache[chunk], index - self._starts[number]


class ConcatSplit(Split):
    """Parts end to end. Each is opened when it is reached, and only a few stay open."""

    def __init__(
        self, openers: Sequence[Callable[[], Split]], files: SplitFiles | None = None
    ) -> None:
        self.complete, self.files = not openers, files
        self.parts = len(openers)
        self._starts = [0]
        self._counting: Split | None = None
        self._text_fields: set[str] = set()
        self._in_use: dict[int, Split] = {}
        """The parts that were read last, by their first indices."""

        @lru_cache(_OPEN_PARTS)
        def part(number: int) -> Split:
            try:
                return openers[number]()
            except StoreError:
                raise
            except Exception as error:
                return UnreadableSplit(error)

        self.part = part

    def advance(self) -> None:
        if self.complete:
            return
        if self._counting is None:
            self._counting = self.part(len(self._starts) - 1)
            self.class_names = self.class_names or self._counting.class_names
        else:
            self._counting.advance()
        self.known = self._starts[-1] + self._counting.known
        if self._counting.complete:
            self._counting = None
            self._starts.append(self.known)
            self.complete = len(self._starts) > self.parts

    def assume(self, rows: Sequence[int]) -> None:
        """Use counts that were made elsewhere, so that a part is opened only to be read."""
        self._starts, self._counting = [0, *accumulate(rows)], None
        self.known, self.complete = self._starts[-1], True

    def rows_of(self, number: int) -> range:
        """The indices of a part that has been counted."""
        return range(self._starts[number], self._starts[number + 1])

    @property
    def counted_parts(self) -> int:
        return len(self._starts) - 1

    def part_at(self, index: int) -> int:
        return bisect_right(self._starts, index) - 1

    def first_of(self, number: int) -> int:
        return self._starts[number]

    def _locate(self, index: int) -> tuple[Split, int]:
        """The part that holds an index, and that part's first index."""
        number = self.part_at(index)
        counting = self._counting if number == len(self._starts) - 1 else None
        part, first = counting or self.part(number), self._starts[number]
        if not part.reaches(index - first):
            raise BatchlensError(
                "Its file has fewer rows than when it was counted.", "Open it again (r in the app)."
            )
        self._in_use.pop(first, None)
        self._in_use[first] = part
        if len(self._in_use) > _PARTS_WITH_CACHE:
            oldest = self._in_use.pop(next(iter(self._in_use)))
            oldest.release(oldest.known)
        return part, first

    def release(self, before: int) -> None:
        for first, part in self._in_use.items():
            part.release(before - first)
        super().release(before)

    def read(self, index: int) -> Sample:
        part, first = self._locate(index)
        if self._text_fields:  # The part may have been closed and reopened since.
            part.settle_types(self._text_fields)
        return replace(part.read(index - first), index=index)

    def original(self, index: int) -> Any:
        part, first = self._locate(index)
        return part.original(index - first)

    def settle_types(self, text: Collection[str] = ()) -> Collection[str] | None:
        """Text in one shard's column makes it text in all."""
        if not self.parts or self.part(0).settle_types() is None:
            return None
        for number in range(self.parts):
            self._text_fields |= {*text, *(self.part(number).settle_types() or ())}
        return self._text_fields

    def boundary_near(self, index: int, slack: int) -> int:
        following = self._starts[min(bisect_left(self._starts, index), len(self._starts) - 1)]
        if index >= self.known or 0 <= following - index <= slack // 8:
            return max(following, index)
        part, first = self._locate(index)
        return part.boundary_near(index - first, slack) + first

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        part, first = self._locate(start)
        if part.complete and part.known < _SMALL_PART_ROWS:  # Many small parts make one range.
            spec = spec._replace(rows=min(spec.rows, 16 * _SMALL_PART_ROWS))
            return super().read_range(start, stop, spec)
        block_range = part.read_range(start - first, stop - first, spec).moved(first)
        # A part's error messages count samples from 0, so read failed ones again here.
        if block_range.failures and first:
            return super().read_range(start, block_range.stop, spec)
        return block_range


class Shards:
    """Counts a split's shards one by one, so that a cluster's workers can share that work."""

    def __init__(self, split: Split) -> None:
        self.split = split

    def __len__(self) -> int:
        """0 for a split that is not made of shards."""
        return self.split.parts if isinstance(self.split, ConcatSplit) else 0

    def _concatenated(self, is_expected: bool) -> ConcatSplit:
        if not is_expected or not isinstance(self.split, ConcatSplit):
            raise BatchlensError("The number of shards has changed since the split was opened.")
        return self.split

    def rows(self, number: int) -> int:
        rows = self._concatenated(number < len(self)).part(number).count()
        self.split.release(0)
        return rows

    def assume(self, rows: Sequence[int]) -> None:
        self._concatenated(len(rows) == len(self)).assume(rows)
