"""A sample laid out as lines, a block at a time, so that only what is in view is decoded."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from rich.cells import cell_len

from batchlens.core.chat_format import ASSISTANT
from batchlens.core.conventions.convention import PAIR_SIDES, Task
from batchlens.core.printable import counted
from batchlens.core.ragged import common_prefix
from batchlens.core.reading.sample import Reading
from batchlens.core.reading.turns import turns
from batchlens.themes.colours import LANE_COLOURS, REASONING_ROLES
from batchlens.tui.layout.lines import Span, padded
from batchlens.tui.layout.scrolling import clamp
from batchlens.tui.layout.wrap import Word, wrap
from batchlens.views.passage import Passage, Piece, PieceKind

if TYPE_CHECKING:
    from batchlens.views.rollout_parts import RolloutParts
    from batchlens.views.shading import Shading
    from batchlens.views.spans import NamedSpan

_UNTRAINED = {PieceKind.SPECIAL: "special", PieceKind.PADDING: "muted", PieceKind.UNKNOWN: "error"}
_TRAINED = {
    PieceKind.SPECIAL: "trained-special",
    PieceKind.PADDING: "trained-padding",
    PieceKind.UNKNOWN: "trained-padding",
    PieceKind.LABEL: "label",
}

RowAddress: TypeAlias = tuple[int, int]
"""A block of a page, and a row in it."""


class PageRow(NamedTuple):
    words: Sequence[Word]
    trained: bool = False

    @property
    def positions(self) -> list[int]:
        return [word.position for word in self.words if word.position >= 0]

    def column_of(self, position: int) -> int:
        return sum(cell_len(word.text) for word in self.words if 0 <= word.position < position)

    def position_at(self, column: int) -> int | None:
        for word in self.words:
            column -= cell_len(word.text)
            if column < 0 and word.position >= 0:
                return word.position
        return self.positions[-1] if self.positions else None


class SamplePage:
    """The blocks of all tracks are numbered in one sequence. The first starts with `notices`."""

    BLOCK = 128
    """Tokens in a block."""
    heading: Sequence[Word] = ()
    """Stays at the top while the rest scrolls."""
    subtitle: Sequence[Span] = ()
    legend: Sequence[Span] = ()

    def __init__(self, reading: Reading, sizes: Sequence[int], notices: Sequence[Word], width: int):
        self.reading = reading
        self.width = width
        self.notice_rows = [PageRow(line) for notice in notices for line in wrap([notice], width)]
        self._first_blocks = [0, *accumulate(max(-(-size // self.BLOCK), 1) for size in sizes)]
        self.blocks = max(self._first_blocks[-1], 1)
        self.rows = lru_cache(16)(self._lay_out)

    def _block(self, track: int, block: int) -> list[PageRow]:
        raise NotImplementedError

    def has_rows_of(self, other: SamplePage) -> bool:
        """It differs at most in its colours."""
        is_alike = type(self) is type(other) and self.reading is other.reading
        return (
            is_alike
            and bool(self.reading.tracks)
            and ((self.width, self.notice_rows) == (other.width, other.notice_rows))
        )

    def _block_at(self, track: int, position: int) -> int:
        return position // self.BLOCK

    def block_of(self, position: int) -> int:
        if not self.reading.length:
            return 0
        track, within = self.reading.locate(position)
        return self._first_blocks[track] + self._block_at(track, within)

    def drawn_position(self, position: int) -> int | None:
        """The token that stands for a position on screen."""
        return position

    def address_of(self, position: int) -> RowAddress:
        block, drawn = self.block_of(position), self.drawn_position(position)
        rows = self.rows(block)
        return block, next((n for n, row in enumerate(rows) if drawn in row.positions), 0)

    def row_at(self, address: RowAddress) -> PageRow:
        return self.rows(address[0])[address[1]]

    def walk(self, start: RowAddress, direction: int) -> Iterator[RowAddress]:
        """From `start` to the end of the page, or back to its top."""
        for block in range(start[0], self.blocks if direction > 0 else -1, direction):
            rows = range(len(self.rows(block)))
            if block == start[0]:
                rows = rows[start[1] :] if direction > 0 else rows[: start[1] + 1]
            yield from ((block, row) for row in rows[::direction])

    def moved(self, start: RowAddress, rows: int) -> RowAddress:
        return list(islice(self.walk(start, 1 if rows > 0 else -1), abs(rows) + 1))[-1]

    def fraction_at(self, block: int, row: int) -> float:
        return (block + row / len(self.rows(block))) / self.blocks

    def overview(self, height: int, hint: str) -> list[PageRow]:
        """The start of every track, so that a long input does not push its target off screen."""
        starts = enumerate(self._first_blocks[:-1])
        tracks = [self._rows_from(number, (block, 0), height + 1) for number, block in starts]
        more = PageRow([Word(hint, "muted")])
        if sum(map(len, tracks)) > height:
            if partings := _partings(self.reading):
                return [*self._pair_overview(partings, height - 1), more]
            tracks[1:] = [rows[1:] for rows in tracks[1:]]  # Drop the blank rows between tracks.
        shares = _shares(list(map(len, tracks)), height, least=3)
        return [
            row
            for rows, share in zip(tracks, shares, strict=True)
            for row in (rows if share == len(rows) else [*rows[: share - 1], more])
        ]

    def _pair_overview(self, partings: Mapping[int, int], height: int) -> list[PageRow]:
        """The end of the prompt, and each answer from the row in which the two part."""
        reading, tracks = self.reading, []
        for number in range(len(reading.tracks)):
            if number in partings:
                start = self.address_of(partings[number])
                if number == 0 and not reading.has_options:  # It holds the prompt too.
                    start = self.moved(start, -max((height - len(self.notice_rows) - 4) // 4, 0))
            else:
                start = self.moved(self.address_of(_end_of_question(reading)), -height)
            rows = [row for row in self._rows_from(number, start, height + 1) if row.positions]
            last = reading.length if number in partings else _end_of_question(reading)
            tracks.append([row for row in rows if row.positions[0] <= last])
        rows = self.notice_rows[: max(height - (3 if reading.has_options else 2) * len(tracks), 0)]
        shares = _shares(list(map(len, tracks)), height - len(rows) - len(tracks), least=1)
        if reading.has_options:  # The context that they share gets the rows that are left.
            spare = max(height - len(rows) - len(tracks) - sum(shares), 0)
            above = islice(self.walk(self.address_of(partings[0]), -1), 1, spare + 1)
            context = [row for row in map(self.row_at, above) if row.positions][::-1]
            tracks[0], shares[0] = context + tracks[0], shares[0] + len(context)
        for number, (own, share) in enumerate(zip(tracks, shares, strict=True)):
            own = own[:share] if number in partings else own[len(own) - share :]
            first = reading.offsets[number] + _first_token(reading, number)
            rows += [self._title(number, own[0].positions[0] - first if own else 0), *own]
        return rows

    def _rows_from(self, track: int, start: RowAddress, count: int) -> list[PageRow]:
        end = self._first_blocks[track + 1]
        rows = chain.from_iterable(map(self.rows, range(start[0], end)))
        return list(islice(rows, start[1], start[1] + count))

    def _lay_out(self, block: int) -> list[PageRow]:
        rows, tracks = [] if block else list(self.notice_rows), self.reading.tracks
        if not tracks:
            return rows + self._rows_without_tokens() or [PageRow([])]
        track = bisect_right(self._first_blocks, block) - 1
        if block == self._first_blocks[track] and (len(tracks) > 1 or self.reading.label_text):
            rows += [PageRow([]), self._title(track)] if track else [self._title(track)]
        return rows + self._block(track, block - self._first_blocks[track]) or [PageRow([])]

    def divider(self, *words: Word) -> PageRow:
        rest = self.width - sum(cell_len(word.text) for word in words) - 1
        return PageRow([*words, Word(" " + "─" * rest, "border")])

    def _title(self, number: int, skipped: int = 0) -> PageRow:
        track = self.reading.tracks[number]
        size = counted(len(track.stored) - int(track.padding.sum()), "token")
        if skipped > 0:
            size += f", after the first {skipped:,}"
        return self.divider(Word(track.name, "heading"), Word(f" {size}", "muted"))

    def _rows_without_tokens(self) -> list[PageRow]:
        return []


def _shares(wanted: list[int], height: int, least: int) -> list[int]:
    """Rows are taken from the longest until all fit."""
    while sum(wanted) > height and max(wanted) > least:
        wanted[wanted.index(max(wanted))] -= 1
    return wanted


def _first_token(reading: Reading, track: int) -> int:
    return int(reading.tracks[track].row.first[0])


def _end_of_question(reading: Reading) -> int:
    """The prompt's last token, not counting a generation prompt."""
    prompt = reading.tracks[0].row
    opened = [t.start for t in turns(prompt, reading.tokenizer)[-1:] if t.speaker == ASSISTANT]
    return max(min([int(prompt.end[0]), *opened]) - 1, 0)


