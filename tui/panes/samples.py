"""The list of samples. Only the rows in view are ever read."""

from __future__ import annotations

from collections.abc import Container, Sequence

from textual import events

from batchlens.core.indices import format_indices
from batchlens.core.printable import percent
from batchlens.tui.state.navigator import END
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.canvas import Line, Span, padded
from batchlens.tui.widgets.pane import Body, Pane, message, scrolled
from batchlens.views.summary import PROFILE_CELLS, Row

_PROFILE_FROM_CELLS = 44
_LABEL_CELLS = 8
_SCORE_CELLS = 6
_NEAR_ROWS = 2


class SamplesPane(Pane):
    TITLE = "Samples"

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session = session
        self._top = 0
        self._followed: object = None
        self._in_view: Sequence[int] = ()

    def body(self, width: int, height: int) -> Body:
        session, rows = self.session, max(height - 1, 1)
        if (dataset := session.dataset) is None:
            return message("Not opened." if session.failure else "Opening…", "muted", width)
        if not (count := session.count):
            hint = f"{self.keys['split']} goes to the next one."
            return message("This split is empty.", "warning", width, hint)
        if (matches := session.matches) is not None:
            count, current = len(matches.items), matches.rows.get(session.index, self._top)
        else:
            current = session.index
        # The wheel may leave the cursor behind, until the cursor moves again.
        if self._followed != (followed := (current, dataset.split_name, rows, matches)):
            self._top, self._followed = scrolled(self._top, current, rows), followed
        self._top = max(min(self._top, count - rows), 0)
        self._in_view = in_view = range(self._top, min(self._top + rows, count))
        if matches is not None:
            self._in_view = [m.place.index for m in matches.items[in_view.start : in_view.stop]]
        near = (*range(in_view.stop, count)[:_NEAR_ROWS], *range(in_view.start)[-_NEAR_ROWS:])
        # The user's code and a server are asked only for what is viewed.
        session.need_rows(self._in_view, near if dataset.split.is_stored and not matches else ())
        if session.triage is not None:
            session.triage.need_marks(self._in_view)
        known = [row for index in self._in_view if (row := session.rows.get(index))]
        digits = len(str(max(self._in_view, default=0))), min(len(str(session.count - 1)), 4)
        columns, batch = _Columns(known, max(digits), width), session.selection or session.batch
        scores = matches.scores if matches else {}
        lines = [Line(columns.heading(matches.ranked_by if matches else ""))]
        signs = session.triage.marks(self._in_view) if session.triage else {}
        for index in self._in_view:
            spans = self._marks(index, batch)
            spans += columns.spans(index, session.rows.get(index), signs.get(index))
            if index in scores:
                spans.insert(3, (f"{scores[index][0]:>{_SCORE_CELLS}} ", scores[index][1]))
            lines.append(Line(spans, "row" if index == session.index else None))
        detail = [] if matches is None else [(matches.title, "accent")]
        extent = (self._top / count, in_view.stop / count) if count else (0, 1)
        return Body(lines, detail, self._status(), extent)

    def _marks(self, index: int, batch: Container[int]) -> list[Span]:
        selected, current = index in self.session.selection, index == self.session.index
        return [
            ("✓" if selected else "•" if index in batch else " ", "key" if selected else "accent"),
            ("▸" if current else " ", "key"),
        ]

    def _status(self) -> list[Span]:
        session = self.session
        if session.count_failure is not None:
            return [(f"✖ {self.keys['reload']} counts on. {session.count_failure.cause}", "error")]
        if session.sought is not None:
            goal = "the end" if session.sought.target == END else f"#{session.sought.target}"
            return [(f"counting up to {goal}…", "warning")]
        if session.selection:
            return [(f"✓ {len(session.selection):,} selected", "accent")]
        if (matches := session.matches) is not None:
            row, count = matches.rows.get(session.index), len(matches.items)
            place = f"{count:,} found" if row is None else f"{row + 1:,}/{count:,}"
            said = matches.status or matches.order or "esc: all"
            return [(f"{place} ", "accent"), (said, "warning" if matches.status else "muted")]
        return [("• ", "accent"), (f"batch {format_indices(session.batch)}", "muted")]

    def action_step(self, lines: int) -> None:
        self.session.step(lines)

    def action_edge(self, direction: int) -> None:
        if self.session.matches is not None:
            self.session.move_to_match(END if direction > 0 else 0)
        else:
            self.session.go_to(END if direction > 0 else 0, or_nearest=True)

    def wheel(self, lines: int) -> None:
        self._top += lines

    def jump(self, share: float) -> None:
        matches = self.session.matches
        self._move_to_row(
            round(share * ((len(matches.items) if matches else self.session.count) - 1))
        )

    def _move_to_row(self, row: int) -> None:
        if self.session.matches is not None:
            self.session.move_to_match(row)
        else:
            self.session.move_to(row)

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        if 0 < y <= len(self._in_view):
            index = self._in_view[y - 1]
            self._move_to_row(self._top + y - 1)
            if x < 2 or event.ctrl:
                self.session.toggle_selected(index)


def _profile_cell(share: float) -> Span:
    return ("━", "share") if share >= 0.5 else ("─", "share") if share else ("─", "border")


class _Columns:
    """A column that no row in view has anything for gives its room to the preview."""

    def __init__(self, rows: list[Row], index_cells: int, width: int) -> None:
        self._index = index_cells
        lengths = [len(str(row.length)) for row in rows if row.length is not None]
        self._length = max([3, *lengths]) if lengths else 0
        self._label = any(row.label is not None for row in rows)
        self._share = any(row.share is not None for row in rows) and not self._label
        self._profile = self._share and width >= _PROFILE_FROM_CELLS

    def heading(self, score: str) -> list[Span]:
        text = f"  {'#':>{self._index}} "
        text += f"{score:>{_SCORE_CELLS}} " if score else ""
        text += f" {'len':>{self._length}} " if self._length else ""
        if self._share:
            text += " trained".ljust(PROFILE_CELLS + 7) if self._profile else "trained"
        return [(text + (" label" if self._label else ""), "muted")]

    def spans(self, index: int, row: Row | None, sign: Span | None) -> list[Span]:
        spans = [(f"{index:>{self._index}} ", "text")]
        if row is None:
            return spans
        if self._length:
            spans.append((f" {'' if row.length is None else row.length:>{self._length}} ", "muted"))
        if self._share:
            share = "" if row.share is None else percent(row.share)
            spans.append((f"{share:>4} ", "error" if row.broken else "share"))
        if self._profile:
            spans += map(_profile_cell, row.profile)
            spans.append((" " * (PROFILE_CELLS - len(row.profile) + 1), "text"))
        if self._label:
            spans.append((f" {padded(row.label or '', _LABEL_CELLS)} ", "share"))
        spans.append((" " * self._profile, "text"))
        if sign := ("✖", "error") if row.broken else sign:
            spans.append((f"{sign[0]} ", sign[1]))
        return [*spans, (row.preview, "text")]
