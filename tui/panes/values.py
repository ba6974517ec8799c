"""The values of one field, as a grid of numbers or a heat map."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from textual import events

from batchlens.themes.colours import HEAT_LEVELS
from batchlens.tui.layout.lines import ScreenLine, Span, clipped, joined, note_span
from batchlens.tui.layout.scrolling import clamp, extent_of, scrolled
from batchlens.tui.layout.wrap import wrap_text
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import Pane, PaneBody
from batchlens.tui.widgets.pane_screen import PaneScreen
from batchlens.views.grid import Grid, grid_of, outline
from batchlens.views.note import Note
from batchlens.views.tensor_stats import FieldStats

_SHADES = "··░░▒▒▓█"  # So that the map can be read without colour too.
_FOLDS = (100, 50, 20, 10, 5, 2, 1)  # A vector is wrapped into rows of one of these lengths.


class ValuesScreen(PaneScreen):
    BINDINGS = [*bind("<enter>", "dismiss")]


class GridPane(Pane):
    BINDINGS = [
        *bind("<right> right", "across(1)"),
        *bind("<left> left", "across(-1)"),
        *bind("pan-right <shift+right>", "screenful(1)", label="Page right"),
        *bind("pan-left <shift+left>", "screenful(-1)", label="Page left"),
        *bind("mode", "heat", label="Numbers or heat map"),
    ]

    def __init__(
        self,
        title: str,
        subtitle: list[Span],
        grid: Grid,
        start: int = 0,
        column_stats: Sequence[list[Note]] = (),
    ) -> None:
        """`start`: the index along the first axis at which the cursor starts."""
        super().__init__()
        self._column_stats = column_stats
        self.TITLE = title
        self._grid, self._subtitle = grid, subtitle
        self._as_heat_map = False
        self._top = self._left = 0
        self._margin = self._cell_width = self._columns_shown = 1
        self._row, self._column = grid.place_of(start)

    def body(self, width: int, height: int) -> PaneBody:
        # If they do not all fit, they scroll as the cursor moves across.
        count, rows_free = len(self._column_stats), max(height * 2 // 3, 1)
        last = (
            clamp(self._column, 0, self._grid.columns - 1) * count // max(self._grid.columns - 1, 1)
        )
        listed = scrolled(0, clamp(last, 0, max(count - 1, 0)), rows_free, count)
        stats = [
            ScreenLine([(" ", "text"), *joined(map(note_span, notes), (" · ", "border"))])
            for notes in self._column_stats[listed.start : listed.stop]
        ]
        self.banner_rows = len(stats)
        grid, height = self._grid, max(height - 1 - len(stats), 1)
        self._margin = len(grid.row_name(grid.rows - 1)) + 3
        digits = max(grid.digits, len(str(grid.columns)) + 1)
        self._cell_width = 1 if self._as_heat_map else digits + 2
        self._columns_shown = max((width - self._margin) // self._cell_width, 1)
        if grid.is_vector:
            place = self._row * grid.fold + self._column
            grid.fold = next(fold for fold in _FOLDS if fold <= self._columns_shown)
            self._row, self._column = divmod(place, grid.fold)
        self._row = clamp(self._row, 0, grid.rows - 1)
        values = grid.row(self._row)
        self._column = clamp(self._column, 0, len(values) - 1)
        rows = scrolled(self._top, self._row, height, grid.rows)
        columns = scrolled(self._left, self._column, self._columns_shown, grid.columns)
        self._top, self._left = rows.start, columns.start
        address = ",".join(map(str, grid.address(self._row, self._column)))
        status = [(f"[{address}] = {values[self._column]!s}", "text")] if len(values) else []
        return PaneBody(
            [*stats, self._heading(columns), *(self._line(row, columns) for row in rows)],
            self._subtitle + (self._legend() if self._as_heat_map else []),
            status,
            extent_of(rows, grid.rows),
        )

    def _legend(self) -> list[Span]:
        low, high = self._grid.bounds
        ramp = [(self._shade(level), f"heat-{level}") for level in range(HEAT_LEVELS)]
        return [(f" · {low:.4g} ", "muted"), *ramp, (f" {high:.4g}", "muted")]

    def _shade(self, level: int) -> str:
        return _SHADES[level] if self.app.no_color else "█"

    def _heading(self, columns: range) -> ScreenLine:
        sign = "+" if self._grid.is_vector else ""
        if self._as_heat_map:
            names = "".join(f"{sign}{column}".ljust(10) for column in columns[::10])[: len(columns)]
        else:
            names = "".join(f"{sign}{column} ".rjust(self._cell_width) for column in columns)
        return ScreenLine([(" " * self._margin + names, "muted")])

    def _line(self, row: int, columns: range) -> ScreenLine:
        name = f"{self._grid.row_name(row)}  ".rjust(self._margin)
        spans = [(name, "key" if row == self._row else "muted")]
        low, high = self._grid.bounds
        values = self._grid.row(row)[columns.start : columns.stop]
        for column, value in enumerate(values, columns.start):
            number, current = float(value), (row, column) == (self._row, self._column)
            role = "error" if not math.isfinite(number) else "text" if number else "muted"
            if not self._as_heat_map:
                text = f"{clipped(str(value), self._cell_width - 1)} ".rjust(self._cell_width)
            elif role == "error":
                text = "!"
            else:
                # Halved, since the difference of two huge floats may overflow.
                fraction = (number / 2 - low / 2) / (high / 2 - low / 2 or 1)
                level = int(np.clip(fraction * HEAT_LEVELS, 0, HEAT_LEVELS - 1))
                text, role = "+" if current else self._shade(level), f"heat-{level}"
            spans.append((text, "cursor" if current else role))
        return ScreenLine(spans)

    def action_step(self, lines: int) -> None:
        self._row = max(self._row + lines, 0)
        self.redraw()

    def action_across(self, columns: int) -> None:
        self._column += columns
        if (grid := self._grid).is_vector:
            size = (grid.rows - 1) * grid.fold + len(grid.row(grid.rows - 1))
            place = clamp(self._row * grid.fold + self._column, 0, size - 1)
            self._row, self._column = divmod(place, grid.fold)
        self.redraw()

    def action_screenful(self, direction: int) -> None:
        self.action_across(direction * self._columns_shown)

    def action_edge(self, direction: int) -> None:
        last = self._grid.rows - 1, self._grid.columns - 1
        self._row, self._column = last if direction > 0 else (0, 0)
        self.redraw()

    def action_heat(self) -> None:
        self._as_heat_map = not self._as_heat_map
        self.redraw()

    def click_scroll_bar(self, fraction: float) -> None:
        self._row = round(fraction * (self._grid.rows - 1))

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        self._row = max(self._top + y - 1, 0)
        column = self._left + max(x - self._margin, 0) // self._cell_width
        self._column = min(column, self._grid.columns - 1)


class OutlinePane(Pane):
    """For strings, records and lookup tables. It scrolls by wrapped rows, laid out on demand."""

    def __init__(
        self, title: str, subtitle: list[Span], items: list[str], at_end: bool = False
    ) -> None:
        super().__init__()
        self.TITLE = title
        self._subtitle, self._items, self._at_end = subtitle, items or ["empty"], at_end
        self._item = self._skipped = 0  # The item at the top, and how many of its rows are above.

    def on_resize(self) -> None:
        if self._at_end:
            self._at_end = False
            self.action_edge(1)

    def _wrapped(self, item: int) -> list[str]:
        return wrap_text(self._items[item], self.size.width - 4) or [""]

    def body(self, width: int, height: int) -> PaneBody:
        rows, item = self._wrapped(self._item)[self._skipped :], self._item + 1
        while len(rows) < height and item < len(self._items):
            rows, item = rows + self._wrapped(item), item + 1
        extent = (self._item / len(self._items), item / len(self._items))
        lines = [ScreenLine([(f" {row}", "text")]) for row in rows[:height]]
        return PaneBody(lines, self._subtitle, extent=extent)

    def action_step(self, lines: int) -> None:
        self._skipped += lines
        while self._skipped < 0 < self._item:
            self._item -= 1
            self._skipped += len(self._wrapped(self._item))
        while self._skipped >= (size := len(self._wrapped(self._item))):
            if self._item == len(self._items) - 1:
                self._skipped = size - 1
            else:
                self._item, self._skipped = self._item + 1, self._skipped - size
        self._skipped = max(self._skipped, 0)
        self.redraw()

    def action_edge(self, direction: int) -> None:
        self._item = len(self._items) - 1 if direction > 0 else 0
        self._skipped = len(self._wrapped(self._item)) if direction > 0 else 0
        self.action_step(2 - self.size.height)

    def click_scroll_bar(self, fraction: float) -> None:
        self._item, self._skipped = round(fraction * (len(self._items) - 1)), 0


def values_pane(stats: FieldStats, scope: str, start: int) -> Pane:
    subtitle = [(stats.kind, "type"), (f" · {scope}", "muted")]
    if (grid := grid_of(stats.value)) is not None:
        return GridPane(stats.path, subtitle, grid, start, stats.columns())
    return OutlinePane(stats.path, subtitle, outline(stats.value))
