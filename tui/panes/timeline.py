"""Lanes along the sample, under the same cursor as the text."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len
from textual import events

from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.lanes import cell_of, lane_cells, lane_colours, ruler
from batchlens.tui.layout.lines import ScreenLine, Span, joined, padded
from batchlens.tui.layout.scrolling import clamp, extent_of
from batchlens.tui.panes.sample_pane import SamplePane
from batchlens.tui.state.samples import Snapshot
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import ListPane, PaneBody, message
from batchlens.views.timeline import Axis, Lane, by_time, cell_edges, next_around

_NAME_CELLS = 10
_MIN_STEPS = 8


class TimelinePane(SamplePane, ListPane):
    TITLE = "Timeline"
    BINDINGS = [
        *bind("<right> right", "cell(1)", "Cursor right"),
        *bind("<left> left", "cell(-1)", "Cursor left"),
        *bind("zoom-in (=)", "magnify(2)", label="Zoom in"),
        *bind("zoom-out", "magnify(0.5)", label="Zoom out"),
        *bind("zoom-reset", "magnify(0)", "Show the whole sample"),
        *bind("pan-right <shift+right>", "pan(1)", "Pan right"),
        *bind("pan-left <shift+left>", "pan(-1)", "Pan left"),
        *bind("next-span", "span(1)", "Next span or event in this lane", "Next span"),
        *bind("previous-span", "span(-1)", "Previous span or event in this lane"),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._by_time = False
        self._time_axis: tuple[Snapshot | None, Axis | None] = (None, None)
        self._scrolled_to: object = None
        self._zoom = 1.0
        self._lane_in_row: Sequence[int] = ()
        # The steps of the axis that are in view, and the cells that they are drawn in.
        self._first_step, self._steps = 0, 1
        self._first_cell, self._cells = 1, 1

    @property
    def _axis(self) -> Axis | None:
        shown = self.session.shown
        if shown is None or shown.reading is None or shown.axis is None:
            return None
        if not (shown.axis.length if shown.reading.events is None else shown.reading.length):
            return None
        if self._by_time and self._time_axis[0] is not shown:
            self._time_axis = shown, by_time(shown.reading)
        return (self._by_time and self._time_axis[1]) or shown.axis

    @property
    def count(self) -> int:
        return len(axis.lanes) if (axis := self._axis) else 0

    rows_wanted = count  # One for each lane.

    @property
    def is_blank(self) -> bool:
        """It would be empty, or one solid bar, or one for each option of a multiple choice."""
        if self._axis is not None and self._axis.reading.has_options:
            return True
        lanes = axis.lanes if (axis := self._axis) else ()
        return [lane.kind for lane in lanes] in ([], ["track"])

    def draw_inputs(self) -> object:
        return self.sample_inputs()

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> PaneBody:
        if (axis := self._axis) is None or not (lanes := axis.lanes):
            noun = "tokens" if reading.events is None else "events"
            return message(f"This sample has no {noun}.", "muted", width)
        rows = self._rows(lanes, in_view := self.in_view(height))
        self._lane_in_row = list(rows)
        digits = max(3, *(len(_count(lane, reading)[0]) for lane in [*lanes, *rows.values()]))
        names = min(max(_NAME_CELLS, *(cell_len(lane.name) for lane in lanes)), max(width // 4, 8))
        self._first_cell, self._cells = names + 2, max(width - names - digits - 5, 1)
        step = axis.step_of(self.navigator.position)
        self._steps = min(max(math.ceil(axis.length / self._zoom), _MIN_STEPS), axis.length)
        if self._scrolled_to != (place := (axis, self.navigator.position)):
            self._first_step = clamp(self._first_step, step - self._steps + 1, step)
            self._scrolled_to = place
        self._first_step = clamp(self._first_step, 0, axis.length - self._steps)
        edges = cell_edges(self._first_step, self._steps, self._cells)
        cursor, lines = cell_of(edges, step) if self.shows_cursor else None, []
        colours = lane_colours(lanes)
        for number, lane in rows.items():
            name, (count, role) = padded(lane.name, names), _count(lane, reading)
            current = self.active and number == self.row
            spans = [(f"▸{name} ", "key") if current else (f" {name} ", "text")]
            spans += lane_cells(lane, colours.get(lane.name, "text"), edges, cursor, axis.cutoff)
            lines.append(ScreenLine([*spans, (f" {count:>{digits}}", role)]))
        facts = [(axis.describe(self._first_step, self._first_step + self._steps), "muted")]
        if self._steps < axis.length:  # A zoom carries over to the next sample, and hides events.
            zoom = f"zoom ×{axis.length / self._steps:,.1f}".removesuffix(".0")
            facts.insert(0, (f"{zoom}, {self.keys['zoom-reset']} shows all", "warning"))
        if reading.events and reading.events.raw_counts:
            facts.append(("counts: stored→collated", "muted"))
        return PaneBody(
            lines,
            subtitle=joined(fact for fact in facts if fact[0]),
            extent=extent_of(in_view, len(lanes)),
            ruler=ruler(axis, edges, self._first_cell, cursor),
        )

    def _rows(self, lanes: Sequence[Lane], in_view: range) -> dict[int, Lane]:
        """Without the focus, the commonest and rarest event types get rows. The rest share one."""
        rows, height = list(enumerate(lanes)), len(in_view)
        if self.active or len(lanes) == height or lanes[0].kind != "event":
            return dict(rows[in_view.start : in_view.stop])
        head, tail = (height - 1) // 2, len(lanes) - height // 2
        starts = np.sort(np.concatenate([lane.starts for lane in lanes[head:tail]]))
        others = Lane(f"{tail - head} more", "others", starts, starts + 1)
        return dict([*rows[:head], (head, others), *rows[tail:]])

    def toggle_time_axis(self) -> None:
        reading = self.session.reading
        if not self._by_time and (reading is None or by_time(reading) is None):
            hint = "Name their field with --field time=NAME."
            self.session.notices.inform(f"This sample has no timestamps. {hint}")
            return
        self._by_time, self._zoom = not self._by_time, 1
        self.redraw()

    def action_edge(self, direction: int) -> None:
        reading = self.session.reading
        self.navigator.move_cursor(reading.length if reading and direction > 0 else 0)

    def action_cell(self, direction: int) -> None:
        if (axis := self._axis) is not None:
            steps_per_cell = -(-self._steps // self._cells)
            step = axis.step_of(self.navigator.position) + direction * steps_per_cell
            self.navigator.move_cursor(axis.position_at(step, direction))

    def action_pan(self, direction: int) -> None:
        """The cursor comes along, unless there is no event in the new view to put it on."""
        if (axis := self._axis) is not None:
            shift = direction * max(self._steps // 4, 1)
            self._first_step = first = clamp(self._first_step + shift, 0, axis.length - self._steps)
            step = axis.step_of(self.navigator.position) + shift
            position = axis.position_at(clamp(step, first, first + self._steps - 1))
            if 0 <= axis.step_of(position) - first < self._steps:
                self.navigator.move_cursor(position)
            self.redraw()

    def action_magnify(self, factor: float) -> None:
        if (axis := self._axis) is not None:
            self._zoom = max(min(self._zoom * factor, axis.length / _MIN_STEPS), 1)
            half = int(axis.length / self._zoom / 2)
            self._first_step = axis.step_of(self.navigator.position) - half
            self.redraw()

    def action_span(self, direction: int) -> None:
        if (axis := self._axis) is None or not axis.lanes:
            return
        starts = axis.starts(axis.lanes[min(self.row, len(axis.lanes) - 1)])
        if len(starts):
            self.navigator.move_cursor(next_around(starts, self.navigator.position, direction))

    def wheel(self, lines: int) -> None:
        self.action_magnify(0.5 if lines > 0 else 2)

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        if y < len(self._lane_in_row):
            self.row = self._lane_in_row[y]
            self._top = self.row - y
        axis, cell = self._axis, x - self._first_cell
        if axis is None or not axis.lanes or not 0 <= cell < self._cells:
            return
        low, high = cell_edges(self._first_step, self._steps, self._cells)[cell : cell + 2].tolist()
        lane = axis.lanes[min(self.row, len(axis.lanes) - 1)]
        starts = axis.starts(lane).tolist() if lane.kind == "event" else []
        in_cell = (position for position in starts if low <= axis.step_of(position) < high)
        self.navigator.move_cursor(next(in_cell, axis.position_at(low)))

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
    stored = reading.events.raw_counts if reading.events and lane.kind == "event" else None
    if stored is None or stored.get(lane.name, 0) == lane.count:
        return f"{lane.count:,}", "muted" if lane.count else "error"
    return f"{stored.get(lane.name, 0):,}→{lane.count:,}", "warning" if lane.count else "error"
