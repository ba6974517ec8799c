"""Widgets that draw whole lines, and send only those that changed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, TypeAlias

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from batchlens.core.printable import visible
from batchlens.themes.palette import palette
from batchlens.tui.keymap import Keymap
from batchlens.tui.lean_strip import LeanStrip

if TYPE_CHECKING:
    from batchlens.tui.app import BatchlensApp

Span: TypeAlias = tuple[str, str]
"""Text, and its role in the palette. Never markup."""
_TEXT, _ROLE = itemgetter(0), itemgetter(1)


def cells(spans: Iterable[Span]) -> int:
    return sum(map(cell_len, map(_TEXT, spans)))


def clipped(text: str, width: int) -> str:
    """Text made visible, and cut to fit with an ellipsis."""
    text = visible(text)
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def padded(text: str, width: int) -> str:
    return set_cell_size(clipped(text, width), max(width, 0))


def fitted(spans: Iterable[Span], width: int, fill: Span = (" ", "text")) -> list[Span]:
    """Exactly `width` cells, with neighbours of one role merged, since each style costs bytes."""
    return _fitted(tuple(spans), width, fill).copy()


@lru_cache(256)  # Most lines of a frame were in the last one too, if not in the same place.
def _fitted(spans: tuple[Span, ...], width: int, fill: Span) -> list[Span]:
    merged = [(visible("".join(map(_TEXT, group))), role) for role, group in groupby(spans, _ROLE)]
    if (spare := width - cells(merged)) >= 0:
        return [*merged, (fill[0] * spare, fill[1])] if spare else merged
    result: list[Span] = []
    for text, role in merged:
        if (size := cell_len(text)) >= width:
            return [*result, (set_cell_size(text, max(width - 1, 0)) + "…", role)]
        result.append((text, role))
        width -= size
    return result


@dataclass(frozen=True)
class Line:
    spans: Sequence[Span] = ()
    overlay: str | None = None
    """A role laid over the line: the highlight of the current row, or a bar's background."""
    overlaid: range | None = None
    """The spans that the overlay covers, if not all."""


class Group(Widget):
    """Its children cover it, so it draws nothing."""

    BLANK = True


class Canvas(Widget):
    """Textual sends every refreshed cell whether it changed or not, so we compare lines here."""

    ALLOW_SELECT = False
    if TYPE_CHECKING:
        app: BatchlensApp

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._lines: list[Line] = []
        self._strips: dict[int, Strip] = {}
        self._drawn_at, self._theme = Size(), ""
        self._basis: object = None

    @property
    def keys(self) -> Keymap:
        return self.app.session.keys

    def draw(self, width: int, height: int) -> list[Line]:
        """`height` lines, each fitted to `width`."""
        raise NotImplementedError

    def basis(self) -> object:
        """All of the session that `draw` depends on, if drawing is slow enough to ask first."""
        return None

    def keep_up(self) -> None:
        """Redraw, unless what has changed in the session is none of its business."""
        basis = self.basis() if self.size else None
        if basis is None or (basis, self.size) != self._basis:
            self.redraw()
            self._basis = None if self.app.keys.repeating else (basis, self.size)

    def redraw(self) -> None:
        (width, height), self._basis = self.size, None
        if not width or not height:
            self._drawn_at = Size()  # It is hidden, and must be drawn anew when it comes back.
            return
        if self.app.keys.repeating:  # The last of the keys redraws everything.
            if self.screen.focused is self:
                self.draw(width, height)  # The next one acts on this layout.
            return
        if self._drawn_at != (width, height):
            self._lines, self._strips = [], {}
        old, self._lines, self._drawn_at = self._lines, self.draw(width, height), self.size
        changed = [y for y, line in enumerate(self._lines) if y >= len(old) or old[y] != line]
        for y in changed:
            self._strips.pop(y, None)
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """Past Textual's own cache, whose borders, padding and filters we have no use for."""
        size, theme = self.size, self.app.theme
        if self._drawn_at != size:  # Waiting for the resize event would cost a stale frame.
            self._lines, self._strips, self._drawn_at = self.draw(*size), {}, size
        if self._theme != theme:
            self._strips, self._theme = {}, theme
        for y in crop.line_range:
            if y not in self._strips:
                line = self._lines[y] if y < len(self._lines) else Line()
                self._strips[y] = _strip(line, size.width, theme)
        return [self._strips[y].crop(crop.x, crop.right) for y in crop.line_range]


def _strip(line: Line, width: int, theme: str) -> Strip:
    styles, segments = palette(theme), []
    for place, (text, role) in enumerate(line.spans):
        style = styles[role]
        covered = line.overlaid is None or place in line.overlaid
        if line.overlay and covered and role != "brand":
            style += styles[line.overlay]
        segments.append(Segment(text, style))
    return LeanStrip(Segment.adjust_line_length(segments, width, styles["text"]), width)
