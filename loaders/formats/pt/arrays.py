"""Pickled NumPy arrays and torch tensors, rebuilt without their libraries' unpickling code.

That code trusts its input. A tensor's values stay in the file until they are looked at.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import SampleError
from batchlens.core.values import Array, Deferred, DeferredRows, Opaque, TensorArray, dtype_named
from batchlens.loaders.file import LazyBytes

_CODE = re.compile(r"[biufcSUMmOV]\d*")
# An expanded tensor repeats its storage, so a small file can describe any size at all.
MAX_EXPANDED_BYTES = 1 << 30
_MAX_UNCHECKED_ROWS = 1 << 20
_MAX_EXPANDED_ROWS = 1 << 28


class PickledDtype(Deferred):
    def __init__(self, code: Any, *_: object) -> None:
        self._code = code
        self._state: Any = (3, "=")

    def __setstate__(self, state: Any) -> None:
        self._state = state

    def load(self) -> str:
        return str(self.dtype)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if isinstance(self._code, type):  # The types of ml_dtypes are pickled by class.
            return dtype_named(self._code.__name__)
        if not isinstance(self._code, str):
            raise ValueError(f"a {type(self._code).__name__} is not a dtype")
        if not _CODE.fullmatch(self._code):
            raise ValueError(f"{self._code!r} is not a dtype")
        order = self._state[1] if self._state[1] in ("<", ">") else "="
        if self._code[0] in "Mm":
            unit, count = self._state[8][1][:2]
            step = "" if unit == b"generic" else f"[{int(count)}{unit.decode()}]"
            return np.dtype(f"{order}{self._code}{step}")
        if self._code[0] == "V" and (names := self._state[3]):
            parts = [self._state[4][name] for name in names]
            formats, offsets = [part[0].dtype for part in parts], [part[1] for part in parts]
            layout = {"formats": formats, "offsets": offsets, "itemsize": self._state[5]}
            return np.dtype({"names": list(names), **layout})  # type: ignore[call-overload,no-any-return]
        if self._code[0] == "V" and self._state[2]:
            return np.dtype((self._state[2][0].dtype, self._state[2][1]))
        return np.dtype("O" if self._code[0] == "O" else order + self._code)


class PickledArray(DeferredRows):
    def __init__(self, *_: object) -> None:
        self._array: Any = np.empty(0)

    def __setstate__(self, state: Any) -> None:
        shape, dtype, fortran, data = state[-4:]
        if isinstance(data, list):  # An array of objects.
            flat = np.empty(len(data), object)
            for place, item in enumerate(data):
                flat[place] = item
            self._array = flat.reshape(shape) if dtype.dtype == object else flat
        else:
            self._array = _from_bytes(data, dtype).reshape(shape, order="F" if fortran else "C")

    @property
    def shape(self) -> tuple[int, ...] | None:
        plain = self._array.dtype.kind not in "OUS" or not self._array.ndim
        return self._array.shape if plain else None

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, row: int) -> Any:
        return self._array[row]

    def load(self) -> Any:
        return self._array


def _from_bytes(data: Any, dtype: PickledDtype) -> Array:
    # frombuffer refuses a dtype that holds objects, whose bytes would be taken for pointers.
    return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, dtype.dtype)


def from_buffer(data: Any, dtype: PickledDtype, shape: Any, order: str, axes: Any = None) -> Any:
    """How protocol 5 stores an array."""
    flat, array = _from_bytes(data, dtype), PickledArray()
    if order == "K" and axes is not None:
        array._array = flat.reshape(shape).transpose(axes)
    else:
        array._array = flat.reshape(shape, order="F" if order == "F" else "C")
    return array


def scalar(dtype: PickledDtype, data: Any) -> Any:
    if not isinstance(data, bytes | str):
        return Opaque("numpy.generic", data)
    if dtype.dtype.kind in "US":
        return _from_bytes(data, dtype)[0].item() if data else ""
    return _from_bytes(data, dtype)[0]


class TensorStorage(NamedTuple):
    """`fetch(key)` gives its bytes. The device that it was saved from makes no difference."""

    fetch: Callable[[str], memoryview | LazyBytes]
    key: str
    dtype: str
    swapped: bool


class LazyTensor(DeferredRows):
    __slots__ = ("_dtype", "_flags", "_offset", "_shape", "_storage", "_strides")

    def __init__(
        self,
        storage: TensorStorage,
        dtype: str,
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        flags: dict[str, bool] | None,
    ) -> None:
        self._storage, self._dtype, self._flags = storage, dtype, flags
        self._offset, self._shape, self._strides = offset, shape, strides

    def __setstate__(self, state: object) -> None:
        """A pickle may not set our attributes."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._shape)

    def __len__(self) -> int:
        # A scan of a forged count would never end.
        if (rows := self._shape[0]) > _MAX_UNCHECKED_ROWS:
            last = self._offset + (rows - 1) * self._strides[0]
            inside = 0 <= last < len(self._storage.fetch(self._storage.key))
            is_endless = last == self._offset and rows > _MAX_EXPANDED_ROWS
            if 0 in self._shape or not inside or is_endless:
                raise ValueError(f"a tensor of shape {list(self._shape)} lacks its values")
        return rows

    def __getitem__(self, row: int | slice) -> LazyTensor:
        if isinstance(row, slice):
            rows = range(len(self))[row]
            first, shape, strides = rows.start, (len(rows), *self.shape[1:]), self._strides
        elif 0 <= row < len(self):
            first, shape, strides = row, self._shape[1:], self._strides[1:]
        else:
            raise IndexError(row)
        offset = self._offset + first * self._strides[0]
        return LazyTensor(self._storage, self._dtype, offset, shape, strides, self._flags)

    def load(self) -> Array | Opaque:
        try:
            dtype = dtype_named(self._dtype)
        except SampleError:
            return Opaque("torch.Tensor", {"dtype": self._dtype, "shape": self.shape})
        if 0 in self._shape:
            return np.empty(self._shape, dtype).view(TensorArray)
        array = self._view(dtype).copy()
        if self._storage.swapped:
            array = array.byteswap()
        flags = self._flags or {}
        array = np.conj(array) if flags.get("conj") else array
        return np.asarray(-array if flags.get("neg") else array).view(TensorArray)

    def _view(self, dtype: np.dtype[Any]) -> Array:
        data, width = self._storage.fetch(self._storage.key), dtype.itemsize
        last = sum((n - 1) * step for n, step in zip(self._shape, self._strides, strict=True))
        negative = min(self._offset, *self._shape, *self._strides, 0) < 0
        if negative or (self._offset + last + 1) * width > len(data):
            raise SampleError(
                f"A tensor of shape {list(self._shape)} points outside its storage.",
                "The file is damaged: write it again.",
            )
        if math.prod(self._shape) * width > max(len(data), MAX_EXPANDED_BYTES):
            raise SampleError(f"A tensor of shape {list(self._shape)} expands to over 1 GB.")
        strides = [step * width for step in self._strides]
        needed = data[self._offset * width : (self._offset + last + 1) * width]
        return np.ndarray(self._shape, dtype, needed, 0, strides)
