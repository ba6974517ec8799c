"""A titled frame around lines, with the keys and the mouse handling that all panes share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from textual import events
from textual.binding import Binding

from batchlens.tui.layout.wrap import wrap_text
from batchlens.tui.widgets.canvas import Canvas, Line, Span, cells, clipped, fitted

_WHEEL_LINES = 3


@dataclass(frozen=True)
class Body:
    lines: Sequence[Line] = ()
    detail: Sequence[Span] = ()
    """Follows the title."""
    status: Sequence[Span] = ()
    """Stands at the right of the bottom edge."""
    extent: tuple[float, float] = (0, 1)
    """The part of the content that is in view, for the scroll bar."""
    ruler: Sequence[Span] = ()
    """Takes the place of the bottom edge."""


def message(text: str, role: str, width: int, hint: str = "", detail: str = "") -> Body:
    """A pane that is loading, empty or failed says so, and says what to do next."""
    rows = [(row, role) for row in wrap_text(text, width - 2)]
    rows += [(row, "text") for line in detail.splitlines() for row in wrap_text(line, width - 2)]
    rows += [(row, "muted") for row in wrap_text(hint, width - 2)] if hint else []
    return Body([Line([(f" {row}", tone)]) for row, tone in rows])


def scrolled(top: int, row: int, height: int) -> int:
    """The least scroll that brings a row into view."""
    return max(min(top, row), row - height + 1)


class Pane(Canvas, can_focus=True):
    """The frame is drawn here, since a new title on Textual's border repaints the whole widget."""

    TITLE = ""
    inset = 0
    """Lines at the top that neither scroll nor take a click."""
    BINDINGS = [
        Binding("down,j", "step(1)", "Down", show=False),
        Binding("up,k", "step(-1)", "Up", show=False),
        Binding("pagedown", "page(1)", "Page down", show=False),
        Binding("pageup", "page(-1)", "Page up", show=False),
        Binding("home,g", "edge(-1)", "To the start", show=False),
        Binding("end,G", "edge(1)", "To the end", show=False),
    ]

    def __init__(self, id: str | None = None, number: int | None = None) -> None:
        super().__init__(id)
        self.number = number
        self._framed: tuple[object, list[Line]] = (None, [])

    def body(self, width: int, height: int) -> Body:
        raise NotImplementedError

    def action_step(self, lines: int) -> None:
        raise NotImplementedError

    def action_edge(self, direction: int) -> None:
        raise NotImplementedError

    def action_page(self, direction: int) -> None:
        self.action_step(direction * max(self.size.height - 4, 1))

    def wheel(self, lines: int) -> None:
        self.action_step(lines)

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        """A click, at a place inside the frame."""

    def jump(self, share: float) -> None:
        """A click on the scroll bar, this far down it."""

    @property
    def active(self) -> bool:
        """Also while the terminal itself has lost the focus, or a dialog is open."""
        return self.screen.focused is self

    def draw(self, width: int, height: int) -> list[Line]:
        inner, rows = max(width - 2, 1), max(height - 2, 1)
        body = self.body(inner, rows)
        wanted = body, inner, rows, self.active, self.TITLE
        if self._framed[0] != wanted:
            self._framed = wanted, self._frame(body, inner, rows)
        return self._framed[1]

    def _frame(self, body: Body, inner: int, rows: int) -> list[Line]:
        active = self.active
        role, heavy = "accent" if active else "border", active and self.app.no_color
        top_left, top_right, bottom_left, bottom_right, flat, side, thumb = (
            "┏┓┗┛━┃█" if heavy else "╭╮╰╯─│┃"
        )
        title: list[Span] = [(flat, role), (" ", role)]
        title += [(f"{self.keys[f'pane-{self.number}']} ", "key")] if self.number else []
        title += [(clipped(self.TITLE, inner), "focus" if active else "heading"), (" ", role)]
        title += [("· ", "muted"), *body.detail, (" ", role)] if body.detail else []
        status = [(" ", role), *body.status, (" ", role), (flat, role)] if body.status else []
        bottom = body.ruler or [(flat * (inner - cells(status)), role), *status]
        lines = [Line([(top_left, role), *fitted(title, inner, (flat, role)), (top_right, role)])]
        start, stop = body.extent
        first = min(int(start * rows), rows - 1)
        bar = range(first, first + max(round((stop - start) * rows), 1)) if stop - start < 1 else ()
        for y in range(rows):
            line = body.lines[y] if y < len(body.lines) else Line()
            right = (thumb, "accent" if active else "muted") if y in bar else (side, role)
            spans = fitted(line.spans, inner)
            overlaid = range(1, 1 + len(line.overlaid or spans))
            lines.append(Line([(side, role), *spans, right], line.overlay, overlaid))
        edge = fitted([(t, role if r == "border" else r) for t, r in bottom], inner, (flat, role))
        return [*lines, Line([(bottom_left, role), *edge, (bottom_right, role)])]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        width, height = self.size
        if event.button == 1 and 0 < event.y < height - 1:
            if event.x == width - 1:
                self.jump((event.y - 1) / max(height - 3, 1))
            else:
                self.press(event.x - 1, max(event.y - 1 - self.inset, 0), event)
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
    """Rows with a cursor. A click on the current one opens it."""

    row = _top = _heading = 0

    @property
    def count(self) -> int:
        raise NotImplementedError

    def action_open(self) -> None:
        raise NotImplementedError

    def in_view(self, height: int) -> range:
        count = self.count
        self.row = max(min(self.row, count - 1), 0)
        self._top = max(min(scrolled(self._top, self.row, height), count - height), 0)
        self._heading = self.size.height - 2 - height
        return range(self._top, min(self._top + height, count))

    def extent(self, rows: range) -> tuple[float, float]:
        return (rows.start / self.count, rows.stop / self.count) if rows else (0, 1)

    def centre(self, row: int) -> None:
        self.row, self._top = row, row - self.size.height // 3
        self.moved()

    def moved(self) -> None:
        self.redraw()

    def action_step(self, lines: int) -> None:
        self.row = max(min(self.row + lines, self.count - 1), 0)
        self.moved()

    def action_edge(self, direction: int) -> None:
        self.action_step(direction * self.count)

    def jump(self, share: float) -> None:
        self.action_step(round(share * self.count) - self.row)

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        if (row := self._top + y - self._heading) == self.row and self.count:
            self.action_open()
        self.action_step(row - self.row)
