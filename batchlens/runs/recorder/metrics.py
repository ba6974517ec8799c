"""Turn logged values into numbers, and detect loss spikes.

This runs on the writer thread, since reading a tensor may wait for the GPU.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.values import Array, is_torch_tensor
from batchlens.runs.losses import SAMPLE_LOSS, TOKEN_LOSS, mean_loss

LOSS_PARTS = "_loss_parts"
"""The losses of a step's micro-batches. Adding them on the training thread would cost kernels."""
LOSS_SHARES = "_loss_shares"
"""Each micro-batch's share of all tokens, if the trainer has scaled the loss by that."""
_LEVEL_STEPS = 16
_NOISE_STEPS = 64
_WARM_UP_STEPS = 8
_DEVIATIONS = 6.0
_MIN_RISE = 0.1
# For Gaussian noise, the median distance between two draws is this many standard deviations.
_MEDIAN_DISTANCE = 0.954


class LoggedMetrics(NamedTuple):
    numbers: dict[str, float]
    losses: dict[str, Array]
    """For each sample or token of the last batch."""
    not_numbers: list[str]

    @classmethod
    def of(cls, values: Mapping[str, Any], whole_step: bool = True) -> LoggedMetrics:
        """With `whole_step`, a missing loss is the mean of the sample or token losses."""
        numbers, losses, not_numbers, share = {}, {}, [], 1.0
        for name, value in values.items():
            if value is None:
                continue
            if (array := _as_floats(value)) is None or not array.size:
                not_numbers.append(name)
            elif name == LOSS_PARTS:
                numbers["loss"] = float(array.sum())
            elif name == LOSS_SHARES:
                share = float(array.sum())
            elif name in (SAMPLE_LOSS, TOKEN_LOSS):
                losses[name] = array
            elif array.size == 1:
                numbers[name] = array.item()
            elif name == "loss":
                losses.setdefault(SAMPLE_LOSS if array.ndim == 1 else TOKEN_LOSS, array)
            else:
                not_numbers.append(name)
        if share and "loss" in numbers:
            numbers["loss"] /= share
        elif numbers.get("loss") == 0:  # This rank had no token to train on, and so has no loss.
            del numbers["loss"]
        if whole_step and losses and "loss" not in numbers:
            by_sample = losses.get(SAMPLE_LOSS)
            mean = mean_loss(losses[TOKEN_LOSS]) if by_sample is None else by_sample.mean()
            numbers["loss"] = float(mean)
        return cls(numbers, losses, not_numbers)


def _as_floats(value: Any) -> Array | None:
    """Narrower floats become float32, which holds every one of their values."""
    try:
        if is_torch_tensor(value):
            value = value.cpu()
            value = (value.float() if value.element_size() < 4 else value).numpy()
        elif isinstance(value, list | tuple):
            value = [_as_floats(part) if is_torch_tensor(part) else part for part in value]
        array = np.asarray(value)
        if array.dtype.kind not in "biufV":
            return None
        return array if array.dtype == np.float32 else array.astype(np.float64)
    except (RuntimeError, TypeError, ValueError):
        return None


class LossBaseline:
    """The recent level and noise of the loss. Both are medians, so one spike cannot hide the next.

    Noise is measured between neighbouring steps, so that a falling loss does not count as noise.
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
        if len(self._losses) < _WARM_UP_STEPS or loss - level <= _MIN_RISE * abs(level):
            return False
        noise = median(abs(b - a) for a, b in pairwise(self._losses)) / _MEDIAN_DISTANCE
        return loss - level > _DEVIATIONS * noise

    def add(self, loss: float) -> None:
        if math.isfinite(loss):
            self._losses.append(loss)
