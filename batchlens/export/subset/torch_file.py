"""A list of samples in the layout of `torch.save`, written without torch.

It holds only what `torch.load` accepts by default: tensors, containers, numbers and strings.
"""

from __future__ import annotations

import io
import math
import pickle
import shutil
import sys
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, BinaryIO

import numpy as np

from batchlens.core.values import PLAIN_TYPES, Array, ListArray, is_real
from batchlens.export.subset.rows import (
    LossyValueError,
    portions_of_fields,
    unsupported_type,
    writing_field,
)
from batchlens.files.atomic import scratch_file
from batchlens.loaders.formats.pt.unpickler import STORAGE_DTYPES
from batchlens.loaders.source import Split

# Where two storage classes share a dtype, the first is the plain one.
_STORAGE_OF = {dtype: name for name, dtype in reversed(STORAGE_DTYPES.items())}
_MAX_INTEGER_BITS = 255 * 8
_MAX_ROWS_WITH_OWN_STORAGE = 10_000
_SHARED_STORAGE_BYTES = 1 << 20


def torch_file(split: Split, indices: Sequence[int], out: BinaryIO) -> None:
    portions = portions_of_fields(split, indices)
    fields = (field for rows in portions for row in rows for field in row.items())
    lists = {name for name, value in fields if isinstance(value, list)}
    with zipfile.ZipFile(out, "w") as archive, scratch_file(out) as body:
        archive.writestr("archive/byteorder", sys.byteorder)
        archive.writestr("archive/version", "3\n")
        storages = _Storages(archive, is_shared=len(indices) > _MAX_ROWS_WITH_OWN_STORAGE)
        pickler = _TorchPickler(storages)
        body.write(pickle.PROTO + b"\x02" + pickle.EMPTY_LIST)
        for rows in portions:
            body.writelines(pickler.row(row, lists) + pickle.APPEND for row in rows)
        body.write(pickle.STOP)
        storages.close()
        member = zipfile.ZipInfo("archive/data.pkl")
        member.file_size = body.tell()  # It decides whether the member needs ZIP64.
        body.seek(0)
        with archive.open(member, "w") as target:
            shutil.copyfileobj(body, target)


class _Storages:
    """A zip file's index stays in memory, so the tensors of many samples share a few members."""

    def __init__(self, archive: zipfile.ZipFile, is_shared: bool) -> None:
        self._archive, self._capacity = archive, _SHARED_STORAGE_BYTES if is_shared else 0
        self._keys = map(str, count())
        self._open: dict[np.dtype[Any], tuple[str, bytearray]] = {}

    def add(self, array: Array) -> tuple[str, int, int]:
        """The key of its storage, the bytes of that, and the byte at which the array starts."""
        if array.nbytes >= self._capacity // 4:
            self._archive.writestr(f"archive/data/{(key := next(self._keys))}", array.tobytes())
            return key, array.nbytes, 0
        dtype = array.dtype
        if dtype in self._open and len(self._open[dtype][1]) + array.nbytes > self._capacity:
            self._write(dtype)
        if dtype not in self._open:
            self._open[dtype] = next(self._keys), bytearray()
        key, content = self._open[dtype]
        content += array.tobytes()
        return key, self._capacity, len(content) - array.nbytes

    def _write(self, dtype: np.dtype[Any]) -> None:
        """It is filled up, since the pickle has named its size already."""
        key, content = self._open.pop(dtype)
        self._archive.writestr(f"archive/data/{key}", bytes(content).ljust(self._capacity, b"\0"))

    def close(self) -> None:
        for dtype in list(self._open):
            self._write(dtype)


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
    pickler = pickle.Pickler(content := io.BytesIO(), 2)
    pickler.fast = True  # No memo: its numbers would repeat from one value to the next.
    pickler.dump(value)
    return content.getvalue()[2:-1]


class _TorchPickler:
    """Writes opcodes by hand: `pickle` can only refer to a function that it can import."""

    def __init__(self, storages: _Storages) -> None:
        self._storages = storages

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
        key, size, start = self._storages.add(array)
        before, after = _around_offset(array.dtype, array.shape, key, size)
        return before + _opcodes(start // array.itemsize) + after


@lru_cache(256)
def _around_offset(
    dtype: np.dtype[Any], shape: tuple[int, ...], key: str, size: int
) -> tuple[bytes, bytes]:
    """The opcodes of a tensor before and after its offset in a storage of `size` bytes."""
    if (name := dtype.name) in _STORAGE_OF:
        kind, size = _global("torch", f"{_STORAGE_OF[name]}Storage"), size // dtype.itemsize
        version, named_dtype = "v2", b""
    else:
        kind = _global("torch.storage", "UntypedStorage")
        version, named_dtype = "v3", _global("torch", name)
    storage = _tuple(_opcodes("storage"), kind, _opcodes(key), _opcodes("cpu"), _opcodes(size))
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    geometry = _tuple(*map(_opcodes, shape)) + _tuple(*map(_opcodes, strides)) + pickle.NEWFALSE
    hooks = _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    rebuild = _global("torch._utils", f"_rebuild_tensor_{version}")
    before = rebuild + pickle.MARK + storage + pickle.BINPERSID
    return before, geometry + hooks + named_dtype + pickle.TUPLE + pickle.REDUCE
