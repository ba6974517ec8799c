"""One recorded batch: a line of JSON that describes it, then the bytes of its arrays.

In that line a list and a plain value stand for themselves, and an object names its kind:

    {"dict": [[KEY, VALUE], ...]}   {"tuple": [...]}   {"opaque": "module.Class"}   {"date": TEXT}
    {"array": "bfloat16", "shape": [2, 3], "container": "tensor", "at": OFFSET}

Writing takes only NumPy, which has no bfloat16, so a tensor goes in as its bytes.
"""

from __future__ import annotations

import datetime as dt
import json
import math
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import (
    CONTAINERS,
    PLAIN_TYPES,
    Array,
    Opaque,
    dtype_named,
    is_torch_tensor,
    normalise,
)

_MAGIC = b"batchlens batch 1\n"
_IN_JSON = PLAIN_TYPES - {bytes}
_ALIGNMENT = 16
# A datetime is a date too, so it comes first.
_AS_TEXT: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    bytes: (bytes.hex, bytes.fromhex),
    dt.datetime: (dt.datetime.isoformat, dt.datetime.fromisoformat),
    dt.date: (dt.date.isoformat, dt.date.fromisoformat),
    dt.time: (dt.time.isoformat, dt.time.fromisoformat),
    dt.timedelta: (
        lambda span: str(span // dt.timedelta.resolution),
        lambda text: int(text) * dt.timedelta.resolution,
    ),
    Decimal: (str, Decimal),
}
_READERS = {kind.__name__: read for kind, (_, read) in _AS_TEXT.items()}
SCALARS = tuple(_AS_TEXT)
"""What a file can hold besides arrays, containers and the values of JSON."""


def encode_batch(batch: Any) -> list[bytes | memoryview]:
    """The file's content in pieces, so that arrays need not be copied."""
    description, pieces = _encoded(batch, 0)
    return [_header(description), *pieces]


def with_fields(path: Path, fields: Mapping[str, Any]) -> list[bytes | memoryview]:
    """The content of a batch's file with more fields. Its own arrays are not decoded."""
    line, _, data = path.read_bytes().removeprefix(_MAGIC).partition(b"\n")
    if not isinstance(old := json.loads(line), dict) or "dict" not in old:
        raise BatchlensError(f"{', '.join(fields)} can only be added to a batch that is a dict.")
    new, pieces = _encoded(dict(fields), len(data))
    kept = [pair for pair in old["dict"] if pair[0] not in list(fields)]
    return [_header({"dict": kept + new["dict"]}), data, *pieces]


def _header(description: Any) -> bytes:
    return _MAGIC + json.dumps(description, separators=(",", ":")).encode() + b"\n"


def _encoded(batch: Any, size: int) -> tuple[Any, list[bytes | memoryview]]:
    """Its description, and the bytes of its arrays, to follow `size` bytes of others."""
    pieces: list[bytes | memoryview] = []

    def stored(dtype: str, shape: Any, container: str, raw: Array) -> dict[str, Any]:
        nonlocal size
        at, gap = size, -len(raw) % _ALIGNMENT
        pieces.extend((raw.data, bytes(gap)))
        size += len(raw) + gap
        return {"array": dtype, "shape": list(shape), "container": container, "at": at}

    def node(value: Any) -> Any:
        if type(value) in _IN_JSON:
            return value
        if isinstance(value, dict):
            return {"dict": [[node(key), node(part)] for key, part in value.items()]}
        if isinstance(value, list):
            return value if _IN_JSON.issuperset(map(type, value)) else list(map(node, value))
        if isinstance(value, tuple):
            return {"tuple": node(list(value))}
        if isinstance(value, Opaque):
            return {"opaque": value.name}
        if is_torch_tensor(value):
            flat = value.cpu().reshape(-1)
            bits = flat.view(sys.modules["torch"].uint8).numpy() if len(flat) else np.empty(0)
            return stored(str(value.dtype).removeprefix("torch."), value.shape, "tensor", bits)
        for kind, (write, _) in _AS_TEXT.items():
            if isinstance(value, kind):
                return {kind.__name__: write(value)}
        if not isinstance(array := normalise(np.asarray(value)), np.ndarray):
            return node(array)
        return stored(array.dtype.name, array.shape, "array", np.ravel(array).view(np.uint8))

    return node(batch), pieces


def read_batch(path: Path, shapes_only: bool = False, numpy_only: bool = False) -> Any:
    """With `shapes_only`, the arrays' bytes are not read, and they hold zeros.

    With `numpy_only`, bfloat16 is read as float32, which takes no other library.

    The file is read and not mapped: on NFS, a mapped file that the job deletes kills the reader.
    """
    with path.open("rb") as stream:
        magic, line = stream.read(len(_MAGIC)), stream.readline()
        data = b"" if shapes_only else stream.read()

    def value(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(value, node))
        if not isinstance(node, dict):
            return node
        kind, content = next(iter(node.items()))
        if kind == "dict":
            return {value(key): value(part) for key, part in content}
        if kind == "tuple":
            return tuple(value(content))
        if kind != "array":
            return Opaque(content) if kind == "opaque" else _READERS[kind](content)
        if numpy_only and content == "bfloat16":
            return (value({**node, "array": "uint16"}).astype(np.uint32) << 16).view(np.float32)
        dtype, shape = dtype_named(content), node["shape"]
        if shapes_only:
            return np.broadcast_to(np.zeros((), dtype), shape)
        array = np.frombuffer(data, dtype, math.prod(shape), node["at"])
        return array.reshape(shape).view(CONTAINERS[node["container"]])

    try:
        if magic != _MAGIC:
            raise ValueError("it does not start like a recorded batch")
        return value(json.loads(line))
    except (ArithmeticError, KeyError, RecursionError, StopIteration, TypeError, ValueError) as e:
        raise BatchlensError(f"{path} is damaged: {reason(e)}.") from e
