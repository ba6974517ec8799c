"""Arrow files, in the file layout or as a stream: the shards of a `datasets` folder."""

from __future__ import annotations

from abc import abstractmethod

import pyarrow as pa

from batchlens.core.errors import reason
from batchlens.core.sample import Sample
from batchlens.loaders.arrow_values import class_names, row_fields
from batchlens.loaders.file import DataFile
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, Chunked

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class _Arrow(Chunked):
    def __init__(self, file: DataFile) -> None:
        super().__init__()
        self._file = file
        self._buffer = pa.py_buffer(file.mapped())

    def read(self, index: int) -> Sample:
        self._file.check()
        batch, row = self.locate(index)
        return Sample(index, row_fields(batch, row))

    def scan(self, start: int) -> Chunk | None:
        self._file.check()
        try:
            return self._next_batch(start)
        except (pa.ArrowException, OSError) as error:
            raise self._file.damaged(reason(error)) from error

    @abstractmethod
    def _next_batch(self, start: int) -> Chunk | None: ...


class _Stream(_Arrow):
    """A stream has no footer, so it is counted by walking its headers. No values are read."""

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._position = pa.BufferReader(self._buffer)
        self._reader = pa.ipc.open_stream(self._position, options=_OPTIONS)
        self.class_names = class_names(self._reader.schema)
        # A batch with dictionaries cannot be read again on its own.
        self._keeps_batches = "dictionary<" in str(self._reader.schema.types)
        self._kept: dict[int, pa.RecordBatch] = {}

    def _next_batch(self, start: int) -> Chunk | None:
        start = self._position.tell()
        if (batch := next(iter(self._reader), None)) is None:
            return None
        if self._keeps_batches:
            self._kept[start] = batch
        return Chunk(start, self._position.tell(), batch.num_rows)

    def load(self, chunk: Chunk) -> pa.RecordBatch:
        if self._keeps_batches:
            return self._kept[chunk.start]
        message = pa.ipc.read_message(self._buffer[chunk.start : chunk.stop])
        return pa.ipc.read_record_batch(message, self._reader.schema)


class _Footed(_Arrow):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._reader = pa.ipc.open_file(self._buffer, options=_OPTIONS)
        self.class_names = class_names(self._reader.schema)

    def _next_batch(self, start: int) -> Chunk | None:
        if start == self._reader.num_record_batches:
            return None
        return Chunk(start, start + 1, self._reader.get_batch(start).num_rows)

    def load(self, chunk: Chunk) -> pa.RecordBatch:
        return self._reader.get_batch(chunk.start)


def open_file(file: DataFile, stage: Stage | None) -> Source:
    footed = file.read(0, 6) == b"ARROW1"
    try:
        split = _Footed(file) if footed else _Stream(file)
    except (pa.ArrowException, OSError) as error:
        raise file.damaged(reason(error)) from error
    if not footed and file.read(max(file.size - 8, 0), file.size) != _END_OF_STREAM:
        split.count()  # Its writer did not close it. That is fine if it ends between batches.
        if split.damage is not None:
            raise split.damage
    return Source.of("arrow", split)
