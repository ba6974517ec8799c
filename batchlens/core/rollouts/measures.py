"""A rollout's values, under the names that the list's columns and expressions use."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.endings import UNKNOWN
from batchlens.core.reading.sample import Reading
from batchlens.core.rollouts.block import Rollouts, rollout_of
from batchlens.core.rollouts.texts import completion_field, completion_text
from batchlens.core.values import Array

REWARD, ADVANTAGE, COMPLETION_LENGTH = "reward", "advantage", "completion_length"
ENDED, LOGPROB_GAP = "ended", "logprob_gap"
PART = "rewards."
"""How the name of a part of the reward starts."""
PROMPT_GROUP, GROUP_SIZE, GROUP_FLAT = "prompt_group", "group_size", "group_flat"
GROUP_MEAN, GROUP_SPREAD = "group_mean", "group_spread"

ROLLOUT_MEASURES = {
    REWARD: "the total reward",
    ADVANTAGE: "the mean over its tokens",
    COMPLETION_LENGTH: "generated tokens, or characters",
    ENDED: "stop, length or aborted",
    LOGPROB_GAP: "the largest, sampler to trainer",
}
GROUP_MEASURES = {
    PROMPT_GROUP: "the index of its group's first rollout",
    GROUP_MEAN: "its group's mean reward",
    GROUP_SPREAD: "the deviation of its group's rewards",
    GROUP_SIZE: "the rollouts in its group",
    GROUP_FLAT: "whether its group teaches nothing",
}
_ROLES = {REWARD: Role.REWARD, ADVANTAGE: Role.ADVANTAGE}


def is_measure(name: str) -> bool:
    """Whether one rollout has that value, without its group."""
    return name in ROLLOUT_MEASURES or name.startswith(PART)


def outranks_field(name: str) -> bool:
    """A stored `reward` may have a value for each token. Under the other names, a field wins."""
    return name in _ROLES


def stored_path(name: str, convention: Convention) -> str:
    """The field that a measure is read from, or else its own name."""
    return convention.roles.get(_ROLES[name], name) if name in _ROLES else name


def measure(rollouts: Rollouts, name: str) -> Array:
    """For each row a float, which is NaN if unknown, or for `ended` a word or None."""
    if name == REWARD:
        return rollouts.rewards
    if name == ADVANTAGE:
        return rollouts.advantages
    if name == LOGPROB_GAP:
        return rollouts.gaps
    if name == ENDED:
        return np.array([None if each == UNKNOWN else each for each in rollouts.endings], object)
    if name == COMPLETION_LENGTH:
        is_text = rollouts.convention.task is Task.UNKNOWN
        return _characters(rollouts) if is_text else rollouts.generated
    return rollouts.reward_parts.get(name.removeprefix(PART), np.full(len(rollouts), np.nan))


def _characters(rollouts: Rollouts) -> Array:
    """A log does not say how its text was tokenized."""
    if not len(block := rollouts.block):
        return np.empty(0)
    texts = map(completion_text, block.cells(completion_field(block.sample(0))))
    return np.array([np.nan if text is None else len(text) for text in texts], np.float64)


def measures_of(reading: Reading) -> dict[str, Any]:
    """Those that are known for one rollout."""
    rollout = rollout_of(reading)
    names = dict.fromkeys([REWARD, *(PART + name for name in rollout.reward_parts)])
    values = {name: measure(rollout, name).tolist()[0] for name in names | ROLLOUT_MEASURES}
    known = {name: value for name, value in values.items() if value is not None and value == value}
    return {name: int(v) if name == COMPLETION_LENGTH else v for name, v in known.items()}
