"""The decoded input and target, with the loss mask drawn on them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from rich.cells import cell_len
from textual import events
from textual.binding import Binding

from batchlens.core.conventions.convention import NO_TOKENS, Task
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading
from batchlens.runs.losses import token_losses
from batchlens.tui.layout.pages import Page, Row, TextPage, TokenPage
from batchlens.tui.layout.wrap import Word
from batchlens.tui.panes.sample_pane import MainPane, change_words
from batchlens.tui.state.session import Session
from batchlens.tui.state.snapshot import Snapshot
from batchlens.tui.widgets.canvas import Line, Span
from batchlens.tui.widgets.pane import Body
from batchlens.views.summary import Digest

_Place = tuple[int, int]  # A block of the page, and a row in it.
_GUTTER = 2


class TextPane(MainPane):
    BINDINGS = [
        Binding("right,l", "token(1)", "Next token", show=False),
        Binding("left,h", "token(-1)", "Previous token", show=False),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self.by_token = False
        self._page: Page | None = None
        self._pages: dict[Snapshot, tuple[object, Page]] = {}
        self._top: _Place = (0, 0)
        self._followed: int | None = None
        self._height = 1
        self._rows: list[Row] = []

    def body(self, width: int, height: int) -> Body:
        if self.session.reading is None:
            self._page = None
        return super().body(width, height)

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        page = self._lay_out(shown, reading, width - _GUTTER - 1)
        self._height = max(height - bool(page.heading), 1)
        position = self.session.position
        if position != self._followed:
            self._reveal(page, self._place_of(page, position))
            self._followed = position
        # The cursor stays out of the way until somebody uses it.
        in_use = self.active or position > 0
        cursor = self._drawn_position(page, position) if in_use else None
        places = list(islice(_walk(page, self._top, 1), self._height))
        lines = [self._line(Row(page.heading), None)] if page.heading else []
        if len(reading.tracks) > 1 and not in_use and self._top == (0, 0):
            self._rows = page.overview(self._height, f"⋯ press {self.keys['pane-2']} to read on")
        else:
            self._rows = [page.rows(block)[row] for block, row in places]
        lines += [self._line(row, cursor) for row in self._rows]
        last = places[-1]
        extent = (_share(page, self._top), _share(page, (last[0], last[1] + 1)))
        status = _token_status(reading, position) if in_use and reading.length else []
        return Body(
            lines, self.heading(shown) + _summary(reading), self.waiting(shown) or status, extent
        )

    def _lay_out(self, shown: Snapshot, reading: Reading, width: int) -> Page:
        if (page := self._page_of(shown, reading, width)) is not self._page:
            self._page, self._top = page, (0, 0)
            self._followed = None if self.session.position else 0
        return page

    def _page_of(self, shown: Snapshot, reading: Reading, width: int) -> Page:
        notices = change_words(shown) + self.finding_words(shown) + self._notices(reading)
        wanted = (width, self.by_token, notices)
        if shown not in self._pages or self._pages[shown][0] != wanted:
            held = [self.session.shown, *self.session.ahead()]
            self._pages = {each: page for each, page in self._pages.items() if each in held}
            self._pages[shown] = wanted, self._new_page(shown, reading, notices, width)
        return self._pages[shown][1]

    def _new_page(self, shown: Snapshot, reading: Reading, notices: list[Word], width: int) -> Page:
        if self.by_token:
            return TokenPage(reading, notices, width)
        masked = shown.changes.masked if shown.changes else frozenset()
        return TextPage(reading, shown.passages, notices, width, masked)

    def prepare(self, snapshot: Snapshot) -> None:
        if snapshot.reading is not None and self._page is not None:
            self._page_of(snapshot, snapshot.reading, self._page.width).rows(0)

    def _notices(self, reading: Reading) -> list[Word]:
        notices = [Word(f"✖ {problem}", "error") for problem in reading.problems]
        if reading.convention.task is Task.UNKNOWN:
            from batchlens.core.reading import raw_text

            collator = self.session.dataset and self.session.dataset.collator
            said = raw_text.notice(reading) or NO_TOKENS
            flip = collator and not self.session.wanted.collated
            notices += [Word(said, "warning")] * (said != NO_TOKENS or not flip)
            if flip:
                notices.append(Word(f"Press {self.keys['collate']} to see it collated.", "warning"))
        elif reading.tokenizer is None and reading.tracks:
            status = self.session.tokenizer_status or "No tokenizer, so these are ids."
            hint = f"Press {self.keys['tokenizer']} to choose one, or pass --tokenizer."
            notices.append(Word(f"{status} {hint}", "warning"))
        if reading.label_text is not None:
            notices.append(Word(f"label: {reading.label_text}", "label"))
        return notices

    def _line(self, row: Row, cursor: int | None) -> Line:
        spans = [("▌ " if row.trained else "  ", "share")]
        if self.by_token:
            current = cursor in row.positions
            return Line(spans + [word[:2] for word in row.words], "row" if current else None)
        return Line(spans + [(t, "cursor" if at == cursor else role) for t, role, at in row.words])

    def _place_of(self, page: Page, position: int) -> _Place:
        block, drawn = page.block_of(position), self._drawn_position(page, position)
        rows = page.rows(block)
        return block, next((n for n, row in enumerate(rows) if drawn in row.positions), 0)

    def _drawn_position(self, page: Page, position: int) -> int | None:
        """The token that stands for a position on screen, which may be folded or half a sign."""
        if self.by_token or not page.reading.length or self.session.shown is None:
            return position
        track, within = page.reading.locate(position)
        passage = self.session.shown.passages[track]
        start = int(passage.shown[passage.place_of(within)]) + page.reading.offsets[track]
        drawn = [at for row in page.rows(page.block_of(position)) for at in row.positions]
        return next((at for at in drawn if at >= start), drawn[-1] if drawn else None)

    def _reveal(self, page: Page, place: _Place) -> None:
        lowest = _moved(page, place, 1 - self._height)
        # The first row of all brings the titles and notices above it along.
        before = list(islice(_walk(page, place, -1), 1, self._height))
        if not any(page.rows(block)[row].positions for block, row in before):
            place = before[-1] if before else place
        self._top = max(min(self._top, place), lowest)

    def action_step(self, lines: int) -> None:
        if (page := self._page) is None:
            return
        here = self._place_of(page, self.session.position)
        column = _column_of(page.rows(here[0])[here[1]], self.session.position)
        # One token may fill several rows, and a title has none: go on until the cursor moves.
        drawn = self._drawn_position(page, self.session.position)
        for block, row in _walk(page, _moved(page, here, lines), 1 if lines > 0 else -1):
            target = _position_at(page.rows(block)[row], column)
            if target is not None and target != drawn:
                self.session.move_cursor(target)
                return
        if page.reading.length and abs(lines) > 1:
            self.action_edge(lines)
        self.wheel(lines)
        self.redraw()

    def action_token(self, step: int) -> None:
        reading, shown = self.session.reading, self.session.shown
        if reading is None or shown is None or not reading.length:
            return
        position = self.session.position + step
        if not self.by_token and 0 <= position < reading.length:  # A fold is one step.
            track, within = reading.locate(position)
            passage = shown.passages[track]
            place = passage.place_of(within)
            place += step > 0 and passage.shown[place] < within
            within = passage.shown[place] if place < len(passage) else len(reading.tracks[track])
            position = reading.offsets[track] + int(within)
        self.session.move_cursor(position)

    def action_edge(self, direction: int) -> None:
        self._followed = None
        self.session.move_cursor(self._page.reading.length if self._page and direction > 0 else 0)

    def wheel(self, lines: int) -> None:
        if (page := self._page) is not None:
            end = page.blocks - 1
            lowest = _moved(page, (end, len(page.rows(end)) - 1), 1 - self._height)
            self._top = min(_moved(page, self._top, lines), lowest)

    def jump(self, share: float) -> None:
        self.session.move_cursor(round(share * self._page.reading.length) if self._page else 0)

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        if self._page is not None and self._rows:
            row = self._rows[max(min(y - bool(self._page.heading), len(self._rows) - 1), 0)]
            if (position := _position_at(row, x - _GUTTER)) is not None:
                self.session.move_cursor(position)

    def copy_text(self) -> str:
        if (reading := self.session.reading) is None:
            return ""
        if reading.tokenizer is None:
            return "\n".join(str(track.stored.tolist()) for track in reading.tracks)
        texts = Digest(reading, self.session.request.skip_special).decoded()
        if len(reading.tracks) == 1:
            return texts["input"] or texts["target"] or ""
        return "\n\n".join(filter(None, texts.values()))


def _walk(page: Page, start: _Place, direction: int) -> Iterator[_Place]:
    """The places from `start` on, to the page's end or back to its top."""
    for block in range(start[0], page.blocks if direction > 0 else -1, direction):
        rows = range(len(page.rows(block)))
        if block == start[0]:
            rows = rows[start[1] :] if direction > 0 else rows[: start[1] + 1]
        yield from ((block, row) for row in rows[::direction])


