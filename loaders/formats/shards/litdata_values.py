"""An item of litdata: the leaves of a tree, each as its serializer wrote it."""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from batchlens.core.values import Array, TensorArray, dtype_named
from batchlens.files import strict_json
from batchlens.loaders.formats.shards.items import Decode, unpickled, values_of

# By litdata's codes. Those for torch repeat, since it lists each type's alias too.
_TORCH_DTYPES = (
    *("float32", "float32", "float64", "float64", "complex64", "complex64", "complex128"),
    *("complex128", "float16", "float16", "bfloat16", "uint8", "int8", "int16", "int16"),
    *("int32", "int32", "int64", "int64", "bool", "uint16"),
)
_NUMPY_DTYPES = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "bool"),
)
_ARRAYS: dict[str, tuple[tuple[str, ...], type[Array], str]] = {
    "tensor": (_TORCH_DTYPES, TensorArray, ">"),
    "numpy": (_NUMPY_DTYPES, np.ndarray, "<"),
}
"""The types, the container, and the byte order of the header."""
_NO_HEADER = "no_header_"


def vector_dtype(serializer: str) -> np.dtype[Any]:
    """For a name such as `no_header_tensor:16`."""
    kind, _, code = serializer.removeprefix(_NO_HEADER).partition(":")
    return dtype_named(_ARRAYS[kind][0][int(code)])


def _array(kind: str, raw: bytes) -> Array:
    dtypes, container, order = _ARRAYS[kind]
    code, ndim = struct.unpack_from(f"{order}2I", raw)
    shape = struct.unpack_from(f"{order}{ndim}I", raw, 8)
    values = np.frombuffer(raw, dtype_named(dtypes[code]), offset=8 + 4 * ndim)
    return values.reshape(shape).copy().view(container)


class _TaggedReader(io.BytesIO):
    """The binary form of a list or a dict. Each value starts with a tag that gives its type."""

    def take(self, size: int) -> bytes:
        if len(raw := self.read(size)) < size:
            raise ValueError("a nested value ends early")
        return raw

    def number(self, code: str = "I") -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def text(self) -> str:
        return self.take(self.number()).decode()

    def value(self) -> Any:
        match tag := self.number("B"):
            case 0:
                return strict_json.parse(self.take(self.number()))
            case 1:
                return [self.text() for _ in range(self.number())]
            case 2 | 3 | 4:
                dtype = np.dtype(("<i8", "<f8", "?")[tag - 2])
                return np.frombuffer(self.take(self.number() * dtype.itemsize), dtype).tolist()
            case 5:
                return {self.text(): self.value() for _ in range(self.number())}
            case 6:
                rows, keys = self.number(), [self.text() for _ in range(self.number())]
                return [{key: self.value() for key in keys} for _ in range(rows if keys else 0)]
            # The values of the records of tag 6 have tags of their own, from 16 on.
            case 7 | 17:
                return self.text()
            case 8 | 18:
                return self.number("q")
            case 9 | 19:
                return self.number("d")
            case 10 | 20:
                return self.number("?")
            case 11 | 16:
                return None
        raise ValueError(f"a nested value has the unknown tag {tag}")


_DECODERS: dict[str, Decode] = {
    "str": bytes.decode,
    "text": bytes.decode,
    "bool": any,
    "int": lambda raw: struct.unpack("<q", raw)[0],
    "float": lambda raw: struct.unpack("<d", raw)[0],
    "json": lambda raw: strict_json.parse(raw) if raw[0] > 32 else _TaggedReader(raw).value(),
    "pickle": unpickled,
    **{kind: partial(_array, kind) for kind in _ARRAYS},
}


def _decoder(serializer: str) -> Decode:
    """Pictures, sound and the user's own serializers stay bytes."""
    if not serializer.startswith(_NO_HEADER):
        return _DECODERS.get(serializer, bytes)
    dtype, container = (
        vector_dtype(serializer),
        TensorArray if "tensor" in serializer else np.ndarray,
    )
    return lambda raw: np.frombuffer(raw, dtype).copy().view(container)


def _tree(node: Mapping[str, Any], leaves: Iterator[Any]) -> Any:
    """`node` is a part of torch's `TreeSpec`. The class that it names is never imported."""
    if node["type"] is None:
        return next(leaves)
    children = [_tree(child, leaves) for child in node["children_spec"]]
    if node["type"] in ("builtins.dict", "collections.OrderedDict"):
        return dict(zip(json.loads(node["context"]), children, strict=True))
    if node["type"] == "collections.defaultdict":
        return dict(zip(node["context"]["dict_context"], children, strict=True))
    return children if node["type"] == "builtins.list" else tuple(children)


def item_decoder(config: Mapping[str, Any]) -> Decode:
    decoders, (_, tree) = (
        list(map(_decoder, config["data_format"])),
        json.loads(config["data_spec"]),
    )
    sizes = [None] * len(decoders)

    def decode(raw: bytes) -> Any:
        leaves = zip(decoders, list(values_of(raw, sizes)), strict=True)
        return _tree(tree, iter([decoder(value) for decoder, value in leaves]))

    return decode
