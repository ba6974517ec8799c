"""Where a rollout's completion lies in its track, and how stored values lie on its tokens."""

from __future__ import annotations

import numpy as np

from batchlens.core.block import BlockColumn
from batchlens.core.conventions.convention import Convention, MaskOn, Role
from batchlens.core.reading.loss import TrackReader
from batchlens.core.reading.padding import guess_padding
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array


def completion_of(track: BlockTrack, reader: TrackReader) -> Array:
    """For each offset, whether it comes after the prompt and is no padding."""
    layout = track.layout
    if track.name == "completion":
        # TRL leaves out a rollout that was cut off by clearing its whole attention mask.
        is_cleared = np.repeat(track.tokens == 0, layout.lengths)
        if not is_cleared.any():
            return ~track.padding
        guessed = guess_padding(track.ids, layout, None, reader.specials)
        return ~np.where(is_cleared, guessed, track.padding)
    offsets = np.arange(layout.total)
    if (lengths := reader.numbers(Role.RESPONSE_LENGTH)) is not None:
        starts = (track.end if track.mask_path else layout.stops) - lengths
        return np.asarray((offsets >= np.repeat(starts, layout.lengths)) & ~track.padding)
    documents = track.document_of(offsets)
    last_answered = np.maximum.accumulate(np.where(track.is_trained, documents, -1))
    return np.asarray((last_answered == documents) & ~track.padding)


def laid_on(track: BlockTrack, column: BlockColumn, convention: Convention) -> Array:
    """One float for each offset, or NaN. Values that are fewer than the tokens end with the row."""
    own, layout = column.layout, track.layout
    ends_at_padding = Role.RESPONSE_LENGTH in convention.roles and track.mask_path is not None
    is_narrow = own.lengths < layout.lengths - 1
    firsts = np.where(ends_at_padding & is_narrow, track.end, layout.stops) - own.lengths
    if track.name == "completion":
        firsts = np.minimum(firsts, layout.starts)
    elif track.shift or convention.mask_on is MaskOn.PREDICTING:
        firsts = np.maximum(firsts, layout.starts + 1)
    rows, positions = own.locate(np.arange(own.total))
    offsets = firsts[rows] + positions
    inside = (offsets >= layout.starts[rows]) & (offsets < layout.stops[rows])
    values = np.full(layout.total, np.nan)
    values[offsets[inside]] = column.values[inside]
    return values
