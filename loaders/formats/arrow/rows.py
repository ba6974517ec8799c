"""The record batches of an Arrow or Parquet file, as samples and blocks.

pyarrow trusts the offsets in a batch, so damage shows only when a value is looked at.
"""

from __future__ import annotations

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from batchlens.core.block import Block, Cut, Stretch
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.values import class_names, dtype_of, numbers, row_fields
from batchlens.loaders.splits import Chunk, ChunkedSplit

OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
CONTINUATION = b"\xff" * 4
"""What each message of an Arrow stream starts with."""


@contextmanager
def reading(file: DataFile) -> Iterator[None]:
    """pyarrow's failures become ours, and name the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise file.damaged(reason(error)) from error
    except (KeyError, OverflowError, ValueError) as error:  # Such as a date after the year 9999.
        raise BatchlensError(
            f"{file.path} holds a value that Python cannot: {reason(error)}."
        ) from error


class ArrowRows:
    def __init__(self, file: DataFile, schema: pa.Schema) -> None:
        self._file = file
        self.class_names = class_names(schema)
        index = _unnamed_index(schema)
        kept = [number for number, name in enumerate(schema.names) if name not in index]
        self._kept = kept if 0 < len(kept) < len(schema) else None
        note = f"pandas' unnamed index is left out: {', '.join(index)}."
        self.notes: tuple[str, ...] = (note,) if self._kept else ()

    def _fields(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch if self._kept is None else batch.select(self._kept)

    def sample(self, index: int, batch: pa.RecordBatch, row: int) -> Sample:
        with reading(self._file):
            return Sample(index, row_fields(self._fields(batch), row))

    def block(
        self,
        start: int,
        parts: Sequence[pa.RecordBatch],
        paths: Collection[str],
        fetch: Callable[[pa.Array], Array] = numbers,
    ) -> Block | None:
        """None if the rows must be read one by one, so that each gets its own verdict.

        Text that has no role is validated only when it is asked for, since that reads all of it.
        """
        from batchlens.loaders.formats.arrow.blocks import arrow_block

        try:
            parts = list(map(self._fields, parts))
            for part in () if paths else parts:  # With no roles, a scan reads each row whole.
                part.validate(full=True)
        except pa.ArrowException:
            return None
        if not parts or (block := arrow_block(start, parts, paths, fetch)) is None:
            return None

        def sample(row: int) -> Sample:
            with reading(self._file):
                return block.fetch(row)

        def cells(path: str) -> Sequence[Any]:
            with reading(self._file):
                for part in parts:
                    for number, name in enumerate(part.schema.names):
                        if f"{path}.".startswith(f"{name}."):
                            part.column(number).validate(full=True)
                return block.cells(path)

        return replace(block, fetch=sample, cells=cells)


def _unnamed_index(schema: pa.Schema) -> list[str]:
    """The columns that pandas' own metadata calls an index, and that it made up a name for.

    `datasets` drops that metadata, and then hands such a column to the collator like any other.
    """
    try:
        columns = json.loads(schema.metadata[b"pandas"])["index_columns"]
        return [name for name in map(str, columns) if re.fullmatch(r"__index_level_\d+__", name)]
    except (KeyError, TypeError, ValueError):
        return []


class ArrowSplit(ChunkedSplit):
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

    def find_chunk(self, start: int) -> Chunk | None:
        self._file.check()
        with reading(self._file):
            return self._next_batch(start)

    def _require_end(self, end_of_stream: int) -> None:
        if self._file.read(end_of_stream, end_of_stream + 4) == CONTINUATION:
            raise BatchlensError(
                f"{self._file.path} holds another stream after its first.",
                "Write one file for each.",
            )

    @abstractmethod
    def _next_batch(self, start: int) -> Chunk | None: ...
