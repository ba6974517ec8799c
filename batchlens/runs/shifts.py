"""Detect a collapse of the reward, and a jump in length, cut-off share or log-probability gap.

A step of RL is a few prompts, so these metrics are far noisier than a loss, and one step rarely
shows anything. The mean of the last few steps is compared with the steps before them instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from batchlens.core.values import Array

REWARD, GAP, CUT_OFF, LENGTH = "reward", "logprob_gap", "cut_off", "length"
_WARM_UP_STEPS = 8
_LEVEL_STEPS = 16
_RECENT_STEPS = 24
_HISTORY_STEPS = 128
_DEVIATIONS = 6.0
_MIN_REWARD_SHARE = 0.25


class _Limits(NamedTuple):
    rise: float
    """The least rise in `_badness` that matters."""
    steps: int
    """The most steps that it may be spread over. Rollouts that grow longer slowly are healthy."""
    prompts: int
    """The fewest prompts that must show it. One or two may just be hard."""


# Where several are marked at one step, the first says most.
WATCHED = {
    REWARD: _Limits(rise=1e-9, steps=16, prompts=4),
    GAP: _Limits(rise=math.log(2), steps=4, prompts=0),
    CUT_OFF: _Limits(rise=0.2, steps=16, prompts=4),
    LENGTH: _Limits(rise=math.log(1.5), steps=4, prompts=4),
}
# These vary by a factor, so their logarithms are compared. Far below its floor, a value is as 0.
_FLOORS = {GAP: 0.01, LENGTH: 1.0}


class Shift(NamedTuple):
    metric: str
    step: int
    """Where it shows first, which may be some steps before it is certain."""
    value: float
    baseline: float


class _Point(NamedTuple):
    step: int
    value: float
    badness: float
    prompts: int
    spread: float
    """The standard deviation among the step's own rollouts, or 0 if that is not known."""


class ShiftDetector:
    """Takes the steps of a run in order. A change that lasts is reported once."""

    def __init__(self) -> None:
        self._watches = {name: _MetricWatch(name) for name in WATCHED}

    def add(self, step: int, metrics: Mapping[str, float], prompts: int = 1) -> list[Shift]:
        """`metrics` are named as by `StepTotals`. `prompts` counts the step's new groups."""
        shifts = []
        for name, watch in self._watches.items():
            value = metrics.get(name, math.nan)
            # Rollouts that are used again are no new evidence.
            if math.isfinite(value) and (prompts or not WATCHED[name].prompts):
                point = _Point(step, value, _badness(name, value), prompts, _spread(name, metrics))
                shifts.append(watch.add(point))
        return [shift for shift in shifts if shift is not None]


def _badness(name: str, value: float) -> float:
    if name in _FLOORS:
        return math.log(abs(value) + _FLOORS[name])
    return -value if name == REWARD else value


def _spread(name: str, metrics: Mapping[str, float]) -> float:
    if name == CUT_OFF:
        return math.sqrt(max(metrics[name] * (1 - metrics[name]), 0))
    return metrics.get("reward_std", 0) if name == REWARD else 0


class _Window(NamedTuple):
    strength: float
    steps: int
    halfway: float
    """Between its badness and the usual one."""
    usual: int
    """The first of the points that it was compared with."""


class _MetricWatch:
    def __init__(self, name: str) -> None:
        self._name, self._limits = name, WATCHED[name]
        self._points: list[_Point] = []
        self._shifted: list[_Point] = []
        """The steps since a shift began. They are set aside, so as not to hide the next one."""
        self._window: _Window | None = None

    def add(self, point: _Point) -> Shift | None:
        if self._window is not None:
            self._follow_shift(self._window, point)
            return None
        points = self._points = [*self._points[1 - _HISTORY_STEPS :], point]
        if (window := max(self._shifted_windows(), default=None)) is None:
            return None
        self._window = window
        self._points, self._shifted = points[: -window.steps], points[-window.steps :]
        first = next(each for each in self._shifted if each.badness > window.halfway)
        usual = [each.value for each in self._points[window.usual :][:_LEVEL_STEPS]]
        return Shift(self._name, first.step, first.value, sum(usual) / len(usual))

    def _follow_shift(self, window: _Window, point: _Point) -> None:
        self._shifted.append(point)
        if np.mean([each.badness for each in self._shifted[-window.steps :]]) <= window.halfway:
            self._window = None
        elif len(self._shifted) >= window.steps + _LEVEL_STEPS:  # This is now the usual level.
            self._points, self._window = self._shifted[window.steps :], None

    def _shifted_windows(self) -> Iterator[_Window]:
        count = len(self._points)
        if (widest := min(self._limits.steps, count - _WARM_UP_STEPS)) < 1:
            return
        values = np.array([point.badness for point in self._points])
        sums = np.concatenate([[0], values.cumsum()])
        ends = np.arange(1, count + 1)
        firsts = np.maximum(ends - _LEVEL_STEPS, 0)
        levels = (sums[ends] - sums[firsts]) / (ends - firsts)
        widths = np.arange(1, widest + 1)
        lasts = count - widths - 1
        least = self._limits.rise
        if self._name == REWARD and lasts[-1] >= _LEVEL_STEPS:
            # The best level so far, so that a slow decline cannot drag the baseline along.
            lasts[:] = _LEVEL_STEPS - 1 + levels[_LEVEL_STEPS - 1 : lasts[-1] + 1].argmin()
        rises = (sums[-1] - sums[count - widths]) / widths - levels[lasts]
        share = _MIN_REWARD_SHARE if self._name == REWARD else 0
        for at in np.flatnonzero(rises > np.maximum(least, share * np.abs(levels[lasts]))):
            width, rise, last = int(widths[at]), float(rises[at]), lasts[at]
            halfway = float(levels[last]) + rise / 2
            if self._is_widespread(rise, halfway, self._points[-width:]):
                # The steep rise at the start of a run would pass for noise, so try without it too.
                pasts = values[:-width], values[:-width][-_RECENT_STEPS:]
                if any(rise > _chance_rise(past, width) for past in pasts):
                    yield _Window(rise * math.sqrt(width), width, halfway, int(firsts[last]))

    def _is_widespread(self, rise: float, halfway: float, window: list[_Point]) -> bool:
        """A metric that has been flat so far may still be one whose prompts differ."""
        if sum(p.prompts for p in window if p.badness > halfway) < self._limits.prompts:
            return False
        variance = sum(point.spread**2 for point in window) / len(window)
        prompts = max(sum(point.prompts for point in window), 1)
        return rise > _DEVIATIONS / 2 * math.sqrt(variance / prompts)


def _chance_rise(past: Array, width: int) -> float:
    """The most that the mean of this many steps may rise by chance."""
    noise, repeats = _noise(past)
    counts = width, min(len(past), _LEVEL_STEPS)
    error = noise * math.sqrt(sum(min(repeats / count, 1) for count in counts))
    return _DEVIATIONS * (1 + 6 * repeats / len(past)) * error  # Few steps say little of the noise.


def _noise(values: Array) -> tuple[float, float]:
    """The deviation from the trend, and how many steps in a row are worth one independent step."""
    steps = np.arange(len(values)) - (len(values) - 1) / 2
    rest = values - values.mean() - steps * (steps @ values) / (steps @ steps)
    if not (squares := float(rest @ rest)) > 1e-18:
        return 0, 1
    likeness = min(float(rest[1:] @ rest[:-1]) / squares, 0.9)
    return math.sqrt(squares / (len(values) - 2)), 1 / (1 - likeness) if likeness > 0.3 else 1
