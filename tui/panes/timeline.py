"""Lanes along the sample, under the same cursor as the text."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

import numpy as np
from textual import events
from textual.binding import Binding

from batchlens.core.reading import Reading
from batchlens.core.timeline import Lane, cell_edges
from batchlens.core.values import Array
from batchlens.themes.palette import LANE_COLOURS
from batchlens.tui.canvas import Line, Span, padded
from batchlens.tui.panes.pane import Body, message, scrolled
from batchlens.tui.panes.sample_pane import SamplePane
from batchlens.tui.session import Session
from batchlens.tui.snapshot import Snapshot

_NAME_CELLS = 10
_LEFT = _NAME_CELLS + 2
_MIN_SPAN = 8
_TICK_CELLS = 12
_USUAL_COLOURS = {"user": 0, "input": 0, "prompt": 0, "assistant": 1, "target": 1, "system": 2}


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
        Binding("full_stop", "span(1)", "Next span in this lane", tooltip="Next span"),
        Binding("comma", "span(-1)", "Previous span in this lane", show=False),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._zoom = 1.0
        self._start = self._lane = self._top = 0
        self._span = self._cells = 1

    @property
    def _lanes(self) -> Sequence[Lane]:
        return self.session.shown.lanes if self.session.shown else ()

    @property
    def rows_wanted(self) -> int:
        return len(self._lanes)

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        if not reading.length:
            return message("This sample has no tokens.", "muted", width)
        position, lanes = self.session.position, shown.lanes
        digits = max(len(f"{lane.count:,}") for lane in lanes)
        self._cells = max(width - _LEFT - max(digits, 3) - 2, 1)
        self._span = min(max(math.ceil(reading.length / self._zoom), _MIN_SPAN), reading.length)
        self._start = scrolled(self._start, position, self._span)
        self._start = max(min(self._start, reading.length - self._span), 0)
        edges = cell_edges(self._start, self._span, self._cells)
        at = np.searchsorted(edges, position)
        cursor = int(at if edges[at] == position else at - 1) if self.active or position else -1
        self._lane = min(self._lane, len(lanes) - 1)
        self._top = max(min(scrolled(self._top, self._lane, height), len(lanes) - height), 0)
        lines = []
        for number, lane in list(enumerate(lanes))[self._top : self._top + height]:
            chosen = self.active and number == self._lane
            name = ("▸" if chosen else " ") + padded(lane.name, _NAME_CELLS) + " "
            count = (f" {lane.count:>{max(digits, 3)},}", "muted" if lane.count else "error")
            lines.append(
                Line([(name, "key" if chosen else "text"), *_bar(lane, edges, cursor), count])
            )
        part = f"{self._start:,}-{self._start + self._span - 1:,} of {reading.length:,}"
        return Body(
            lines,
            detail=[(part, "muted")] if self._span < reading.length else [],
            extent=(self._top / len(lanes), (self._top + height) / len(lanes)),
            ruler=_ruler(reading, edges, cursor),
        )

    def action_step(self, lines: int) -> None:
        self._lane = max(min(self._lane + lines, len(self._lanes) - 1), 0)
        self.redraw()

    def action_page(self, direction: int) -> None:
        self.action_pan(direction)

    def action_edge(self, direction: int) -> None:
        reading = self.session.reading
        self.session.move_cursor(reading.length if reading and direction > 0 else 0)

    def action_cell(self, step: int) -> None:
        self.session.move_cursor(self.session.position + step * -(-self._span // self._cells))

    def action_pan(self, direction: int) -> None:
        shift = direction * max(self._span // 4, 1)
        self._start += shift
        self.session.move_cursor(self.session.position + shift)

    def action_magnify(self, factor: float) -> None:
        if (reading := self.session.reading) is not None:
            self._zoom = max(min(self._zoom * factor, reading.length / _MIN_SPAN), 1)
            self._start = self.session.position - int(reading.length / self._zoom / 2)
            self.redraw()

    def action_span(self, step: int) -> None:
        for lane in self._lanes[self._lane : self._lane + 1]:
            if (start := lane.next_start(self.session.position, step)) is not None:
                self.session.move_cursor(start)

    def wheel(self, lines: int) -> None:
        self.action_magnify(0.5 if lines > 0 else 2)

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        self.action_step(self._top + y - self._lane)
        if 0 <= (cell := x - _LEFT) < self._cells:
            self.session.move_cursor(self._start + cell * self._span // self._cells)

    def copy_text(self) -> str:
        return "\n".join(
            f"{lane.name}: "
            + " ".join(f"{a}:{b}" for a, b in zip(lane.starts, lane.stops, strict=True))
            for lane in self._lanes
        )


def _bar(lane: Lane, edges: Array, cursor: int) -> list[Span]:
    shares = lane.coverage(edges)
    if lane.kind == "documents":
        glyphs = ["━" if share else " " for share in shares]
        starts = lane.starts[(lane.starts >= edges[0]) & (lane.starts < edges[-1])]
        cells = np.searchsorted(edges, starts)
        for cell in cells - (edges[cells] != starts):
            glyphs[cell] = "┣"
    elif lane.kind == "padding":
        glyphs = ["░" if share else " " for share in shares]
    else:
        glyphs = ["▆" if s >= 0.5 else "▂" if s else " " for s in shares]
    colour = _USUAL_COLOURS.get(lane.name, 3 + zlib.crc32(lane.name.encode()) % (LANE_COLOURS - 3))
    role = {"trained": "share", "padding": "muted"}.get(lane.kind, f"lane-{colour}")
    spans = [(glyph, role) for glyph in glyphs]
    if cursor >= 0:
        spans[cursor] = ("│" if glyphs[cursor] == " " else "┃", "heading")
    return spans


def _ruler(reading: Reading, edges: Array, cursor: int) -> list[Span]:
    """Round positions, which start again with each track, and the cursor."""
    cells, span = len(edges) - 1, int(edges[-1] - edges[0])
    rough = max(span * _TICK_CELLS / cells, 1)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
    marks: list[Span] = [("─", "border")] * (_LEFT + cells)
    free = 0
    for offset, end in zip(reading.offsets, reading.offsets[1:], strict=False):
        first = offset + max(-((offset - int(edges[0])) // step) * step, 0)
        for position in range(first, min(end, int(edges[-1])), step):
            at = int(np.searchsorted(edges, position))
            cell, label = _LEFT + at - int(edges[at] != position), f"┴{position - offset:,}"
            if free <= cell <= len(marks) - len(label):
                marks[cell : cell + len(label)] = [
                    ("┴", "border"),
                    *((c, "muted") for c in label[1:]),
                ]
                free = cell + len(label) + 1
    if cursor >= 0 and marks[_LEFT + cursor][1] == "border":
        marks[_LEFT + cursor] = ("▲", "heading")
    return marks
