"""What was given to `log`, as numbers. The writer does this, since it may wait for a device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchlens.core.values import Array, is_torch_tensor
from batchlens.runs.losses import SAMPLE_LOSS, TOKEN_LOSS, mean_loss

LOSS_PARTS = "_loss_parts"
"""The losses of a step's micro-batches. Adding them on the training thread would cost kernels."""
LOSS_SHARES = "_loss_shares"
"""The share of the tokens in each of them, where the trainer has scaled the loss by that."""


@dataclass(frozen=True)
class Metrics:
    numbers: dict[str, float]
    losses: dict[str, Array]
    """For each sample or token of the last batch."""
    refused: list[str]

    @classmethod
    def of(cls, values: Mapping[str, Any], whole_step: bool = True) -> Metrics:
        """`whole_step`: the mean of `losses` may stand in for a loss that was not given."""
        numbers, losses, refused, share = {}, {}, [], 1.0
        for name, value in values.items():
            if value is None:
                continue
            if (array := _floats(value)) is None or not array.size:
                refused.append(name)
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
                refused.append(name)
        if share and "loss" in numbers:
            numbers["loss"] /= share
        elif numbers.get("loss") == 0:  # This rank had no token to train on, and so has no loss.
            del numbers["loss"]
        if whole_step and losses and "loss" not in numbers:
            by_sample = losses.get(SAMPLE_LOSS)
            mean = mean_loss(losses[TOKEN_LOSS]) if by_sample is None else by_sample.mean()
            numbers["loss"] = float(mean)
        return cls(numbers, losses, refused)


def _floats(value: Any) -> Array | None:
    """Narrower floats become float32, which holds every one of their values."""
    try:
        if is_torch_tensor(value):
            value = value.cpu()
            value = (value.float() if value.element_size() < 4 else value).numpy()
        elif isinstance(value, list | tuple):
            value = [_floats(part) if is_torch_tensor(part) else part for part in value]
        array = np.asarray(value)
        if array.dtype.kind not in "biufV":
            return None
        return array if array.dtype == np.float32 else array.astype(np.float64)
    except (RuntimeError, TypeError, ValueError):
        return None
