"""The losses that a training job logged for a row, which stand among its fields."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from batchlens.core.conventions.convention import Task
from batchlens.core.conventions.roles import vector
from batchlens.core.values import Array, is_float

if TYPE_CHECKING:
    from batchlens.core.reading.sample import Reading, Track
    from batchlens.core.sample import Sample

SAMPLE_LOSS, TOKEN_LOSS = "sample_loss", "token_loss"
SHADES = (2.0, 4.0, 8.0)
"""Where each shade begins. They are fixed, so that rows and steps can be compared by eye."""


def mean_loss(losses: Array) -> float:
    """Over the tokens that have one: an ignored label's is 0."""
    counted = losses[losses != 0].astype(np.float64)
    with np.errstate(all="ignore"):
        return float(counted.mean()) if counted.size else 0.0


def row_loss(sample: Sample) -> float | None:
    values = (sample.fields.get(name) for name in (SAMPLE_LOSS, TOKEN_LOSS))
    losses = next((v for v in values if isinstance(v, np.ndarray) and is_float(v)), None)
    return None if losses is None else mean_loss(np.ravel(losses))


def token_losses(reading: Reading, track: Track) -> Array | None:
    """The loss of predicting each token of a track, if that is the track that they are of."""
    given = vector(reading.sample.fields.get(TOKEN_LOSS))
    scored = [t for t in reading.tracks if t.weights is not None and t.path] or reading.tracks
    if given is None or track not in scored[:1] or not 0 <= len(track.stored) - len(given) <= 1:
        return None
    given = given.astype(np.float64)
    in_place, moved = (np.pad(given, (shift, 2))[: len(track)] for shift in (0, 1))
    if len(given) < len(track.stored):  # Nothing predicts a first token.
        return moved
    if reading.convention.task is not Task.CAUSAL:
        return in_place
    # A job may log a loss where it was predicted from, or at its token. The zeros tell which.
    options = (
        [moved, in_place] if reading.convention.shifted or given[:1].any() else [in_place, moved]
    )
    return min(options, key=lambda option: np.count_nonzero((option != 0) != track.trained))


def shade(loss: float) -> int:
    """From 0 to `len(SHADES)`. NaN sorts last, and so gets the strongest."""
    return int(np.searchsorted(SHADES, loss, side="right"))
