"""The timeline: its lanes, and its axis by position or by time, divided into whole steps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from batchlens.core.conventions.convention import Task
from batchlens.core.events import Events
from batchlens.core.ragged import NO_OFFSETS, Runs, runs
from batchlens.core.reading.sample import Reading
from batchlens.core.reading.turns import turns
from batchlens.core.times import EPOCH_FROM, format_duration, format_time
from batchlens.core.values import Array

_TIME_STEPS = 1 << 26
_DAY = 86400
_CLOCK_TICKS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, _DAY)

LaneKind = Literal["track", "speaker", "trained", "documents", "padding", "event", "others", "span"]


@dataclass(frozen=True, eq=False, repr=False)
class Lane:
    """Half-open spans, in order. Only events at one moment overlap."""

    name: str
    kind: LaneKind
    starts: Array
    stops: Array
    amount: str = ""
    """Shown in place of the count, for a lane of something other than tokens or events."""
    colour: int | None = None
    """That of its spans in the text."""

    @property
    def count(self) -> int:
        if self.kind in ("documents", "span"):
            return len(self.starts)
        return int((self.stops - self.starts).sum())

    def coverage(self, edges: Array) -> Array:
        """The share of each cell that the lane covers: above 0 however small the span."""
        lows, highs = edges[:-1], np.maximum(edges[1:], edges[:-1] + 1)
        return np.asarray(Runs(self.starts, self.stops).overlap(lows, highs) / (highs - lows))


def cell_edges(start: int, span: int, cells: int) -> Array:
    """The first position of each cell, and the end. With spare cells, positions repeat."""
    return start + np.arange(cells + 1) * span // cells


def lanes(reading: Reading) -> list[Lane]:
    if not (tracks := reading.tracks):
        return []
    by_speaker: dict[str, list[tuple[int, int]]] = {}
    documents: list[tuple[int, int]] = []
    found = []
    for track, offset in zip(tracks, reading.offsets, strict=False):
        for speaker, start, stop in turns(track.row, reading.tokenizer):
            by_speaker.setdefault(speaker, []).append((offset + start, offset + stop))
        starts, stops = runs(~track.padding)
        found.append(Lane(track.name, "track", starts + offset, stops + offset))
        if len(track.documents):
            documents += pairwise(np.append(track.documents, stops[-1]) + offset)
    if len(tracks) == 1 and (by_speaker or documents):
        found.clear()
    found += [Lane(name, "speaker", *np.array(spans).T) for name, spans in by_speaker.items()]
    if reading.convention.task is Task.TAGGING or reading.convention.has_answer_spans:
        found = _span_lanes(reading) or found
    if reading.trained is not None:
        trained = np.concatenate([track.trained for track in tracks])
        own = _rollout_lanes(reading, trained) if reading.convention.rollouts else []
        found = own or [*found, Lane("trained", "trained", *runs(trained))]
    if documents:
        found.append(Lane("documents", "documents", *np.array(documents).T))
    padding = np.concatenate([track.padding for track in tracks])
    if padding.any():
        found.append(Lane("padding", "padding", *runs(padding)))
    return found


def _rollout_lanes(reading: Reading, trained: Array) -> list[Lane]:
    """The trained tokens get a lane of their own only if they are not just the generated ones."""
    from batchlens.views.rollout_parts import rollout_parts
    from batchlens.views.shading import shadings

    if (parts := rollout_parts(reading)) is None:
        return []
    is_as_meant = np.array_equal(trained, parts.generated)
    found = [
        Lane("prompt", "speaker", *runs(parts.prompt)),
        Lane("generated", "trained" if is_as_meant else "speaker", *runs(parts.generated)),
        Lane("reasoning", "speaker", *runs(parts.reasoning), colour=5),
        Lane("tool output", "speaker", *runs(parts.tool_output), colour=2),
    ]
    if (gap := shadings(reading).get("gap")) is not None:
        found.append(Lane("large gap", "speaker", gap.high, gap.high + 1, colour=4))
    found = [lane for lane in found if len(lane.starts)]
    return found if is_as_meant else [*found, Lane("trained", "trained", *runs(trained))]


def _span_lanes(reading: Reading) -> list[Lane]:
    from batchlens.views.spans import spans_of

    by_name: dict[tuple[int, str], list[tuple[int, int]]] = {}
    for span in spans_of(reading):
        by_name.setdefault((span.number, span.name), []).append((span.start, span.stop))
    return [
        Lane(name, "span", np.array(spans)[:, 0], np.array(spans)[:, 1], colour=number)
        for (number, name), spans in sorted(by_name.items())
    ]


def round_step(rough: float) -> float:
    """The next number up that is 1, 2 or 5 times a power of ten."""
    unit = 10.0 ** math.floor(math.log10(rough))
    return next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)


@dataclass(frozen=True, eq=False, repr=False)
class Axis:
    """By position: a step is a token or an event."""

    reading: Reading
    length: int
    lanes: Sequence[Lane]
    cutoff: int | None
    """The first step that lies after the cutoff."""

    def step_of(self, position: int) -> int:
        return min(position, self.length - 1)

    def position_at(self, step: int, direction: int = 0) -> int:
        """The nearest position or, given a direction, the first from that step on."""
        return min(step, self.length - 1)

    def describe(self, start: int, stop: int) -> str:
        return f"{start:,}-{stop - 1:,} of {self.length:,}" if stop - start < self.length else ""

    def ticks(self, start: int, stop: int, rough: float) -> Iterator[tuple[int, str]]:
        """Labels at round positions, about `rough` steps apart. Each track counts from 0."""
        step = int(round_step(max(rough, 1)))
        offsets = self.reading.offsets if self.reading.tracks else [0, self.length]
        for offset, end in pairwise(offsets):
            first = offset + max(-((offset - start) // step) * step, 0)
            yield from ((at, f"{at - offset:,}") for at in range(first, min(end, stop), step))

    def starts(self, lane: Lane) -> Array:
        """The positions at which a lane's spans start."""
        events = self.reading.events
        return events.positions_of(lane.name) if events and lane.kind == "event" else lane.starts


