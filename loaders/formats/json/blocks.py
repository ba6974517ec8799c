"""JSON records as a block. simdjson parses lists of ids straight into arrays, which is several
times as fast as making a Python number of each.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import simdjson

from batchlens.core.block import Block, BlockColumn, block_of_columns, blocks_of
from batchlens.core.errors import SampleError
from batchlens.core.ragged import RowLayout
from batchlens.core.sample import Sample
from batchlens.core.values import ListArray
from batchlens.loaders.samples.record import sample_of


def json_block(
    start: int, records: Sequence[bytes], paths: Collection[str], read: Callable[[int], Sample]
) -> Block | None:
    """None unless all are objects with the same keys, and lists of integers under the same ones.

    They are then read one by one, so that an odd record fails alone and with the usual message.
    """
    parser = simdjson.Parser()
    try:
        keys, ids = _keys_of(parser, records[0])
        if not ids:
            return None
        others = [key for key in keys if key not in ids]
        rows = [_parsed(parser, record, keys, ids, others) for record in records]
        rest = [sample_of(index, row[1]) for index, row in enumerate(rows, start) if others]
    except (RuntimeError, SampleError, TypeError, ValueError):
        return None
    if len(beside := blocks_of(rest, paths)) > 1:
        return None
    columns = {key: _column([row[0][number] for row in rows]) for number, key in enumerate(ids)}

    def cells(path: str) -> Sequence[Any]:
        if path in columns:
            return [columns[path].row(row).view(ListArray) for row in range(len(rows))]
        return beside[0].cells(path) if beside else [None] * len(rows)

    numeric = {**beside[0].columns, **beside[0].without_role, **columns} if beside else columns
    indices = np.arange(start, start + len(records))
    block = block_of_columns(indices, numeric, paths, lambda row: read(start + row), cells)
    if beside and (own := beside[0].paths) is not None:
        return replace(block, paths=lambda: [*ids, *own()])
    return block


def _keys_of(parser: simdjson.Parser, record: bytes) -> tuple[list[str], list[str]]:
    """All of them, and those that hold a list of integers."""
    parsed = parser.parse(record, True)
    if not isinstance(parsed, dict):
        raise TypeError
    ids = [k for k, v in parsed.items() if isinstance(v, list) and set(map(type, v)) == {int}]
    return list(parsed), ids


def _parsed(
    parser: simdjson.Parser, record: bytes, keys: list[str], ids: list[str], others: list[str]
) -> tuple[list[Any], dict[str, Any]]:
    """The parser can be used again only once the objects of its last document are gone."""
    parsed: Any = parser.parse(record)
    if not isinstance(parsed, simdjson.Object) or list(parsed) != keys:
        raise TypeError
    lists: list[Any] = [parsed[key] for key in ids]
    if any(type(each) is not simdjson.Array for each in lists):
        raise TypeError
    # `as_buffer` would flatten a nested list.
    if _has_more_brackets(record, len(ids)) and any(each.mini.rfind(b"[") for each in lists):
        raise TypeError
    return [each.as_buffer(of_type="i") for each in lists], {k: _plain(parsed[k]) for k in others}


def _has_more_brackets(record: bytes, count: int) -> bool:
    """`find` is many times as fast as `count`."""
    at = record.find(b"[")
    while count and at >= 0:
        at, count = record.find(b"[", at + 1), count - 1
    return at >= 0


def _plain(value: Any) -> Any:
    if isinstance(value, simdjson.Array):
        return value.as_list()
    return value.as_dict() if isinstance(value, simdjson.Object) else value


def _column(buffers: Sequence[Any]) -> BlockColumn:
    values = np.frombuffer(b"".join(buffers), np.int64)
    layout = RowLayout.of([buffer.size // values.itemsize for buffer in buffers])
    return BlockColumn(layout, values.dtype, lambda: values)
