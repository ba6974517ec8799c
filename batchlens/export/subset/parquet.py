"""A subset as Parquet.

Rows from Arrow or Parquet are copied with their schema, which holds the features of `datasets`.
For other rows the types are worked out here, since pyarrow's own guess changes values to fit.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchlens.core.errors import BatchlensError, SampleError, reason
from batchlens.core.values import ListArray, is_float
from batchlens.export.subset.rows import (
    LossyValueError,
    read_row,
    require_text_keys,
    unsupported_type,
    writing_field,
)
from batchlens.loaders.formats.arrow.values import class_names
from batchlens.loaders.source import Split

_OTHER_FORMATS = ".jsonl, .pt or .json"
_SAMPLES_TO_INFER_TYPE = 1000
_NUMBERS = {bool: np.dtype(np.bool_), int: np.dtype(np.int64), float: np.dtype(np.float64)}
_OTHER_SCALARS = (str, bytes, dt.date, dt.time, dt.timedelta, Decimal)
_ARROW_ERRORS = (pa.ArrowException, ArithmeticError, TypeError, ValueError)


def parquet(split: Split, indices: Sequence[int]) -> bytes:
    rows = [read_row(split, index) for index in indices]
    is_arrow = all(isinstance(row.original, pa.RecordBatch) for row in rows)
    if not is_arrow or (table := _concatenated([row.original for row in rows])) is None:
        table = _table([row.fields for row in rows], split)
    for field in table.schema:
        with writing_field("Parquet", field.name, _OTHER_FORMATS):
            try:
                pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
            except pa.ArrowException as error:
                raise LossyValueError(reason(error)) from error
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def _concatenated(rows: Sequence[pa.RecordBatch]) -> pa.Table | None:
    """None if the shards' types differ. Raises if `datasets` features would then be lost."""
    parts = [[rows[0]]]
    for row in rows[1:]:
        if not row.schema.equals(parts[-1][0].schema, check_metadata=True):
            parts.append([])
        parts[-1].append(row)
    tables = list(map(pa.Table.from_batches, parts))
    schemas = [table.schema for table in tables]
    typed = [field for each in schemas for field in each if not pa.types.is_null(field.type)]
    types = {field.name: field.type for field in typed}
    agree = all(field.type == types[field.name] for field in typed)
    if agree and all(class_names(each) == class_names(schemas[0]) for each in schemas):
        # This only lines the columns up by name, and gives a type to one that is all null.
        return pa.concat_tables(tables, promote_options="default")
    if any(b"huggingface" in (each.metadata or {}) for each in schemas):
        raise BatchlensError(
            "These samples come from shards with different features, and Parquet holds one set.",
            f"Export from one shard, or to {_OTHER_FORMATS}.",
        )
    return None


def _table(rows: Sequence[Mapping[Any, Any]], split: Split) -> pa.Table:
    """A field that a row lacks is null there, as `datasets` would load the source."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        with writing_field("Parquet", name, _OTHER_FORMATS):
            require_text_keys({name: None})
            try:
                values = [row.get(name) for row in rows]
                kind = _column_type(values, split, name)
                columns[name] = pa.array([_converted(value, kind) for value in values], kind)
            except _ARROW_ERRORS as error:
                raise LossyValueError(reason(error)) from error
    if not columns:
        raise BatchlensError("Parquet cannot hold samples with no field.", "Export to .jsonl.")
    return pa.table(columns)


def _column_type(values: list[Any], split: Split, name: str) -> pa.DataType:
    """Nulls and empty lists have no type of their own. The split's first samples may show it."""
    kind = _type_of(values)
    if _has_null_type(kind) and split.is_stored:
        others = []
        for index in takewhile(split.reaches, range(_SAMPLES_TO_INFER_TYPE)):
            with suppress(SampleError):
                others.append(split.sample(index).everything.get(name))
        with suppress(LossyValueError, *_ARROW_ERRORS):
            return _type_of(values + others)
    return kind


def _has_null_type(kind: pa.DataType) -> bool:
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return pa.types.is_null(kind) or any(map(_has_null_type, inner))


def _category(value: Any) -> str:
    if isinstance(value, Mapping):
        return "records"
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 0):
        return "lists"
    if isinstance(value, np.ndarray | np.generic) or type(value) in _NUMBERS:
        dtype = _dtype_of(value)
        return {"b": "booleans", "M": dtype.name, "m": dtype.name}.get(dtype.kind, "numbers")
    zoned = getattr(value, "tzinfo", None) is not None
    if not isinstance(value, _OTHER_SCALARS) or (zoned and isinstance(value, dt.time)):
        raise unsupported_type(value)
    return f"{type(value).__name__} with a zone" if zoned else type(value).__name__


def _dtype_of(value: Any) -> np.dtype[Any]:
    if type(value) in _NUMBERS:
        return _NUMBERS[type(value)]
    if value.dtype.kind == "V" and is_float(value):  # float32 holds every bfloat16 and float8.
        return np.dtype(np.float32)
    if value.dtype.kind not in "biufMm":
        raise unsupported_type(value)
    dtype: np.dtype[Any] = value.dtype
    return dtype


def _type_of(values: Sequence[Any], in_record: bool = False) -> pa.DataType:
    """The one type that holds all these values unchanged."""
    if not (values := [value for value in values if value is not None]):
        return pa.null()
    kind, *others = sorted(set(map(_category, values)))
    if others:
        raise LossyValueError(f"it mixes {kind} and {others[0]}")
    if kind == "records":
        return _record_type(values)
    if kind == "lists":
        items = [item for value in values for item in _sample_items(value)]
        return pa.list_(_type_of(items, in_record and any(isinstance(v, list) for v in values)))
    if isinstance(values[0], _OTHER_SCALARS):
        return pa.array(values).type
    dtypes = set(map(_dtype_of, values))
    common = np.result_type(*dtypes)
    # In a tool call, 3 and 3.0 are different text to the model. In a column they are one number.
    if in_record and common.kind == "f" and any(dtype.kind != "f" for dtype in dtypes):
        raise LossyValueError("its whole numbers would become floats, such as 3.0 for 3")
    return pa.from_numpy_dtype(common)


def _sample_items(value: Any) -> Sequence[Any]:
    """Enough of a list's items to infer their type."""
    if isinstance(value, list) or value.ndim > 1:
        return list(value)
    if isinstance(value, ListArray) and not value.size:  # An empty list has no dtype.
        return []
    return [np.zeros((), value.dtype)]


def _record_type(records: Sequence[Mapping[Any, Any]]) -> pa.DataType:
    first = records[0]
    for record in records:
        require_text_keys(record)
        if uneven := record.keys() ^ first.keys():
            raise LossyValueError(f"records without the key {min(uneven)!r} would get it, as null")
    if not first:
        raise LossyValueError("it has no type for an empty record")
    return pa.struct({key: _type_of([each[key] for each in records], True) for key in first})


def _converted(value: Any, kind: pa.DataType) -> Any:
    """In a form that pyarrow takes for that type. It raises if a number does not fit exactly."""
    if isinstance(value, Mapping):
        return {key: _converted(part, kind.field(key).type) for key, part in value.items()}
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim > 1):
        return [_converted(item, kind.value_type) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value, _dtype_of(value))
    if pa.from_numpy_dtype(array.dtype) != (kind.value_type if array.ndim else kind):
        return array.tolist()
    return array if array.ndim else array[()]