def _moved(page: Page, start: _Place, rows: int) -> _Place:
    return list(islice(_walk(page, start, 1 if rows > 0 else -1), abs(rows) + 1))[-1]


def _share(page: Page, place: _Place) -> float:
    return (place[0] + place[1] / len(page.rows(place[0]))) / page.blocks


def _column_of(row: Row, position: int) -> int:
    return sum(cell_len(word.text) for word in row.words if 0 <= word.position < position)


def _position_at(row: Row, column: int) -> int | None:
    for word in row.words:
        column -= cell_len(word.text)
        if column < 0 and word.position >= 0:
            return word.position
    return row.positions[-1] if row.positions else None


def _summary(reading: Reading) -> list[Span]:
    spans: list[Span] = []
    if reading.tracks:
        spans.append((f" · {counted(reading.tokens, 'token')}", "muted"))
    padded = sum(int((track.trained & track.padding).sum()) for track in reading.tracks)
    if reading.trained is not None:
        real = reading.trained - padded  # Else more could be trained than there are tokens.
        spans += [(", ", "muted"), (f"{real:,} trained", "share" if real else "error")]
    if padded:
        spans.append((f" + {padded:,} padding", "error"))
    return spans


def _token_status(reading: Reading, position: int) -> list[Span]:
    number, place = reading.locate(position)
    track = reading.tracks[number]
    token = int(track.ids[place])
    facts = [f"{track.name if len(reading.tracks) > 1 else 'position'} {place}", f"id {token}"]
    if reading.tokenizer is not None and (piece := reading.tokenizer.piece(token)):
        facts.append(piece)
    if (losses := token_losses(reading, track)) is not None and losses[place]:
        facts.append(f"loss {losses[place]:.3g}")
    facts += ["padding"] if track.padding[place] else []
    if track.weights is None:
        return [(" · ".join(facts), "muted")]
    weight = track.weights[place]
    verdict = "not trained" if not weight else "trained" if weight == 1 else f"weight {weight:.6g}"
    return [(" · ".join([*facts, ""]), "muted"), (verdict, "share" if weight else "text")]
