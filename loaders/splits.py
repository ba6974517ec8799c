"""The kinds of split that formats are built from."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Batch, Sample
from batchlens.loaders.record import sample_of
from batchlens.loaders.source import Split

_OPEN_PARTS = 16
_HELD_CHUNKS = 4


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


class Rows(Split):
    """The rows of stacked columns. If they are a batch, each row knows it."""

    def __init__(self, columns: Batch, is_batch: bool) -> None:
        self._columns = columns
        self._is_batch = is_batch
        self.known = columns.size

    def read(self, index: int) -> Sample:
        row = self._columns.row(index)
        return row if self._is_batch else Sample(index, row.everything)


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
        self._parts = len(openers)
        self._firsts = [0]
        self._counting: Split | None = None

        @lru_cache(_OPEN_PARTS)
        def part(number: int) -> Split:
            try:
                return openers[number]()
            except Exception as error:
                return Unreadable(error)

        self._part = part

    def advance(self) -> None:
        if self.complete:
            return
        if self._counting is None:
            self._counting = self._part(len(self._firsts) - 1)
            self.class_names = self.class_names or self._counting.class_names
        else:
            self._counting.advance()
        self.known = self._firsts[-1] + self._counting.known
        if self._counting.complete:
            self._counting = None
            self._firsts.append(self.known)
            self.complete = len(self._firsts) > self._parts

    def read(self, index: int) -> Sample:
        number = bisect_right(self._firsts, index) - 1
        counting = self._counting if number == len(self._firsts) - 1 else None
        part, within = counting or self._part(number), index - self._firsts[number]
        if not part.reaches(within):
            raise BatchlensError("Its file has lost rows.", "Open it again (r in the app).")
        return replace(part.read(within), index=index)
