"""Rollouts of one prompt, which the trainer compares with each other."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchlens.core.values import Array

# Equal float32 rewards, less their mean, over a deviation of 1e-4 leave about this much.
ZERO_ADVANTAGE = 2e-3


class GroupStats(NamedTuple):
    """Each array has an entry for each group, except `members`."""

    keys: Array
    members: Array
    """For each rollout, the number of its group."""
    size: Array
    mean: Array
    spread: Array
    """The standard deviation of the rewards, divided by the size and not by one less."""
    is_flat: Array
    """It teaches nothing: its rewards are equal, and its advantages, if it has any, are 0."""


def group_stats(keys: Array, rewards: Array, advantages: Array) -> GroupStats:
    """Unknown rewards and advantages are NaN, and are left out."""
    unique, members, size = np.unique(keys, return_inverse=True, return_counts=True)

    def total(values: Array) -> Array:
        return np.bincount(members, np.where(np.isnan(values), 0, values), len(unique))

    def largest(values: Array) -> Array:
        found = np.full(len(unique), np.nan)
        np.fmax.at(found, members, values)
        return found

    with np.errstate(all="ignore"):
        counts = total(~np.isnan(rewards))
        mean = total(rewards) / counts
        are_equal = largest(rewards) == -largest(-rewards)
        spread = np.where(are_equal, 0, np.sqrt(total((rewards - mean[members]) ** 2) / counts))
        strongest = largest(np.abs(advantages))
        # A baseline from the whole batch, or from a critic, learns from equal rewards too.
        is_flat = are_equal & (counts > 1) & ~(strongest > ZERO_ADVANTAGE)
        is_flat |= (size > 1) & (strongest == 0)
    return GroupStats(unique, members, size, mean, spread, is_flat)
