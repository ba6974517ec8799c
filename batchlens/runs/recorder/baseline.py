"""What counts as a spike."""

from __future__ import annotations

import math
from collections import deque
from itertools import pairwise
from statistics import median

_LEVEL_STEPS = 16
_NOISE_STEPS = 64
_WARM_UP_STEPS = 8
_DEVIATIONS = 6.0
_LEAST_RISE = 0.1
# Of normal noise, the median distance between two draws is this many deviations.
_MEDIAN_DISTANCE = 0.954


class Baseline:
    """Medians, so that one spike does not hide the next.

    The noise is measured between neighbouring steps, so that a falling loss does not count as it.
    """

    def __init__(self) -> None:
        self._losses: deque[float] = deque(maxlen=_NOISE_STEPS)

    @property
    def level(self) -> float:
        return median(list(self._losses)[-_LEVEL_STEPS:]) if self._losses else math.nan

    def is_spike(self, loss: float) -> bool:
        if not math.isfinite(loss):
            return True
        level = self.level
        if len(self._losses) < _WARM_UP_STEPS or loss - level <= _LEAST_RISE * abs(level):
            return False
        noise = median(abs(b - a) for a, b in pairwise(self._losses)) / _MEDIAN_DISTANCE
        return loss - level > _DEVIATIONS * noise

    def add(self, loss: float) -> None:
        if math.isfinite(loss):
            self._losses.append(loss)
