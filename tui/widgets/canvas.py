"""A widget that draws whole lines, and sends only those that changed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.segment import Segment
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from batchlens.themes.palette import palette
from batchlens.tui.keymap import Keymap
from batchlens.tui.layout.lines import ScreenLine
from batchlens.tui.terminal import TerminalApp
from batchlens.tui.widgets.lean_strip import LeanStrip


class PaneGroup(Widget):
    BLANK = True  # Its children cover it, so it draws nothing.


class Canvas(Widget):
    """Textual sends every refreshed cell whether it changed or not, so we compare lines here."""

    ALLOW_SELECT = False
    if TYPE_CHECKING:
        app: TerminalApp

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._lines: list[ScreenLine] = []
        self._strips: dict[int, Strip] = {}
        self._drawn_size, self._drawn_theme = Size(), ""
        self._drawn_inputs: object = None

    @property
    def keys(self) -> Keymap:
        return self.app.keys

    def draw(self, width: int, height: int) -> list[ScreenLine]:
        """`height` lines, each fitted to `width`."""
        raise NotImplementedError

    def draw_inputs(self) -> object:
        """All of the session that `draw` depends on. With None, it is always drawn again."""
        return None

    def redraw_if_stale(self) -> None:
        inputs = self.draw_inputs() if self.size else None
        if inputs is None or (inputs, self.size) != self._drawn_inputs:
            self.redraw()
            self._drawn_inputs = None if self.app.key_repeats else (inputs, self.size)

    def redraw(self) -> None:
        (width, height), self._drawn_inputs = self.size, None
        if not width or not height:
            self._drawn_size = Size()  # It is hidden, and must be drawn anew when it comes back.
            return
        if self.app.key_repeats:  # The last of the keys redraws everything.
            if self.screen.focused is self:
                self.draw(width, height)  # The next key acts on this layout.
            return
        if self._drawn_size != (width, height):
            self._lines, self._strips = [], {}
        old, self._lines, self._drawn_size = self._lines, self.draw(width, height), self.size
        changed = [y for y, line in enumerate(self._lines) if y >= len(old) or old[y] != line]
        for y in changed:
            self._strips.pop(y, None)
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """This bypasses Textual's style cache, whose borders, padding and filters we do not use."""
        size, theme = self.size, self.app.theme
        if self._drawn_size != size:  # Waiting for the resize event would cost a stale frame.
            self._lines, self._strips, self._drawn_size = self.draw(*size), {}, size
        if self._drawn_theme != theme:
            self._strips, self._drawn_theme = {}, theme
        for y in crop.line_range:
            if y not in self._strips:
                line = self._lines[y] if y < len(self._lines) else ScreenLine()
                self._strips[y] = _strip(line, size.width, theme)
        return [self._strips[y].crop(crop.x, crop.right) for y in crop.line_range]


def _strip(line: ScreenLine, width: int, theme: str) -> Strip:
    styles, segments = palette(theme), []
    for place, (text, role) in enumerate(line.spans):
        style = styles[role]
        covered = line.overlay_spans is None or place in line.overlay_spans
        if line.overlay and covered and role != "brand":
            style += styles[line.overlay]
        segments.append(Segment(text, style))
    return LeanStrip(Segment.adjust_line_length(segments, width, styles["text"]), width)
