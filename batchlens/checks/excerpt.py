"""A few decoded tokens or events around a place."""

from __future__ import annotations

from typing import NamedTuple

from batchlens.checks.tally import Place
from batchlens.core.reading.sample import Reading
from batchlens.core.times import format_time

_TOKENS_BEFORE, _TOKENS_AFTER = 14, 6
_EVENTS_AROUND = 2


class Excerpt(NamedTuple):
    before: str
    marked: str = ""
    after: str = ""

    def __str__(self) -> str:
        return f"{self.before}«{self.marked}»{self.after}" if self.marked else self.before


def excerpt(reading: Reading, place: Place) -> Excerpt | None:
    """A place without a position shows the start of the row, or its end if a field is named."""
    if (events := reading.events) is not None:
        if (at := place.position) is None or at >= len(events):
            return None
        before = map(events.name_at, range(at)[-_EVENTS_AROUND:])
        after = map(events.name_at, range(at + 1, len(events))[:_EVENTS_AROUND])
        marked = f"{events.name_at(at)} {format_time(events.times[at], date=True)}"
        return Excerpt(" ".join([*before, ""]), marked, " ".join(["", *after]))
    paths = (None, *reading.convention.roles.values(), *(track.path for track in reading.tracks))
    if not reading.length or place.field not in paths:
        return None
    position = min(reading.position_of(place.field, place.position), reading.length - 1)
    number, at = reading.locate(position)
    track, tokenizer = reading.tracks[number], reading.tokenizer
    first, end = int(track.row.first[0]), int(track.row.end[0]) or len(track)
    if place.position is None:
        at = max(end - _TOKENS_AFTER, first) if place.field else min(first + _TOKENS_BEFORE, end)
    start = max(at - _TOKENS_BEFORE, min(first, at))
    stop = min(at + 1 + _TOKENS_AFTER, max(end, at + 3), len(track))
    ids = track.ids[start:stop]
    texts = tokenizer.texts(ids) if tokenizer else [f"{token} " for token in ids.tolist()]
    lead, trail = "…" if start > first else "", "…" if stop < end else ""
    if place.position is None:
        return Excerpt(lead + "".join(texts) + trail)
    offset = at - start
    marked = texts[offset] or (tokenizer.spelling(int(ids[offset])) if tokenizer else "")
    if tokenizer is None:
        marked, texts[offset + 1 : offset + 1] = marked.strip(), [" "]
    return Excerpt(lead + "".join(texts[:offset]), marked, "".join(texts[offset + 1 :]) + trail)
