"""A field's values as rows and columns, whatever its shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.values import Array, is_float, is_real, ragged_arrays

_MAX_SAMPLED = 4096


class Grid:
    """The last axis runs across. A vector is wrapped into rows of `fold` values.

    A ragged value has several arrays, each with its address in the nested lists.
    """

    def __init__(self, arrays: Sequence[tuple[tuple[int, ...], Array]]) -> None:
        self.is_vector = len(arrays) == 1 and not arrays[0][0] and arrays[0][1].ndim <= 1
        self.fold = 10
        self._arrays = [(at, np.atleast_1d(np.asarray(array))) for at, array in arrays]
        sizes = [math.prod(array.shape[:-1]) for _, array in self._arrays]
        self._starts = np.cumsum([0, *sizes])

    @property
    def rows(self) -> int:
        if self.is_vector:
            return -(-len(self._arrays[0][1]) // self.fold)
        return int(self._starts[-1])

    @property
    def columns(self) -> int:
        widest = max(array.shape[-1] for _, array in self._arrays)
        return min(widest, self.fold) if self.is_vector else widest

    def _locate(self, row: int) -> tuple[tuple[int, ...], Array]:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        at, array = self._arrays[number]
        inner = tuple(map(int, np.unravel_index(row - self._starts[number], array.shape[:-1] or 1)))
        return ((*at, *inner), array[inner]) if array.ndim > 1 else (at, array)

    def row(self, row: int) -> Array:
        if self.is_vector:
            return self._arrays[0][1][row * self.fold : (row + 1) * self.fold]
        return self._locate(row)[1]

    def address(self, row: int, column: int) -> tuple[int, ...]:
        return (row * self.fold + column,) if self.is_vector else (*self._locate(row)[0], column)

    def place_of(self, first: int) -> tuple[int, int]:
        """The row and the column at which an entry of the first axis begins."""
        if self.is_vector:
            return divmod(first, self.fold)
        return first * math.prod(self._arrays[0][1].shape[1:-1]), 0

    def row_name(self, row: int) -> str:
        address = self.address(row, 0)
        return ",".join(map(str, address if self.is_vector else address[:-1]))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest finite value."""
        ends = []
        for _, array in self._arrays:
            finite = array[np.isfinite(array)] if is_float(array) else array
            ends += [float(finite.min()), float(finite.max())] if finite.size else []
        return min(ends, default=0), max(ends, default=0)

    @cached_property
    def digits(self) -> int:
        """The characters that the widest value needs. For floats, judged from a sample."""
        share = max(_MAX_SAMPLED // len(self._arrays), 1)
        sampled = [v for _, a in self._arrays for v in a.flat[:: max(a.size // share, 1)]]
        if not is_float(self._arrays[0][1]):
            sampled += map(int, self.bounds)
        return max((len(str(value)) for value in sampled), default=1)


def grid_of(value: Any) -> Grid | None:
    """None for a value that is not all numbers."""
    arrays = list(ragged_arrays(value))
    if not all(isinstance(array, np.ndarray) and is_real(array) for _, array in arrays):
        return None
    return Grid(arrays) if any(array.size for _, array in arrays) else None


def outline(value: Any) -> list[str]:
    """Any other value as text: a line for each item of a list or a dict."""
    if isinstance(value, str):
        return value.split("\n")
    if isinstance(value, list | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [f"{key}: {_plain(item)!r}" for key, item in items]
    return [str(value)]


def _plain(value: Any) -> Any:
    """With lists in place of arrays, whose repr leaves values out."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray) else value
