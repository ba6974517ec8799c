"""The time series of a sample, each channel as a plot of its history and its target."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array, is_float, leaves, real_array
from batchlens.runs.curve import StepWindow, braille
from batchlens.views.columns import ColumnStats, column_count, is_series, matrix_stats
from batchlens.views.note import Note

MAX_CHANNELS = 32
_MIN_STEPS = 16
_GUTTER = 10


class Series(NamedTuple):
    """Both arrays are steps by channels, with NaN where a value was not observed."""

    name: str
    history: Array
    target_name: str = ""
    target: Array | None = None

    @property
    def channels(self) -> int:
        return int(self.history.shape[1])


def series_of(reading: Reading) -> Series | None:
    """By its roles or, lacking those, the first long matrix and the next one that is as wide."""
    sample, convention = reading.sample, reading.convention
    if convention.task is not Task.UNKNOWN:
        return None
    fields = {
        path: array for path, v in leaves(sample.fields) if (array := real_array(v)) is not None
    }
    usable = [path for path, array in fields.items() if array.ndim in (1, 2) and array.size]
    paths = [convention.roles.get(role, "") for role in (Role.PAST, Role.FUTURE)]
    if paths[0] not in usable:
        paths = [path for path in usable if is_series(path, sample, convention)][:1]
    if not paths:
        paths = [p for p in usable if fields[p].ndim == 2 and column_count(p, sample, convention)]
        if not paths or not is_float(first := fields[paths[0]]) or len(first) < _MIN_STEPS:
            return None
        paths = [path for path in paths if fields[path].shape[1] == first.shape[1]]
    arrays = [_observed(fields, path) for path in paths[:2] if path in usable]
    if paths == ["target"] and fields["target"].ndim == 2:  # GluonTS puts the channels first.
        arrays = [arrays[0].T]
    if len(arrays) == 2 and arrays[0].shape[1] != arrays[1].shape[1]:
        arrays = [each.T for each in arrays] if len(arrays[0]) == len(arrays[1]) else arrays[:1]
    if len(arrays) == 1:
        return Series(paths[0], arrays[0])
    return Series(paths[0], arrays[0], paths[1], arrays[1])


def _observed(fields: dict[str, Array], path: str) -> Array:
    values, start = fields[path].astype(np.float64), path.rpartition("_")[0]
    for name in (f"{start}_observed_mask", f"{start}_observed_values"):
        if name in fields and fields[name].shape == values.shape:
            values[fields[name] == 0] = np.nan
    return values.reshape(len(values), -1)


def plot_lines(series: Series, width: int, height: int) -> Iterator[list[Note]]:
    """The channels share `height` lines, as far as each can still be read."""
    count, target = min(series.channels, MAX_CHANNELS), series.target
    values = series.history if target is None else np.concatenate([series.history, target])
    channels = matrix_stats(values)[:count]
    flat = sum(stats.low == stats.high for stats in channels)  # One line is enough for those.
    share = min(max((height - 1 - count - flat) // max(count - flat, 1), 3), 16)
    window = StepWindow(0, max(len(values) - 1, 1), max(width - _GUTTER - 2, 8))
    split = window.cell(len(series.history)) if target is not None else None
    yield _legend(series, split)
    for channel, stats in enumerate(channels):
        rows = 1 if stats.low == stats.high else share
        yield _title(stats, channel if series.channels > 1 else None)
        for row, line in enumerate(_plot(values[:, channel], stats, window, rows)):
            level = {0: stats.high, rows - 1: stats.low}.get(row)
            axis = "│" if level is None else f"{level:.4g}┤"
            notes = [Note(axis.rjust(_GUTTER + 1), "muted"), Note(line[:split])]
            yield (
                notes
                if split is None
                else [*notes, Note("┊", "muted"), Note(line[split:], "trained")]
            )
    if series.channels > count:
        yield [Note(f"{series.channels - count:,} more channels are not drawn.", "muted")]


def _legend(series: Series, split: int | None) -> list[Note]:
    history = f"{series.name} · {len(series.history):,} steps "
    if series.target is None or split is None:
        return [Note(" " * (_GUTTER + 1) + history)]
    target = f" {series.target_name} · {len(series.target):,}"
    # It stands over the line between the two, unless the target is too short to hold its name.
    room = min(
        _GUTTER + 1 + split,
        _GUTTER
        + 1
        + split * (len(series.history) + len(series.target)) // len(series.history)
        - len(target),
    )
    return [Note(history.rjust(room)), Note("┊", "muted"), Note(target, "trained")]


def _title(stats: ColumnStats, channel: int | None) -> list[Note]:
    notes = [] if channel is None else [Note(f"channel {channel}")]
    notes += [Note(note.text, "muted") for note in stats.figures[1:]]
    notes += [Note(f"{stats.non_finite:,} missing", "warning")] if stats.non_finite else []
    notes += stats._replace(non_finite=0).faults
    return [part for note in notes for part in (Note(" · ", "muted"), note)][1:]


def _plot(values: Array, stats: ColumnStats, window: StepWindow, rows: int) -> list[str]:
    if stats.low is None or stats.high is None:
        return [" " * window.cells] * rows
    with np.errstate(all="ignore"):
        is_flat = stats.high == stats.low
        shares = values * 0 + 0.5 if is_flat else (stats.high - values) / (stats.high - stats.low)
    depths = np.where(np.isfinite(shares), shares * (4 * rows - 1), np.nan)
    return braille(window.dots(np.arange(len(values))), depths, window.cells, rows)
