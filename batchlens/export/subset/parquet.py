"""A subset as Parquet.

Rows from Arrow or Parquet are copied with their schema, which holds the features of `datasets`.
For other rows the types are worked out here, since pyarrow's own guess changes values to fit.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from itertools import groupby, takewhile
from operator import attrgetter, itemgetter
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchlens.core.block import estimate_bytes
from batchlens.core.errors import BatchlensError, SampleError, reason
from batchlens.core.values import ListArray, is_float
from batchlens.export.portions import Portions, examples_of
from batchlens.export.subset.rows import (
    LossyValueError,
    portions_of_fields,
    require_text_keys,
    unsupported_type,
    writing_field,
)
from batchlens.loaders.formats.arrow.values import class_names
from batchlens.loaders.source import Split

_OTHER_FORMATS = ".jsonl, .pt or .json"
_SAMPLES_TO_INFER_TYPE = 1000
_COLUMN_BYTES = 1024  # Arrow's own objects, for a column of one row.
_NUMBERS = {bool: np.dtype(np.bool_), int: np.dtype(np.int64), float: np.dtype(np.float64)}
_OTHER_SCALARS = (str, bytes, dt.date, dt.time, dt.timedelta, Decimal)
_ARROW_ERRORS = (pa.ArrowException, ArithmeticError, TypeError, ValueError)


def parquet(split: Split, indices: Sequence[int], out: BinaryIO) -> None:
    """A file has one schema, so a first pass over the samples finds it."""
    if (schema := _stored_schema(split, indices)) is not None:
        copies = Portions(indices, partial(_copied_row, split), itemgetter(1))
        tables = (_concatenated([row for row, _ in rows], schema) for rows in copies)
    else:
        portions = portions_of_fields(split, indices)
        schema = _inferred_schema(portions, split)
        tables = (_table(rows, schema) for rows in portions)
    for field in schema:
        with writing_field("Parquet", field.name, _OTHER_FORMATS):
            try:
                pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
            except pa.ArrowException as error:
                raise LossyValueError(reason(error)) from error
    with pq.ParquetWriter(out, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _stored_schema(split: Split, indices: Sequence[int]) -> pa.Schema | None:
    """None unless all are rows of Arrow, of types that agree. Raises if features would be lost."""
    schemas: list[pa.Schema] = []
    for index in (indices[0], *sorted(indices)):
        if not isinstance(row := _original(split, index), pa.RecordBatch):
            return None
        if not any(row.schema.equals(each, check_metadata=True) for each in schemas):
            schemas.append(row.schema)
    return _common_schema(schemas)


def _original(split: Split, index: int) -> Any:
    try:
        return split.original(index) if split.reaches(index) else None
    except (BatchlensError, OSError, *_ARROW_ERRORS):
        split.sample(index)  # Its error names the sample.
        raise


def _common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema | None:
    typed = [field for each in schemas for field in each if not pa.types.is_null(field.type)]
    types = {field.name: field.type for field in typed}
    agree = all(field.type == types[field.name] for field in typed)
    if agree and all(class_names(each) == class_names(schemas[0]) for each in schemas):
        return _lined_up([pa.Table.from_batches([], each) for each in schemas]).schema
    if any(b"huggingface" in (each.metadata or {}) for each in schemas):
        raise BatchlensError(
            "These samples come from shards with different features, and Parquet holds one set.",
            f"Export from one shard, or to {_OTHER_FORMATS}.",
        )
    return None


def _copied_row(split: Split, index: int) -> tuple[pa.RecordBatch, int]:
    """With its size. A slice would keep all of its record batch in memory."""
    size, row = estimate_bytes(split.sample(index)), split.original(index)
    with suppress(pa.ArrowNotImplementedError):
        columns = [pa.concat_arrays([column]) for column in row.columns]
        row = pa.RecordBatch.from_arrays(columns, schema=row.schema)
    return row, size + _COLUMN_BYTES * row.num_columns


def _concatenated(rows: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    parts = (list(alike) for _, alike in groupby(rows, attrgetter("schema")))
    return _lined_up([pa.Table.from_batches([], schema), *map(pa.Table.from_batches, parts)])


def _lined_up(tables: Sequence[pa.Table]) -> pa.Table:
    """This only matches the columns by name, and gives a type to one that is all null."""
    return pa.concat_tables(tables, promote_options="default")


@contextmanager
def _writing_column(name: object) -> Iterator[None]:
    with writing_field("Parquet", name, _OTHER_FORMATS):
        try:
            yield
        except _ARROW_ERRORS as error:
            raise LossyValueError(reason(error)) from error


def _inferred_schema(portions: Iterable[Sequence[Mapping[Any, Any]]], split: Split) -> pa.Schema:
    columns: dict[Any, list[Any]] = {}
    for rows in portions:
        for name in dict.fromkeys(name for row in rows for name in row):
            with _writing_column(name):
                require_text_keys({name: None})
                earlier = examples_of(columns.get(name, []), _type_of)
                columns[name] = earlier + [row.get(name) for row in rows]
    if not columns:
        raise BatchlensError("Parquet cannot hold samples with no field.", "Export to .jsonl.")
    types = {}
    for name, values in columns.items():
        with _writing_column(name):
            types[name] = _column_type(values, split, name)
    return pa.schema(types)


def _table(rows: Sequence[Mapping[Any, Any]], schema: pa.Schema) -> pa.Table:
    """A field that a row lacks is null there, as `datasets` would load the source."""
    types, columns = dict(zip(schema.names, schema.types, strict=True)), []
    for name in types | dict.fromkeys(name for row in rows for name in row):
        with _writing_column(name):
            try:
                values = [_converted(row.get(name), types[name]) for row in rows]
            except (AttributeError, KeyError):  # The user's code may draw its samples at random.
                raise LossyValueError("it was different when it was read again") from None
            columns.append(pa.array(values, types[name]))
    return pa.Table.from_arrays(columns, schema=schema)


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
