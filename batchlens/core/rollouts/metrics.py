"""What is drawn for each step of an RL run."""

from __future__ import annotations

import numpy as np

from batchlens.core.endings import LENGTH, UNKNOWN
from batchlens.core.rollouts.block import Rollouts
from batchlens.core.values import Array


class StepTotals:
    """Takes the blocks of a step one at a time, and keeps none of their tokens."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}
        self._rewards: Array = np.empty(0)

    def add(self, block: Rollouts) -> None:
        gaps = block.token_values("gap")
        columns = {
            "reward": block.rewards,
            "length": block.generated,
            "cut_off": block.endings[block.endings != UNKNOWN] == LENGTH,
            "logprob_gap": np.empty(0) if gaps is None else np.abs(gaps),
        }
        with np.errstate(all="ignore"):
            for name, values in columns.items():
                known, (total, count) = values[~np.isnan(values)], self._sums.get(name, (0, 0))
                self._sums[name] = total + float(known.sum()), count + len(known)
        self._rewards = np.append(self._rewards, block.rewards[~np.isnan(block.rewards)])

    def metrics(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in self._sums.items() if count}
        with np.errstate(all="ignore"):
            return means | ({"reward_std": float(self._rewards.std())} if "reward" in means else {})
