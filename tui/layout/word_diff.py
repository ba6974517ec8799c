"""The reference, PyTorch's words and ONNX's, one above the other and word under word."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from batchlens.core.reading.sample import Reading
from batchlens.speech.parity.results import (
    DELETED,
    INSERTED,
    SAME,
    SIDES,
    Column,
    Comparison,
    Heard,
    word_diff,
)
from batchlens.tui.layout.pages import Page, Row
from batchlens.tui.layout.wrap import Word, wrap
from batchlens.tui.widgets.canvas import clipped, padded

_NAMES = ("reference", *SIDES.values())
_NAME_CELLS = 10
LEGEND = "~changed  -missing  +added"
MARKS = "In the list, ✖ is a clip where ONNX has more errors than PyTorch. The worst is first."


def _word(heard: Heard | None, other: Heard | None, column: Column) -> Word:
    """Signs mark the errors, so that they show without colour. Those of one model stand out."""
    if heard is None or heard.edit == SAME:
        return Word(heard.text if heard else "", "text")
    sign = {DELETED: f"-{column.reference}", INSERTED: "+"}.get(heard.edit, "~")
    return Word(sign + heard.text, "warning" if heard == other else "trained-padding")


class DiffPage(Page):
    BLOCK = 1

    def __init__(self, reading: Reading, notices: Sequence[Word], width: int) -> None:
        super().__init__(reading, [], notices, width)
        self._clip = Comparison.of(reading.sample.fields)

    def _block_at(self, track: int, position: int) -> int:
        return 0

    def _block(self, track: int, block: int) -> list[Row]:
        return []

    def _plain_text(self) -> list[Row]:
        clip = self._clip
        rows = [row for stanza in self._stanzas() for row in (*stanza, Row([]))]
        legend = Word("A word is filled where the two models differ.", "muted")
        rows += [
            *map(Row, wrap([legend], self.width)),
            Row([]),
            self._rule(Word("as written", "heading")),
        ]
        texts = (clip.text, clip.pytorch.text, clip.onnx.text, clip.prompt, *clip.notes)
        for name, text in zip((*_NAMES, "prompt", *["note"] * len(clip.notes)), texts, strict=True):
            lines = wrap([Word(text or "(empty)", "text")], self.width - _NAME_CELLS)
            rows += [Row([_name(name * (not n)), *line]) for n, line in enumerate(lines)]
        return rows

    def _stanzas(self) -> Iterator[list[Row]]:
        room = max(self.width - _NAME_CELLS, 2)
        lines: list[list[Word]] = []
        used = room
        for column in word_diff(self._clip):
            words = [Word(column.reference, "heading")]
            words += [_word(*pair, column) for pair in (column[1:], column[:0:-1])]
            words = [word._replace(text=clipped(word.text, room)) for word in words]
            cells = max(cell_len(word.text) for word in words)
            if used + cells > room:
                yield from [list(map(Row, lines))] * bool(lines)
                lines, used = [[_name(name)] for name in _NAMES], 0
            for line, word in zip(lines, words, strict=True):
                line += [word, Word(" " * (cells - cell_len(word.text) + 1), "text")]
            used += cells + 1
        yield from [list(map(Row, lines))] * bool(lines)


def _name(name: str) -> Word:
    return Word(padded(name, _NAME_CELLS), "muted")
