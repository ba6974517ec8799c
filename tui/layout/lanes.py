"""A lane of the timeline as a row of cells, and the ruler under the lanes."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from batchlens.core.values import Array
from batchlens.themes.colours import LANE_COLOURS
from batchlens.tui.layout.lines import Span
from batchlens.views.timeline import Axis, Lane

_TICK_CELLS = 12
_DENSITY = "▂▃▄▅▆"
_FIXED_COLOURS = {"user": 0, "input": 0, "prompt": 0, "assistant": 1, "target": 1, "system": 2}


def lane_colours(lanes: Sequence[Lane]) -> dict[str, str]:
    """By name, so that a type keeps its colour between samples, unless the lane above has it."""
    colours, above = {}, None
    for lane in lanes:
        hashed = zlib.crc32(lane.name.encode("utf-8", "replace")) % LANE_COLOURS
        number = _FIXED_COLOURS.get(lane.name, hashed)
        above = (number + 1) % LANE_COLOURS if number == above else number
        above = above if lane.colour is None else lane.colour % LANE_COLOURS
        colours[lane.name] = f"lane-{above}"
    return colours


def cell_of(edges: Array, step: int) -> int | None:
    """The cell that shows a step of the axis. `edges` has the first step of each cell."""
    if not edges[0] <= step < edges[-1]:
        return None
    at = int(np.searchsorted(edges, step))
    return at if edges[at] == step else at - 1


def _glyphs(lane: Lane, edges: Array) -> list[str]:
    shares = lane.coverage(edges)
    if lane.kind == "padding":
        return ["░" if share else " " for share in shares]
    if lane.kind in ("event", "others"):  # Scaled to the lane's peak, so that a lone event shows.
        levels = np.sqrt(shares / (shares.max() or 1)) * (len(_DENSITY) - 1)
        return [_DENSITY[round(level)] if level else " " for level in levels.tolist()]
    if lane.kind != "documents":
        return ["▆" if share >= 0.5 else "▂" if share else " " for share in shares]
    starts = {cell_of(edges, start) for start in lane.starts.tolist()}
    return ["┣" if cell in starts else "━" if share else " " for cell, share in enumerate(shares)]


def lane_cells(
    lane: Lane, colour: str, edges: Array, cursor: int | None, cutoff: int | None
) -> list[Span]:
    """One cell wider than the axis, so that a cutoff at its very end has a place."""
    roles = {"trained": "share", "padding": "muted", "others": "text"}
    role = roles.get(lane.kind, colour)
    spans = [(glyph, role) for glyph in (*_glyphs(lane, edges), " ")]
    if cutoff is not None:
        late = lane.starts[lane.starts >= cutoff]
        for cell in np.flatnonzero(Lane("", "event", late, late + 1).coverage(edges)).tolist():
            spans[cell] = (spans[cell][0], "error")
        if (at := _cutoff_cell(edges, cutoff)) is not None and spans[at][0] == " ":
            spans[at] = ("┊", "warning")
    if cursor is not None:
        spans[cursor] = ("│" if spans[cursor][0] in " ┊" else "┃", "heading")
    return spans


def _cutoff_cell(edges: Array, cutoff: int | None) -> int | None:
    if cutoff is None:
        return None
    return len(edges) - 1 if cutoff == edges[-1] else cell_of(edges, cutoff)


def ruler(axis: Axis, edges: Array, left: int, cursor: int | None) -> list[Span]:
    cells, start, stop = len(edges) - 1, int(edges[0]), int(edges[-1])
    marks: list[Span] = [("─", "border")] * (left + cells + 1)

    def write_if_free(at: int, spans: list[Span]) -> None:
        room = marks[max(at - 1, 0) : at + len(spans)]
        if at >= 0 and at + len(spans) <= len(marks) and set(room) == {("─", "border")}:
            marks[at : at + len(spans)] = spans

    if (cell := _cutoff_cell(edges, axis.cutoff)) is not None:
        write_if_free(left + cell - 7, [(char, "warning") for char in " cutoff┴"])
    for step, label in axis.ticks(start, stop, (stop - start) * _TICK_CELLS / cells):
        tick = [("┴", "border"), *((char, "muted") for char in label)]
        write_if_free(left + (cell_of(edges, step) or 0), tick)
    if cursor is not None and marks[left + cursor][1] == "border":
        marks[left + cursor] = ("▲", "heading")
    return marks
