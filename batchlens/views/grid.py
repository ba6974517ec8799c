"""A field's values as rows and columns, whatever its shape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.values import Array, is_float, is_real, ragged_arrays

_SAMPLED = 4096


class Grid:
    """The last axis runs across. A vector is folded into rows of `fold` values."""

    def __init__(self, blocks: Sequence[tuple[tuple[int, ...], Array]], fold: int = 10) -> None:
        self.is_vector = len(blocks) == 1 and not blocks[0][0] and blocks[0][1].ndim <= 1
        self.fold = fold
        self._blocks = [(at, np.atleast_1d(array)) for at, array in blocks]
        sizes = [int(np.prod(array.shape[:-1])) for _, array in self._blocks]
        self._firsts = np.cumsum([0, *sizes])

    @property
    def rows(self) -> int:
        if self.is_vector:
            return -(-len(self._blocks[0][1]) // self.fold)
        return int(self._firsts[-1])

    @property
    def columns(self) -> int:
        widest = max(array.shape[-1] for _, array in self._blocks)
        return min(widest, self.fold) if self.is_vector else widest

    def _locate(self, row: int) -> tuple[tuple[int, ...], Array]:
        number = int(np.searchsorted(self._firsts, row, side="right")) - 1
        at, array = self._blocks[number]
        inner = tuple(map(int, np.unravel_index(row - self._firsts[number], array.shape[:-1] or 1)))
        return ((*at, *inner), array[inner]) if array.ndim > 1 else (at, array)

    def row(self, row: int) -> Array:
        if self.is_vector:
            return self._blocks[0][1][row * self.fold : (row + 1) * self.fold]
        return self._locate(row)[1]

    def address(self, row: int, column: int) -> tuple[int, ...]:
        return (row * self.fold + column,) if self.is_vector else (*self._locate(row)[0], column)

    def place_of(self, first: int) -> tuple[int, int]:
        """The row and the column at which an entry of the first axis begins."""
        if self.is_vector:
            return divmod(first, self.fold)
        return first * int(np.prod(self._blocks[0][1].shape[1:-1])), 0

    def row_name(self, row: int) -> str:
        address = self.address(row, 0)
        return ",".join(map(str, address if self.is_vector else address[:-1]))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest finite value."""
        ends = []
        for _, array in self._blocks:
            finite = array[np.isfinite(array)] if is_float(array) else array
            ends += [float(finite.min()), float(finite.max())] if finite.size else []
        return min(ends, default=0), max(ends, default=0)

    @cached_property
    def digits(self) -> int:
        """The cells that a value takes, written exactly. For floats, going by a sample."""
        share = max(_SAMPLED // len(self._blocks), 1)
        seen = [v for _, a in self._blocks for v in a.flat[:: max(a.size // share, 1)]]
        seen += [int(end) for end in self.bounds] if not is_float(self._blocks[0][1]) else []
        return max((len(str(value)) for value in seen), default=1)


def grid_of(value: Any) -> Grid | None:
    """None for a value that is not all numbers."""
    blocks = []
    for at, array in ragged_arrays(value):
        if not isinstance(array, np.ndarray) or not is_real(array):
            return None
        blocks.append((at, np.asarray(array)))
    return Grid(blocks) if any(array.size for _, array in blocks) else None


def outline(value: Any) -> list[str]:
    """Any other value as text: a line for each item of a list or a dict."""
    if isinstance(value, str):
        return value.split("\n")
    if isinstance(value, list | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [f"{key}: {_plain(item)!r}" for key, item in items]
    return [str(value)]


def _plain(value: Any) -> Any:
    """An array's repr leaves values out."""
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray) else value
