"""Lines of text with colour roles, and fitting them to a width."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from rich.cells import cell_len, set_cell_size

from batchlens.core.printable import visible
from batchlens.views.note import Note

Span: TypeAlias = tuple[str, str]
"""Text, and its role in the palette. Never markup."""
DOT: Span = (" · ", "muted")
_TEXT, _ROLE = itemgetter(0), itemgetter(1)


class ScreenLine(NamedTuple):
    spans: Sequence[Span] = ()
    overlay: str | None = None
    """A role laid over the line: the highlight of the current row, or a bar's background."""
    overlay_spans: range | None = None
    """The spans that the overlay covers, if not all."""


def list_line(spans: Iterable[Span], current: bool) -> ScreenLine:
    """The current row of a list has a pointer too, which shows without colour."""
    return ScreenLine([("▸" if current else " ", "key"), *spans], "row" if current else None)


def note_span(note: Note) -> Span:
    """The role "trained" is for tokens and has a background, so a note takes only its colour."""
    return note.text, "share" if note.tone == "trained" else note.tone


def joined(spans: Iterable[Span], separator: Span = DOT) -> list[Span]:
    return [part for span in spans for part in (separator, span)][1:]


def width_of(spans: Iterable[Span]) -> int:
    return sum(map(cell_len, map(_TEXT, spans)))


def clipped(text: str, width: int) -> str:
    """With control characters made visible, and cut to fit with an ellipsis."""
    text = visible(text)
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def clipped_left(path: str, width: int) -> str:
    """The end of a path says more than its start."""
    path = visible(path)
    return path if cell_len(path) <= width else clipped(path[::-1], width)[::-1]


def padded(text: str, width: int) -> str:
    return set_cell_size(clipped(text, width), max(width, 0))


def fitted(spans: Iterable[Span], width: int, fill: Span = (" ", "text")) -> list[Span]:
    """Exactly `width` cells, with neighbours of one role merged, since each style costs bytes."""
    return _fitted(tuple(spans), width, fill).copy()


@lru_cache(256)  # Most lines of a frame were in the last one too, if not in the same place.
def _fitted(spans: tuple[Span, ...], width: int, fill: Span) -> list[Span]:
    merged = [(visible("".join(map(_TEXT, group))), role) for role, group in groupby(spans, _ROLE)]
    if (spare := width - width_of(merged)) >= 0:
        return [*merged, (fill[0] * spare, fill[1])] if spare else merged
    result: list[Span] = []
    for text, role in merged:
        if (size := cell_len(text)) >= width:
            return [*result, (set_cell_size(text, max(width - 1, 0)) + "…", role)]
        result.append((text, role))
        width -= size
    return result
