"""Values as strict JSON, with a layout beside them that brings their types back.

A layout mirrors the value, and is None wherever JSON says all that there is to say:

    {"dtype": "bfloat16", "shape": [2, 3], "container": "tensor"}    an array
    {"keys": {"name": LAYOUT}, "key_types": {"7": "int"}}            a dict
    {"each": LAYOUT}  or  {"items": [LAYOUT, ...]}                   a list
    "float", "datetime", "bytes", "absent", ...                      a value that JSON lacks
"""

from __future__ import annotations

import datetime as dt
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import IO, Any

import numpy as np
import orjson

from batchlens.core.errors import SampleError
from batchlens.core.sample import ABSENT
from batchlens.core.values import (
    CONTAINERS,
    Array,
    Opaque,
    container_of,
    dtype_named,
    is_float,
    normalise,
)

_SURROGATE = re.compile("[\ud800-\udfff]")
# In UTF-8: DEL, the C1 controls, the line separators and the bidi controls.
_CONTROL = rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]"
_DIGITS_TO_ZERO = bytes(48 if 48 <= byte <= 57 else 32 for byte in range(256))


def _timedelta(text: str) -> dt.timedelta:
    days, _, clock = text.rpartition(", ")
    hours, minutes, seconds = map(float, clock.split(":"))
    return dt.timedelta(int(days.split()[0]) if days else 0, hours * 3600 + minutes * 60 + seconds)


def _bytes(text: str) -> bytes:
    return text[2:-1].encode("ascii").decode("unicode_escape").encode("latin-1")


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "absent": lambda _: ABSENT,
    "bool": lambda text: text == "True",
    "bytes": _bytes,
    "date": dt.date.fromisoformat,
    "datetime": dt.datetime.fromisoformat,
    "Decimal": Decimal,
    "float": float,
    "int": int,
    "NoneType": lambda _: None,
    "time": dt.time.fromisoformat,
    "timedelta": _timedelta,
}


