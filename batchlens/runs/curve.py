"""A metric over steps, as lines of Braille dots."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from batchlens.core.values import Array

_BLANK = 0x2800
_DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_LOG_SCALE_RATIO = 4
_TOP_QUANTILE, _MIN_HEADROOM, _MIN_RANGE = 0.95, 0.5, 0.05


class StepWindow(NamedTuple):
    """The steps from `first` to `last`, spread over `cells` columns of the screen."""

    first: int
    last: int
    cells: int

    def dots(self, steps: Array) -> Array:
        scale = (2 * self.cells - 1) / max(self.last - self.first, 1)
        return np.asarray(np.rint((steps - self.first) * scale), np.int64)

    def cell(self, step: int) -> int | None:
        return int(self.dots(np.asarray(step))) // 2 if self.first <= step <= self.last else None

    def step(self, cell: int) -> int:
        return self.first + round((cell + 0.5) / self.cells * (self.last - self.first))

    def ticks(self, min_gap: int) -> list[int]:
        """Round step numbers for the axis, at least `min_gap` cells apart."""
        min_size = max((self.last - self.first) * min_gap / self.cells, 1)
        sizes = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
        size = next(size for size in sizes if size >= min_size)
        return list(range(-(-self.first // size) * size, self.last + 1, size))


class Curve(NamedTuple):
    lines: list[str]
    levels: list[float]
    """The value at each line: the top of the first, the bottom of the last."""
    logarithmic: bool = False


def curve(
    steps: Array,
    values: Array,
    window: StepWindow,
    rows: int,
    spikes: Collection[int],
    linear: bool = False,
) -> Curve:
    """A dot's column covers all of its steps, so a single spike never vanishes in a bin.

    Spikes and a run's first steps go off the top rather than flatten the rest.
    """
    inside = slice(*np.searchsorted(steps, [window.first, window.last + 1]))
    steps, values = steps[inside], values[inside]
    finite = np.isfinite(values)
    if not finite.any():
        return Curve([" " * window.cells] * rows, [])
    ordinary = values[finite & ~np.isin(steps, list(spikes))]
    ordinary = ordinary if len(ordinary) else values[finite]
    is_wide = ordinary.max() > _LOG_SCALE_RATIO * ordinary.min()
    logarithmic = bool(is_wide and not linear and values[finite].min() > 0)
    with np.errstate(all="ignore"):
        scale = np.log if logarithmic else np.asarray
        heights, ordinary = scale(values), scale(ordinary)
        low, high = heights[finite].min(), heights[finite].max()
        usual = np.quantile(ordinary, _TOP_QUANTILE)
        headroom = max(usual - low, _MIN_HEADROOM * (1 if logarithmic else abs(usual)))
        high = min(high, usual + headroom) if headroom else high
        high = max(high, low + _MIN_RANGE * abs(usual))  # Or faint noise would fill the pane.
        share = (high - heights) / (high - low) if high > low else heights * 0 + 0.5
        depths = np.where(finite, np.clip(share, 0, 1) * (4 * rows - 1), np.nan)
    lines = braille(window.dots(steps), depths, window.cells, rows)
    levels = np.linspace(high, low, rows)
    return Curve(lines, (np.exp(levels) if logarithmic else levels).tolist(), logarithmic)


def braille(dots: Array, depths: Array, cells: int, rows: int) -> list[str]:
    """A line through points that count in dots, from the left and from the top. NaN is a gap."""
    top, bottom = _columns(dots, depths, 2 * cells)
    depth = np.arange(4 * rows)[:, None]
    lit = ((depth >= top) & (depth <= bottom)).reshape(rows, 4, cells, 2)
    codes = (lit * _DOTS[:, None]).sum(axis=(1, 3)).tolist()
    return ["".join(chr(_BLANK + code) if code else " " for code in line) for line in codes]


def non_finite_since(steps: Array, values: Array) -> int | None:
    """The step from which every value is NaN or infinite, if that is more than one value."""
    finite = np.flatnonzero(np.isfinite(values))
    first = int(finite[-1]) + 1 if len(finite) else 0
    return int(steps[first]) if len(steps) - first > 1 else None


def non_finite_cells(steps: Array, values: Array, window: StepWindow) -> set[int]:
    """The cells between two values that are both not finite, where there is no line to draw."""
    non_finite = ~np.isfinite(values)
    edges = np.flatnonzero(np.diff(non_finite[:-1] & non_finite[1:], prepend=False, append=False))
    gaps = steps[edges].reshape(-1, 2)
    gaps = gaps[(gaps[:, 1] >= window.first) & (gaps[:, 0] <= window.last)]
    ends = np.unique(window.dots(np.clip(gaps, window.first, window.last)) // 2, axis=0)
    return {cell for first, last in ends.tolist() for cell in range(first, last + 1)}


def _columns(dots: Array, depths: Array, count: int) -> tuple[Array, Array]:
    """For each column, the first and the last dot that the line covers. NaN where it has none."""
    edges = np.interp(np.arange(count + 1) - 0.5, dots, depths)
    top, bottom = np.minimum(edges[:-1], edges[1:]), np.maximum(edges[:-1], edges[1:])
    starts = np.flatnonzero(np.diff(dots, prepend=-1))
    at = dots[starts]
    top[at] = np.fmin(top[at], np.fmin.reduceat(depths, starts))
    bottom[at] = np.fmax(bottom[at], np.fmax.reduceat(depths, starts))
    top[: dots[0]] = top[dots[-1] + 1 :] = np.nan
    return np.rint(top), np.rint(bottom)
