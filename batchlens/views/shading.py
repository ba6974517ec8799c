"""One number for each token, such as its loss or its advantage, and the shade that it gets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array
from batchlens.runs.losses import SHADES, token_losses

LOSS = "loss"
_HIGH = 2


class Scale(NamedTuple):
    title: str
    starts: tuple[float, float, float]
    """The size from which each shade begins. They are fixed, so that samples compare by eye."""
    signs: tuple[int, ...] = (1,)
    """The signs that its values have. The first gets the warm shades, and the other cool ones."""
    meaning: str = ""


SCALES = {
    LOSS: Scale("loss", SHADES),
    "advantage": Scale("advantage", (0.05, 0.75, 1.5), (-1, 1)),
    "logprob": Scale("log-prob", SHADES, (-1,)),
    "gap": Scale("log-prob gap", (0.25, 1, 4), (-1, 1), "trainer - sampler"),
    "kl": Scale("reference gap", (0.25, 1, 4), (-1, 1), "policy - reference"),
    "entropy": Scale("entropy", (1, 2, 4)),
}


@dataclass(frozen=True, eq=False, repr=False)
class Shading:
    name: str
    values: Array
    """For each position of a reading. NaN where a token has none."""

    @property
    def scale(self) -> Scale:
        return SCALES[self.name]

    @cached_property
    def levels(self) -> Array:
        """From 1 to 3 for the warm shades, and from -1 to -3 for the cool ones."""
        values = np.nan_to_num(self.values) * self.scale.signs[0]
        levels = np.searchsorted(self.scale.starts, np.abs(values), side="right")
        return np.asarray(np.where(values > 0, levels, -levels * (len(self.scale.signs) > 1)))

    @cached_property
    def worst(self) -> int | None:
        """The position of the largest value of either sign. None if all tokens have the same."""
        known = self.values[~np.isnan(self.values)]
        if not known.any() or (len(known) > 1 and self.name != LOSS and known.min() == known.max()):
            return None
        return int(np.nanargmax(np.abs(self.values)))

    @cached_property
    def high(self) -> Array:
        """The positions that have one of the two stronger shades."""
        return np.flatnonzero(np.abs(self.levels) >= _HIGH)

    @property
    def landmarks(self) -> Array:
        """The high positions or, in a sample that has none, its worst."""
        if self.worst is None:
            return NO_OFFSETS
        return self.high if len(self.high) else np.array([self.worst])


@lru_cache(8)
def shadings(reading: Reading) -> dict[str, Shading]:
    """All that the sample has, by name."""
    found: dict[str, Array] = {}

    def lay(name: str, offset: int, values: Array) -> None:
        found.setdefault(name, np.full(reading.length, np.nan))[offset:][: len(values)] = values

    for track, offset in zip(reading.tracks, reading.offsets, strict=False):
        if (losses := token_losses(reading, track)) is not None:
            # A loss that is NaN is the worst of all, and 0 is that of an ignored label.
            lay(LOSS, offset, np.select([np.isnan(losses), losses == 0], [np.inf, np.nan], losses))
    if reading.convention.rollouts:
        from batchlens.core.rollouts.block import TOKEN_VALUES, rollout_of

        rollout = rollout_of(reading)
        for track, offset in zip(reading.tracks, reading.offsets, strict=False):
            for name in TOKEN_VALUES if track.row is rollout.track else ():
                if (values := rollout.token_values(name)) is not None:
                    lay(name, offset, values)
    return {name: Shading(name, values) for name, values in found.items()}


def first_shading(reading: Reading) -> Shading | None:
    """What is shown until the user chooses: a sampler that disagrees, or else the first."""
    found = shadings(reading)
    if "gap" in found and len(found["gap"].high):
        return found["gap"]
    return next(iter(found.values()), None)


def shading_with_worst(reading: Reading, shown: Shading | None) -> Shading | None:
    """The one that is shown if it has a worst token, or else the most telling that has."""
    found = shadings(reading)
    others = (found.get(name) for name in (LOSS, "logprob", "gap", "kl", "entropy", "advantage"))
    return next((each for each in (shown, *others) if each and each.worst is not None), None)
