"""An array that is stored as plain bytes in a file, and read only when it is loaded."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from batchlens.core.errors import SampleError
from batchlens.core.values import Array, DeferredRows
from batchlens.loaders.file import Read

MAX_VALUE_BYTES = 256 << 20
_MAX_EMPTY_ROWS = 1 << 20


class FileArray(DeferredRows):
    """In C order. Indexing reads nothing. Not a dataclass, since those count as samples."""

    def __init__(
        self,
        read: Read,
        offset: int,
        dtype: np.dtype[Any],
        axes: tuple[int, ...],
        kind: type[Array] = np.ndarray,
    ) -> None:
        """`kind` is the array type that the format's own library would give to a collator."""
        self.read, self.offset, self.dtype, self.axes, self.kind = read, offset, dtype, axes, kind

    @property
    def shape(self) -> tuple[int, ...] | None:
        return None if self.dtype.kind in "US" and self.axes else self.axes

    @property
    def nbytes(self) -> int:
        return math.prod(self.axes) * self.dtype.itemsize

    def validated(self, size: int) -> FileArray:
        """Itself, or ValueError if a file of `size` bytes cannot hold this shape."""
        if not all(type(axis) is int and axis >= 0 for axis in (self.offset, *self.axes)):
            raise ValueError(f"{list(self.axes)} is not a shape")
        is_endless = not self.nbytes and math.prod(filter(None, self.axes)) > _MAX_EMPTY_ROWS
        if is_endless or self.offset + self.nbytes > size:
            raise ValueError(f"it lacks the values of an array of shape {list(self.axes)}")
        return self

    def __len__(self) -> int:
        return self.axes[0]

    def __getitem__(self, row: int | slice) -> FileArray:
        rows, step = range(len(self))[row], math.prod(self.axes[1:]) * self.dtype.itemsize
        first, outer = (rows, ()) if isinstance(rows, int) else (rows.start, (len(rows),))
        offset, axes = self.offset + first * step, outer + self.axes[1:]
        return FileArray(self.read, offset, self.dtype, axes, self.kind)

    def load(self) -> Array:
        if self.nbytes > MAX_VALUE_BYTES:
            raise SampleError(
                f"An array of shape {list(self.axes)} is over the limit of "
                f"{MAX_VALUE_BYTES >> 20} MB for one value."
            )
        raw = self.read(self.offset, self.offset + self.nbytes)
        if len(raw) != self.nbytes:
            raise SampleError("The file ends inside its values.", "Copy or write the file again.")
        return np.frombuffer(raw, self.dtype).reshape(self.axes).copy().view(self.kind)


def only_int_vector(arrays: Mapping[str, Any]) -> FileArray | None:
    """The only array, if it is one row of integers."""
    array = next(iter(arrays.values())) if len(arrays) == 1 else None
    is_vector = isinstance(array, FileArray) and len(array.axes) == 1 and array.dtype.kind in "iu"
    return array if is_vector else None
