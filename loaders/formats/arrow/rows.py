"""The record batches of an Arrow or Parquet file, as samples and blocks.

pyarrow trusts the offsets in a batch, so damage shows only when a value is looked at.
"""

from __future__ import annotations

import json
import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from batchlens.core.block import Block, BlockRange, BlockSpec
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.blocks import arrow_block, joined_numbers
from batchlens.loaders.formats.arrow.values import class_names, json_columns, row_fields
from batchlens.loaders.source import Split


@contextmanager
def arrow_errors(file: DataFile) -> Iterator[None]:
    """Turn pyarrow's exceptions into errors that name the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise file.damaged(reason(error)) from error
    except (KeyError, OverflowError, ValueError) as error:  # Such as a date after the year 9999.
        raise BatchlensError(
            f"{file.path} holds a value that Python cannot represent: {reason(error)}."
        ) from error


class RecordBatchSplit(Split):
    """A subclass calls `set_schema` once, and writes `batch_at`."""

    _file: DataFile
    _budget_factor = 1.0
    """A range may be so many times its byte budget."""

    def set_schema(self, schema: pa.Schema) -> None:
        self.class_names = class_names(schema)
        self._in_json = json_columns(schema)
        index = _unnamed_index(schema)
        kept = [number for number, name in enumerate(schema.names) if name not in index]
        self._kept_columns = kept if 0 < len(kept) < len(schema) else None
        note = f"pandas' unnamed index is left out: {', '.join(index)}."
        self.notes = [note] if self._kept_columns else []

    @abstractmethod
    def batch_at(self, index: int) -> tuple[pa.RecordBatch, int]:
        """The record batch that holds an index, and the row in it."""

    def _values(self, arrays: Sequence[pa.Array]) -> Array:
        return joined_numbers(arrays)

    def _without_index(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch if self._kept_columns is None else batch.select(self._kept_columns)

    def read(self, index: int) -> Sample:
        self._file.check()
        with arrow_errors(self._file):
            batch, row = self.batch_at(index)
            return Sample(index, row_fields(self._without_index(batch), row, self._in_json))

    def original(self, index: int) -> pa.RecordBatch:
        batch, row = self.batch_at(index)
        return batch.slice(row, 1)

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        self._file.check()
        parts, index, size = [], start, 0
        stop, budget = min(stop, start + spec.rows), int(spec.bytes * self._budget_factor)
        with suppress(BatchlensError, pa.ArrowException, OSError):  # Reading that row reports it.
            while index < stop and size < budget and self.reaches(index):
                batch, row = self.batch_at(index)
                row_bytes = batch.get_total_buffer_size() // batch.num_rows + 1
                part = batch.slice(row, min(stop - index, (budget - size) // row_bytes + 1))
                parts.append(part)
                index, size = index + part.num_rows, size + part.num_rows * row_bytes
        if (block := self._block(start, parts, spec.paths)) is None:
            return super().read_range(start, index if parts else stop, spec)
        return BlockRange(start, index, [block])

    def _block(self, start: int, parts: Sequence[Any], paths: Collection[str]) -> Block | None:
        """None if the rows must be read one by one, so that only the bad ones fail.

        Text that has no role is validated only when it is asked for, since that reads all of it.
        """
        try:
            parts = list(map(self._without_index, parts))
            for part in () if paths else parts:  # With no roles, a scan reads each row whole.
                part.validate(full=True)
        except pa.ArrowException:
            return None
        if not parts or (block := arrow_block(start, parts, paths, self._values)) is None:
            return None

        def sample(row: int) -> Sample:
            with arrow_errors(self._file):
                return block.fetch(row)

        def cells(path: str) -> Sequence[Any]:
            with arrow_errors(self._file):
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
