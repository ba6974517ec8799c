"""A picture as lines of cells. Each cell is two pixels: an upper half block, and its background."""

from __future__ import annotations

from itertools import product
from typing import Literal, TypeAlias

import numpy as np

from batchlens.core.values import Array
from batchlens.pictures.encoded import resized
from batchlens.tui.layout.lines import Span

Depth: TypeAlias = Literal["true", "256", "none"]

_SHADES = " ░▒▓█"
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_FIRST_OF_CUBE = 16
_CUBE = product((0, 95, 135, 175, 215, 255), repeat=3)
_XTERM = np.array([*_CUBE, *((grey,) * 3 for grey in range(8, 248, 10))], np.float32)
# Brightness, red against green, and blue against yellow. The cube has few dark colours, so by plain
# distance a dark blue or green would be grey.
_OPPONENTS = np.array([_LUMA, (0.7, -0.7, 0), (-0.35, -0.35, 0.7)], np.float32).T


def depth_of(no_color: bool, color_system: str | None) -> Depth:
    return "none" if no_color else "true" if color_system in (None, "truecolor") else "256"


def cells_for(size: tuple[int, int], columns: int, rows: int) -> tuple[int, int]:
    """The columns and rows that a picture of this width and height fills, in its proportions."""
    scale = min(columns / size[0], 2 * rows / size[1])
    return max(round(size[0] * scale), 1), max(round(size[1] * scale / 2), 1)


def half_blocks(pixels: Array, columns: int, rows: int, depth: Depth) -> list[list[Span]]:
    if depth == "none":
        levels = resized(pixels, columns, rows) @ _LUMA * (len(_SHADES) / 256)
        shades = levels.astype(int).tolist()
        return [[("".join(_SHADES[level] for level in row), "text")] for row in shades]
    small = resized(pixels, columns, 2 * rows).astype(np.int32)
    if depth == "256":
        colours = [list(map(str, row)) for row in xterm_numbers(small).tolist()]
    else:
        packed = (small @ (1 << 16, 1 << 8, 1)).tolist()
        colours = [[f"#{colour:06x}" for colour in row] for row in packed]
    return [
        [(" " if a == b else "▀", f"pixel {a} {b}") for a, b in zip(upper, lower, strict=True)]
        for upper, lower in zip(colours[::2], colours[1::2], strict=True)
    ]


def xterm_numbers(pixels: Array) -> Array:
    """The nearest of the cube and the greys. The first 16 colours differ between terminals."""
    wanted, offered = pixels.astype(np.float32) @ _OPPONENTS, _XTERM @ _OPPONENTS
    # The squared distance, less the part that is the same for every colour on offer.
    distances = np.square(offered).sum(1) - 2 * wanted @ offered.T
    return np.asarray(_FIRST_OF_CUBE + distances.argmin(-1))
