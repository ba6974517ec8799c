"""How many placeholder tokens the pictures of each row need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchlens.core.model_inputs import Tiles
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.values import Array, flattened, ragged_arrays

_MAX_TILES_LOST = 64


def needs_of_grid(grid: Any, merge: int) -> Array:
    """For each picture of an `image_grid_thw`."""
    flat = NO_OFFSETS if (numbers := flattened(grid)) is None else numbers.astype(np.int64)
    return np.asarray(flat[: len(flat) // 3 * 3].reshape(-1, 3).prod(axis=1) // merge**2)


def needs_of_tiles(pixels: Any, tiles: Tiles) -> Array:
    """For each tile of `pixel_values`, whose last three axes are one tile's."""
    count = 0
    for _, array in ragged_arrays(pixels):
        if isinstance(array, np.ndarray) and array.ndim >= 3 and array.size:
            is_real = array.any(axis=(-3, -2, -1)) if tiles.skips_blank else None
            count += math.prod(array.shape[:-3]) if is_real is None else int(is_real.sum())
    return np.full(count, tiles.tokens)


def needs_by_row(counts: Array, pictures: Sequence[Array]) -> Array | None:
    """Share a batch's pictures out among its rows, so that the fewest rows are wrong.

    `pictures` has their needs, for each row or in one list. None if there is no such way.
    """
    needs, ways = np.concatenate(pictures), []
    if len(pictures) == len(counts):
        ways.append(np.array([each.sum() for each in pictures]))
    elif len(needs) == len(counts):
        ways.append(needs)
    elif not (counts % needs.min(initial=1 << 62).clip(1)).any() and len(set(needs.tolist())) == 1:
        return None  # A whole picture is missing or spare, and it could be any row's.
    ends = np.append(0, np.cumsum(needs))
    for extra in (*range(_MAX_TILES_LOST), -1):
        if (way := _in_order(counts, ends, extra)) is not None:
            ways.append(way)
    return min(ways, key=lambda way: np.count_nonzero(way != counts), default=None)


def _in_order(counts: Array, ends: Array, extra: int) -> Array | None:
    """Each row takes the pictures that it has tokens for, and the first wrong row `extra` more."""
    taken, needs = 0, []
    for count in counts.tolist():
        stop = int(np.searchsorted(ends, ends[taken] + count))
        if stop == len(ends) or ends[stop] - ends[taken] != count:
            stop, extra = min(stop + extra, len(ends) - 1), 0
        needs.append(ends[stop] - ends[taken])
        taken = stop
    return np.array(needs) if taken == len(ends) - 1 else None
