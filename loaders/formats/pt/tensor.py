"""Tensors whose values stay in the file until they are looked at."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import SampleError
from batchlens.core.values import Array, DeferredRows, Opaque, TensorArray, dtype_named
from batchlens.loaders.file import LazyBytes

# An expanded tensor repeats its storage, so a small file can describe any size at all.
MAX_EXPANDED_BYTES = 1 << 30
_BELIEVED_ROWS = 1 << 20
_REPEATED_ROWS = 1 << 28


class Storage(NamedTuple):
    """`fetch(key)` gives its bytes. The device that it was saved from makes no difference."""

    fetch: Callable[[str], memoryview | LazyBytes]
    key: str
    dtype: str
    swapped: bool


class Tensor(DeferredRows):
    __slots__ = ("_dtype", "_flags", "_offset", "_shape", "_storage", "_strides")

    def __init__(
        self,
        storage: Storage,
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
        if (rows := self._shape[0]) > _BELIEVED_ROWS:  # A scan of false rows would never end.
            last = self._offset + (rows - 1) * self._strides[0]
            inside = 0 <= last < len(self._storage.fetch(self._storage.key))
            if 0 in self._shape or not inside or (last == self._offset and rows > _REPEATED_ROWS):
                raise ValueError(f"a tensor of shape {list(self._shape)} lacks its values")
        return rows

    def __getitem__(self, row: int | slice) -> Tensor:
        if isinstance(row, slice):
            rows = range(len(self))[row]
            offset, shape = (
                self._offset + rows.start * self._strides[0],
                (len(rows), *self.shape[1:]),
            )
            return Tensor(self._storage, self._dtype, offset, shape, self._strides, self._flags)
        if not 0 <= row < len(self):
            raise IndexError(row)
        offset, shape = self._offset + row * self._strides[0], self._shape[1:]
        return Tensor(self._storage, self._dtype, offset, shape, self._strides[1:], self._flags)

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
        reach = sum((n - 1) * step for n, step in zip(self._shape, self._strides, strict=True))
        negative = min(self._offset, *self._shape, *self._strides, 0) < 0
        if negative or (self._offset + reach + 1) * width > len(data):
            raise SampleError(
                f"A tensor of shape {list(self._shape)} points outside its storage.",
                "The file is damaged: write it again.",
            )
        if math.prod(self._shape) * width > max(len(data), MAX_EXPANDED_BYTES):
            raise SampleError(f"A tensor of shape {list(self._shape)} expands to over 1 GB.")
        strides = [step * width for step in self._strides]
        reached = data[self._offset * width : (self._offset + reach + 1) * width]
        return np.ndarray(self._shape, dtype, reached, 0, strides)
