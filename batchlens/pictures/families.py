"""How each family of models lays its pictures out in `pixel_values`, and the way back."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import SampleError
from batchlens.core.values import Array, is_real, ragged_arrays, type_label

_TILE_MARKER = re.compile(r"<row_(\d{1,3})_col_(\d{1,3})>$")
_PATCH_WIDTHS = {3 * frames * side**2 for frames in (1, 2) for side in (14, 16)}


class Tiled(NamedTuple):
    """A picture that is still normalized. Each array is `[height, width, channels]`."""

    tiles: Sequence[Array]
    """Row by row."""
    columns: int = 1
    overview: Array | None = None

    @property
    def arrays(self) -> list[Array]:
        return [*self.tiles, *([] if self.overview is None else [self.overview])]


def mosaic(tiles: Sequence[Array], columns: int) -> Array:
    rows = [np.hstack(tiles[first : first + columns]) for first in range(0, len(tiles), columns)]
    return np.vstack(rows)


def planes(value: Any) -> Iterator[Array]:
    """Each picture or tile of an array or of nested lists, with its channels last."""
    for _, array in ragged_arrays(value):
        if not isinstance(array, np.ndarray) or not is_real(array) or not array.size:
            continue
        array = np.asarray(array[None] if array.ndim == 2 else array)
        if array.ndim >= 3 and array.shape[-3] in (1, 3) and array.shape[-1] != 3:
            array = np.moveaxis(array, -3, -1)
        if array.ndim >= 3 and array.shape[-1] in (1, 3, 4):
            yield from (array[at][..., :3] for at in np.ndindex(array.shape[:-3]))


def without_padding(tiles: Sequence[Array]) -> list[Array]:
    """Tiles of zeros fill a row up to the longest of its batch."""
    count = len(tiles)
    while count and not tiles[count - 1].any():
        count -= 1
    return list(tiles[:count])


def is_patches(value: Any) -> bool:
    """Rows of patches, which would otherwise pass for one grey picture."""
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] in _PATCH_WIDTHS


def from_patches(rows: Array, grid: Sequence[int], merge: int) -> Array:
    """Qwen2-VL and later: a row for each patch, with the patches of one token next to each other.

    A still picture is repeated in time, so this is its first frame.
    """
    steps, high, wide = grid
    frames = next((n for n in (2, 1) if _is_square(rows.shape[1] / (3 * n))), None)
    if min(grid) < 1 or len(rows) != steps * high * wide or high % merge or wide % merge:
        raise SampleError(f"{len(rows):,} patches do not fill a grid of {steps}×{high}×{wide}")
    if frames is None:
        raise SampleError(f"the rows of {type_label(rows)} are not square patches")
    side = math.isqrt(rows.shape[1] // (3 * frames))
    shape = (steps, high // merge, wide // merge, merge, merge, 3, frames, side, side)
    first = np.asarray(rows).reshape(shape)[0, :, :, :, :, :, 0]
    return first.transpose(0, 2, 5, 1, 3, 6, 4).reshape(high * side, wide * side, 3)


def _is_square(number: float) -> bool:
    return number >= 1 and math.isqrt(int(number)) ** 2 == number


def overview_first(tiles: Sequence[Array], size: Sequence[int]) -> Tiled:
    """LLaVA-NeXT. Its grid is the one that keeps the most of a picture of this height and width."""
    overview, *tiles = without_padding(tiles) or tiles[:1]
    if not tiles or {tile.shape for tile in tiles} != {overview.shape}:
        return Tiled([overview])
    count, (high, wide) = len(tiles), overview.shape[:2]

    def scale(rows: int) -> float:
        return float(min(rows * high / max(size[0], 1), count // rows * wide / max(size[1], 1), 1))

    rows = max((rows for rows in range(1, count + 1) if count % rows == 0), key=scale)
    return Tiled(tiles, count // rows, overview)


def unpadded_tokens(picture: Tiled, size: Sequence[int], patch: int) -> int:
    """LLaVA-NeXT's placeholders: the overview, the grid without its margins, and its line ends."""
    side = picture.tiles[0].shape[0] // patch
    rows, columns = side * len(picture.tiles) // picture.columns, side * picture.columns
    high, wide = max(size[0], 1), max(size[1], 1)
    if wide * rows > columns * high:
        rows -= (rows - high * columns // wide) // 2 * 2
    else:
        columns -= (columns - wide * rows // high) // 2 * 2
    return int(side * side + rows * (columns + 1))


def overview_last(tiles: Sequence[Array], markers: Sequence[str]) -> Iterator[Tiled]:
    """Idefics3 and SmolVLM. `markers` has the text before each tile's placeholders."""
    places = [_TILE_MARKER.search(text) for text in markers]
    first = 0
    while first < len(tiles):
        stop, rows, columns = first, 0, 0
        while stop < len(places) and (place := places[stop]):
            stop, rows, columns = stop + 1, int(place[1]), int(place[2])
        is_whole = first < stop < min(len(tiles), len(places)) and stop - first == rows * columns
        if is_whole and len({tile.shape for tile in tiles[first:stop]}) == 1:
            yield Tiled(tiles[first:stop], columns, tiles[stop])
            first = stop + 1
        else:
            yield Tiled([tiles[first]])
            first += 1
