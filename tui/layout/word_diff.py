"""The reference, PyTorch's words and ONNX's, one above the other and word under word."""

from __future__ import annotations

from rich.cells import cell_len

from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading
from batchlens.speech.parity.results import (
    DELETED,
    INSERTED,
    SAME,
    SIDES,
    AlignedWord,
    ClipResult,
    WordDiffColumn,
    word_diff,
)
from batchlens.tui.layout.lines import DOT, Span, clipped, padded
from batchlens.tui.layout.pages import PageRow, SamplePage
from batchlens.tui.layout.wrap import Word, wrap

_NAMES = ("reference", *SIDES.values())
_NAME_CELLS = 10
LIST_LEGEND = (
    "In the list, ✖ is a clip where ONNX has more errors than PyTorch. The worst is first."
)


def _word(word: AlignedWord | None, other: AlignedWord | None, column: WordDiffColumn) -> Word:
    """Signs mark the errors, so that they show without colour. Unshared errors stand out."""
    if word is None or word.edit == SAME:
        return Word(word.text if word else "", "text")
    sign = {DELETED: f"-{column.reference}", INSERTED: "+"}.get(word.edit, "~")
    return Word(sign + word.text, "warning" if word == other else "trained-padding")


class DiffPage(SamplePage):
    def __init__(self, reading: Reading, run: str, width: int) -> None:
        self.clip = ClipResult.of(reading.sample.fields)
        titles = [Word(run, "muted"), Word(self.clip.name, "accent")]
        super().__init__(reading, [], titles, width)
        self.subtitle = [DOT, self._verdict()]
        self.legend = [("~changed  -missing  +added", "muted")]

    def _verdict(self) -> Span:
        extra = self.clip.extra_errors
        if self.clip.same_tokens:
            return "identical tokens", "share"
        if extra > 0:
            return f"ONNX has {counted(extra, 'more error')}", "error"
        if extra < 0:
            return f"ONNX has {counted(-extra, 'fewer error')}", "warning"
        return "both have as many errors", "warning"

    def _rows_without_tokens(self) -> list[PageRow]:
        clip = self.clip
        legend = Word("Highlighted: where the two models differ.", "muted")
        rows = [PageRow(line) for lines in self._aligned_lines() for line in (*lines, [])]
        rows += [*map(PageRow, wrap([legend], self.width)), PageRow([])]
        rows.append(self.divider(Word("before normalization", "heading")))
        texts = (clip.text, clip.pytorch.text, clip.onnx.text, clip.prompt, *clip.notes)
        for name, text in zip((*_NAMES, "prompt", *["note"] * len(clip.notes)), texts, strict=True):
            lines = wrap([Word(text or "(empty)", "text")], self.width - _NAME_CELLS)
            rows += [PageRow([_name("" if n else name), *line]) for n, line in enumerate(lines)]
        return rows

    def _aligned_lines(self) -> list[list[list[Word]]]:
        """Groups of three lines, each group as wide as the page."""
        used = room = max(self.width - _NAME_CELLS, 2)
        groups: list[list[list[Word]]] = []
        for column in word_diff(self.clip):
            _, pytorch, onnx = column
            words = [Word(column.reference, "heading")]
            words += [_word(pytorch, onnx, column), _word(onnx, pytorch, column)]
            words = [word._replace(text=clipped(word.text, room)) for word in words]
            cells = max(cell_len(word.text) for word in words)
            if used + cells > room or not groups:
                groups.append([[_name(name)] for name in _NAMES])
                used = 0
            for line, word in zip(groups[-1], words, strict=True):
                line += [word, Word(" " * (cells - cell_len(word.text) + 1), "text")]
            used += cells + 1
        return groups


def _name(name: str) -> Word:
    return Word(padded(name, _NAME_CELLS), "muted")


def transcripts(reading: Reading) -> str:
    clip = ClipResult.of(reading.sample.fields)
    return "\n".join([clip.name, clip.text, clip.pytorch.text, clip.onnx.text])
