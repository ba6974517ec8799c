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

Fetch: TypeAlias = Callable[[Sequence[pa.Array]], Array]
_MAX_SEPARATE_PARTS = 8  # More are joined first. That copies them, and saves calls for each.


class _NeedsRowByRow(Exception):
    """There are nulls or damage among the values. Read one by one, only the bad rows fail."""


def joined_numbers(arrays: Sequence[pa.Array]) -> Array:
    return numbers(arrays[0]) if len(arrays) == 1 else np.concatenate(list(map(numbers, arrays)))


def arrow_block(
    start: int,
    parts: Sequence[pa.RecordBatch],
    paths: Collection[str],
    fetch: Fetch = joined_numbers,
) -> Block | None:
    """None if the rows must be read one by one."""
    in_json = json_columns(parts[0].schema) if parts else {}
    if not parts or any(is_in_json(path, in_json) for path in paths):
        return None
    try:
        for part in parts:
            part.validate(full=len(parts) > _MAX_SEPARATE_PARTS)
        if len(parts) > _MAX_SEPARATE_PARTS:
            parts = pa.Table.from_batches(parts).combine_chunks().to_batches()
        leaves = [dict(_leaves(zip(p.schema.names, p.columns, strict=True))) for p in parts]
        arrays = {path: [each[path] for each in leaves] for path in leaves[0]}
        found = {path: _column(each, path in paths, fetch) for path, each in arrays.items()}
    except (_NeedsRowByRow, pa.ArrowException, ValueError):
        return None
    rows = RowLayout.of([part.num_rows for part in parts])

    def sample(row: int) -> Sample:
        number, within = rows.locate(np.array(row))
        return Sample(row, row_fields(parts[int(number)], int(within), in_json))

    def cells(path: str) -> list[Any]:
        if is_in_json(path, in_json):
            names = [name for name in in_json if f"{path}.".startswith(f"{name}.")]
            return [
                Sample(row, row_fields(columns, row, in_json)).get(path)
                for columns in (part.select(names) for part in parts)
                for row in range(columns.num_rows)
            ]
        if path not in arrays:
            return [None] * rows.total
        return [cell for array in arrays[path] for cell in array.to_pylist()]

    columns = {path: column for path, column in found.items() if column is not None}
    return block_of_columns(np.arange(start, start + rows.total), columns, paths, sample, cells)


def _leaves(columns: Any, prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    for name, array in columns:
        if pa.types.is_struct(array.type):
            names = (field.name for field in array.type)
            yield from _leaves(zip(names, array.flatten(), strict=True), f"{prefix}{name}.")
        else:
            yield prefix + name, array


def _flattened(array: pa.Array, has_role: bool) -> tuple[pa.Array, Array, list[Array]]:
    """The innermost values, the offset of each row in them, and the widths at each depth."""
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
    return array, offsets, widths


def _column(parts: Sequence[pa.Array], has_role: bool, fetch: Fetch) -> BlockColumn | None:
    arrays, offsets, depths = zip(*(_flattened(part, has_role) for part in parts), strict=True)
    if not is_number(arrays[0].type):
        return None
    widths = list(map(np.concatenate, zip(*depths, strict=True)))
    is_vector = len(widths) == 1
    if len(widths) == 2:  # A tokenizer's [1, L], or [L, 1].
        is_vector = any((width == 1).all() for width in widths)
        if has_role and not is_vector and any((width == 1).any() for width in widths):
            raise _NeedsRowByRow
    dtype = dtype_of(arrays[0].type)
    layout = RowLayout.of(np.concatenate(list(map(np.diff, offsets))))
    if not any(array.null_count for array in arrays):
        return BlockColumn(layout, dtype, lambda: fetch(arrays), is_vector)
    valid = joined_numbers([array.is_valid() for array in arrays])  # A missing number is left out.
    layout = RowLayout(RowLayout.of(valid).offsets[layout.offsets])
    return BlockColumn(layout, dtype, lambda: joined_numbers(arrays)[valid], is_vector)
