"""The list of samples. Only the rows in view are ever read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from textual import events

from batchlens.core.indices import format_indices
from batchlens.core.printable import percent
from batchlens.tui.layout.lines import ScreenLine, Span, padded
from batchlens.tui.layout.scrolling import clamp, extent_of, scrolled
from batchlens.tui.state.reader import END
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.pane import Pane, PaneBody, message
from batchlens.views.summary import PROFILE_CELLS, ListEntry

_PROFILE_FROM_CELLS = 44
_LABEL_CELLS = 8
_SCORE_CELLS = 6
_PREFETCHED_ROWS = 2


class SamplesPane(Pane):
    TITLE = "Samples"

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session, self.navigator = session, session.navigator
        self._top = 0
        self._scrolled_to: object = None
        self._indices: Sequence[int] = ()
        """Of the samples in view."""

    @property
    def _count(self) -> int:
        matches = self.navigator.matches
        return self.session.reader.count if matches is None else len(matches.items)

    def body(self, width: int, height: int) -> PaneBody:
        session, navigator, matches = self.session, self.navigator, self.navigator.matches
        if (dataset := session.dataset) is None:
            return message("Nothing is open." if session.failure else "Opening…", "muted", width)
        if not session.reader.count:
            hint = f"{self.keys['split']} goes to the next one."
            return message("This split is empty.", "warning", width, hint)
        count, height = self._count, max(height - 1, 1)
        current = matches.rows.get(navigator.index, self._top) if matches else navigator.index
        # The wheel may leave the cursor behind, until the cursor moves again.
        if self._scrolled_to != (cursor := (current, dataset.split_name, height, matches)):
            self._top, self._scrolled_to = scrolled(self._top, current, height, count).start, cursor
        self._top = clamp(self._top, 0, count - height)
        self._indices = in_view = range(self._top, min(self._top + height, count))
        near: Sequence[int] = ()
        if matches is not None:
            self._indices = [matches.items[row].place.index for row in in_view]
        elif dataset.split.is_stored:  # The user's code and a server are asked only what is viewed.
            after, before = range(in_view.stop, count), range(in_view.start)
            near = (*after[:_PREFETCHED_ROWS], *before[-_PREFETCHED_ROWS:])
        session.cache.load_rows(self._indices, near)
        subtitle = [(matches.title, "accent")] if matches else []
        lines = self._lines_in_view(width)
        return PaneBody(lines, subtitle, self._status(), extent_of(in_view, count))

    def _lines_in_view(self, width: int) -> list[ScreenLine]:
        session, navigator = self.session, self.navigator
        signs = {}
        if session.triage is not None:
            session.triage.samples.check_rows(self._indices)
            signs = session.triage.samples.row_signs(self._indices, session.shown)
        rows = {index: session.cache.rows.get(index) for index in self._indices}
        digits = max(len(str(max(rows, default=0))), min(len(str(session.reader.count - 1)), 4))
        columns = _ListColumns(list(filter(None, rows.values())), digits, width)
        score_heading, scores = self._scores()
        lines = [ScreenLine(columns.heading(score_heading))]
        batch = navigator.selection or navigator.batch
        for index, row in rows.items():
            current, mark = index == navigator.index, ("•" if index in batch else " ", "accent")
            spans = [("✓", "key") if index in navigator.selection else mark]
            spans += [("▸" if current else " ", "key"), (f"{index:>{digits}} ", "text")]
            if score_heading:
                score, role = scores.get(index, ("", "text"))
                spans.append((f"{score:>{_SCORE_CELLS}} ", role))
            if row is not None:
                spans += columns.spans(row, signs.get(index))
            lines.append(ScreenLine(spans, "row" if current else None))
        return lines

    def _scores(self) -> tuple[str, Mapping[int, Span]]:
        """The heading of the column of scores, and its cells by index."""
        matches, scoring = self.navigator.matches, self.session.scoring
        if matches is not None and matches.score_heading:
            return matches.score_heading, matches.scores
        if scoring is None or not scoring.has_losses:
            return "", {}
        losses = zip(self._indices, map(scoring.loss_of, self._indices), strict=True)
        return "loss", {i: (f"{loss:.2f}", "type") for i, loss in losses if loss is not None}

    def _status(self) -> list[Span]:
        navigator = self.navigator
        if (failure := navigator.counter.failure) is not None:
            return [(f"✖ {self.keys['reload']} resumes counting. {failure.cause}", "error")]
        if (move := navigator.pending_move) is not None:
            target = "the end" if move.target == END else f"#{move.target}"
            return [(f"counting up to {target}…", "warning")]
        if navigator.selection:
            return [(f"✓ {len(navigator.selection):,} selected", "accent")]
        if (matches := navigator.matches) is not None:
            row, count = matches.rows.get(navigator.index), len(matches.items)
            place = f"{count:,} found" if row is None else f"{row + 1:,}/{count:,}"
            note = matches.status or matches.order_label or "esc shows all"
            return [(f"{place} ", "accent"), (note, "warning" if matches.status else "muted")]
        return [("• ", "accent"), (f"batch {format_indices(navigator.batch)}", "muted")]

    def action_step(self, lines: int) -> None:
        self.navigator.step(lines)

    def action_edge(self, direction: int) -> None:
        if self.navigator.matches is not None:
            self.navigator.move_to_match(END if direction > 0 else 0)
        else:
            self.navigator.go_to(END if direction > 0 else 0, or_nearest=True)

    def wheel(self, lines: int) -> None:
        self._top += lines

    def click_scroll_bar(self, fraction: float) -> None:
        self._move_to_row(round(fraction * (self._count - 1)))

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        if 0 < y <= len(self._indices):
            self._move_to_row(self._top + y - 1)
            if x < 2 or event.ctrl:
                self.navigator.toggle_selected(self._indices[y - 1])

    def _move_to_row(self, row: int) -> None:
        if self.navigator.matches is not None:
            self.navigator.move_to_match(row)
        else:
            self.navigator.move_to(row)


def _profile_cell(share: float) -> Span:
    return "━" if share >= 0.5 else "─", "share" if share else "border"


def _tells_share(row: ListEntry) -> bool:
    """A seq2seq target is trained whole, unless a loss mask says otherwise."""
    if row.share is None:
        return False
    return row.target_length is None or (row.target_length > 0 and row.share < 1)


def _cells_for(lengths: Iterable[int | None]) -> int:
    return max((max(len(str(length)), 3) for length in lengths if length is not None), default=0)


class _ListColumns:
    """A column that is empty for every row in view gives its room to the preview."""

    def __init__(self, rows: list[ListEntry], index_cells: int, width: int) -> None:
        self._index_cells = index_cells
        self._length_cells = _cells_for(row.length for row in rows)
        self._target_cells = _cells_for(row.target_length for row in rows)
        self._has_errors = any(row.errors is not None for row in rows)
        self._has_label = any(row.label is not None for row in rows)
        self._has_share = any(map(_tells_share, rows)) and not self._has_label
        self._has_profile = self._has_share and width >= _PROFILE_FROM_CELLS

    def heading(self, score: str) -> list[Span]:
        text = f"  {'#':>{self._index_cells}} "
        text += f"{score:>{_SCORE_CELLS}} " if score else ""
        if self._target_cells:
            text += f" {'in':>{self._length_cells}} {'out':>{self._target_cells}} "
        elif self._length_cells:
            text += f" {'len':>{self._length_cells}} "
        if self._has_errors:
            text += "errors "
        if self._has_share:
            text += " trained" if self._has_profile else "trained"
        return [(f"{text} label" if self._has_label else text, "muted")]

    def spans(self, row: ListEntry, sign: Span | None) -> list[Span]:
        spans = []
        if self._length_cells:
            length = "" if row.length is None else row.length
            spans.append((f" {length:>{self._length_cells}} ", "muted"))
        if self._target_cells:
            length = "" if row.target_length is None else row.target_length
            spans.append((f"{length:>{self._target_cells}} ", "error" if row.broken else "share"))
        if self._has_errors:
            errors = "→".join(map(str, row.errors or ()))
            spans.append((f"{errors:>6} ", "error" if row.broken else "share"))
        if self._has_share:
            share = "" if row.share is None else percent(row.share)
            spans.append((f"{share:>4} ", "error" if row.broken else "share"))
        if self._has_profile:
            spans += map(_profile_cell, row.profile)
            spans.append((" " * (PROFILE_CELLS - len(row.profile) + 2), "text"))
        if self._has_label:
            spans.append((f" {padded(row.label or '', _LABEL_CELLS)} ", "share"))
        if sign := ("✖", "error") if row.broken else sign:
            spans.append((f"{sign[0]} ", sign[1]))
        return [*spans, (row.preview, "text")]
