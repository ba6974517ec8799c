"""Statistics for each column of a table or a series, and which columns stand out."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from statistics import median_high, median_low
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.distributions import Moments
from batchlens.core.sample import Sample
from batchlens.core.values import is_float, is_real
from batchlens.views.note import Note

MAX_COLUMNS = 512
SERIES_ROLES = (Role.PAST, Role.FUTURE)
_SCALE_RATIO = 100
_MIN_PEERS = 3
_MIN_ROWS_FOR_DEAD = 16  # In fewer, a rare flag is constant too.
_NO_FEATURE = re.compile(r"(^|[_.])(id|idx|index|time|timestamp|date|year|mask)(_|$)", re.I)
_SOUND = re.compile(r"audio|speech|wave")


def is_series(path: str, sample: Sample, convention: Convention) -> bool:
    """Whether a field's first axis is time. GluonTS has a `target` beside its `start`."""
    return convention.role_of(path) in SERIES_ROLES or (path == "target" and "start" in sample)


def column_count(path: str, sample: Sample, convention: Convention) -> int | None:
    """How many columns the field of a table or a series has. None for any other field."""
    value, role = sample.get(path), convention.role_of(path)
    if convention.task is not Task.UNKNOWN or role is Role.FEATURES or _SOUND.search(path):
        return None
    if not isinstance(value, np.ndarray) or not is_real(value) or value.ndim not in (1, 2):
        return None
    if is_series(path, sample, convention):
        count = 1 if value.ndim == 1 else value.shape[path != "target"]
        return count if 0 < count <= MAX_COLUMNS and (path != "target" or count == 1) else None
    is_picture = value.ndim == 2 and min(value.shape) >= 16 and len(value) < 2 * value.shape[1]
    is_usable = is_float(value) and "mask" not in path and not is_picture
    return value.shape[-1] if is_usable and value.size and value.shape[-1] <= MAX_COLUMNS else None


class ColumnStats(NamedTuple):
    """Of the finite values. Without any, its numbers are None."""

    name: str
    non_finite: int
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    deviation: float | None = None
    is_dead: bool = False
    scale: float | None = None
    """Its size over that of the typical column beside it, if they are far apart."""

    @property
    def size(self) -> float:
        return math.hypot(self.mean or 0, self.deviation or 0)

    @property
    def faults(self) -> list[Note]:
        notes = [Note(f"{self.non_finite:,} not finite", "error")] if self.non_finite else []
        if self.is_dead:
            notes.append(Note("constant" if self.low else "all zero", "warning"))
        if self.scale is not None:
            ratio = float(f"{max(self.scale, 1 / self.scale):.2g}")
            times = f"{ratio:,.0f}" if ratio < 1e7 else f"{ratio:.0e}"
            notes.append(Note(f"{times}× {'larger' if self.scale > 1 else 'smaller'}", "warning"))
        return notes

    @property
    def figures(self) -> list[Note]:
        if self.low is None:
            return []
        return [
            Note(f"{self.low:.4g}…{self.high:.4g}"),
            Note(f"μ {self.mean:.3g} σ {self.deviation:.3g}"),
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "min": self.low,
            "max": self.high,
            "mean": self.mean,
            "std": self.deviation,
            "non_finite": self.non_finite,
            "constant": self.is_dead,
            "scale": self.scale,
        }


def column_stats(names: Sequence[str], moments: Moments) -> Iterator[ColumnStats]:
    parts = moments.counts, moments.lows, moments.highs, moments.means, moments.squares
    for name, count, low, high, mean, squares in zip(
        names, *(p.tolist() for p in parts), strict=True
    ):
        if not count:
            yield ColumnStats(name, moments.rows)
            continue
        deviation = math.sqrt(squares / count) if low < high else 0.0
        # The last digits depend on the order in which blocks were added up.
        if 0 < deviation < math.inf and math.isfinite(mean):
            digits = 6 - math.floor(math.log10(deviation))
            mean, deviation = round(mean, digits) + 0.0, round(deviation, digits)
        is_dead = low == high and moments.rows >= _MIN_ROWS_FOR_DEAD
        low, high = low + 0.0, high + 0.0  # Which of 0.0 and -0.0 is less depends on the order too.
        mean = mean if low < high else low
        yield ColumnStats(name, moments.rows - count, low, high, mean, deviation, is_dead)


def compared(columns: Sequence[ColumnStats]) -> list[ColumnStats]:
    """With the `scale` of those that are far larger or smaller than most of the others."""

    def counts(column: ColumnStats) -> bool:
        is_flag = (column.low, column.high) == (0, 1)
        varies = bool(column.deviation) and 0 < column.size < math.inf
        return varies and not is_flag and not _NO_FEATURE.search(column.name)

    if len(sizes := [column.size for column in columns if counts(column)]) < _MIN_PEERS:
        return list(columns)
    usual = median_low(sizes), median_high(sizes)

    def scale(column: ColumnStats) -> float | None:
        ratio = column.size / min(max(column.size, usual[0]), usual[1])
        is_usual = 1 / _SCALE_RATIO < ratio < _SCALE_RATIO or not 0 < ratio < math.inf
        return None if is_usual or not counts(column) else float(f"{ratio:.3g}")

    return [column._replace(scale=scale(column)) for column in columns]


def matrix_stats(matrix: Any) -> list[ColumnStats]:
    names = [f"column {number}" for number in range(matrix.shape[1])]
    return compared(list(column_stats(names, Moments.of(matrix))))
