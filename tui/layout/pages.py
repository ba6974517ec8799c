"""A sample laid out as lines, a block at a time, so that its length costs nothing."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import accumulate, chain, groupby, islice, pairwise
from typing import NamedTuple

from rich.cells import cell_len

from batchlens.core.printable import counted, shortened
from batchlens.core.reading.sample import Reading
from batchlens.runs.losses import shade, token_losses
from batchlens.tui.layout.wrap import Word, wrap
from batchlens.tui.widgets.canvas import padded
from batchlens.views.passage import Kind, Passage, Piece
from batchlens.views.token_table import TokenTable

_PLAIN_TEXT_CHARACTERS = 20_000
_UNTRAINED = {Kind.SPECIAL: "special", Kind.PADDING: "muted", Kind.UNKNOWN: "error"}
_TRAINED = {
    Kind.SPECIAL: "trained-special",
    Kind.PADDING: "trained-padding",
    Kind.UNKNOWN: "trained-padding",
    Kind.LABEL: "label",
}


class Row(NamedTuple):
    words: Sequence[Word]
    trained: bool = False

    @property
    def positions(self) -> list[int]:
        return [word.position for word in self.words if word.position >= 0]


class Page(ABC):
    """Blocks are numbered through the tracks. `notices` open the first."""

    BLOCK: int
    heading: Sequence[Word] = ()
    """Stays at the top while the rest scrolls."""

    def __init__(self, reading: Reading, sizes: Sequence[int], notices: Sequence[Word], width: int):
        self.reading = reading
        self.width = width
        self._notices = [Row(line) for notice in notices for line in wrap([notice], width)]
        self._firsts = [0, *accumulate(max(-(-size // self.BLOCK), 1) for size in sizes)]
        self.blocks = max(self._firsts[-1], 1)
        self.rows = lru_cache(16)(self._rows)

    @abstractmethod
    def _block(self, track: int, block: int) -> list[Row]: ...

    @abstractmethod
    def _block_at(self, track: int, position: int) -> int: ...

    def block_of(self, position: int) -> int:
        if not self.reading.length:
            return 0
        track, within = self.reading.locate(position)
        return self._firsts[track] + self._block_at(track, within)

    def overview(self, height: int, hint: str) -> list[Row]:
        """The start of every track, so that a long input does not push its target off screen."""
        tracks = [
            list(islice(chain.from_iterable(map(self.rows, range(first, last))), height + 1))
            for first, last in pairwise(self._firsts)
        ]
        if sum(map(len, tracks)) > height:
            tracks = [rows[bool(number) :] for number, rows in enumerate(tracks)]  # The gaps go.
        shares = [len(rows) for rows in tracks]
        while sum(shares) > height and max(shares) > 3:
            shares[shares.index(max(shares))] -= 1
        more = Row([Word(hint, "muted")])
        return [
            row
            for rows, share in zip(tracks, shares, strict=True)
            for row in (rows if share == len(rows) else [*rows[: share - 1], more])
        ]

    def _rows(self, block: int) -> list[Row]:
        rows = [] if block else list(self._notices)
        if not self.reading.tracks:
            return rows + self._plain_text() or [Row([])]
        track = bisect_right(self._firsts, block) - 1
        if block == self._firsts[track] and (
            len(self.reading.tracks) > 1 or self.reading.label_text
        ):
            rows += [Row([])] * bool(track) + [self._title(track)]
        return rows + self._block(track, block - self._firsts[track]) or [Row([])]

    def _rule(self, *words: Word) -> Row:
        rest = self.width - sum(cell_len(word.text) for word in words) - 1
        return Row([*words, Word(" " + "─" * rest, "border")])

    def _title(self, number: int) -> Row:
        track = self.reading.tracks[number]
        size = counted(len(track.stored) - int(track.padding.sum()), "token")
        return self._rule(Word(track.name, "heading"), Word(f" {size}", "muted"))

    def _plain_text(self) -> list[Row]:
        from batchlens.core.reading import raw_text

        rows = []
        for path, value in raw_text.passages(self.reading.sample):
            text = Word(shortened(value, _PLAIN_TEXT_CHARACTERS), "text")
            rows += [self._rule(Word(path, "heading")), *map(Row, wrap([text], self.width))]
        return rows


def role_of(piece: Piece, full_weight: float) -> str:
    if not piece.weight:
        return _UNTRAINED.get(piece.kind, "text")
    if piece.kind is not Kind.TEXT:
        return _TRAINED[piece.kind]
    share = abs(piece.weight) / full_weight
    return "trained-low" if share < 1 / 3 else "trained-mid" if share < 2 / 3 else "trained"


class TextPage(Page):
    """Running text. Blocks meet at a line break of the text where there is one near."""

    BLOCK = 1024
    _REACH = 192

    def __init__(
        self,
        reading: Reading,
        passages: Sequence[Passage],
        notices: Sequence[Word],
        width: int,
        masked: Container[int],
    ) -> None:
        super().__init__(reading, list(map(len, passages)), notices, width)
        self._passages, self._masked = passages, masked
        self._start = lru_cache(64)(self._find_start)

    def _find_start(self, track: int, block: int) -> int:
        passage, nominal = self._passages[track], block * self.BLOCK
        if not 0 < nominal < len(passage):
            return min(nominal, len(passage))
        pieces = passage.pieces(nominal - self._REACH, nominal)
        after_break = [p.position + 1 for p in pieces if p.text.endswith("\n")]
        before_space = [p.position for p in pieces if p.text.startswith(" ")]
        found = after_break or before_space
        return passage.place_of(found[-1]) if found else nominal

    def _block_at(self, track: int, position: int) -> int:
        passage = self._passages[track]
        place = passage.place_of(position)
        block = place // self.BLOCK
        return block + (self._start(track, block + 1) <= place)

    def _block(self, track: int, block: int) -> list[Row]:
        passage, offset = self._passages[track], self.reading.offsets[track]
        pieces = passage.pieces(self._start(track, block), self._start(track, block + 1))
        full = self.reading.tracks[track].full_weight
        trained = {piece.position + offset for piece in pieces if piece.weight}
        starts = self.reading.tracks[track].documents.tolist()
        losses = token_losses(self.reading, self.reading.tracks[track])
        levels = (
            {}
            if losses is None
            else {p.position + offset: s for p in pieces if (s := shade(losses[p.position]))}
        )
        rows = []
        for number, part in groupby(pieces, lambda piece: bisect_right(starts, piece.position)):
            words = [Word(p.text, role_of(p, full), p.position + offset) for p in part]
            words = [
                w._replace(role=f"loss-{levels[w.position]}") if w.position in levels else w
                for w in words
            ]
            words = [w._replace(role="masked") if w.position in self._masked else w for w in words]
            if len(starts) > 1 and number and words[0].position == starts[number - 1] + offset:
                rows.append(self._rule(Word(f"document {number} of {len(starts)}", "muted")))
            for line in wrap(words, self.width):
                marked = any(word.position in trained for word in line)
                rows.append(Row(_with_faint_break(line), marked))
        return rows


def _with_faint_break(line: list[Word]) -> list[Word]:
    text, role, position = line[-1]
    if role != "text" or not text.endswith("↵"):
        return line
    return [*line[:-1], Word(text[:-1], role, position), Word("↵", "border", position)]


class TokenPage(Page):
    """One token a row."""

    BLOCK = 128

    def __init__(self, reading: Reading, notices: Sequence[Word], width: int) -> None:
        super().__init__(reading, list(map(len, reading.tracks)), notices, width)
        self._table = TokenTable(reading)
        names = self._table.columns
        self._widths = [max(len(str(reading.length)), 3), *[6] * (len(names) - 1)]
        numbers = [n for n, name in enumerate(names) if name not in TokenTable.TEXT_COLUMNS]
        for number in numbers[1:]:
            self._widths[number] = max(
                self._table.digits(names[number]), min(len(names[number]), 4)
            )
        texts = [n for n in range(len(names)) if n not in numbers]
        spare = width - 2 * len(names) - sum(self._widths[n] for n in numbers)
        for number in texts:
            self._widths[number] = max(min(spare // len(texts), 18), 8)
        spare -= sum(self._widths[n] for n in texts)
        for number in numbers[1:]:  # What is left goes to spelling out the names.
            wanted = min(max(len(names[number]) - self._widths[number], 0), max(spare, 0))
            self._widths[number] += wanted
            spare -= wanted
        self._aligned_left = set(texts)
        if reading.tracks:
            self.heading = [Word(self._cell(n, name), "muted") for n, name in enumerate(names)]

    def _cell(self, column: int, text: str) -> str:
        width = self._widths[column]
        return padded(text if column in self._aligned_left else text.rjust(width), width) + "  "

    def _block_at(self, track: int, position: int) -> int:
        return position // self.BLOCK

    def _block(self, track: int, block: int) -> list[Row]:
        start, offset = block * self.BLOCK, self.reading.offsets[track]
        return [
            Row(
                [
                    Word(self._cell(n, text), tone, offset + place)
                    for n, (text, tone) in enumerate(row)
                ],
                bool(self.reading.tracks[track].trained[place]),
            )
            for place, row in enumerate(self._table.rows(track, start, start + self.BLOCK), start)
        ]
