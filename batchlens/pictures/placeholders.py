"""Where the tokens that stand for a sample's pictures are."""

from __future__ import annotations

from itertools import chain

import numpy as np

from batchlens.core.conventions.roles import IMAGE_TOKENS
from batchlens.core.ragged import NO_OFFSETS, runs
from batchlens.core.reading.sample import Reading, read
from batchlens.core.values import Array

_MIN_RUN = 4
_MAX_OTHER_ROWS = 16


def placeholder_tokens(reading: Reading, guess: bool = False) -> list[int]:
    """Those that the tokenizer has. Else the `guess` is the id that is repeated the most."""
    if not reading.tracks:
        return []
    added = reading.tokenizer.specials.added if reading.tokenizer else {}
    if (named := [added[text] for text in IMAGE_TOKENS if text in added]) or not guess:
        return named
    batch = reading.sample.batch  # This row may be one without a picture.
    rows = map(batch.row, range(min(batch.size, _MAX_OTHER_ROWS))) if batch else ()
    others = (read(row, reading.convention, reading.tokenizer) for row in rows)
    return next(filter(None, map(_most_repeated, chain([reading], others))), [])


def _most_repeated(reading: Reading) -> list[int]:
    for track in reading.tracks:
        ids = track.unpadded
        starts, stops = runs(ids[1:] == ids[:-1])
        lengths = np.where(stops < len(ids) - 1, stops - starts + 1, 0)  # At the end it is padding.
        if lengths.max(initial=0) >= _MIN_RUN:
            return [int(ids[starts[lengths.argmax()]])]
    return []


def placeholder_positions(reading: Reading, tokens: list[int]) -> Array:
    """In the first track that has any. The two sides of a pair repeat their pictures."""
    for track, offset in zip(reading.tracks, reading.offsets, strict=False):
        if len(found := np.flatnonzero(np.isin(track.ids, tokens) & ~track.padding)):
            return found + offset
    return NO_OFFSETS
