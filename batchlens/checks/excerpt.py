"""A few decoded tokens or events around a place."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from batchlens.checks.tally import Place
from batchlens.core.reading.sample import Reading
from batchlens.core.times import clock

_BEFORE, _AFTER = 14, 6
_EVENTS = 2


class Excerpt(NamedTuple):
    before: str
    marked: str = ""
    after: str = ""

    def __str__(self) -> str:
        return f"{self.before}«{self.marked}»{self.after}" if self.marked else self.before


def excerpt(reading: Reading, place: Place) -> Excerpt | None:
    """With no position: the row's start or, for a fault of one field, its end."""
    if (events := reading.events) is not None:
        if (at := place.position) is None or at >= len(events):
            return None
        before = [events.name_at(n) for n in range(max(at - _EVENTS, 0), at)]
        after = [events.name_at(n) for n in range(at + 1, min(at + 1 + _EVENTS, len(events)))]
        marked = f"{events.name_at(at)} {clock(events.times[at], date=True)}"
        return Excerpt(" ".join([*before, ""]), marked, " ".join(["", *after]))
    if not reading.length or (place.field and reading.convention.role_of(place.field) is None):
        return None
    number, at = reading.locate(
        min(reading.position_of(place.field, place.position), reading.length - 1)
    )
    track, tokenizer = reading.tracks[number], reading.tokenizer
    real = np.flatnonzero(~track.padding)
    first, end = (int(real[0]), int(real[-1]) + 1) if len(real) else (0, len(track))
    if place.position is None:
        at = max(end - _AFTER, first) if place.field else min(first + _BEFORE, end)
    start, stop = (
        max(at - _BEFORE, min(first, at)),
        min(at + 1 + _AFTER, max(end, at + 3), len(track)),
    )
    ids = track.ids[start:stop]
    texts = tokenizer.texts(ids) if tokenizer else [f"{token} " for token in ids.tolist()]
    lead, trail = "…" * (start > first), "…" * (stop < end)
    if place.position is None:
        return Excerpt(lead + "".join(texts) + trail)
    own = at - start
    marked = texts[own] or (tokenizer.spelling(int(ids[own])) if tokenizer else "")
    if tokenizer is None:
        marked, texts[own + 1 : own + 1] = marked.strip(), [" "]
    return Excerpt(lead + "".join(texts[:own]), marked, "".join(texts[own + 1 :]) + trail)