def _partings(reading: Reading) -> dict[int, int]:
    """For each side of a pair or option, by its number, the position where it parts."""
    sides = {n: track for n, track in enumerate(reading.tracks) if track.name in PAIR_SIDES}
    sides = dict(enumerate(reading.tracks)) if reading.has_options else sides
    if len(sides) < 2 or not all(track.tokens for track in sides.values()):
        return {}
    first, *others = (track.unpadded for track in sides.values())
    shared = min(common_prefix(first, other) for other in others)
    return {
        n: reading.offsets[n] + min(_first_token(reading, n) + shared, len(track) - 1)
        for n, track in sides.items()
    }


def span_role(span: NamedSpan) -> str:
    return f"lane-{span.number % LANE_COLOURS}"


def _marked(reading: Reading, pieces: list[Piece]) -> list[tuple[Piece, NamedSpan | None]]:
    if reading.convention.task is not Task.TAGGING and not reading.convention.has_answer_spans:
        return [(piece, None) for piece in pieces]
    from batchlens.views.spans import marked

    return list(marked(reading, pieces))


def shade_role(level: int) -> str:
    return f"loss-{level}" if level > 0 else f"gain-{-level}"


def _rollout_parts(reading: Reading) -> RolloutParts | None:
    if not reading.convention.rollouts:
        return None
    from batchlens.views.rollout_parts import rollout_parts

    return rollout_parts(reading)


