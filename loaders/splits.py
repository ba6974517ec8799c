"""The kinds of split that formats are built from."""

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

from batchlens.core.block import Cut, Stretch, stacked_block
from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import is_real, leaves, normalise
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Split

_OPEN_PARTS = 16
_HELD_CHUNKS = 4
_FEW_ROWS = 32


def _detached(error: Exception) -> BatchlensError:
    """A copy without the traceback, whose frames would keep the file open."""
    return BatchlensError(
        f"{reason(error)}.", error.hint if isinstance(error, BatchlensError) else ""
    )


class Records(Split):
    """Anything with a length and an index."""

    def __init__(self, records: Any) -> None:
        self._records = records
        self.known = len(records)

    def read(self, index: int) -> Sample:
        return sample_of(index, self._records[index])

    def original(self, index: int) -> Any:
        record = self._records[index] if self.is_stored else None
        return record if isinstance(record, dict) else None


class Computed(Records):
    """A live map-style dataset. Reading it runs the user's code, which may be costly."""

    is_stored = False


class Rows(Split):
    """The rows of stacked columns. If they are a batch, each row knows it."""

    def __init__(self, columns: Batch, is_batch: bool) -> None:
        self._columns = columns
        self._is_batch = is_batch
        self.known = columns.size

    def read(self, index: int) -> Sample:
        row = self._columns.row(index)
        return row if self._is_batch else Sample(index, row.everything, form=row.form)

    def stretch(self, start: int, stop: int, cut: Cut) -> Stretch:
        columns = dict(leaves(self._columns.columns))
        shapes = [getattr(column, "shape", None) for column in columns.values()]
        if self._is_batch or self._columns.shared or None in shapes:
            return super().stretch(start, stop, cut)
        row_bytes = 8 * sum(math.prod(shape[1:]) for shape in shapes if shape)
        stop = min(stop, self.known, start + min(cut.rows, 2 * cut.bytes // (row_bytes + 1) + 1))
        try:
            arrays = {path: normalise(column[start:stop]) for path, column in columns.items()}
        except BatchlensError:
            arrays = {}
        if not arrays or not all(isinstance(a, np.ndarray) and is_real(a) for a in arrays.values()):
            return super().stretch(start, stop, cut)
        block = stacked_block(start, arrays, cut.paths, lambda row: self.read(start + row))
        return Stretch(start, stop, [block])


class Unreadable(Split):
    """A part whose samples cannot even be counted. It takes one index, which shows why."""

    known = 1

    def __init__(self, error: Exception) -> None:
        self._error = _detached(error)

    def read(self, index: int) -> Sample:
        raise _detached(self._error)


class Chunk(NamedTuple):
    """Consecutive records. What `start` and `stop` mean is up to the format."""

    start: int
    stop: int
    rows: int


class Chunked(Split):
    """A file that is indexed a chunk at a time, so that memory does not grow with its rows."""

    def __init__(self) -> None:
        self.complete = False
        self.chunks: list[Chunk] = []
        self._firsts: list[int] = []
        self._scanned = 0
        self._held: dict[Chunk, Any] = {}

    @abstractmethod
    def scan(self, start: int) -> Chunk | None:
        """The chunk after the one that stopped at `start`, which is 0 at first. None at the end."""

    @abstractmethod
    def load(self, chunk: Chunk) -> Any: ...

    def advance(self) -> None:
        try:
            chunk = self.scan(self._scanned)
        except StoreError:
            raise
        except Exception as error:
            self.damage, chunk = _detached(error), None
            self.known += 1
        if chunk is None:
            self.complete = True
            return
        self._scanned = chunk.stop
        if chunk.rows:
            self.chunks.append(chunk)
            self._firsts.append(self.known)
            self.known += chunk.rows

    def locate(self, index: int) -> tuple[Any, int]:
        """The loaded chunk that holds a record, and the record's place in it."""
        if self.damage is not None and index == self.known - 1:
            raise _detached(self.damage)
        number = bisect_right(self._firsts, index) - 1
        chunk = self.chunks[number]
        self._held[chunk] = self._held.pop(chunk) if chunk in self._held else self.load(chunk)
        if len(self._held) > _HELD_CHUNKS:
            del self._held[next(iter(self._held))]
        return self._held[chunk], index - self._firsts[number]


class Chain(Split):
    """Parts end to end. Each is opened when it is reached, and only a few stay open."""

    def __init__(self, openers: Sequence[Callable[[], Split]]) -> None:
        self.complete = not openers
        self.parts = len(openers)
        self._firsts = [0]
        self._counting: Split | None = None
        self._text: set[str] = set()

        @lru_cache(_OPEN_PARTS)
        def part(number: int) -> Split:
            try:
                return openers[number]()
            except StoreError:
                raise
            except Exception as error:
                return Unreadable(error)

        self.part = part

    def advance(self) -> None:
        if self.complete:
            return
        if self._counting is None:
            self._counting = self.part(len(self._firsts) - 1)
            self.class_names = self.class_names or self._counting.class_names
        else:
            self._counting.advance()
        self.known = self._firsts[-1] + self._counting.known
        if self._counting.complete:
            self._counting = None
            self._firsts.append(self.known)
            self.complete = len(self._firsts) > self.parts

    def assume(self, rows: Sequence[int]) -> None:
        """Take each part's count on trust. A part is then opened only to be read."""
        self._firsts, self._counting = [0, *accumulate(rows)], None
        self.known, self.complete = self._firsts[-1], True

    def _locate(self, index: int) -> tuple[Split, int]:
        """The part that holds an index, and that part's first index."""
        number = bisect_right(self._firsts, index) - 1
        counting = self._counting if number == len(self._firsts) - 1 else None
        part, first = counting or self.part(number), self._firsts[number]
        if not part.reaches(index - first):
            raise BatchlensError("Its file has lost rows.", "Open it again (r in the app).")
        return part, first

    def read(self, index: int) -> Sample:
        part, first = self._locate(index)
        if self._text:  # The part may have been opened anew since.
            part.settle_types(self._text)
        return replace(part.read(index - first), index=index)

    def original(self, index: int) -> Any:
        part, first = self._locate(index)
        return part.original(index - first)

    def settle_types(self, text: Collection[str] = ()) -> Collection[str] | None:
        """Text in one shard's column makes it text in all."""
        if not self.parts or self.part(0).settle_types() is None:
            return None
        for number in range(self.parts):
            self._text |= {*text, *(self.part(number).settle_types() or ())}
        return self._text

    def seam(self, index: int, slack: int) -> int:
        following = self._firsts[min(bisect_left(self._firsts, index), len(self._firsts) - 1)]
        if index >= self.known or 0 <= following - index <= slack // 8:
            return max(following, index)
        part, first = self._locate(index)
        return part.seam(index - first, slack) + first

    def stretch(self, start: int, stop: int, cut: Cut) -> Stretch:
        part, first = self._locate(start)
        if part.complete and part.known < _FEW_ROWS:  # Many small parts make one stretch.
            return super().stretch(start, stop, cut._replace(rows=min(cut.rows, 16 * _FEW_ROWS)))
        found = part.stretch(start - first, stop - first, cut).moved(first)
        # A part numbers its samples from 0, also in what it says of them.
        return super().stretch(start, found.stop, cut) if found.failures and first else found
