"""Pickled NumPy arrays, rebuilt from their bytes. NumPy's own unpickling trusts its input."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.values import Array, Deferred, DeferredRows, Opaque, dtype_named

_CODE = re.compile(r"[biufcSUMmOV]\d*")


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
