"""Lanes along the sample, under the same cursor as the text."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len
from textual import events
from textual.binding import Binding

from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.lanes import bar, cell_of, ruler
from batchlens.tui.panes.sample_pane import SamplePane
from batchlens.tui.state.navigator import Notice
from batchlens.tui.state.session import Session
from batchlens.tui.state.snapshot import Snapshot
from batchlens.tui.widgets.canvas import Line, Span, padded
from batchlens.tui.widgets.pane import Body, message, scrolled
from batchlens.views.axis import Axis, by_time, next_after
from batchlens.views.timeline import Lane, cell_edges

_NAME_CELLS = 10
_MIN_SPAN = 8


class TimelinePane(SamplePane):
    TITLE = "Timeline"
    BINDINGS = [
        Binding("right,l", "cell(1)", "Cursor right", show=False),
        Binding("left,h", "cell(-1)", "Cursor left", show=False),
        Binding("plus,equals_sign", "magnify(2)", "Zoom in", key_display="+"),
        Binding("minus", "magnify(0.5)", "Zoom out", key_display="-"),
        Binding("0", "magnify(0)", "Show the whole sample", show=False),
        Binding("L,shift+right", "pan(1)", "Pan right", show=False),
        Binding("H,shift+left", "pan(-1)", "Pan left", show=False),
        Binding("full_stop", "span(1)", "Next span or event in this lane", tooltip="Next"),
        Binding("comma", "span(-1)", "Previous one in this lane", show=False),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._by_time = False
        self._timed: tuple[Snapshot | None, Axis | None] = (None, None)
        self._followed: object = None
        self._zoom = 1.0
        self._numbers: Sequence[int] = ()
        """The lane in each row."""
        self._start = self._lane = self._top = 0
        self._span = self._cells = self._left = 1

    @property
    def _axis(self) -> Axis | None:
        shown = self.session.shown
        if shown is None or shown.reading is None or shown.axis is None:
            return None
        if not (shown.axis.length if shown.reading.events is None else shown.reading.length):
            return None
        if self._by_time and self._timed[0] is not shown:
            self._timed = shown, by_time(shown.reading)
        return (self._by_time and self._timed[1]) or shown.axis

    @property
    def _lanes(self) -> Sequence[Lane]:
        return axis.lanes if (axis := self._axis) else ()

    @property
    def rows_wanted(self) -> int:
        return len(self._lanes)

    def basis(self) -> object:
        return self._place()

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        if (axis := self._axis) is None or not (lanes := axis.lanes):
            noun = "tokens" if reading.events is None else "events"
            return message(f"This sample has no {noun}.", "muted", width)
        self._lane = min(self._lane, len(lanes) - 1)
        self._top = max(min(scrolled(self._top, self._lane, height), len(lanes) - height), 0)
        self._numbers, rows = zip(*self._rows(lanes, height), strict=True)
        counts = [_count(lane, reading) for lane in rows]
        digits = max(3, *(len(_count(lane, reading)[0]) for lane in [*lanes, *rows]))
        names = min(max(_NAME_CELLS, *(cell_len(lane.name) for lane in lanes)), max(width // 4, 8))
        self._left, self._cells = names + 2, max(width - names - digits - 5, 1)
        step = axis.step_of(self.session.position)
        self._span = min(max(math.ceil(axis.length / self._zoom), _MIN_SPAN), axis.length)
        if self._followed != (followed := (axis, self.session.position)):
            self._start, self._followed = scrolled(self._start, step, self._span), followed
        self._start = max(min(self._start, axis.length - self._span), 0)
        edges = cell_edges(self._start, self._span, self._cells)
        cursor = cell_of(edges, step) if self.active or self.session.position else None
        lines = []
        for number, lane, (count, role) in zip(self._numbers, rows, counts, strict=True):
            chosen = self.active and number == self._lane
            name = (
                ("▸" if chosen else " ") + padded(lane.name, names) + " ",
                "key" if chosen else "text",
            )
            lines.append(
                Line([name, *bar(lane, edges, cursor, axis.cutoff), (f" {count:>{digits}}", role)])
            )
        facts = [axis.describe(self._start, self._start + self._span)]
        facts.append("raw→collated" if reading.events and reading.events.raw_counts else "")
        return Body(
            lines,
            detail=[(text, "muted")] if (text := " · ".join(filter(None, facts))) else [],
            extent=(self._top / len(lanes), (self._top + height) / len(lanes)),
            ruler=ruler(axis, edges, self._left, cursor),
        )

    def _rows(self, lanes: Sequence[Lane], height: int) -> list[tuple[int, Lane]]:
        """At rest, the commonest and the rarest types have rows, and those between share one."""
        rows = list(enumerate(lanes))
        if self.active or len(lanes) <= height or lanes[0].kind != "event":
            return rows[self._top : self._top + height]
        head, tail = (height - 1) // 2, len(lanes) - height // 2
        starts = np.sort(np.concatenate([lane.starts for lane in lanes[head:tail]]))
        others = Lane(f"{tail - head} more", "others", starts, starts + 1)
        return [*rows[:head], (head, others), *rows[tail:]]

    def switch_axis(self) -> None:
        reading = self.session.reading
        if not self._by_time and (reading is None or by_time(reading) is None):
            self.session.notify(Notice("This sample has no times. --field time=NAME names them."))
            return
        self._by_time, self._zoom = not self._by_time, 1
        self.redraw()

    def action_step(self, lines: int) -> None:
        self._lane = max(min(self._lane + lines, len(self._lanes) - 1), 0)
        self.redraw()

    def action_edge(self, direction: int) -> None:
        reading = self.session.reading
        self.session.move_cursor(reading.length if reading and direction > 0 else 0)

    def action_cell(self, direction: int) -> None:
        if (axis := self._axis) is not None:
            step = axis.step_of(self.session.position) + direction * -(-self._span // self._cells)
            self.session.move_cursor(axis.position_at(step, direction))

    def action_pan(self, direction: int) -> None:
        """The cursor comes along, unless there is no event in the new view to put it on."""
        if (axis := self._axis) is not None:
            shift = direction * max(self._span // 4, 1)
            self._start = max(min(self._start + shift, axis.length - self._span), 0)
            step = axis.step_of(self.session.position) + shift
            position = axis.position_at(max(min(step, self._start + self._span - 1), self._start))
            if 0 <= axis.step_of(position) - self._start < self._span:
                self.session.move_cursor(position)
            self.redraw()

    def action_magnify(self, factor: float) -> None:
        if (axis := self._axis) is not None:
            self._zoom = max(min(self._zoom * factor, axis.length / _MIN_SPAN), 1)
            self._start = axis.step_of(self.session.position) - int(axis.length / self._zoom / 2)
            self.redraw()

    def action_span(self, direction: int) -> None:
        if (axis := self._axis) is not None and axis.lanes:
            starts = axis.starts(axis.lanes[min(self._lane, len(axis.lanes) - 1)])
            # With none in that direction it goes round, so that a lone event is one key away.
            found = next_after(starts, self.session.position, direction)
            if found is not None or len(starts):
                self.session.move_cursor(
                    int(starts[0 if direction > 0 else -1]) if found is None else found
                )

    def wheel(self, lines: int) -> None:
        self.action_magnify(0.5 if lines > 0 else 2)

    def jump(self, share: float) -> None:
        self.action_step(round(share * len(self._lanes)) - self._lane)

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        if y < len(self._numbers):
            self._lane = self._numbers[y]
            self._top = self._lane - y
        if (
            (axis := self._axis) is None
            or not axis.lanes
            or not 0 <= (cell := x - self._left) < self._cells
        ):
            return
        low, high = cell_edges(self._start, self._span, self._cells)[cell : cell + 2].tolist()
        lane = axis.lanes[min(self._lane, len(axis.lanes) - 1)]
        starts = axis.starts(lane).tolist() if lane.kind == "event" else []
        under = (position for position in starts if low <= axis.step_of(position) < high)
        self.session.move_cursor(next(under, axis.position_at(low)))

    def copy_text(self) -> str:
        lanes = shown.axis.lanes if (shown := self.session.shown) and shown.axis else ()
        return "\n".join(
            f"{lane.name}: "
            + " ".join(f"{a}:{b}" for a, b in zip(lane.starts, lane.stops, strict=True))
            for lane in lanes
        )


def _count(lane: Lane, reading: Reading) -> Span:
    if lane.amount:
        return lane.amount, "muted"
    raw = reading.events.raw_counts if reading.events and lane.kind == "event" else None
    if raw is None or raw.get(lane.name, 0) == lane.count:
        return f"{lane.count:,}", "muted" if lane.count else "error"
    return f"{raw.get(lane.name, 0):,}→{lane.count:,}", "warning" if lane.count else "error"