def _role_of(piece: Piece, full_weight: float) -> str:
    if not piece.weight:
        return _UNTRAINED.get(piece.kind, "text")
    if piece.kind is not PieceKind.TEXT:
        return _TRAINED[piece.kind]
    share = abs(piece.weight) / full_weight
    return "trained-low" if share < 1 / 3 else "trained-mid" if share < 2 / 3 else "trained"


class TextPage(SamplePage):
    """Running text. A block starts after a line break, or else at a space, if one is near."""

    BLOCK = 1024
    _BREAK_SEARCH_TOKENS = 192

    def __init__(
        self,
        reading: Reading,
        passages: Sequence[Passage],
        notices: Sequence[Word],
        width: int,
        masked: Container[int],
        shading: Shading | None = None,
    ) -> None:
        super().__init__(reading, list(map(len, passages)), notices, width)
        self._passages, self._masked, self._shading = passages, masked, shading
        self._start = lru_cache(64)(self._find_start)

    def _find_start(self, track: int, block: int) -> int:
        passage, nominal = self._passages[track], block * self.BLOCK
        if not 0 < nominal < len(passage):
            return min(nominal, len(passage))
        pieces = passage.pieces(nominal - self._BREAK_SEARCH_TOKENS, nominal)
        after_break = [p.position + 1 for p in pieces if p.text.endswith("\n")]
        before_space = [p.position for p in pieces if p.text.startswith(" ")]
        found = after_break or before_space
        return passage.place_of(found[-1]) if found else nominal

    def _block_at(self, track: int, position: int) -> int:
        passage = self._passages[track]
        place = passage.place_of(position)
        block = place // self.BLOCK
        return block + (self._start(track, block + 1) <= place)

    def drawn_position(self, position: int) -> int | None:
        """A position may be inside folded padding, or be part of a character."""
        if not self.reading.length:
            return position
        track, within = self.reading.locate(position)
        passage = self._passages[track]
        start = int(passage.shown[passage.place_of(within)]) + self.reading.offsets[track]
        drawn = [at for row in self.rows(self.block_of(position)) for at in row.positions]
        return next((at for at in drawn if at >= start), drawn[-1] if drawn else None)

    def _block(self, track: int, block: int) -> list[PageRow]:
        tokens, offset = self.reading.tracks[track], self.reading.offsets[track]
        start, stop = self._start(track, block), self._start(track, block + 1)
        pieces = self._passages[track].pieces(start, stop)
        trained = {piece.position + offset for piece in pieces if piece.weight}
        starts, full_weight = tokens.documents.tolist(), tokens.full_weight
        parts = _rollout_parts(self.reading)

        def role(piece: Piece, span: NamedSpan | None) -> str:
            at = piece.position + offset
            if at in self._masked:
                return "masked"
            if self._shading is not None and (level := self._shading.levels[at]):
                own = shade_role(level)
            else:
                own = _role_of(piece, full_weight) if span is None else span_role(span)
            if parts is not None and parts.tool_output[at] and own == "text":
                return "tool"
            is_reasoning = parts is not None and parts.reasoning[at]
            return f"{own} reasoning" if is_reasoning and own in REASONING_ROLES else own

        rows = []
        marked = _marked(self.reading, pieces)
        for number, part in groupby(marked, lambda pair: bisect_right(starts, pair[0].position)):
            words = [Word(p.text, role(p, span), p.position + offset) for p, span in part]
            if len(starts) > 1 and number and words[0].position == starts[number - 1] + offset:
                rows.append(self.divider(Word(f"document {number} of {len(starts)}", "muted")))
            for line in wrap(words, self.width):
                is_trained = any(word.position in trained for word in line)
                rows.append(PageRow(_with_faint_break(line), is_trained))
        return rows


