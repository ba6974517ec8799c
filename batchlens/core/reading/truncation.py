"""What a maximum length would cut from rendered rows. Trainers keep the start of a row."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchlens.core.ragged import is_in
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array


class Cuts(NamedTuple):
    """Each has a flag for every row."""

    longer: Array
    loses_answer: Array
    """Nothing that is trained is left, in a pair on either side."""
    loses_end: Array
    """It keeps some of what is trained, but not all."""


def cuts_at(limit: int, reading: BlockReading) -> Cuts:
    longer, loses_all, loses_some = np.zeros((3, len(reading.block)), np.bool_)
    for track in reading.tracks:
        longer |= track.tokens > limit
    for track in reading.scored:
        loses = loses_trained_tokens(limit, track, reading.specials.stops)
        kept = track.trained_runs.overlap(track.first, np.minimum(track.first + limit, track.end))
        loses_some |= loses
        loses_all |= loses & (kept == 0)
    return Cuts(longer, loses_all, loses_some & ~loses_all)


def loses_trained_tokens(limit: int, track: BlockTrack, stops: frozenset[int]) -> Array:
    """For each row. The line break that templates write after a stop token is no loss."""
    cut = np.minimum(track.first + limit, track.end)
    lost = track.trained_runs.overlap(cut, track.end)
    after_stop = is_in(track.ids_at(cut - 1), stops) & (lost == 1)
    after_stop &= track.is_trained.take(cut, mode="clip") if len(track.ids) else False
    return np.asarray((lost > 0) & ~after_stop)
