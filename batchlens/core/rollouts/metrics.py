"""What is drawn for each step of an RL run."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from batchlens.core.endings import LENGTH, UNKNOWN
from batchlens.core.rollouts.block import Rollouts
from batchlens.core.values import Array


def step_metrics(rollouts: Rollouts | Iterable[Rollouts]) -> dict[str, float]:
    """Of the blocks of one step. A metric that they cannot give is left out."""
    blocks = [rollouts] if isinstance(rollouts, Rollouts) else list(rollouts)

    def known(values_of: Callable[[Rollouts], Array | None]) -> Array:
        parts = (values for values in map(values_of, blocks) if values is not None)
        values = np.concatenate([np.empty(0), *parts])
        return np.asarray(values[~np.isnan(values)])

    rewards = known(lambda block: block.rewards)
    means = {
        "reward": rewards,
        "length": known(lambda block: block.generated),
        "cut_off": known(lambda block: block.endings[block.endings != UNKNOWN] == LENGTH),
        "logprob_gap": np.abs(known(lambda block: block.token_values("gap"))),
    }
    with np.errstate(all="ignore"):
        metrics = {name: float(values.mean()) for name, values in means.items() if len(values)}
        return metrics | ({"reward_std": float(rewards.std())} if len(rewards) else {})
