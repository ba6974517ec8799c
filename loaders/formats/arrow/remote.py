"""Arrow by ranges. pyarrow reads a batch to tell its rows, so its headers are read here."""

from __future__ import annotations

import struct
from typing import NamedTuple

import pyarrow as pa

from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.rows import CONTINUATION, OPTIONS, ArrowSplit
from batchlens.loaders.splits import Chunk

_DICTIONARY, _BATCH = 2, 3
_MAX_HEADER_BYTES = 64 << 20
_FOOTER_BLOCK = struct.Struct("<q16x")


class _Table(NamedTuple):
    """A table of a flatbuffer, whose fields go by their order in Arrow's schema files."""

    data: bytes
    at: int

    def _number(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self.data) - struct.calcsize(code):
            raise pa.ArrowInvalid("a header points outside itself")
        return int(struct.unpack_from(code, self.data, at)[0])

    def _place(self, field: int) -> int | None:
        fields, slot = self.at - self._number("<i", self.at), 4 + 2 * field
        offset = self._number("<H", fields + slot) if slot < self._number("<H", fields) else 0
        return self.at + offset if offset else None

    def number(self, field: int, code: str = "<q") -> int:
        return 0 if (at := self._place(field)) is None else self._number(code, at)

    def table(self, field: int) -> _Table:
        if (at := self._place(field)) is None:
            raise pa.ArrowInvalid("a header lacks a part")
        return _Table(self.data, at + self._number("<I", at))

    def structs(self, field: int, size: int) -> bytes:
        at = self.table(field).at
        return self.data[at + 4 : at + 4 + size * self._number("<I", at)]


def _root(file: DataFile, start: int, length: int) -> _Table:
    if start < 0 or not 0 < length <= min(_MAX_HEADER_BYTES, file.size - start):
        raise pa.ArrowInvalid("a header runs past the end")
    data = file.read(start, start + length)
    return _Table(data, int.from_bytes(data[:4], "little"))


class _Message(NamedTuple):
    kind: int
    header: _Table
    stop: int

    @property
    def rows(self) -> int:
        if self.kind != _BATCH or (rows := self.header.number(0)) < 0:
            raise pa.ArrowInvalid("a record batch is missing")
        first_column = self.header.structs(1, 16)[:8]
        if first_column and int.from_bytes(first_column, "little") != rows:
            raise pa.ArrowInvalid("a record batch and its column differ in length")
        return rows


def _message(file: DataFile, start: int) -> _Message | None:
    """None at the end of the stream."""
    if start < 0:
        raise pa.ArrowInvalid("a record batch is before the start")
    if file.read(start, start + 4) == CONTINUATION:  # Old writers leave it out.
        start += 4
    if not (length := int.from_bytes(file.read(start, start + 4), "little")):
        return None
    root = _root(file, start + 4, length)
    if not start + 4 + length <= (stop := start + 4 + length + root.number(3)) <= file.size:
        raise pa.ArrowInvalid("a record batch runs past the end")
    return _Message(root.number(1, "<B"), root.table(2), stop)


class RemoteStream(ArrowSplit):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file, b"")
        if (schema := _message(file, 0)) is None:
            raise pa.ArrowInvalid("it has no schema")
        self._schema = file.read(0, schema.stop)
        self._adopt(pa.ipc.open_stream(self._schema).schema)
        self._dictionaries: dict[range, tuple[int, bool]] = {}  # Each one's id, and if it adds.

    def _next_batch(self, start: int) -> Chunk | None:
        start = start or len(self._schema)
        if (message := _message(self._file, start)) is None:
            self._require_end(start + 8)
            return None
        if message.kind != _DICTIONARY:
            return Chunk(start, message.stop, message.rows)
        facts = message.header.number(0), bool(message.header.number(2, "<B"))
        self._dictionaries[range(start, message.stop)] = facts
        return Chunk(start, message.stop, 0)

    def load_chunk(self, chunk: Chunk) -> pa.RecordBatch:
        """As a stream of its own, with the dictionaries that are in force at that place."""
        in_force: dict[int, list[range]] = {}
        for span, (key, adds) in self._dictionaries.items():
            if span.start < chunk.start:
                in_force[key] = [*in_force.get(key, ()), span] if adds else [span]
        # Each dictionary must begin before any is added to.
        spans = [each[0] for each in in_force.values()]
        spans += [span for each in in_force.values() for span in each[1:]]
        spans.append(range(chunk.start, chunk.stop))
        stream = b"".join([self._schema, *(self._file.read(s.start, s.stop) for s in spans)])
        return pa.ipc.open_stream(stream, options=OPTIONS).read_next_batch()


class RemoteFooted(ArrowSplit):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file, b"")
        self._reader = self._open()
        self._adopt(self._reader.schema)
        length = int.from_bytes(file.read(file.size - 10, file.size - 6), "little")
        self._blocks = _root(file, file.size - 10 - length, length).structs(3, _FOOTER_BLOCK.size)

    def _open(self) -> pa.RecordBatchFileReader:
        return pa.ipc.open_file(pa.PythonFile(self._file.stream(), "r"), options=OPTIONS)

    def _next_batch(self, start: int) -> Chunk | None:
        if start >= len(self._blocks) // _FOOTER_BLOCK.size:
            return None
        (offset,) = _FOOTER_BLOCK.unpack_from(self._blocks, start * _FOOTER_BLOCK.size)
        if (message := _message(self._file, offset)) is None:
            raise pa.ArrowInvalid("a record batch is missing")
        return Chunk(start, start + 1, message.rows)

    def load_chunk(self, chunk: Chunk) -> pa.RecordBatch:
        # A reader that failed may hold half of the dictionaries, so it is not used again.
        reader, self._reader = self._reader or self._open(), None
        batch, self._reader = reader.get_batch(chunk.start), reader
        return batch
