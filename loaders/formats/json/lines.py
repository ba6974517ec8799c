"""JSON Lines, and the indexed records that it shares with long JSON arrays."""

from __future__ import annotations

import io
import json
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import accumulate, pairwise
from typing import Any

from batchlens.core.block import BlockRange, BlockSpec
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.files import strict_json
from batchlens.files.cache import DiskCache
from batchlens.files.text import without_bom
from batchlens.loaders.file import DataFile
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, ChunkedSplit

MAX_RECORD_BYTES = 256 << 20
_CACHED_FROM_BYTES = 32 << 20
_INDEXES = DiskCache("indexes", version=2)
WINDOW = 1 << 20
_MAX_BLANK_BYTES = 64 << 20
_HAS_SIMDJSON = find_spec("simdjson") is not None  # It has no wheels for the newest Python.


def json_error_text(error: ValueError) -> str:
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
    def index_chunk(self, start: int) -> Chunk | None:
        """`find_chunk`, without the cache."""

    @abstractmethod
    def split_records(self, chunk: Chunk) -> list[bytes]: ...

    def find_chunk(self, start: int) -> Chunk | None:
        if self._cached is not None:
            return next(self._cached, None)
        chunk = self.index_chunk(start)
        if chunk is None and self._is_large:
            _INDEXES.put(self._key, self.chunks)
        return chunk

    def load_chunk(self, chunk: Chunk) -> list[bytes]:
        if chunk.stop - chunk.start > MAX_RECORD_BYTES + WINDOW:
            raise BatchlensError(
                f"Its record in {self.file.path} is over the limit of {MAX_RECORD_BYTES >> 20} MB."
            )
        return self.split_records(chunk)

    def parsed(self, index: int) -> Any:
        record = self.record_at(index)
        try:
            return strict_json.parse(record)
        except ValueError as error:
            raise BatchlensError(
                f"Its record in {self.file.path} is not valid JSON: {json_error_text(error)}.",
                f"It starts with {record.strip()[:40].decode(errors='replace')!r}.",
            ) from error

    def read(self, index: int) -> Sample:
        return sample_of(index, self.parsed(index))

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        if not spec.paths or not _HAS_SIMDJSON:
            return super().read_range(start, stop, spec)
        from batchlens.loaders.formats.json.blocks import json_block

        records: list[bytes] = []
        stop, size = min(stop, start + spec.rows), 0
        with suppress(BatchlensError, IndexError):  # Reading that record alone reports it.
            while size < spec.bytes and (at := start + len(records)) < stop and self.reaches(at):
                chunk, first = self.locate(at)
                records += (more := chunk[first : first + stop - at] or [chunk[first]])
                size += sum(map(len, more))
        if not records:
            return super().read_range(start, stop, spec)

        def sample(index: int) -> Sample:
            return sample_of(index, strict_json.parse(records[index - start]))

        if (block := json_block(start, records, spec.paths, sample)) is None:
            return super().read_range(start, start + len(records), spec)
        return BlockRange(start, start + len(records), [block])

    def original(self, index: int) -> bytes:
        return bytes(self.record_at(index))


def _lines(raw: bytes) -> list[bytes]:
    """Joined files carry a byte order mark in the middle. Blank lines take no index."""
    lines = raw.splitlines() if b"\r" in raw else io.BytesIO(raw)  # Twice as fast as `split`.
    stripped = (without_bom(line.removesuffix(b"\n")) for line in lines)
    return [line for line in stripped if line and not line.isspace()]


def line_end(file: DataFile, start: int, limit: int) -> int:
    """The offset of the first line break from `start` on, else the end of the file or `limit`."""
    while start < limit and (raw := file.read(start, min(start + (WINDOW >> 3), limit))):
        if breaks := [at for at in (raw.find(b"\n"), raw.find(b"\r")) if at >= 0]:
            return start + min(breaks)
        start += len(raw)
    return start


class JsonLines(JsonRecords):
    def index_chunk(self, start: int) -> Chunk | None:
        if not (raw := self.file.read(start, start + WINDOW)):
            return None
        # A compressed file can expand without limit, so bound the search for a record.
        is_decoded = self.file is not self.file.stored
        last = self.chunks[-1].stop if self.chunks else 0
        limit = last + MAX_RECORD_BYTES if is_decoded else self.file.size
        if whole_lines := max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1:
            stop = start + whole_lines
        else:  # The last line, or one longer than the window.
            stop = line_end(self.file, start, limit)
        if is_decoded and stop >= limit:
            raise BatchlensError(
                f"{self.file.path} unpacks to over {MAX_RECORD_BYTES >> 20} MB without a record."
            )
        if stop - start <= len(raw):
            return Chunk(start, stop, 0 if raw.isspace() else len(_lines(raw[: stop - start])))
        return Chunk(start, stop, int(next_content(self.file, start)[0] < stop))

    def split_records(self, chunk: Chunk) -> list[bytes]:
        return _lines(self.file.read(chunk.start, chunk.stop))

    def record_spans(self, chunk: Chunk) -> list[range]:
        """The bytes of each record, with its line break."""
        raw = self.file.read(chunk.start, chunk.stop)
        if not raw.endswith(b"\n"):  # A chunk may end before its line break, or inside it.
            rest = b"\n?" if raw.endswith(b"\r") else b"\r?\n?"
            with suppress(BatchlensError):
                raw += re.findall(rest, self.file.read(chunk.stop, chunk.stop + 2))[0]
        lines = raw.splitlines(keepends=True)
        ends = pairwise(accumulate(map(len, lines), initial=chunk.start))
        return [
            range(*span)
            for span, line in zip(ends, lines, strict=True)
            if without_bom(line).strip()
        ]


def open_file(file: DataFile, stage: Stage | None) -> Source:
    return Source.of("jsonl", JsonLines(file, 0))


def next_content(file: DataFile, start: int) -> tuple[int, bytes]:
    """The first byte from `start` on that is not white space, with its offset. At the end, b""."""
    limit = start + _MAX_BLANK_BYTES
    while raw := file.read(start, start + 4096):
        if start > limit:
            raise file.damaged(f"over {_MAX_BLANK_BYTES >> 20} MB of it are blank")
        if content := raw.lstrip():
            return start + len(raw) - len(content), content[:1]
        start += len(raw)
    return start, b""
