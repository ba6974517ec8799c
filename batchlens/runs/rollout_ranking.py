"""Rank the rollouts of a step by how much each shows of a marked metric, and find its token."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from batchlens.core.endings import LENGTH as CUT
from batchlens.core.reading.sample import Reading
from batchlens.core.rollouts.block import Rollouts, rollout_of
from batchlens.runs.ranking import RankedRow
from batchlens.runs.shifts import CUT_OFF, GAP, LENGTH, REWARD

_NOTABLE_GAP = 1.0  # The sampler and the trainer differ by a factor of e.
_MAX_PARTS = 4


def rank_rollouts(
    rows: Sequence[Reading], ranked: Sequence[RankedRow], metric: str
) -> list[RankedRow]:
    """Rollouts that are equal in the metric stay in the order of `ranked`."""
    rollouts = {row.sample.index: rollout_of(row) for row in rows}
    by_index = {row.index: row for row in ranked}
    order = sorted(by_index, key=lambda index: _badness(rollouts[index], metric), reverse=True)
    return [_explained(by_index[index], rollouts[index], metric) for index in order]


def _badness(rollout: Rollouts, metric: str) -> tuple[float, ...]:
    reward, length, gap = rollout.rewards[0], rollout.generated[0], rollout.gaps[0]
    keys = {
        REWARD: (-reward, gap if gap >= _NOTABLE_GAP else 0),
        LENGTH: (length,),
        CUT_OFF: (rollout.endings[0] == CUT, length),
        GAP: (gap,),
    }
    return tuple(-math.inf if math.isnan(key) else float(key) for key in keys[metric])


def _explained(row: RankedRow, rollout: Rollouts, metric: str) -> RankedRow:
    measures = {REWARD: ("reward", rollout.rewards), GAP: ("gap", rollout.gaps)}
    name, values = measures.get(metric, ("length", rollout.generated))
    return replace(
        row,
        loss=None,
        reasons=tuple(_reasons(rollout, metric)),
        peak=_token_to_see(rollout, metric),
        ranked_by=(name, float(values[0])),
    )


def _reasons(rollout: Rollouts, metric: str) -> Iterator[str]:
    if metric == REWARD and len(rollout.reward_parts) > 1:
        parts = list(rollout.reward_parts.items())[:_MAX_PARTS]
        yield ", ".join(f"{name} {values[0]:.3g}" for name, values in parts)
    if rollout.endings[0] == CUT:
        length = rollout.generated[0]
        yield "cut off" if math.isnan(length) else f"cut off after {length:,.0f} tokens"
    if (gap := rollout.gaps[0]) >= _NOTABLE_GAP:
        yield f"sampler and trainer differ by {gap:.3g}"


def _token_to_see(rollout: Rollouts, metric: str) -> tuple[str | None, int | None]:
    """Where the sampler and the trainer disagree, or else the least likely token or the end."""
    if (track := rollout.track) is None or not rollout.completion.any():
        return None, None
    gaps, logprobs = rollout.token_values("gap"), rollout.token_values("logprob")
    if gaps is not None and rollout.gaps[0] >= (0 if metric == GAP else _NOTABLE_GAP):
        return track.path, int(np.nanargmax(np.abs(gaps)))
    if metric != REWARD:
        return track.path, int(np.flatnonzero(rollout.completion)[-1])
    if logprobs is not None and not np.isnan(logprobs).all():
        return track.path, int(np.nanargmin(logprobs))
    return track.path, int(rollout.completion.argmax())
