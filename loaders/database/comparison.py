"""Diff a sample's cached events against the rows that the database has for its entity."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.events import Events
from batchlens.core.values import Array
from batchlens.loaders.database.cutoff import iso_time

_RESOLUTIONS = (86_400e6, 1e6, 1e3, 1.0)  # A day, a second and so on, in microseconds.
_FLOAT32_EXACT = 2**24


class MatchStatus(str, Enum):
    MATCHED = "matched"
    MISSING = "missing"
    """In the table, and not in the cache."""
    EXTRA = "extra"
    """In the cache, and not in the table."""
    LATE = "late"
    """In the cache, and after the cutoff: a leak."""
    LEAKED = "leaked"
    """Returned by the configured query, and after the cutoff: a leak."""
    LATER = "later"
    """In the table, and after the cutoff. That is normal."""
    UNSURE = "unsure"
    """It has no time, lies beyond the limit, or is too coarse to be placed against the cutoff."""


class TableEvent(NamedTuple):
    time: float
    type: str | None
    """None if the table has no column for it."""
    values: Mapping[str, Any]

    def unmatched(self, status: MatchStatus) -> EventMatch:
        return EventMatch(status, self.time, self.type, None, self.values)


@dataclass(frozen=True)
class EventMatch:
    status: MatchStatus
    time: float
    type: str | None
    position: int | None = None
    """In the sample's events."""
    row: Mapping[str, Any] | None = None

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "status": self.status.value, "time": iso_time(self.time)}


@dataclass(frozen=True)
class EventDiff:
    table: str
    entity: Any
    cutoff: float
    lines: tuple[EventMatch, ...]
    """In time order."""
    before_window: int
    """Rows older than the first cached event, which a cache of the last N need not have."""
    later: int | None
    """Rows after the cutoff, of which `lines` has the first few. None for a configured query."""
    cut: bool
    """The limit left out rows that matter, so the counts are lower bounds."""

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(line.status for line in self.lines)
        counts = {status.value: found[status] for status in MatchStatus}
        return counts | {"later": self.later or 0, "before_window": self.before_window}

    @property
    def leaks(self) -> list[EventMatch]:
        leaking = (MatchStatus.LATE, MatchStatus.LEAKED)
        return [line for line in self.lines if line.status in leaking]

    def as_json(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "entity": self.entity,
            "cutoff": iso_time(self.cutoff),
            "counts": self.counts,
            "cut": self.cut,
            "lines": [line.as_json() for line in self.lines],
        }


class EventAlignment(NamedTuple):
    lines: list[EventMatch]
    before_window: int
    reaches_window: bool
    """The rows go back beyond the first cached event."""


def align(events: Events, rows: Sequence[TableEvent], complete: bool) -> EventAlignment:
    """Pair by type and time, at the resolution of the coarser side.

    `rows` are in time order and not after the cutoff. Unless `complete`, older ones exist.
    """
    positions = np.flatnonzero(~events.padding)
    cached, stored = events.times[positions], np.array([row.time for row in rows], np.float64)
    cached_ticks, ticks, upper_ticks = _ticks(cached, stored)
    typed = any(row.type is not None for row in rows)
    unpaired = defaultdict(list)
    for position, tick in zip(positions.tolist(), cached_ticks, strict=True):
        unpaired[events.name_at(position) if typed else None, tick].append(position)
    first = min((tick for tick in cached_ticks if not math.isnan(tick)), default=-math.inf)
    # In a column of whole seconds, a row in the cutoff's own second may be on either side of it.
    resolution = _resolution(stored) / 1e6 if _resolution(stored) > _resolution(cached) else 0
    lines, paired, before = [], {}, 0
    # Newest first: if a truncated cache has only some events of one time, they are the newer ones.
    for number in sorted(range(len(rows)), key=lambda p: (ticks[p] != upper_ticks[p], -p)):
        time, kind, values = rows[number]
        lower, upper = (kind, ticks[number]), (kind, upper_ticks[number])
        if queue := unpaired.get(lower) or unpaired.get(upper):
            paired[queue.pop()] = values
        elif ticks[number] <= first:
            before += 1
        else:
            unsure = math.isnan(time) or time + resolution > events.cutoff
            status = MatchStatus.UNSURE if unsure else MatchStatus.MISSING
            lines.append(rows[number].unmatched(status))
    oldest = -math.inf if complete else min(filter(math.isfinite, ticks), default=math.inf)
    cutoff = float(np.float32(events.cutoff)) if _is_float32(cached) else events.cutoff
    for position, time, tick in zip(positions.tolist(), cached.tolist(), cached_ticks, strict=True):
        if is_after(time, max(cutoff, events.cutoff)):
            status = MatchStatus.LATE
        elif position in paired:
            status = MatchStatus.MATCHED
        else:
            status = MatchStatus.EXTRA if tick > oldest else MatchStatus.UNSURE
        row = paired.get(position)
        lines.append(EventMatch(status, time, events.name_at(position), position, row))
    return EventAlignment(lines, before, complete or oldest < first)


def is_after(time: float, cutoff: float) -> bool:
    return round(time * 1e6, 0) > round(cutoff * 1e6, 0)


def in_time_order(lines: Sequence[EventMatch]) -> tuple[EventMatch, ...]:
    return tuple(sorted(lines, key=lambda line: -math.inf if math.isnan(line.time) else line.time))


def _ticks(cached: Array, stored: Array) -> tuple[list[float], list[float], list[float]]:
    """Times rounded so that they match. A stored row has two, as it may round either way."""
    if _is_float32(cached) or _is_float32(stored):
        truncated = 0 if _is_float32(stored) else (_resolution(stored) - 1) / 1e6
        rounded = (times.astype(np.float32) for times in (cached, stored, stored + truncated))
    else:
        grid = max(_resolution(cached), _resolution(stored))
        rounded = (np.floor(np.round(times * 1e6) / grid) for times in (cached, stored, stored))
    cached_ticks, lower, upper = (times.tolist() for times in rounded)
    return cached_ticks, lower, upper


def _resolution(times: Array) -> float:
    micros = np.round(times[np.isfinite(times)] * 1e6)
    return next(grid for grid in _RESOLUTIONS if not (micros % grid).any()) if len(micros) else 1.0


def _is_float32(times: Array) -> bool:
    """An epoch in float32 is good to two minutes. Midnights look like that, and are exact."""
    known = times[np.isfinite(times)]
    if not len(known) or known.min() < _FLOAT32_EXACT or _resolution(known) == _RESOLUTIONS[0]:
        return False
    return bool((known.astype(np.float32) == known).all())
