"""Arrow files, in the file layout or as a stream: the shards of a `datasets` folder."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from batchlens.core.block import Cut, Stretch
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.values import Array
from batchlens.files.remote.url import Url
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.rows import ArrowRows, reading
from batchlens.loaders.formats.arrow.values import dtype_of, numbers
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, Chunked

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"
_CONTINUATION = _END_OF_STREAM[:4]
OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class ArrowSplit(Chunked):
    rows: ArrowRows

    def __init__(self, file: DataFile, mapping: object) -> None:
        super().__init__()
        self._file = file
        self._buffer = pa.py_buffer(mapping)

    def _adopt(self, schema: pa.Schema) -> None:
        self.rows = ArrowRows(self._file, schema)
        self.class_names = self.rows.class_names

    def read(self, index: int) -> Sample:
        self._file.check()
        with reading(self._file):
            batch, row = self.locate(index)
        return self.rows.sample(index, batch, row)

    def original(self, index: int) -> pa.RecordBatch:
        batch, row = self.locate(index)
        return batch.slice(row, 1)

    def stretch(self, start: int, stop: int, cut: Cut) -> Stretch:
        self._file.check()
        parts, index, room = [], start, cut.bytes
        stop = min(stop, start + cut.rows)
        with suppress(BatchlensError, pa.ArrowException, OSError):  # Its own index says why.
            while index < stop and room > cut.bytes * 3 // 4 and self.reaches(index):
                batch, row = self.locate(index)
                row_bytes = batch.get_total_buffer_size() // batch.num_rows + 1
                parts.append(batch.slice(row, min(stop - index, room // row_bytes + 1)))
                index, room = index + parts[-1].num_rows, room - parts[-1].num_rows * row_bytes
        if (block := self.rows.block(start, parts, cut.paths, self._values)) is None:
            return super().stretch(start, index if parts else stop, cut)
        return Stretch(start, index, [block])

    def _values(self, array: pa.Array) -> Array:
        """By a read and not through the mapping, which a file that shrinks would turn fatal."""
        dtype = dtype_of(array.type)
        start = array.buffers()[1].address - self._buffer.address if len(array) else -1
        if dtype.kind == "b" or not 0 <= start < self._buffer.size:
            return numbers(array)
        start += array.offset * dtype.itemsize
        return np.frombuffer(self._file.read(start, start + len(array) * dtype.itemsize), dtype)

    def scan(self, start: int) -> Chunk | None:
        self._file.check()
        with reading(self._file):
            return self._next_batch(start)

    def _require_end(self, end_of_stream: int) -> None:
        if self._file.read(end_of_stream, end_of_stream + 4) == _CONTINUATION:
            raise BatchlensError(
                f"{self._file.path} holds another stream after its first.",
                "Write one file for each.",
            )

    @abstractmethod
    def _next_batch(self, start: int) -> Chunk | None: ...


class _Stream(ArrowSplit):
    """A stream has no footer, so it is counted by walking its headers. No values are read."""

    def __init__(self, file: DataFile) -> None:
        super().__init__(file, file.mapped())
        self._position = pa.BufferReader(self._buffer)
        self._reader = pa.ipc.open_stream(self._position, options=OPTIONS)
        self._adopt(self._reader.schema)
        # A batch with dictionaries cannot be read again on its own.
        self._keeps_batches = "dictionary<" in str(self._reader.schema.types)
        self._kept: dict[int, pa.RecordBatch] = {}

    def _next_batch(self, start: int) -> Chunk | None:
        start = self._position.tell()
        if (batch := next(iter(self._reader), None)) is None:
            self._require_end(self._position.tell())
            return None
        if self._keeps_batches:
            self._kept[start] = batch
        return Chunk(start, self._position.tell(), batch.num_rows)

    def load(self, chunk: Chunk) -> pa.RecordBatch:
        if self._keeps_batches:
            return self._kept[chunk.start]
        message = pa.ipc.read_message(self._buffer[chunk.start : chunk.stop])
        return pa.ipc.read_record_batch(message, self._reader.schema)


class _Footed(ArrowSplit):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file, file.mapped())
        self._reader = pa.ipc.open_file(self._buffer, options=OPTIONS)
        self._adopt(self._reader.schema)

    def _next_batch(self, start: int) -> Chunk | None:
        if start == self._reader.num_record_batches:
            return None
        return Chunk(start, start + 1, self._reader.get_batch(start).num_rows)

    def load(self, chunk: Chunk) -> pa.RecordBatch:
        return self._reader.get_batch(chunk.start)


def _split(file: DataFile, footed: bool) -> ArrowSplit:
    if isinstance(file.path, Url):
        from batchlens.loaders.formats.arrow.remote import RemoteFooted, RemoteStream

        return RemoteFooted(file) if footed else RemoteStream(file)
    return _Footed(file) if footed else _Stream(file)


def open_file(file: DataFile, stage: Stage | None) -> Source:
    footed = file.read(0, 6) == b"ARROW1"
    with reading(file):
        split = _split(file, footed)
    if not footed and file.read(max(file.size - 8, 0), file.size) != _END_OF_STREAM:
        split.count()  # Its writer did not close it. That is fine if it ends between batches.
        if split.damage is not None:
            raise split.damage
    return replace(Source.of("arrow", split), notes=split.rows.notes)
