"""What `stats` says of RL rollouts: their rewards, groups, endings and log-probability gap."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rollouts.rewards import SplitRewards, record_rewards, rollouts_of
from batchlens.checks.tally import Tally
from batchlens.core.distributions import Moments
from batchlens.core.endings import UNKNOWN
from batchlens.core.values import Array

_ENDINGS, _GENERATED, _GAP = "rollouts/endings", "rollouts/generated", "rollouts/gap"
_REWARD_BINS = 10


def measure_rollouts(block: Inspection) -> None:
    if not len(rollouts := block.cached(rollouts_of)):
        return
    record_rewards(block)
    block.tally.add(_ENDINGS, Counter(rollouts.endings.tolist()))
    block.tally.add(_GENERATED, Moments.of(rollouts.generated[:, None]))
    if (gaps := rollouts.token_values("gap")) is not None:
        block.tally.add(_GAP, Moments.of(np.abs(gaps)[:, None]))


class Spread(NamedTuple):
    """Of the finite values of one quantity."""

    mean: float
    std: float
    min: float
    max: float

    @classmethod
    def of(cls, values: Array | Moments | None) -> Spread | None:
        each = Moments.of(values[:, None]) if isinstance(values, np.ndarray) else values
        if each is None or not each.counts[0]:
            return None
        low, high = float(each.lows[0]), float(each.highs[0])
        if low == high:  # Free of the rounding in the mean.
            return cls(low, 0.0, low, high)
        # The last digits depend on the order in which blocks were added up.
        mean, std = each.means[0], np.sqrt(each.squares / each.counts)[0]
        return cls(float(f"{mean:.10g}"), float(f"{std:.10g}"), low, high)


class RewardPart(NamedTuple):
    spread: Spread
    varies_in: int
    """The number of groups in which it tells two rollouts apart."""


class RolloutOverview(NamedTuple):
    reward: Spread | None
    reward_bins: list[tuple[float, float, int]]
    """Each as its lowest reward, its highest, and its count."""
    parts: dict[str, RewardPart]
    advantage: Spread | None
    groups: int
    """Those that have two rollouts to compare."""
    group_size: Spread | None
    flat_groups: int
    endings: dict[str, int]
    """The commonest first. Empty if none is known."""
    generated: Spread | None
    gap: Spread | None

    @classmethod
    def of(cls, tally: Tally) -> RolloutOverview | None:
        if (split := SplitRewards.of(tally)) is None:
            return None
        endings = sorted(tally.counter(_ENDINGS).items(), key=lambda pair: (-pair[1], pair[0]))
        is_known = any(ending != UNKNOWN for ending, _ in endings)
        return cls(
            reward=Spread.of(split.rewards),
            reward_bins=_bins(split.rewards[np.isfinite(split.rewards)]),
            parts={
                name: RewardPart(spread, int(split.vary(values).sum()))
                for name, values in split.parts.items()
                if (spread := Spread.of(values))
            },
            advantage=Spread.of(split.advantages),
            groups=int(split.is_compared.sum()),
            group_size=Spread.of(split.groups.size[split.is_compared]),
            flat_groups=int((split.groups.is_flat & split.is_compared).sum()),
            endings={ending or "unknown": count for ending, count in endings if is_known},
            generated=Spread.of(tally.get(_GENERATED)),
            gap=Spread.of(tally.get(_GAP)),
        )

    def as_json(self) -> dict[str, Any]:
        def plain(spread: Spread | None) -> dict[str, float] | None:
            return None if spread is None else spread._asdict()

        return {
            "reward": plain(self.reward),
            "reward_histogram": [{"from": a, "to": b, "count": n} for a, b, n in self.reward_bins],
            "reward_parts": {
                name: {**spread._asdict(), "varies_in_groups": varies_in}
                for name, (spread, varies_in) in self.parts.items()
            },
            "advantage": plain(self.advantage),
            "groups": self.groups,
            "group_size": plain(self.group_size),
            "flat_groups": self.flat_groups,
            "endings": self.endings,
            "generated": plain(self.generated),
            "gap": plain(self.gap),
        }


def _bins(rewards: Array) -> list[tuple[float, float, int]]:
    """A bin for each value, if there are few."""
    values, counts = np.unique(rewards, return_counts=True)
    lows = highs = values
    if len(values) > _REWARD_BINS + 1:
        edges = np.linspace(values[0], values[-1], _REWARD_BINS + 1)
        counts, lows, highs = np.histogram(rewards, edges)[0], edges[:-1], edges[1:]
    return list(zip(lows.tolist(), highs.tolist(), counts.tolist(), strict=True))