def parse(text: bytes) -> Any:
    """Also takes the bare NaN that Python writes, and keeps integers of any size."""
    # orjson may turn integers of 19 digits and more into floats.
    if b"0" * 19 not in text.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass
    try:
        return json.loads(text.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def dumps(value: Any) -> bytes:
    """Strict JSON for any value, without its layout."""
    return serialise(encode(value)[0])


def serialise(encoded: Any) -> bytes:
    """Also escapes the characters that a terminal would act on. JSON escapes only C0 controls."""
    raw = orjson.dumps(encoded, option=orjson.OPT_SERIALIZE_NUMPY)
    if raw.isascii() and b"\x7f" not in raw:
        return raw
    return re.sub(_CONTROL, lambda found: b"\\u%04x" % ord(found[0].decode()), raw)


def pieces(encoded: Any) -> Iterator[bytes]:
    """`serialise` in parts, which also takes a `SpooledList` that only dicts lead to."""
    if isinstance(encoded, SpooledList):
        yield from encoded.pieces()
    elif isinstance(encoded, dict) and {dict, SpooledList} & set(map(type, encoded.values())):
        for number, (name, part) in enumerate(encoded.items()):
            yield (b"," if number else b"{") + serialise(name) + b":"
            yield from pieces(part)
        yield b"}"
    else:
        yield serialise(encoded)


class SpooledList:
    """A long list, whose items wait as JSON in a temporary file. Several may share that file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.layouts: list[Any] = []
        self.examples: list[Any] = []
        """Items that show the types of all, for an owner that needs those."""
        self._file = file
        self._spans: list[tuple[int, int]] = []
        self._distinct: dict[bytes, Any] = {}

    def __len__(self) -> int:
        return len(self.layouts)

    def extend(self, items: Iterable[Any]) -> None:
        start = self._file.seek(0, os.SEEK_END)
        for encoded, layout in map(encode, items):
            self._file.write(b"," + serialise(encoded) if self.layouts else serialise(encoded))
            self.layouts.append(self._distinct.setdefault(orjson.dumps(layout), layout))
        self._spans.append((start, self._file.tell() - start))

    def pieces(self) -> Iterator[bytes]:
        yield b"["
        for start, size in self._spans:
            self._file.seek(start)
            yield self._file.read(size)
        yield b"]"


def encode(value: Any) -> tuple[Any, Any]:
    """The value in a form for `serialise`, and its layout."""
    kind = type(value)
    if kind is str:
        has_surrogate = not value.isascii() and _SURROGATE.search(value)
        return orjson.Fragment(json.dumps(value)) if has_surrogate else value, None
    if kind is float:
        return (value, None) if math.isfinite(value) else (json.dumps(value), "float")
    if kind is int:
        return value if -(2**63) <= value < 2**64 else orjson.Fragment(str(value)), None
    if value is None or kind is bool:
        return value, None
    if isinstance(value, np.ndarray):
        layout = {"dtype": value.dtype.name, "shape": list(value.shape)}
        return _encode_array(np.asarray(value)), {**layout, "container": container_of(value)}
    if isinstance(value, Mapping):
        return _encode_dict(value)
    if isinstance(value, list):
        return _encode_list(value)
    if value is ABSENT:
        return None, "absent"
    if kind is SpooledList:
        return value, _list_layout(value.layouts)
    if (parts := _object_with_arrays(value)) is not None:
        return _encode_dict(parts)
    text = value.isoformat() if isinstance(value, dt.date | dt.time) else str(value)
    return encode(text)[0], kind.__name__ if kind.__name__ in _DECODERS else None


def _object_with_arrays(value: Any) -> dict[str, Any] | None:
    """The class and state of an object that holds an array, since its `str` would cut the array."""
    if isinstance(value, Opaque):
        name, state = value.name, value.state
    elif "..." not in str(value):
        return None
    else:
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        is_array = hasattr(value, "__array__")
        data = np.asarray(value) if is_array else getattr(value, "__dict__", None)
        try:
            state = normalise(data)
        except SampleError:  # It contains itself.
            return None
    return {"class": name, "state": state} if _holds_array(state) else None


def _holds_array(value: Any) -> bool:
    if isinstance(value, Opaque):
        return _holds_array(value.state)
    if isinstance(value, Mapping | list):
        return any(map(_holds_array, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, np.ndarray)


def _encode_array(array: Array) -> Any:
    if is_float(array) and array.dtype.itemsize <= 8:
        # As float64, the printed digits are the stored value exactly, as with `tolist`.
        with np.errstate(invalid="ignore"):
            array = array.astype(np.float64)
        if not np.isfinite(array).all():
            if array.ndim > 1:
                return [_encode_array(part) for part in array]
            return encode(array.tolist())[0]
    elif array.dtype.kind not in "iub":
        return array.astype(str).tolist()
    return np.ascontiguousarray(array) if array.ndim and array.size else array.tolist()


def _encode_dict(value: Mapping[Any, Any]) -> tuple[Any, Any]:
    encoded, layouts, renamed = {}, {}, {}
    for key, part in value.items():
        name = key
        if type(key) is not str or not key.isascii():
            name = _key_name(key, value)
            if name != key and not isinstance(key, str):
                renamed[name] = type(key).__name__
        encoded[name], layout = encode(part)
        if layout is not None:
            layouts[name] = layout
    parts = {"keys": layouts, "key_types": renamed}
    return encoded, {name: part for name, part in parts.items() if part} or None


def _key_name(key: Any, siblings: Mapping[Any, Any]) -> str:
    name = str(key).encode("utf-8", "backslashreplace").decode()
    while name != key and name in siblings:  # Both 1 and "1" are keys: lose neither.
        name += " "
    return name


def _encode_list(value: list[Any]) -> tuple[Any, Any]:
    pairs = [encode(item) for item in value]
    return [pair[0] for pair in pairs], _list_layout([pair[1] for pair in pairs])


def _list_layout(layouts: list[Any]) -> Any:
    if not any(layouts):
        return None
    return {"each": layouts[0]} if layouts.count(layouts[0]) == len(layouts) else {"items": layouts}


def decode(value: Any, layout: Any) -> Any:
    """The inverse of `encode`. An object that was written as its `str` stays a string."""
    if layout is None:
        return value
    if isinstance(layout, str):
        return _DECODERS[layout](value)
    if "dtype" in layout:
        return _decode_array(value, layout)
    if "each" in layout:
        return [decode(item, layout["each"]) for item in value]
    if "items" in layout:
        return [decode(item, part) for item, part in zip(value, layout["items"], strict=True)]
    layouts, key_types, decoded = layout.get("keys", {}), layout.get("key_types", {}), {}
    for name, part in value.items():
        key = _DECODERS.get(key_types[name], str)(name.rstrip()) if name in key_types else name
        decoded[key] = decode(part, layouts.get(name))
    return decoded


def _decode_array(value: Any, layout: Mapping[str, Any]) -> Array:
    dtype = dtype_named(layout["dtype"])
    if dtype.kind == "m":
        value = np.char.partition(np.array(value, str), " ")[..., 0] if np.size(value) else value
    wide = is_float(np.empty(0, dtype)) and dtype.itemsize <= 8
    array = np.array(value, np.float64 if wide else dtype).astype(dtype, copy=False)
    return array.reshape(layout["shape"]).view(CONTAINERS[layout["container"]])
