"""A list of samples in the layout of `torch.save`, written without torch.

It holds only what `torch.load` accepts by default: tensors, containers, numbers and strings.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import sys
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from batchlens.core.values import PLAIN_TYPES, Array, ListArray, is_real
from batchlens.export.subset.rows import LossyValueError, read_row, unsupported_type, writing_field
from batchlens.loaders.formats.pt.unpickler import STORAGE_DTYPES
from batchlens.loaders.source import Split

# Where two storage classes share a dtype, the first is the plain one.
_STORAGE_OF = {dtype: name for name, dtype in reversed(STORAGE_DTYPES.items())}
_MAX_INTEGER_BITS = 255 * 8


def torch_file(split: Split, indices: Sequence[int]) -> bytes:
    writer, rows = _TorchPickler(), [read_row(split, index).fields for index in indices]
    lists = {name for row in rows for name, value in row.items() if isinstance(value, list)}
    body = pickle.PROTO + b"\x02" + _list(writer.row(row, lists) for row in rows) + pickle.STOP
    members = {"data.pkl": body, "byteorder": sys.byteorder.encode(), "version": b"3\n"}
    members |= {f"data/{key}": data for key, data in enumerate(writer.storages)}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(f"archive/{name}", data)
    return content.getvalue()


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*parts: bytes) -> bytes:
    return pickle.MARK + b"".join(parts) + pickle.TUPLE


def _list(items: Iterable[bytes]) -> bytes:
    return pickle.EMPTY_LIST + pickle.MARK + b"".join(items) + pickle.APPENDS


def _dict(entries: Iterable[bytes]) -> bytes:
    return pickle.EMPTY_DICT + pickle.MARK + b"".join(entries) + pickle.SETITEMS


def _opcodes(value: Any) -> bytes:
    """The opcodes of a plain value, without PROTO and STOP."""
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


class _TorchPickler:
    """Writes opcodes by hand: `pickle` can only refer to a function that it can import."""

    def __init__(self) -> None:
        self.storages: list[bytes] = []

    def row(self, fields: Mapping[Any, Any], lists: Collection[Any]) -> bytes:
        """`lists`: the fields that hold a list in some row, such as `["a"]` beside `[]`."""
        entries = []
        for name, value in fields.items():
            with writing_field("A file for torch.load", name, ".parquet or .json"):
                entries.append(self._value(name) + self._value(value, name in lists))
        return _dict(entries)

    def _value(self, value: Any, in_list: bool = False) -> bytes:
        """Inside a list, such as the turns of a chat, a list of numbers stays a list."""
        if isinstance(value, ListArray) and in_list and is_real(value):
            return self._value(value.tolist())
        if isinstance(value, np.ndarray) and (is_real(value) or value.dtype.kind == "c"):
            return self._tensor(value)
        if isinstance(value, Mapping):
            return _dict(self._value(k) + self._value(v, in_list) for k, v in value.items())
        if isinstance(value, list):
            return _list(self._value(item, True) for item in value)
        if isinstance(value, tuple):  # Only a key is still a tuple.
            return _tuple(*map(self._value, value))
        if type(value) not in PLAIN_TYPES:
            raise unsupported_type(value)
        if type(value) is int and value.bit_length() >= _MAX_INTEGER_BITS:
            raise LossyValueError(f"it loads no integer of {_MAX_INTEGER_BITS:,} bits")
        if value == b"":  # pickle would call `bytes`, which torch does not allow.
            return _global("_codecs", "encode") + _opcodes(("", "latin1")) + pickle.REDUCE
        return _opcodes(value)

    def _tensor(self, array: Array) -> bytes:
        key, name = str(len(self.storages)), array.dtype.name
        self.storages.append(array.tobytes())
        if name in _STORAGE_OF:
            kind, count = _global("torch", f"{_STORAGE_OF[name]}Storage"), array.size
            version, dtype = "v2", b""
        else:
            kind, count = _global("torch.storage", "UntypedStorage"), array.nbytes
            version, dtype = "v3", _global("torch", name)
        storage = _tuple(_opcodes("storage"), kind, _opcodes(key), _opcodes("cpu"), _opcodes(count))
        strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
        hooks = _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
        geometry = b"".join(map(_opcodes, (0, array.shape, strides, False)))
        arguments = _tuple(storage + pickle.BINPERSID, geometry, hooks, dtype)
        return _global("torch._utils", f"_rebuild_tensor_{version}") + arguments + pickle.REDUCE
