"""What a model made of the trained tokens of one sample."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from batchlens.core.values import Array


class TokenScores(NamedTuple):
    """Each array has a row for each trained token, in order."""

    positions: Array
    """As a `Reading` counts them: through its tracks in turn."""
    tokens: Array
    """The ids that the model should have predicted."""
    losses: Array
    guesses: Array
    """The ids that it found likeliest, the likeliest first."""
    probabilities: Array
    """Of the guesses."""

    @property
    def loss(self) -> float:
        """The mean. NaN if no token is trained."""
        return float(self.losses.mean(dtype=np.float64)) if len(self.losses) else math.nan

    @property
    def peak(self) -> int:
        """The position with the highest loss, or 0 if no token is trained."""
        return int(self.positions[self.losses.argmax()]) if len(self.losses) else 0

    def expected_at(self, position: int) -> list[tuple[int, float]]:
        """Each guess with its probability. There are none for a token that is not trained."""
        rows = self.positions == position
        guesses, probabilities = self.guesses[rows].ravel(), self.probabilities[rows].ravel()
        return list(zip(guesses.tolist(), probabilities.tolist(), strict=True))
