"""The values of one field, as a grid of numbers or a heat map."""

from __future__ import annotations

import math

import numpy as np
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen

from batchlens.themes.palette import HEAT_LEVELS
from batchlens.tui.layout.wrap import wrap_text
from batchlens.tui.widgets.bars import KeyBar
from batchlens.tui.widgets.canvas import Line, Span, clipped
from batchlens.tui.widgets.pane import Body, Pane, scrolled
from batchlens.views.grid import Grid, grid_of, outline
from batchlens.views.tensor_stats import FieldStats

_SHADES = "··░░▒▒▓█"  # So that the map can be read without colour too.
_FOLDS = (100, 50, 20, 10, 5, 2, 1)


class GridPane(Pane):
    BINDINGS = [
        Binding("right,l", "across(1)", "Right", show=False),
        Binding("left,h", "across(-1)", "Left", show=False),
        Binding("L,shift+right", "screenful(1)", "A screen right", key_display="L"),
        Binding("H,shift+left", "screenful(-1)", "A screen left", key_display="H"),
        Binding("m", "heat", "Numbers or heat map"),
    ]

    def __init__(self, title: str, detail: list[Span], grid: Grid, start: int = 0) -> None:
        """`start`: along the first axis."""
        super().__init__()
        self.TITLE = title
        self._grid, self._detail = grid, detail
        self._heat = False
        self._top = self._left = 0
        self._margin = self._cell = self._across = 1
        self._row, self._column = grid.place_of(start)

    def body(self, width: int, height: int) -> Body:
        grid, height = self._grid, max(height - 1, 1)
        self._margin = len(grid.row_name(grid.rows - 1)) + 3
        self._cell = 1 if self._heat else max(grid.digits, len(str(grid.columns)) + 1) + 2
        self._across = max((width - self._margin) // self._cell, 1)
        if grid.is_vector:
            place = self._row * grid.fold + self._column
            grid.fold = next(fold for fold in _FOLDS if fold <= self._across)
            self._row, self._column = divmod(place, grid.fold)
        self._row = max(min(self._row, grid.rows - 1), 0)
        values = grid.row(self._row)
        self._column = max(min(self._column, len(values) - 1), 0)
        self._top = max(min(scrolled(self._top, self._row, height), grid.rows - height), 0)
        self._left = scrolled(self._left, self._column, self._across)
        self._left = max(min(self._left, grid.columns - self._across), 0)
        columns = range(self._left, min(self._left + self._across, grid.columns))
        rows = range(self._top, min(self._top + height, grid.rows))
        address = ",".join(map(str, grid.address(self._row, self._column)))
        status = [(f"[{address}] = {values[self._column]!s}", "text")] if len(values) else []
        return Body(
            [self._heading(columns), *(self._line(row, columns) for row in rows)],
            self._detail + (self._legend() if self._heat else []),
            status,
            (rows.start / grid.rows, rows.stop / grid.rows),
        )

    def _legend(self) -> list[Span]:
        low, high = self._grid.bounds
        ramp = [(self._shade(level), f"heat-{level}") for level in range(HEAT_LEVELS)]
        return [(f" · {low:.4g} ", "muted"), *ramp, (f" {high:.4g}", "muted")]

    def _shade(self, level: int) -> str:
        return _SHADES[level] if self.app.no_color else "█"

    def _heading(self, columns: range) -> Line:
        sign = "+" if self._grid.is_vector else ""
        if self._heat:
            names = "".join(f"{sign}{column}".ljust(10) for column in columns[::10])[: len(columns)]
        else:
            names = "".join(f"{sign}{column} ".rjust(self._cell) for column in columns)
        return Line([(" " * self._margin + names, "muted")])

    def _line(self, row: int, columns: range) -> Line:
        name = f"{self._grid.row_name(row)}  ".rjust(self._margin)
        spans = [(name, "key" if row == self._row else "muted")]
        low, high = self._grid.bounds
        for column, value in enumerate(
            self._grid.row(row)[columns.start : columns.stop], columns.start
        ):
            number, current = float(value), (row, column) == (self._row, self._column)
            role = "error" if not math.isfinite(number) else "text" if number else "muted"
            if not self._heat:
                text = f"{clipped(str(value), self._cell - 1)} ".rjust(self._cell)
            elif role == "error":
                text = "!"
            else:
                share = (number / 2 - low / 2) / (high / 2 - low / 2 or 1)
                level = int(np.clip(share * HEAT_LEVELS, 0, HEAT_LEVELS - 1))
                text, role = "+" if current else self._shade(level), f"heat-{level}"
            spans.append((text, "cursor" if current else role))
        return Line(spans)

    def action_step(self, lines: int) -> None:
        self._row = max(self._row + lines, 0)
        self.redraw()

    def action_across(self, columns: int) -> None:
        self._column += columns
        if self._grid.is_vector:
            last = (self._grid.rows - 1) * self._grid.fold + len(
                self._grid.row(self._grid.rows - 1)
            )
            place = max(min(self._row * self._grid.fold + self._column, last - 1), 0)
            self._row, self._column = divmod(place, self._grid.fold)
        self.redraw()

    def action_screenful(self, direction: int) -> None:
        self.action_across(direction * self._across)

    def action_edge(self, direction: int) -> None:
        self._row, self._column = (
            (self._grid.rows - 1, self._grid.columns - 1) if direction > 0 else (0, 0)
        )
        self.redraw()

    def action_heat(self) -> None:
        self._heat = not self._heat
        self.redraw()

    def jump(self, share: float) -> None:
        self._row = round(share * (self._grid.rows - 1))

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        self._row = max(self._top + y - 1, 0)
        column = self._left + max(x - self._margin, 0) // self._cell
        self._column = min(column, self._grid.columns - 1)


class OutlinePane(Pane):
    """For strings, records and lookup tables. It scrolls by wrapped rows, laid out on demand."""

    def __init__(
        self, title: str, detail: list[Span], items: list[str], at_end: bool = False
    ) -> None:
        super().__init__()
        self.TITLE = title
        self._detail, self._items, self._at_end = detail, items or ["empty"], at_end
        self._item = self._skipped = 0

    def on_resize(self) -> None:
        if self._at_end:
            self._at_end = False
            self.action_edge(1)

    def _wrapped(self, item: int) -> list[str]:
        return wrap_text(self._items[item], self.size.width - 4) or [""]

    def body(self, width: int, height: int) -> Body:
        rows, item = self._wrapped(self._item)[self._skipped :], self._item + 1
        while len(rows) < height and item < len(self._items):
            rows, item = rows + self._wrapped(item), item + 1
        extent = (self._item / len(self._items), item / len(self._items))
        return Body(
            [Line([(f" {row}", "text")]) for row in rows[:height]], self._detail, extent=extent
        )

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

    def jump(self, share: float) -> None:
        self._item, self._skipped = round(share * (len(self._items) - 1)), 0


class ValuesScreen(ModalScreen[None]):
    BINDINGS = [Binding("escape,q,enter", "dismiss", "Back", key_display="esc")]

    def __init__(self, pane: Pane) -> None:
        super().__init__()
        self._pane = pane

    @classmethod
    def of(cls, stats: FieldStats, scope: str, start: int = 0) -> ValuesScreen:
        detail = [(stats.kind, "type"), (f" · {scope}", "muted")]
        if (grid := grid_of(stats.value)) is not None:
            return cls(GridPane(stats.path, detail, grid, start))
        return cls(OutlinePane(stats.path, detail, outline(stats.value)))

    def compose(self) -> ComposeResult:
        yield self._pane
        yield KeyBar()

    def on_descendant_focus(self) -> None:
        self._pane.redraw()
        self.query_one(KeyBar).redraw()
