"""The sample and token losses that a job logged. A recorded row has them among its fields."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from batchlens.core.conventions.convention import Task
from batchlens.core.values import Array, is_float, vector

if TYPE_CHECKING:
    from batchlens.core.reading.sample import Reading, Track
    from batchlens.core.sample import Sample

SAMPLE_LOSS, TOKEN_LOSS = "sample_loss", "token_loss"
SHADES = (2.0, 4.0, 8.0)
"""Where each shade begins. They are fixed, so that rows and steps can be compared by eye."""


def mean_loss(losses: Array) -> float:
    """Zeros are left out, since that is the loss of an ignored label."""
    counted = losses[losses != 0].astype(np.float64)
    with np.errstate(all="ignore"):
        return float(counted.mean()) if counted.size else 0.0


def row_loss(sample: Sample) -> float | None:
    """For a pair whose sides were rows with losses of their own, the mean over both."""
    for name in (SAMPLE_LOSS, TOKEN_LOSS):
        values = (sample.get(f"{side}{name}") for side in ("", "chosen.", "rejected."))
        if losses := [np.ravel(v) for v in values if isinstance(v, np.ndarray) and is_float(v)]:
            return mean_loss(np.concatenate(losses))
    return None


def token_losses(reading: Reading, track: Track) -> Array | None:
    """The loss of predicting each token of a track. None if they were logged for another track."""
    if (scores := reading.scores) is not None:
        losses, number = np.zeros(reading.length), reading.tracks.index(track)
        losses[scores.positions] = scores.losses
        return losses[reading.offsets[number] : reading.offsets[number + 1]]
    scored = [t for t in reading.tracks if t.weights is not None] or reading.tracks
    logged = vector(reading.sample.get(f"{track.name}.{TOKEN_LOSS}"))
    if logged is None and track in scored[:1]:
        logged = vector(reading.sample.fields.get(TOKEN_LOSS))
    if logged is None or not 0 <= len(track.stored) - len(logged) <= 1:
        return None
    logged = logged.astype(np.float64)
    in_place, shifted = (np.pad(logged, (shift, 2))[: len(track)] for shift in (0, 1))
    if len(logged) < len(track.stored):  # Nothing predicts a first token.
        return shifted
    if reading.convention.task is not Task.CAUSAL:
        return in_place
    # A job may log a token's loss at that token or one position earlier. The zeros tell which.
    prefers_shifted = reading.convention.shifted or logged[:1].any()
    options = [shifted, in_place] if prefers_shifted else [in_place, shifted]
    return min(options, key=lambda option: np.count_nonzero((option != 0) != track.trained))
