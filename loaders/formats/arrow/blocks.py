"""Arrow record batches as blocks, column by column, without making a sample of each row."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from batchlens.core.block import Block, BlockColumn, block_of_columns
from batchlens.core.ragged import RowLayout
from batchlens.core.sample import Sample
from batchlens.core.values import Array
from batchlens.loaders.formats.arrow.json_feature import is_in_json
from batchlens.loaders.formats.arrow.values import (
    dtype_of,
    is_list,
    is_number,
    json_columns,
    numbers,
    offsets_of,
    row_fields,
)

Fetch: TypeAlias = Callable[[pa.Array], Array]


class _NeedsRowByRow(Exception):
    """There are nulls or damage among the values. Read one by one, only the bad rows fail."""


def arrow_block(
    start: int, parts: Sequence[pa.RecordBatch], paths: Collection[str], fetch: Fetch = numbers
) -> Block | None:
    """None if the rows must be read one by one."""
    in_json = json_columns(parts[0].schema) if parts else {}
    if any(is_in_json(path, in_json) for path in paths):
        return None
    try:
        for part in parts:
            part.validate(full=len(parts) > 1)
        if len(parts) > 1:
            parts = pa.Table.from_batches(parts).combine_chunks().to_batches()
        (batch,) = parts
        arrays = dict(_leaves(zip(batch.schema.names, batch.columns, strict=True)))
        found = {path: _column(array, path in paths, fetch) for path, array in arrays.items()}
    except (_NeedsRowByRow, pa.ArrowException, ValueError):
        return None

    def cells(path: str) -> list[Any]:
        if is_in_json(path, in_json):
            columns = batch.select([name for name in in_json if f"{path}.".startswith(f"{name}.")])
            rows = range(batch.num_rows)
            return [Sample(row, row_fields(columns, row, in_json)).get(path) for row in rows]
        return list(arrays[path].to_pylist()) if path in arrays else [None] * batch.num_rows

    return block_of_columns(
        np.arange(start, start + batch.num_rows),
        {path: column for path, column in found.items() if column is not None},
        paths,
        lambda row: Sample(row, row_fields(batch, row, in_json)),
        cells,
    )


def _leaves(columns: Any, prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    for name, array in columns:
        if pa.types.is_struct(array.type):
            names = (field.name for field in array.type)
            yield from _leaves(zip(names, array.flatten(), strict=True), f"{prefix}{name}.")
        else:
            yield prefix + name, array


def _column(array: pa.Array, has_role: bool, fetch: Fetch) -> BlockColumn | None:
    offsets, nulls, widths = np.arange(len(array) + 1), 0, []
    while True:
        array = array.storage if isinstance(array.type, pa.BaseExtensionType) else array
        nulls += array.null_count
        if not is_list(array.type):
            break
        inner = offsets_of(array)
        if inner[0] < 0 or inner[-1] > len(array.values) or (inner[1:] < inner[:-1]).any():
            raise _NeedsRowByRow
        widths.append(np.diff(inner))
        array = array.values.slice(inner[0], inner[-1] - inner[0])
        offsets = (inner - inner[0])[offsets]
    if has_role and (nulls or pa.types.is_null(array.type)):
        raise _NeedsRowByRow
    if not is_number(array.type):
        return None
    is_vector = len(widths) == 1
    if len(widths) == 2:  # A tokenizer's [1, L], or [L, 1].
        is_vector = any((width == 1).all() for width in widths)
        if has_role and not is_vector and any((width == 1).any() for width in widths):
            raise _NeedsRowByRow
    dtype = dtype_of(array.type)
    if not array.null_count:
        return BlockColumn(RowLayout(offsets), dtype, lambda: fetch(array), is_vector)
    valid = numbers(array.is_valid())  # A missing number is left out.
    layout = RowLayout(RowLayout.of(valid).offsets[offsets])
    return BlockColumn(layout, dtype, lambda: numbers(array)[valid], is_vector)
