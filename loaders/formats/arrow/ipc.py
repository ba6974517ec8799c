"""Arrow IPC: files with a footer, and streams such as the shards of a `datasets` folder.

pyarrow has to download or decompress a batch to count its rows, so headers are parsed here.
"""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import RowLayout
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile, LocalFile
from batchlens.loaders.formats.arrow.rows import RecordBatchSplit, arrow_errors
from batchlens.loaders.formats.arrow.values import dtype_of, numbers
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, ChunkedSplit

_DICTIONARY, _BATCH = 2, 3
_MAX_HEADER_BYTES = 64 << 20
_FOOTER_BLOCK = struct.Struct("<q16x")
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_CONTINUATION = b"\xff" * 4  # Each message starts with it.
_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


class _FlatBuffer(NamedTuple):
    """A flatbuffer table. Fields are numbered by their order in Arrow's .fbs schema files."""

    data: bytes
    at: int

    def _number(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self.data) - struct.calcsize(code):
            raise pa.ArrowInvalid("a header has an invalid offset")
        return int(struct.unpack_from(code, self.data, at)[0])

    def _field_offset(self, field: int) -> int | None:
        fields, slot = self.at - self._number("<i", self.at), 4 + 2 * field
        offset = self._number("<H", fields + slot) if slot < self._number("<H", fields) else 0
        return self.at + offset if offset else None

    def number(self, field: int, code: str = "<q") -> int:
        return 0 if (at := self._field_offset(field)) is None else self._number(code, at)

    def table(self, field: int) -> _FlatBuffer:
        if (at := self._field_offset(field)) is None:
            raise pa.ArrowInvalid("a header lacks a field")
        return _FlatBuffer(self.data, at + self._number("<I", at))

    def structs(self, field: int, size: int) -> bytes:
        at = self.table(field).at
        return self.data[at + 4 : at + 4 + size * self._number("<I", at)]


def _root(file: DataFile, start: int, length: int) -> _FlatBuffer:
    if start < 0 or not 0 < length <= min(_MAX_HEADER_BYTES, file.size - start):
        raise pa.ArrowInvalid("a header runs past the end")
    data = file.read(start, start + length)
    return _FlatBuffer(data, int.from_bytes(data[:4], "little"))


class _IpcMessage(NamedTuple):
    kind: int
    header: _FlatBuffer
    stop: int

    @property
    def rows(self) -> int:
        if self.kind != _BATCH or (rows := self.header.number(0)) < 0:
            raise pa.ArrowInvalid("a record batch is missing")
        first_column = self.header.structs(1, 16)[:8]
        if first_column and int.from_bytes(first_column, "little") != rows:
            raise pa.ArrowInvalid("a record batch and its column differ in length")
        return rows


def _message(file: DataFile, start: int) -> _IpcMessage | None:
    """None at the end of the stream."""
    if start < 0:
        raise pa.ArrowInvalid("a record batch is before the start")
    if file.read(start, start + 4) == _CONTINUATION:  # Old writers leave it out.
        start += 4
    if not (length := int.from_bytes(file.read(start, start + 4), "little")):
        return None
    root = _root(file, start + 4, length)
    if not start + 4 + length <= (stop := start + 4 + length + root.number(3)) <= file.size:
        raise pa.ArrowInvalid("a record batch runs past the end")
    return _IpcMessage(root.number(1, "<B"), root.table(2), stop)


def compression_of(file: DataFile) -> str | None:
    """The codec of its first record batch."""
    message = _message(file, 8 if file.read(0, 6) == b"ARROW1" else 0)
    while message is not None and message.kind != _BATCH:
        message = _message(file, message.stop)
    if message is None or not message.header.number(3, "<I"):
        return None
    return "zstd" if message.header.table(3).number(0, "<B") else "lz4"


class _ArrowSplit(RecordBatchSplit, ChunkedSplit):
    """A chunk is one record batch. A local file is memory-mapped."""

    _budget_factor = 3.0  # Rules cost milliseconds for each block, and these are read only once.

    def __init__(self, file: DataFile) -> None:
        super().__init__()
        self._file = file
        self._buffer = pa.py_buffer(file.mapped() if isinstance(file, LocalFile) else b"")

    def batch_at(self, index: int) -> tuple[pa.RecordBatch, int]:
        return self.locate(index)

    def _values(self, arrays: Sequence[pa.Array]) -> Array:
        """Not through the memory map, where a truncated file would crash the process."""
        layout = RowLayout.of(list(map(len, arrays)))
        values = np.empty(layout.total, dtype_of(arrays[0].type))
        for number, array in enumerate(arrays):
            start = array.buffers()[1].address - self._buffer.address if len(array) else -1
            is_mapped = values.dtype.kind != "b" and 0 <= start < self._buffer.size
            if is_mapped and isinstance(self._file, LocalFile):
                part = values[layout.span(number)].view(np.uint8)
                self._file.read_into(part.data, start + array.offset * values.itemsize)
            else:
                values[layout.span(number)] = numbers(array)
        return values

    def find_chunk(self, start: int) -> Chunk | None:
        self._file.check()
        with arrow_errors(self._file):
            return self._next_batch(start)

    def _refuse_second_stream(self, end_of_stream: int) -> None:
        if self._file.read(end_of_stream, end_of_stream + 4) == _CONTINUATION:
            raise BatchlensError(
                f"{self._file.path} holds another stream after its first.",
                "Write one file for each.",
            )

    @abstractmethod
    def _next_batch(self, start: int) -> Chunk | None: ...


