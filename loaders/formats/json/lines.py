"""JSON Lines, and the indexed records that it shares with long JSON arrays."""

from __future__ import annotations

import io
import json
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.files import strict_json
from batchlens.files.cache import Shelf
from batchlens.files.text import without_bom
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.json.scan import WINDOW, next_content
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, ChunkedSplit

MAX_RECORD_BYTES = 256 << 20
_CACHED_FROM_BYTES = 32 << 20
_INDEXES = Shelf("indexes", version=2)


def why_invalid(error: ValueError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"byte {error.start} is not UTF-8"
    if isinstance(error, json.JSONDecodeError):
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        return f"{error.msg.removesuffix(' at')} at {line}column {error.colno}"
    return reason(error)


def _cached_index(key: object) -> Iterator[Chunk] | None:
    try:
        return iter([Chunk(*map(int, chunk)) for chunk in _INDEXES.get(key)])
    except (TypeError, ValueError):
        return None


class JsonRecords(ChunkedSplit):
    """Records in byte ranges of a file. The index of a large file is kept in the cache."""

    def __init__(self, file: DataFile, start: int) -> None:
        self.file, self.start, size = file, start, file.stored.size
        self._key = [type(self).__name__, str(file.path.absolute()), size, file.version, start]
        self._is_large = size >= _CACHED_FROM_BYTES
        self._cached = _cached_index(self._key) if self._is_large else None
        super().__init__()

    @abstractmethod
    def index(self, start: int) -> Chunk | None:
        """As `scan`, from the file itself."""

    @abstractmethod
    def cut(self, chunk: Chunk) -> list[bytes]: ...

    def find_chunk(self, start: int) -> Chunk | None:
        if self._cached is not None:
            return next(self._cached, None)
        chunk = self.index(start)
        if chunk is None and self._is_large:
            _INDEXES.put(self._key, self.chunks)
        return chunk

    def load_chunk(self, chunk: Chunk) -> list[bytes]:
        if chunk.stop - chunk.start > MAX_RECORD_BYTES + WINDOW:
            raise BatchlensError(
                f"Its record in {self.file.path} is over the limit of {MAX_RECORD_BYTES >> 20} MB."
            )
        return self.cut(chunk)

    def parsed(self, index: int) -> Any:
        records, place = self.locate(index)
        try:
            return strict_json.parse(records[place])
        except ValueError as error:
            raise BatchlensError(
                f"Its record in {self.file.path} is not valid JSON: {why_invalid(error)}.",
                f"It starts with {records[place].strip()[:40].decode(errors='replace')!r}.",
            ) from error

    def read(self, index: int) -> Sample:
        return sample_of(index, self.parsed(index))

    def original(self, index: int) -> bytes:
        records, place = self.locate(index)
        return bytes(records[place])


def _lines(raw: bytes) -> list[bytes]:
    """Joined files carry a byte order mark in the middle. Blank lines take no index."""
    lines = raw.splitlines() if b"\r" in raw else io.BytesIO(raw)  # Twice as fast as `split`.
    bare = (without_bom(line.removesuffix(b"\n")) for line in lines)
    return [line for line in bare if line and not line.isspace()]


def line_end(file: DataFile, start: int, limit: int) -> int:
    """The offset of the first line break from `start` on, else the end of the file or `limit`."""
    while start < limit and (raw := file.read(start, min(start + (WINDOW >> 3), limit))):
        if breaks := [at for at in (raw.find(b"\n"), raw.find(b"\r")) if at >= 0]:
            return start + min(breaks)
        start += len(raw)
    return start


class JsonLines(JsonRecords):
    def index(self, start: int) -> Chunk | None:
        if not (raw := self.file.read(start, start + WINDOW)):
            return None
        # What is unpacked may have no end in sight, so the search for a record must have one.
        packed, last = self.file is not self.file.stored, self.chunks[-1].stop if self.chunks else 0
        limit = last + MAX_RECORD_BYTES if packed else self.file.size
        if whole := max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1:
            stop = start + whole
        else:  # The last line, or one longer than the window.
            stop = line_end(self.file, start, limit)
        if packed and stop >= limit:
            raise BatchlensError(
                f"{self.file.path} unpacks to over {MAX_RECORD_BYTES >> 20} MB without a record."
            )
        if stop - start <= len(raw):
            return Chunk(start, stop, 0 if raw.isspace() else len(_lines(raw[: stop - start])))
        return Chunk(start, stop, int(next_content(self.file, start)[0] < stop))

    def cut(self, chunk: Chunk) -> list[bytes]:
        return _lines(self.file.read(chunk.start, chunk.stop))


def open_file(file: DataFile, stage: Stage | None) -> Source:
    return Source.of("jsonl", JsonLines(file, 0))
