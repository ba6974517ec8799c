"""The datasets of an HDF5 file as columns, which are read only when their rows are."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

from batchlens.core.block import BlockColumn, BlockRange, BlockSpec, block_of_columns
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.ragged import RowLayout
from batchlens.core.sample import Sample
from batchlens.core.values import Array, DeferredRows, normalise, vector
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES
from batchlens.loaders.source import Split

_FIRST_ROWS = 64  # Rows of any length are measured on this many, before more are read at once.


def why_unreadable(dataset: Any) -> str | None:
    h5py, settings = import_module("h5py"), dataset.id.get_create_plist()
    if dataset.shape is None or h5py.check_ref_dtype(dataset.dtype):
        return "it holds no values, or references to others"
    if dataset.is_virtual or settings.get_external_count():
        return "its values are in other files"
    if dataset.chunks and math.prod(dataset.chunks) * dataset.dtype.itemsize > MAX_VALUE_BYTES:
        return f"its chunks are over the limit of {MAX_VALUE_BYTES >> 20} MB"
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return f"it needs the filter {code}, which `pip install hdf5plugin` may add"
    return None


def _with_text(value: Any) -> Any:
    """h5py gives every string as bytes."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return list(map(_with_text, value)) if isinstance(value, list) else value


class Hdf5Column(DeferredRows):
    """A dataset, or one `field` of its records."""

    def __init__(self, file: DataFile, dataset: Any, field: str | None = None) -> None:
        self._file, self.dataset = file, dataset
        self._values = dataset.fields(field) if field else dataset
        dtype = dataset.dtype[field] if field else dataset.dtype
        self.dtype, self.axes = dtype.base, dataset.shape + dtype.shape
        self.nbytes = math.prod(self.axes) * self.dtype.itemsize
        element = (self.dtype.metadata or {}).get("vlen")
        self._is_text = self.dtype.kind == "S" or element in (str, bytes)
        self.is_ragged = element is not None and not self._is_text
        self.is_int_vector = len(self.axes) == 1 and self.dtype.kind in "iu"

    @property
    def shape(self) -> tuple[int, ...] | None:
        return None if self.dtype.kind in "OS" and self.axes else self.axes

    def __len__(self) -> int:
        return int(self.axes[0])

    def __getitem__(self, rows: int | slice) -> Any:
        count = len(range(len(self))[rows]) if isinstance(rows, slice) else 1
        return self._read(rows, count * self.nbytes // max(len(self), 1))

    def load(self) -> Any:
        return self._read((), self.nbytes)

    def _read(self, rows: Any, size: int) -> Any:
        if size > MAX_VALUE_BYTES:
            limit = f"{MAX_VALUE_BYTES >> 20} MB for one value"
            raise BatchlensError(
                f"{self._file.path} has {self.dataset.name}, which is over {limit}."
            )
        try:
            values = self._values[rows]
        except (OSError, RuntimeError, ValueError) as error:
            raise self._file.damaged(f"{self.dataset.name}: {reason(error)}") from error
        if not self._is_text:
            return values
        return _with_text(
            values.tolist() if isinstance(values, np.ndarray | np.generic) else values
        )


def nested(cells: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for path, cell in cells.items():
        *groups, name = path.split("/")
        inner = fields
        for group in groups:
            inner = inner.setdefault(group, {})
        inner[name] = cell
    return fields


class Hdf5Table(Split):
    """Equally long columns, by their path below the split's group."""

    def __init__(self, columns: Mapping[str, Hdf5Column]) -> None:
        self._columns = columns
        self._by_field = {path.replace("/", "."): column for path, column in columns.items()}
        self.known = len(next(iter(columns.values())))
        self._row_bytes = sum(column.nbytes for column in columns.values()) // max(self.known, 1)
        self._is_measured = not any(column.is_ragged for column in columns.values())

    def read(self, index: int) -> Sample:
        cells = {path: normalise(column[index]) for path, column in self._columns.items()}
        return Sample(index, nested(cells))

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        count = spec.bytes // (self._row_bytes + 1) + 1 if self._is_measured else _FIRST_ROWS
        rows = slice(start, stop := min(stop, self.known, start + min(spec.rows, count)))
        try:
            columns = {path: _block_column(column, rows) for path, column in self._by_field.items()}
        except BatchlensError:
            return super().read_range(start, stop, spec)
        numeric = {path: column for path, column in columns.items() if column is not None}
        size = sum(column.layout.total * column.dtype.itemsize for column in numeric.values())
        self._row_bytes, self._is_measured = size // (stop - start), True

        def cells(path: str) -> Sequence[Any]:
            if path in self._by_field:
                return list(map(normalise, self._by_field[path][rows]))
            return [self.read(index).get(path) for index in range(start, stop)]

        block = block_of_columns(
            np.arange(start, stop), numeric, spec.paths, lambda row: self.read(start + row), cells
        )
        return BlockRange(start, stop, [block])


def _block_column(column: Hdf5Column, rows: slice) -> BlockColumn | None:
    """None if it does not hold numbers."""
    if column.is_ragged and len(column.axes) == 1:
        parts = column[rows]
        values: Array = normalise(np.concatenate(parts))
        layout, is_vector = RowLayout.of(np.fromiter(map(len, parts), int)), True
    elif column.dtype.kind in "biuf":
        values = normalise(column[rows])
        layout = RowLayout.of(np.full(len(values), values[0].size))
        is_vector = vector(values[0, ...]) is not None
    else:
        return None
    return BlockColumn(layout, values.dtype, values.ravel, is_vector)
