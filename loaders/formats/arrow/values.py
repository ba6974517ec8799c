"""Arrow rows as field values, with their dtypes.

pyarrow's own `to_numpy` imports pandas when it is installed, which costs a third of a second, and a
list's `flatten` imports `pyarrow.compute`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from batchlens.core.values import Array, ListArray, normalise
from batchlens.loaders.formats.arrow.json_feature import JsonPlaces, json_places, with_json_parsed

_types = pa.types


def row_fields(
    batch: pa.RecordBatch, row: int, in_json: Mapping[str, JsonPlaces] | None = None
) -> dict[str, Any]:
    """`in_json` saves working out `json_columns` again for each row."""
    in_json = json_columns(batch.schema) if in_json is None else in_json
    fields = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        cell = column.slice(row, 1)
        cell.validate(full=True)  # Damaged offsets would otherwise be followed out of the file.
        fields[name] = _cell(cell)
        if name in in_json:
            fields |= normalise({name: with_json_parsed(fields[name], in_json[name])})
    return fields


def _features(schema: pa.Schema) -> dict[str, Any]:
    """What `datasets` keeps in the schema about each column."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def json_columns(schema: pa.Schema) -> dict[str, JsonPlaces]:
    features = _features(schema)
    found = {field.name: json_places(field, features.get(field.name)) for field in schema}
    return {name: places for name, places in found.items() if places}


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of `ClassLabel` features."""
    inner = {n: f.get("feature", f) for n, f in _features(schema).items() if isinstance(f, dict)}
    try:
        return {
            name: [str(label) for label in feature["names"]]
            for name, feature in inner.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError):
        return {}


def is_number(kind: pa.DataType) -> bool:
    return bool(_types.is_integer(kind) or _types.is_floating(kind) or _types.is_boolean(kind))


def is_list(kind: pa.DataType) -> bool:
    tests = (_types.is_list, _types.is_large_list, _types.is_fixed_size_list)
    return any(test(kind) for test in tests) and not _types.is_map(kind)


def dtype_of(kind: pa.DataType) -> np.dtype[Any]:
    letter = "f" if _types.is_floating(kind) else "u" if _types.is_unsigned_integer(kind) else "i"
    return np.dtype(np.bool_ if _types.is_boolean(kind) else f"{letter}{kind.bit_width // 8}")


def numbers(array: pa.Array, copy: bool = True) -> Array:
    """A column of numbers, which must be copied if it is mapped. Its nulls are arbitrary."""
    kind, data = array.type, array.buffers()[1] or b""
    if _types.is_boolean(kind):
        bits = np.frombuffer(data, np.uint8)[array.offset // 8 :][: len(array) // 8 + 2]
        flags = np.unpackbits(bits, bitorder="little").view(np.bool_)
        return flags[array.offset % 8 :][: len(array)]
    dtype = dtype_of(kind)
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    return values.copy() if copy else values


def _cell(cell: pa.Array) -> Any:
    """The value of a column of one row."""
    kind = cell.type
    if cell.null_count:
        return None
    if isinstance(kind, pa.BaseExtensionType):
        value = _cell(cell.storage)
        is_tensor = isinstance(kind, pa.FixedShapeTensorType) and isinstance(value, np.ndarray)
        return cell.to_numpy_ndarray()[0].copy().view(ListArray) if is_tensor else value
    if is_number(kind):
        return numbers(cell).reshape(()).view(ListArray)
    if _types.is_struct(kind):
        return {field.name: _cell(part) for field, part in zip(kind, cell.flatten(), strict=True)}
    return _sequence(_items(cell)) if is_list(kind) else normalise(_to_python(cell)[0])


def _sequence(items: pa.Array) -> Any:
    """The elements of one list: an array if they are rectangular numbers."""
    if items.null_count == 0 and is_number(items.type):
        return numbers(items).view(ListArray)
    if items.null_count == 0 and is_list(items.type):
        inner, ends = _sequence(_items(items)), offsets_of(items)
        widths = set(np.diff(ends).tolist())
        if isinstance(inner, np.ndarray) and len(widths) <= 1:
            return inner.reshape(len(items), widths.pop() if widths else 0, *inner.shape[1:])
        return [inner[start:stop] for start, stop in pairwise(ends - ends[0])]
    if is_list(items.type):
        return [_cell(items.slice(row, 1)) for row in range(len(items))]
    return [normalise(item) for item in _to_python(items)]


def _items(lists: pa.Array) -> pa.Array:
    """The elements of lists that have no nulls among them."""
    offsets = offsets_of(lists)
    return lists.values.slice(offsets[0], offsets[-1] - offsets[0])


def offsets_of(lists: pa.Array) -> Array:
    """Where each list starts in `lists.values`, and where the last one ends."""
    if _types.is_fixed_size_list(lists.type):
        return (np.arange(len(lists) + 1) + lists.offset) * lists.type.list_size  # type: ignore[no-any-return]
    return numbers(lists.offsets).astype(np.int64) if len(lists) else np.zeros(1, np.int64)


def _to_python(array: pa.Array) -> list[Any]:
    """Python values. Nanoseconds stay NumPy's, since `datetime` would drop them."""
    kind = array.type
    if _types.is_struct(kind) and kind.num_fields and not array.null_count:
        names, columns = [field.name for field in kind], map(_to_python, array.flatten())
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if (_types.is_timestamp(kind) or _types.is_duration(kind)) and kind.unit == "ns":
        make = np.datetime64 if _types.is_timestamp(kind) else np.timedelta64
        return [None if n is None else make(n, "ns") for n in array.view(pa.int64()).to_pylist()]
    return list(array.to_pylist())