def _with_faint_break(line: list[Word]) -> list[Word]:
    text, role, position = line[-1]
    if role != "text" or not text.endswith("↵"):
        return line
    return [*line[:-1], Word(text[:-1], role, position), Word("↵", "border", position)]


class TokenPage(SamplePage):
    """One token a row."""

    def __init__(self, reading: Reading, notices: Sequence[Word], width: int) -> None:
        super().__init__(reading, list(map(len, reading.tracks)), notices, width)
        from batchlens.views.token_table import TokenTable

        self._table = table = TokenTable(reading)
        position, *names = table.columns
        texts = [name for name in names if name in TokenTable.TEXT_COLUMNS]
        numbers = [name for name in names if name not in texts]
        widths = {position: max(len(str(reading.length)), 3)}
        widths |= {name: max(table.digits(name), min(len(name), 4)) for name in numbers}
        spare = width - 2 * len(table.columns) - sum(widths.values())
        widths |= {name: clamp(spare // len(texts), 8, 18) for name in texts}
        spare -= sum(widths[name] for name in texts)
        for name in numbers:  # What is left goes to spelling out the headings.
            extra = clamp(len(name) - widths[name], 0, spare)
            widths[name] += extra
            spare -= extra
        self._columns = [(widths[name], name in texts) for name in table.columns]
        if reading.tracks:
            self.heading = [Word(self._cell(n, s), "muted") for n, s in enumerate(table.columns)]

    def _cell(self, column: int, text: str) -> str:
        width, is_text = self._columns[column]
        return padded(text if is_text else text.rjust(width), width) + "  "

    def _block(self, track: int, block: int) -> list[PageRow]:
        start, offset, rows = block * self.BLOCK, self.reading.offsets[track], []
        for at, cells in enumerate(self._table.rows(track, start, start + self.BLOCK), start):
            words = [Word(self._cell(n, s), tone, offset + at) for n, (s, tone) in enumerate(cells)]
            rows.append(PageRow(words, bool(self.reading.tracks[track].trained[at])))
        return rows
