"""The rewards of a whole split. A group may span blocks and files, so each rollout's are kept."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from batchlens.checks.hashing import hash_tokens
from batchlens.checks.inspection import Inspection
from batchlens.checks.tally import Records, Tally
from batchlens.core.conventions.convention import Role
from batchlens.core.rollouts.block import Rollouts
from batchlens.core.rollouts.groups import GroupStats, group_stats
from batchlens.core.values import Array

_KEY, _PART = "rewards", "part/"
_MIN_VARIED_TOKENS = 16  # Shorter answers may well coincide.


def rollouts_of(block: Inspection) -> Rollouts:
    """For `block.cached`."""
    return Rollouts(block.reading, block.setting.tokenizer)


def record_rewards(block: Inspection) -> None:
    if _KEY in block.tally or not len(rollouts := block.cached(rollouts_of)):
        return
    numbers = {"reward": rollouts.rewards, "advantage": rollouts.advantages, "step": _steps(block)}
    numbers |= {_PART + name: values for name, values in rollouts.reward_parts.items()}
    if (track := rollouts.track) is not None:
        is_long = track.trained_tokens >= _MIN_VARIED_TOKENS
        numbers["text"] = np.where(is_long, hash_tokens(track) >> np.uint64(12), np.nan)
    known = {name: values for name, values in numbers.items() if not np.isnan(values).all()}
    row = {"index": rollouts.block.indices, "group": rollouts.group_keys}
    block.tally.add(_KEY, Records([row | known]))


def _steps(block: Inspection) -> Array:
    rollouts, origin_of = block.cached(rollouts_of), block.setting.origin_of
    if origin_of is None or Role.STEP in block.convention.roles:
        return rollouts.steps
    origins = map(origin_of, rollouts.block.indices.tolist())
    return np.array([each.step_id.step if each else np.nan for each in origins], np.float64)


class SplitRewards:
    """Its arrays have an entry for each rollout, by index. What is unknown is NaN."""

    def __init__(self, records: Records) -> None:
        columns = records.columns()
        unknown = np.full(len(columns["index"]), np.nan)
        self.indices, self._keys = columns["index"], columns["group"]
        self.rewards = columns.get("reward", unknown)
        self.advantages = columns.get("advantage", unknown)
        self.steps = columns.get("step", unknown)
        self.texts = columns.get("text", unknown)
        """A hash of the tokens, for a rollout that is too long to equal another by chance."""
        self.parts = {k.removeprefix(_PART): v for k, v in columns.items() if k.startswith(_PART)}

    @classmethod
    def of(cls, tally: Tally) -> SplitRewards | None:
        return cls(tally[_KEY]) if _KEY in tally else None

    @cached_property
    def groups(self) -> GroupStats:
        return group_stats(self._keys, self.rewards, self.advantages)

    def count(self, rows: Array) -> Array:
        """For each group, how many of its rollouts are flagged."""
        return np.bincount(self.groups.members[rows], minlength=len(self.groups.keys))

    @cached_property
    def is_compared(self) -> Array:
        """For each group: it has two rollouts with a reward or an advantage."""
        return self.count(~(np.isnan(self.rewards) & np.isnan(self.advantages))) > 1

    def vary(self, values: Array) -> Array:
        """For each group, whether two of its rollouts have values that differ."""
        is_known, members = ~np.isnan(values), self.groups.members
        one = np.zeros(len(self.groups.keys))
        one[members[is_known]] = values[is_known]
        return self.count(is_known & (values != one[members])) > 0
