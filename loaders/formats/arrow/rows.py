"""The record batches of an Arrow or Parquet file, as samples and blocks.

pyarrow trusts the offsets in a batch, so damage shows only when a value is looked at.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from batchlens.core.block import Block
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.values import class_names, numbers, row_fields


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