@dataclass(frozen=True, eq=False, repr=False)
class TimeAxis(Axis):
    origin: float
    step_seconds: float
    steps: Array
    """The step of each position. An event without a time takes that of the event before it."""

    def step_of(self, position: int) -> int:
        return int(self.steps[position])

    def position_at(self, step: int, direction: int = 0) -> int:
        gaps = self.steps - step
        wrong_way = (gaps * direction < 0) & bool((gaps * direction >= 0).any())
        return int(np.where(wrong_way, 2 * self.length, np.abs(gaps)).argmin())

    def describe(self, start: int, stop: int) -> str:
        first = format_time(self.origin + start * self.step_seconds, date=True, decimals=0)
        return f"by time · {format_duration((stop - start) * self.step_seconds)} from {first}"

    def ticks(self, start: int, stop: int, rough: float) -> Iterator[tuple[int, str]]:
        seconds = rough * self.step_seconds
        if seconds < 0.5:
            every = round_step(seconds)
        elif seconds <= _DAY:
            every = next(tick for tick in _CLOCK_TICKS if tick >= seconds)
        else:
            every = _DAY * round_step(seconds / _DAY)
        number = math.ceil((self.origin + start * self.step_seconds) / every)
        for time in (n * every for n in range(number, number + 200)):
            if (at := int((time - self.origin) / self.step_seconds)) >= stop:
                return
            text = format_time(time, date=every >= _DAY, decimals=3 if every < 1 else 0)
            yield max(at, start), text.removesuffix(" 00:00:00")


def _event_lanes(events: Events, steps: Array) -> list[Lane]:
    """The commonest first. A type that the collator dropped keeps its lane, empty."""
    names = dict.fromkeys([*events.counts, *(events.raw_counts or ())])
    starts = (np.sort(steps[events.positions_of(name)]) for name in names)
    return [Lane(name, "event", at, at + 1) for name, at in zip(names, starts, strict=True)]


def by_position(reading: Reading) -> Axis:
    if (events := reading.events) is None:
        return Axis(reading, reading.length, lanes(reading), cutoff=None)
    real, late = np.flatnonzero(~events.padding), np.flatnonzero(events.late)
    end = int(real[-1]) + 1 if len(real) else 0
    cutoff = None if math.isnan(events.cutoff) else int(late.min(initial=end))
    # The axis ends with the last event: beside a long sample, a short one is nearly all padding.
    return Axis(reading, max(end, 1), _event_lanes(events, np.arange(len(events))), cutoff)


def by_time(reading: Reading) -> Axis | None:
    """None if there are no times. The cutoff is always on the axis."""
    if (events := reading.events) is None or np.isnan(events.times).all():
        return None
    known = np.append(events.times, events.cutoff)
    timed = ~np.isnan(events.times)
    if abs(events.cutoff - np.nanmax(events.times)) > EPOCH_FROM:  # Only one of them is an epoch.
        known[-1] = np.nan
    origin = float(np.nanmin(known))
    step_seconds = max(float(np.nanmax(known)) - origin, 1e-3) / (_TIME_STEPS - 1)
    source = np.maximum.accumulate(np.where(timed, np.arange(len(events)), timed.argmax()))
    steps = ((events.times[source] - origin) / step_seconds).astype(np.int64)
    cutoff = None if np.isnan(known[-1]) else int((known[-1] - origin) / step_seconds) + 1
    lanes = _event_lanes(events, steps)
    length = max(int(steps.max()) + 1, cutoff or 0)
    return TimeAxis(reading, length, lanes, cutoff, origin, step_seconds, steps)


def span_starts(lanes: Sequence[Lane]) -> Array:
    """Where a turn, a tag, a document or a track starts. Without the first two, a trained span."""
    has_turns = any(lane.kind in ("speaker", "span") for lane in lanes)
    skipped = ("padding", "trained") if has_turns else ("padding",)
    starts = (lane.starts for lane in lanes if lane.kind not in skipped or lane.name == "generated")
    return np.unique(np.concatenate([NO_OFFSETS, *starts]))


def next_after(starts: Array, position: int, direction: int) -> int | None:
    further = starts[starts > position] if direction > 0 else starts[starts < position][::-1]
    return int(further[0]) if len(further) else None


def next_around(starts: Array, position: int, direction: int) -> int:
    """It wraps around, so that a lone span is one key away. There must be one."""
    found = next_after(starts, position, direction)
    return int(starts[0 if direction > 0 else -1]) if found is None else found
