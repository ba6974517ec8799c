"""Arrow files, in the file layout or as a stream: the shards of a `datasets` folder."""

from __future__ import annotations

import pyarrow as pa

from batchlens.loaders.file import DataFile, RemoteFile
from batchlens.loaders.formats.arrow.rows import OPTIONS, ArrowSplit, reading
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk

_END_OF_STREAM = b"\xff\xff\xff\xff\x00\x00\x00\x00"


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

    def load_chunk(self, chunk: Chunk) -> pa.RecordBatch:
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

    def load_chunk(self, chunk: Chunk) -> pa.RecordBatch:
        return self._reader.get_batch(chunk.start)


def _split(file: DataFile, footed: bool) -> ArrowSplit:
    if isinstance(file, RemoteFile):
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
    return Source.of("arrow", split, split.rows.notes)
