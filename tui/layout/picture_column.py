"""A sample's pictures with their captions, which the text pane draws to the left of its text."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

from batchlens.pictures.picture import Picture
from batchlens.tui.layout.half_blocks import Depth, cells_for, half_blocks
from batchlens.tui.layout.lines import ScreenLine, Span, fitted

_MIN_ROWS = 5
_MIN_COLUMNS = 12
_MIN_TEXT_COLUMNS = 26
_GAP: Span = (" ", "text")


@lru_cache(16)  # The cursor moves far more often than the sample changes.
def _drawn(picture: Picture, columns: int, rows: int, depth: Depth) -> list[list[Span]]:
    assert picture.pixels is not None
    return half_blocks(picture.pixels, *cells_for(picture.size, columns, rows), depth)


def picture_at(pictures: Sequence[Picture], position: int) -> int:
    """The last one whose placeholders start at or before the cursor."""
    starts = (n for n, p in enumerate(pictures) if p.tokens and p.placeholders.start <= position)
    return max(starts, default=0)


class PictureColumn:
    """As many pictures as fit, in the grid that draws them largest. The cursor's is among them."""

    def __init__(
        self, pictures: Sequence[Picture], position: int, has_text: bool, width: int, height: int
    ) -> None:
        self._pictures, self.current = pictures, picture_at(pictures, position)
        room = min(width // 2 if has_text else width, width - _MIN_TEXT_COLUMNS)
        drawable = [n for n, picture in enumerate(pictures) if picture.pixels is not None]
        across, down = room // (_MIN_COLUMNS + 1), max(height // (_MIN_ROWS + 1), 1)
        self._shown: list[int] = []
        self._across = self._columns = self._rows = self.width = 0
        if not drawable or across < 1 or height < 2:
            return
        count = min(len(drawable), across * down)
        place = drawable.index(self.current) if self.current in drawable else 0
        self._shown = drawable[min(place - place % count, len(drawable) - count) :][:count]

        def box(across: int) -> tuple[int, int]:
            return room // across - 1, height // -(-count // across) - 1

        def cells(across: int) -> list[tuple[int, int]]:
            return [cells_for(pictures[n].size, *box(across)) for n in self._shown]

        choices = range(-(-count // down), min(across, count) + 1)
        self._across = max(choices, key=lambda n: sum(wide * high for wide, high in cells(n)))
        self._box = box(self._across)
        widths, heights = zip(*cells(self._across), strict=True)
        self._columns, self._rows = max(*widths, _MIN_COLUMNS), max(heights)
        self.width = self._across * (self._columns + 1)

    def picture_under(self, x: int, y: int) -> Picture | None:
        place = y // (self._rows + 1) * self._across + x // (self._columns + 1)
        is_inside = x < self.width and place < len(self._shown)
        return self._pictures[self._shown[place]] if is_inside else None

    def beside(self, text: Sequence[ScreenLine], depth: Depth) -> list[ScreenLine]:
        if not self._shown:
            return list(text)
        left: list[list[Span]] = []
        for first in range(0, len(self._shown), self._across):
            cards = [self._card(n, depth) for n in self._shown[first : first + self._across]]
            for parts in zip_longest(*cards, fillvalue=list[Span]()):
                left.append([s for part in parts for s in (_GAP, *fitted(part, self._columns))])
        return [
            ScreenLine([*fitted(spans or (), self.width), *(line.spans if line else ())])
            for spans, line in zip_longest(left, text)
        ]

    def _card(self, number: int, depth: Depth) -> list[list[Span]]:
        picture, count = self._pictures[number], len(self._pictures)
        caption = [(picture.caption, "muted")]
        if count > 1:
            name = f"{number + 1}" if len(self._shown) == count else f"{number + 1}/{count}"
            caption.insert(0, (f"{name} ", "focus" if number == self.current else "type"))
        return [*_drawn(picture, *self._box, depth), caption]
