"""The decoded input and target, with the loss mask drawn on them."""

from __future__ import annotations

import sys
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache
from textual import events

from batchlens.core.conventions.convention import NO_TOKENS, Task
from batchlens.core.printable import counted, shortened
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.lines import DOT, ScreenLine, Span, clipped
from batchlens.tui.layout.pages import PageRow, RowAddress, SamplePage, TextPage, TokenPage
from batchlens.tui.layout.scrolling import clamp
from batchlens.tui.layout.sound_strip import SoundStrip
from batchlens.tui.layout.wrap import Word
from batchlens.tui.panes.sample_pane import MainPane, collator_notices
from batchlens.tui.state.samples import Snapshot
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import PaneBody
from batchlens.views.shading import Shading, first_shading, shading_with_worst, shadings
from batchlens.views.speech_axis import SoundAxis
from batchlens.views.summary import SampleSummary
from batchlens.views.timeline import next_around, span_starts

if TYPE_CHECKING:
    from batchlens.tui.layout.picture_column import PictureColumn

_GUTTER = 2
_UNSHADED = "none"


class TextPane(MainPane):
    """It scrolls a page of running text, of tokens or of a word diff, below any sound strip."""

    BINDINGS = [
        *bind("<right> right", "token(1)", "Next token"),
        *bind("<left> left", "token(-1)", "Previous token"),
        *bind("next-span", "landmark(1)", "Next strongly shaded token, or next turn"),
        *bind("previous-span", "landmark(-1)", "Previous strongly shaded token, or turn"),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self.by_token = False
        self._shading_name: str | None = None
        """The user's choice, which holds for every sample that has such values."""
        self._sound: SoundStrip | None = None
        self._column: PictureColumn | None = None
        self._page: SamplePage | None = None
        self._pages: LRUCache[Snapshot, tuple[object, SamplePage]] = LRUCache(3)
        self._top: RowAddress = (0, 0)
        self._scrolled_to: int | None = None
        """The cursor as last brought into view. The wheel may leave it behind until it moves."""
        self._height = self._room = 1
        self._rows: list[PageRow] = []

    def body(self, width: int, height: int) -> PaneBody:
        if self.session.reading is None:
            self._page = self._sound = self._column = None
        return super().body(width, height)

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> PaneBody:
        self._column = None
        if not shown.pictures or self.by_token:
            return self._text_body(shown, reading, width, height)
        from batchlens.tui.layout.half_blocks import depth_of
        from batchlens.tui.layout.picture_column import PictureColumn

        self.rows_needed, position = sys.maxsize, self.navigator.position
        column = PictureColumn(shown.pictures, position, bool(reading.tracks), width, height)
        self._column, picture = column, shown.pictures[column.current]
        body = self._text_body(shown, reading, width - column.width, height)
        lines = column.beside(
            body.lines, depth_of(self.app.no_color, self.app.console.color_system)
        )
        origin = clipped(" · ".join((picture.source, *picture.facts)), width - 4)
        return body._replace(lines=lines, status=body.status or [(origin, "muted")])

    def _text_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> PaneBody:
        position = self.navigator.position
        cursor = position if self.shows_cursor and reading.length else None
        lines, subtitle, status = [], self.index_label(shown), self.loading_status(shown)
        if cursor is not None:
            status = status or _token_status(reading, cursor, self._shading_of(reading))
        self._sound = None if self.by_token else SoundStrip.fitting(shown.axis, width, height)
        if self._sound is not None:
            lines += self._sound.lines(cursor, coloured=not self.app.no_color)
            subtitle.append(self._sound.duration)
            status = status or [self._sound.status]
        subtitle += _token_counts(reading)
        self._room = height - len(lines)
        page = self._page_of(shown, reading, width - _GUTTER - 1)
        subtitle += page.subtitle
        status = status or list(page.legend)
        if page.heading:
            lines.append(self._line(PageRow(page.heading), None))
        footer = self._footer(reading, cursor, width)[: height > 2]
        self._height = max(height - len(lines) - len(footer), 1)
        self._reveal_cursor(page, position)
        in_view = list(islice(page.walk(self._top, 1), self._height))
        if len(reading.tracks) > 1 and not self.shows_cursor and self._top == (0, 0):
            self._rows = page.overview(self._height, f"⋯ press {self.keys['pane-2']} to read on")
        else:
            self._rows = list(map(page.row_at, in_view))
        drawn = None if cursor is None else page.drawn_position(cursor)
        lines += [self._line(row, drawn) for row in self._rows]
        if footer:
            lines = [*lines, *[ScreenLine()] * height][: height - 1] + footer
        block, row = in_view[-1]
        extent = page.fraction_at(*self._top), page.fraction_at(block, row + 1)
        return PaneBody(lines, subtitle, status, extent)

    def _footer(self, reading: Reading, cursor: int | None, width: int) -> list[ScreenLine]:
        scoring, shading, spans = self.session.scoring, self._shading_of(reading), []
        if scoring is not None and scoring.status:
            spans = [(scoring.status, "accent")]
        elif shading is not None and (reading.scores or not self.by_token):
            from batchlens.tui.layout.shading_line import shading_line

            hint = f"{self.keys['shading']} next" if len(shadings(reading)) > 1 else ""
            spans = shading_line(reading, shading, cursor, hint, width - _GUTTER - 1)
        return [ScreenLine([("  ", "text"), *spans])] if spans else []

    def _shading_of(self, reading: Reading) -> Shading | None:
        if self._shading_name == _UNSHADED:
            return None
        return shadings(reading).get(self._shading_name or "") or first_shading(reading)

    @property
    def can_shade(self) -> bool:
        return self.session.reading is not None and bool(shadings(self.session.reading))

    def next_shading(self) -> None:
        if (reading := self.session.reading) is not None:
            names, shown = [*shadings(reading), _UNSHADED], self._shading_of(reading)
            self._shading_name = names[names.index(shown.name) + 1 if shown else 0]
            self.redraw()

    def go_to_worst_token(self) -> None:
        if (reading := self.session.reading) is None:
            return
        shown = self._shading_of(reading)
        if (shading := shading_with_worst(reading, shown)) is None or shading.worst is None:
            self.session.notices.inform("All the tokens of this sample have the same values.")
            return
        if shading is not shown:
            self._shading_name = shading.name
        self.navigator.move_cursor(shading.worst)
        self.redraw()

    def lay_out(self, snapshot: Snapshot) -> None:
        """Wrap the start of the sample that may be shown next, which halves the time to draw it."""
        if snapshot.reading is not None and self._page is not None:
            self._page_of(snapshot, snapshot.reading, self._page.width).rows(0)

    def _page_of(self, shown: Snapshot, reading: Reading, width: int) -> SamplePage:
        notices = self._notices(shown, reading, width)
        shading = self._shading_of(reading)
        room = 0 if reading.tracks else self._room
        inputs = (room, width, self.by_token, notices, shading and shading.name)
        if (cached := self._pages.get(shown)) is not None and cached[0] == inputs:
            return cached[1]
        page: SamplePage
        if reading.convention.is_parity and self.session.dataset is not None:
            from batchlens.tui.layout.word_diff import DiffPage

            page = DiffPage(reading, self.session.dataset.source.origin, width)
        elif not reading.tracks:
            from batchlens.tui.layout.record_page import RecordPage

            page = RecordPage(reading, notices, width, self._room)
        elif self.by_token:
            page = TokenPage(reading, notices, width)
        else:
            masked = shown.changes.masked if shown.changes else frozenset()
            page = TextPage(reading, shown.passages, notices, width, masked, shading)
        self._pages[shown] = inputs, page
        return page

    def _notices(self, shown: Snapshot, reading: Reading, width: int) -> list[Word]:
        notices = collator_notices(shown)
        for finding in self.findings(shown):
            notices.append(Word(*finding.line(shown.index)))
            if finding.difference and finding.where[0].index == shown.index:
                from batchlens.checks.text import difference_lines

                lines = difference_lines(finding.difference, width)
                notices += [Word("".join(text for text, _ in line), "type") for line in lines]
        notices += [Word(f"✖ {problem}", "error") for problem in reading.problems]
        notices += [
            Word(f"! {p.source}: {p.problem}", "warning") for p in shown.pictures if p.problem
        ]
        if reading.convention.task is Task.UNKNOWN:
            from batchlens.core.reading import raw_text

            dataset = self.session.dataset
            can_collate = dataset and dataset.collator and not self.navigator.wanted.collated
            if notice := raw_text.notice(reading):
                notices.append(Word(notice, "warning"))
            elif not (can_collate or shown.pictures or isinstance(shown.axis, SoundAxis)):
                notices.append(Word(NO_TOKENS, "warning"))
            if can_collate:
                notices.append(Word(f"Press {self.keys['collate']} to see it collated.", "warning"))
        elif reading.tokenizer is None and reading.tracks:
            status = self.session.tokenizer_loader.status or "No tokenizer, so these are ids."
            hint = f"Press {self.keys['tokenizer']} to choose one, or pass --tokenizer."
            notices.append(Word(f"{status} {hint}", "warning"))
        if shown.score_notice:
            notices.append(Word(shown.score_notice, "warning"))
        if reading.convention.doubts:
            hint = f"Two readings fit this data. Press {self.keys['explain']} to see both."
            notices.append(Word(hint, "warning"))
        if reading.label_text is not None:
            notices.append(Word(f"label: {reading.label_text}", "label"))
        if reading.convention.has_answer_spans:
            from batchlens.views.spans import answer_text

            if answer := answer_text(reading):
                notices.append(Word(f"answer: {shortened(answer, 2 * width)}", "label"))
        return notices

    def _line(self, row: PageRow, cursor: int | None) -> ScreenLine:
        spans = [("▌ " if row.trained else "  ", "share")]
        if self.by_token:
            spans += [(text, role) for text, role, _ in row.words]
            return ScreenLine(spans, "row" if cursor in row.positions else None)
        spans += [(text, "cursor" if at == cursor else role) for text, role, at in row.words]
        return ScreenLine(spans)

    def _reveal_cursor(self, page: SamplePage, position: int) -> None:
        if (old := self._page) is not page:
            self._page = page
            if old is None or not page.has_rows_of(old):
                self._top, self._scrolled_to = (0, 0), 0
        if position == self._scrolled_to:
            return
        address = page.address_of(position)
        lowest_top = page.moved(address, 1 - self._height)
        if lowest_top > page.moved(self._top, 1):  # After a jump, some of what follows shows too.
            lowest_top = page.moved(page.moved(address, self._height // 3), 1 - self._height)
        # At the first row of tokens, the titles and notices above it come into view too.
        above = list(islice(page.walk(address, -1), 1, self._height))
        if above and not any(page.row_at(each).positions for each in above):
            address = above[-1]
        self._top, self._scrolled_to = max(min(self._top, address), lowest_top), position

    def action_step(self, lines: int) -> None:
        if (page := self._page) is None:
            return
        position = self.navigator.position
        here, drawn = page.address_of(position), page.drawn_position(position)
        column = page.row_at(here).column_of(position)
        # One token may fill several rows, and a title has none: go on until the cursor moves.
        for address in page.walk(page.moved(here, lines), 1 if lines > 0 else -1):
            target = page.row_at(address).position_at(column)
            if target is not None and target != drawn:
                self.navigator.move_cursor(target)
                return
        if page.reading.length and abs(lines) > 1:
            self.action_edge(lines)
        self.wheel(lines)
        self.redraw()

    def action_token(self, step: int) -> None:
        reading, shown = self.session.reading, self.session.shown
        if reading is None or shown is None or not reading.length:
            return
        position = self.navigator.position + step
        if not self.by_token and 0 <= position < reading.length:  # Folded padding is one step.
            track, within = reading.locate(position)
            passage = shown.passages[track]
            place = passage.place_of(within)
            if step > 0 and passage.shown[place] < within:
                place += 1
            within = passage.shown[place] if place < len(passage) else len(reading.tracks[track])
            position = reading.offsets[track] + int(within)
        self.navigator.move_cursor(position)

    def action_landmark(self, step: int) -> None:
        if (shown := self.session.shown) is None or shown.reading is None:
            return
        shading = self._shading_of(shown.reading)
        positions = NO_OFFSETS if shading is None else shading.landmarks
        if not len(positions) and shown.axis is not None:
            positions = span_starts(shown.axis.lanes)
        if len(positions):
            self.navigator.move_cursor(next_around(positions, self.navigator.position, step))

    def action_edge(self, direction: int) -> None:
        self._scrolled_to = None
        self.navigator.move_cursor(self._page.reading.length if self._page and direction > 0 else 0)

    def wheel(self, lines: int) -> None:
        if (page := self._page) is not None:
            end = page.blocks - 1
            lowest_top = page.moved((end, len(page.rows(end)) - 1), 1 - self._height)
            self._top = min(page.moved(self._top, lines), lowest_top)

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        if self._column is not None:
            if (picture := self._column.picture_under(x, y)) is not None:
                if picture.tokens:
                    self.navigator.move_cursor(picture.placeholders.start)
                return
            x -= self._column.width
        y -= self._sound.height if self._sound else 0
        if self._sound and y < 0:
            self.navigator.move_cursor(self._sound.position_at(x))
        elif self._page is not None and self._rows:
            row = self._rows[clamp(y - bool(self._page.heading), 0, len(self._rows) - 1)]
            if (position := row.position_at(x - _GUTTER)) is not None:
                self.navigator.move_cursor(position)

    def copy_text(self) -> str:
        if (reading := self.session.reading) is None:
            return ""
        if reading.convention.is_parity:
            from batchlens.tui.layout.word_diff import transcripts

            return transcripts(reading)
        if reading.tokenizer is None:
            return "\n".join(str(track.stored.tolist()) for track in reading.tracks)
        texts = SampleSummary(reading, self.session.request.skip_special).decoded()
        if len(reading.tracks) == 1:
            return texts["input"] or texts["target"] or ""
        return "\n\n".join(filter(None, texts.values()))


def _token_counts(reading: Reading) -> list[Span]:
    spans: list[Span] = []
    if (target := reading.target) is not None:
        spans.append((f" · {counted(reading.tracks[0].tokens, 'token')} in, ", "muted"))
        spans.append((f"{target.tokens:,} out", "share" if target.tokens else "error"))
    elif reading.tracks:
        spans.append((f" · {counted(reading.tokens, 'token')}", "muted"))
    padding = sum(int((track.trained & track.padding).sum()) for track in reading.tracks)
    if reading.trained is not None:
        real = reading.trained - padding  # Else more could be trained than there are tokens.
        if target is None or real != target.tokens:
            spans += [(", ", "muted"), (f"{real:,} trained", "share" if real else "error")]
    if padding:
        spans.append((f" + {padding:,} padding", "error"))
    return spans


def _token_status(reading: Reading, position: int, shading: Shading | None) -> list[Span]:
    number, place = reading.locate(position)
    track = reading.tracks[number]
    token = int(track.ids[place])
    facts = [f"{track.name if len(reading.tracks) > 1 else 'position'} {place}", f"id {token}"]
    if reading.tokenizer is not None and (piece := reading.tokenizer.piece(token)):
        facts.append(piece)
    if shading is not None and not np.isnan(value := shading.values[position]):
        facts.append(f"{shading.scale.title} {value:.3g}")
    if track.padding[place]:
        facts.append("padding")
    if track.weights is None:
        return [(" · ".join(facts), "muted")]
    weight = track.weights[place]
    verdict = "not trained" if not weight else "trained" if weight == 1 else f"weight {weight:.6g}"
    return [(" · ".join(facts), "muted"), DOT, (verdict, "share" if weight else "text")]
