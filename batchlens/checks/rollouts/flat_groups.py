"""Which groups of a split teach nothing, over which steps, and what the data says of why."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchlens.checks.rollouts.rewards import SplitRewards
from batchlens.core.printable import visible
from batchlens.core.values import Array

NEARLY_ALL = 0.9
# A healthy run has many groups of equal rewards, so a small batch may hold no others by chance.
_MIN_GROUPS, _MIN_ROLLOUTS, _MIN_GROUPS_IN_STRETCH = 4, 8, 12
_MAX_CHANCE = 1e-3
_COST_OF_A_LIVE_GROUP = 3
_MAX_NAMED_PARTS = 4


class Stretch(NamedTuple):
    """Groups of which nearly all teach nothing. The arrays have a flag for each of the split's."""

    groups: Array
    flat: Array
    steps: str = ""
    """Where they are, as the start of a sentence, unless that is the whole split."""


def dead_stretch(split: SplitRewards) -> Stretch | None:
    # A rank or a micro-batch may hold one rollout of a group. Its advantage tells of the rest.
    is_lone = (split.groups.size == 1) & (split.count(~np.isnan(split.advantages)) == 1)
    judged = split.is_compared | is_lone
    flat = split.groups.is_flat | (is_lone & (split.count(split.advantages == 0) == 1))
    if flat.sum() < _MIN_GROUPS or split.groups.size[flat].sum() < _MIN_ROLLOUTS:
        return None
    if flat.sum() >= NEARLY_ALL * judged.sum():
        return Stretch(judged, flat)
    return _dead_steps(split, judged, flat)


def _dead_steps(split: SplitRewards, judged: Array, flat: Array) -> Stretch | None:
    """The worst run of steps, if the other steps make it too long to be chance."""
    step_of = np.empty(len(judged))
    step_of[split.groups.members] = split.steps
    judged = judged & np.isfinite(step_of)
    steps, which = np.unique(step_of[judged], return_inverse=True)
    if len(steps) < 2:
        return None
    scores = np.bincount(which, np.where(flat[judged], 1, -_COST_OF_A_LIVE_GROUP))
    totals = np.append(0, np.cumsum(scores))
    stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
    start = int(np.argmin(totals[: stop + 1]))
    if (score := totals[stop] - totals[start]) < _MIN_GROUPS_IN_STRETCH:
        return None
    first, last = steps[start], steps[stop - 1]
    inside = judged & (step_of >= first) & (step_of <= last)
    outside = judged & ~inside
    usual = (flat[outside].sum() + 1) / (outside.sum() + 2)
    if flat[inside].mean() < NEARLY_ALL or len(steps) * usual**score > _MAX_CHANCE:
        return None
    if stop == len(steps):
        where = f"From step {first:.0f} on"
    else:
        where = f"In step {first:.0f}" if first == last else f"In steps {first:.0f} to {last:.0f}"
    return Stretch(inside, flat & inside, where)


def constant_rewards(split: SplitRewards, groups: Array) -> str:
    """A sentence on what does not vary in these groups, or ""."""
    rows = groups[split.groups.members]
    named = {visible(name): values for name, values in split.parts.items()}
    clauses = list(_constants(split, groups, rows, named))
    if more := clauses[_MAX_NAMED_PARTS:]:
        clauses[_MAX_NAMED_PARTS:] = [f"{len(more)} more parts do not vary either"]
    if (reward := _only_value(split.rewards[rows])) is not None:
        parts = f": {', '.join(clauses)}" if clauses else ""
        return f"The reward is always {reward:.4g}{parts}."
    return f"Of the reward's parts, {', '.join(clauses)}." if clauses else ""


def _constants(
    split: SplitRewards, groups: Array, rows: Array, parts: dict[str, Array]
) -> Iterator[str]:
    for name, values in parts.items():
        if (value := _only_value(values[rows])) is not None:
            yield f"{name} is always {value:.4g}"
        elif not np.isnan(values[rows]).all() and not split.vary(values)[groups].any():
            yield f"{name} changes only with the prompt"


def _only_value(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    return float(known[0]) if len(known) and (known == known[0]).all() else None
