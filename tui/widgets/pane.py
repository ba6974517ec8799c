"""A titled frame around lines, with the keys and the mouse handling that all panes share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from textual import events

from batchlens.tui.layout.lines import ScreenLine, Span, clipped, fitted, width_of
from batchlens.tui.layout.scrolling import clamp, scrolled
from batchlens.tui.layout.wrap import wrap_text
from batchlens.tui.widgets.canvas import Canvas
from batchlens.tui.widgets.key_bar import bind

_WHEEL_LINES = 3


class PaneBody(NamedTuple):
    lines: Sequence[ScreenLine] = ()
    subtitle: Sequence[Span] = ()
    status: Sequence[Span] = ()
    """At the right of the bottom edge."""
    extent: tuple[float, float] = (0, 1)
    """The part of the content that is in view, for the scroll bar."""
    ruler: Sequence[Span] = ()
    """Replaces the bottom edge."""


def message(text: str, role: str, width: int, hint: str = "", detail: str = "") -> PaneBody:
    """For a pane that is loading, empty or failed. `hint` says what to do next."""
    parts = [(text, role), *((line, "text") for line in detail.splitlines()), (hint, "muted")]
    rows = [(f" {row}", tone) for part, tone in parts for row in wrap_text(part, width - 2)]
    return PaneBody([ScreenLine([row]) for row in rows])


class Pane(Canvas, can_focus=True):
    """The frame is drawn here, since a new title on Textual's border repaints the whole widget."""

    TITLE = ""
    BINDINGS = [
        *bind("<down> down", "step(1)", "Down"),
        *bind("<up> up", "step(-1)", "Up"),
        *bind("<pagedown>", "page(1)", "Page down"),
        *bind("<pageup>", "page(-1)", "Page up"),
        *bind("<home> start", "edge(-1)", "To the start"),
        *bind("<end> end", "edge(1)", "To the end"),
    ]

    def __init__(self, id: str | None = None, number: int | None = None) -> None:
        super().__init__(id)
        self.number = number
        self.banner_rows = 0
        """Rows at the top that neither scroll nor take a click."""
        self._framed: tuple[object, list[ScreenLine]] = (None, [])

    def body(self, width: int, height: int) -> PaneBody:
        raise NotImplementedError

    def action_step(self, lines: int) -> None:
        raise NotImplementedError

    def action_edge(self, direction: int) -> None:
        """Go to the start (-1) or the end (1)."""
        self.action_step(direction * 2**62)

    def action_page(self, direction: int) -> None:
        self.action_step(direction * max(self.size.height - 4, 1))

    def wheel(self, lines: int) -> None:
        self.action_step(lines)

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        """`x` and `y` count from inside the frame."""

    def click_scroll_bar(self, fraction: float) -> None:
        """`fraction`: how far down it."""

    @property
    def active(self) -> bool:
        """Unlike `has_focus`, also while the terminal has lost the focus or a dialog is open."""
        return self.screen.focused is self

    @property
    def edge_style(self) -> tuple[str, str]:
        """The glyph and the role of a horizontal edge. Without colour, focus makes it heavy."""
        glyph = "━" if self.active and self.app.no_color else "─"
        return glyph, "accent" if self.active else "border"

    def set_height(self, rows: int) -> None:
        """Only if it differs, since setting a style lays out the whole screen again."""
        if self.styles.height is None or self.styles.height.value != rows:
            self.styles.height = rows

    def draw(self, width: int, height: int) -> list[ScreenLine]:
        width, height = max(width - 2, 1), max(height - 2, 1)
        body = self.body(width, height)
        if self._framed[0] != (inputs := (body, width, height, self.active, self.TITLE)):
            self._framed = inputs, self._frame(body, width, height)
        return self._framed[1]

    def _frame(self, body: PaneBody, width: int, height: int) -> list[ScreenLine]:
        flat, role = edge = self.edge_style
        glyphs = "╭╮╰╯│┃" if flat == "─" else "┏┓┗┛┃█"
        top_left, top_right, bottom_left, bottom_right, side, thumb = ((g, role) for g in glyphs)
        thumb, space = (thumb[0], "accent" if self.active else "muted"), (" ", role)
        title = [edge, space]
        if self.number:
            title.append((f"{self.keys[f'pane-{self.number}']} ", "key"))
        title += [(clipped(self.TITLE, width), "focus" if self.active else "heading"), space]
        if body.subtitle:
            title += [("· ", "muted"), *body.subtitle, space]
        lines = [ScreenLine([top_left, *fitted(title, width, edge), top_right])]
        start, stop = body.extent
        first = min(int(start * height), height - 1)
        thumb_size = max(round((stop - start) * height), 1) if stop - start < 1 else 0
        for y in range(height):
            line = body.lines[y] if y < len(body.lines) else ScreenLine()
            spans, right = fitted(line.spans, width), thumb if 0 <= y - first < thumb_size else side
            inside = range(1, 1 + len(line.overlay_spans or spans))
            lines.append(ScreenLine([side, *spans, right], line.overlay, inside))
        status = [space, *body.status, space, edge] if body.status else []
        bottom = body.ruler or [(flat * (width - width_of(status)), role), *status]
        bottom = fitted([(text, role if r == "border" else r) for text, r in bottom], width, edge)
        return [*lines, ScreenLine([bottom_left, *bottom, bottom_right])]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        width, height = self.size
        if event.button == 1 and 0 < event.y < height - 1:
            if event.x == width - 1:
                self.click_scroll_bar((event.y - 1) / max(height - 3, 1))
            else:
                self.click_at(event.x - 1, max(event.y - 1 - self.banner_rows, 0), event)
            self.redraw()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        event.stop()
        self.wheel(_WHEEL_LINES)
        self.redraw()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        event.stop()
        self.wheel(-_WHEEL_LINES)
        self.redraw()


class ListPane(Pane):
    """Rows with a cursor. By default, a click on the current one opens it."""

    row = _top = _heading_rows = 0

    @property
    def count(self) -> int:
        raise NotImplementedError

    def action_open(self) -> None:
        raise NotImplementedError

    def in_view(self, height: int) -> range:
        self.row = clamp(self.row, 0, self.count - 1)
        rows = scrolled(self._top, self.row, height, self.count)
        self._top, self._heading_rows = rows.start, self.size.height - 2 - height
        return rows

    def centre_on(self, row: int) -> None:
        self.row, self._top = row, row - self.size.height // 3
        self.redraw()

    def action_step(self, lines: int) -> None:
        self.row = clamp(self.row + lines, 0, self.count - 1)
        self.redraw()

    def click_scroll_bar(self, fraction: float) -> None:
        self.action_step(round(fraction * self.count) - self.row)

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        if (row := self._top + y - self._heading_rows) == self.row and self.count:
            self.action_open()
        self.action_step(row - self.row)
