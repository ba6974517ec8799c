"""Widgets that draw whole lines, and send only those that changed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from batchlens.core.printable import visible
from batchlens.themes.palette import palette

Span: TypeAlias = tuple[str, str]
"""Text, and its role in the palette. Never markup."""


def cells(spans: Iterable[Span]) -> int:
    return sum(cell_len(text) for text, _ in spans)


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
    merged = [
        (visible("".join(text for text, _ in group)), role)
        for role, group in groupby(spans, itemgetter(1))
    ]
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


class Canvas(Widget):
    """Textual sends every refreshed cell whether it changed or not, so we compare lines here."""

    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._lines: list[Line] = []
        self._drawn_at = Size()

    def draw(self, width: int, height: int) -> list[Line]:
        """`height` lines, each fitted to `width`."""
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size
        if not width or not height:
            self._drawn_at = Size()  # It is hidden, and must be drawn anew when it comes back.
            return
        old, self._lines, self._drawn_at = self._lines, self.draw(width, height), self.size
        for y, line in enumerate(self._lines):
            if y >= len(old) or old[y] != line:
                self.refresh(Region(0, y, width, 1))

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._drawn_at != self.size:  # Waiting for the resize event would cost a stale frame.
            self._lines, self._drawn_at = self.draw(*self.size), self.size
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        styles = palette(self.app.theme)
        if y >= len(self._lines):
            return Strip.blank(self.size.width, styles["text"])
        line = self._lines[y]
        segments = []
        for place, (text, role) in enumerate(line.spans):
            style = styles[role]
            covered = line.overlaid is None or place in line.overlaid
            if line.overlay and covered and role != "brand":
                style += styles[line.overlay]
            segments.append(Segment(text, style))
        return Strip(segments).adjust_cell_length(self.size.width, styles["text"])