class _LocalStream(_ArrowSplit):
    """A stream has no footer, so it is counted by walking its headers. No values are read."""

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._position = pa.BufferReader(self._buffer)
        self._reader = pa.ipc.open_stream(self._position, options=_OPTIONS)
        self.set_schema(self._reader.schema)
        # A batch with dictionaries cannot be read again by itself, so those are kept.
        self._has_dictionaries = "dictionary<" in str(self._reader.schema.types)
        self._batches: dict[int, pa.RecordBatch] = {}

    def _next_batch(self, start: int) -> Chunk | None:
        start = self._position.tell()
        if (batch := next(iter(self._reader), None)) is None:
            self._refuse_second_stream(self._position.tell())
            return None
        if self._has_dictionaries:
            self._batches[start] = batch
        return Chunk(start, self._position.tell(), batch.num_rows)

    def load_chunk(self, chunk: Chunk) -> pa.RecordBatch:
        if self._has_dictionaries:
            return self._batches[chunk.start]
        message = pa.ipc.read_message(self._buffer[chunk.start : chunk.stop])
        return pa.ipc.read_record_batch(message, self._reader.schema)


class _RemoteStream(_ArrowSplit):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        if (schema := _message(file, 0)) is None:
            raise pa.ArrowInvalid("it has no schema")
        self._schema = file.read(0, schema.stop)
        self.set_schema(pa.ipc.open_stream(self._schema).schema)
        self._dictionaries: dict[range, tuple[int, bool]] = {}  # Each one's id and is_delta.

    def _next_batch(self, start: int) -> Chunk | None:
        start = start or len(self._schema)
        if (message := _message(self._file, start)) is None:
            self._refuse_second_stream(start + 8)
            return None
        if message.kind != _DICTIONARY:
            return Chunk(start, message.stop, message.rows)
        key, is_delta = message.header.number(0), bool(message.header.number(2, "<B"))
        self._dictionaries[range(start, message.stop)] = key, is_delta
        return Chunk(start, message.stop, 0)

    def load_chunk(self, chunk: Chunk) -> pa.RecordBatch:
        """Builds a small stream: the schema, the dictionaries that apply here, and the batch."""
        current: dict[int, list[range]] = {}
        for span, (key, is_delta) in self._dictionaries.items():
            if span.start < chunk.start:
                current[key] = [*current.get(key, ()), span] if is_delta else [span]
        # pyarrow wants every dictionary before the first delta.
        spans = [each[0] for each in current.values()]
        spans += [span for each in current.values() for span in each[1:]]
        spans.append(range(chunk.start, chunk.stop))
        stream = b"".join([self._schema, *(self._file.read(s.start, s.stop) for s in spans)])
        return pa.ipc.open_stream(stream, options=_OPTIONS).read_next_batch()


class _ArrowFile(_ArrowSplit):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._reader = self._open()
        self.set_schema(self._reader.schema)
        length = int.from_bytes(file.read(file.size - 10, file.size - 6), "little")
        self._blocks = _root(file, file.size - 10 - length, length).structs(3, _FOOTER_BLOCK.size)

    def _open(self) -> pa.RecordBatchFileReader:
        content = self._buffer if self._buffer.size else pa.PythonFile(self._file.stream(), "r")
        return pa.ipc.open_file(content, options=_OPTIONS)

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


def open_file(file: DataFile, stage: Stage | None) -> Source:
    has_footer = file.read(0, 6) == b"ARROW1"
    with arrow_errors(file):
        stream = _LocalStream if isinstance(file, LocalFile) else _RemoteStream
        split = _ArrowFile(file) if has_footer else stream(file)
    if not has_footer and file.read(max(file.size - 8, 0), file.size) != _END_OF_STREAM:
        split.count()  # Its writer did not close it. That is fine if it ends between batches.
        if split.damage is not None:
            raise split.damage
    return Source.of("arrow", split, split.notes)
