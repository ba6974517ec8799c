"""The list of samples. Only the rows in view are ever read."""

from __future__ import annotations

from collections.abc import Container

from textual import events

from batchlens.core.digest import PROFILE_CELLS, Row
from batchlens.core.indices import format_indices
from batchlens.core.printable import percent
from batchlens.tui.canvas import Line, Span, padded
from batchlens.tui.navigator import END
from batchlens.tui.panes.pane import Body, Pane, message, scrolled
from batchlens.tui.session import Session

_PROFILE_FROM_CELLS = 44
_LABEL_CELLS = 8


class SamplesPane(Pane):
    TITLE = "Samples"

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session = session
        self._top = 0
        self._followed: object = None

    def body(self, width: int, height: int) -> Body:
        session, rows = self.session, max(height - 1, 1)
        if (dataset := session.dataset) is None:
            return message("Not opened." if session.failure else "Opening…", "muted", width)
        if not (count := session.count):
            return message("This split is empty.", "warning", width, "s goes to the next one.")
        # The wheel may leave the cursor behind, until the cursor moves again.
        if self._followed != (followed := (session.index, dataset.split_name, rows)):
            self._top, self._followed = scrolled(self._top, session.index, rows), followed
        self._top = max(min(self._top, count - rows), 0)
        in_view = range(self._top, min(self._top + rows, count))
        session.need_rows(in_view)
        known = [row for index in in_view if (row := session.rows.get(index))]
        columns = _Columns(known, max(len(str(in_view[-1])), min(len(str(count - 1)), 4)), width)
        batch = session.selection or session.batch
        lines = [Line(columns.heading())]
        for index in in_view:
            spans = self._marks(index, batch) + columns.spans(index, session.rows.get(index))
            lines.append(Line(spans, "row" if index == session.index else None))
        return Body(lines, status=self._status(), extent=(self._top / count, in_view.stop / count))

    def _marks(self, index: int, batch: Container[int]) -> list[Span]:
        selected, current = index in self.session.selection, index == self.session.index
        return [
            ("✓" if selected else "•" if index in batch else " ", "key" if selected else "accent"),
            ("▸" if current else " ", "key"),
        ]

    def _status(self) -> list[Span]:
        session = self.session
        if session.sought is not None:
            goal = "the end" if session.sought.target == END else f"#{session.sought.target}"
            return [(f"counting up to {goal}…", "warning")]
        if session.selection:
            return [(f"✓ {len(session.selection):,} selected", "accent")]
        return [("• ", "accent"), (f"batch {format_indices(session.batch)}", "muted")]

    def action_step(self, lines: int) -> None:
        self.session.move_to(self.session.index + lines)

    def action_edge(self, direction: int) -> None:
        self.session.go_to(END if direction > 0 else 0, or_nearest=True)

    def wheel(self, lines: int) -> None:
        self._top += lines

    def jump(self, share: float) -> None:
        self.session.move_to(round(share * (self.session.count - 1)))

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        if y and (index := self._top + y - 1) < self.session.count:
            self.session.move_to(index)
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

    def heading(self) -> list[Span]:
        text = f"  {'#':>{self._index}} "
        text += f" {'len':>{self._length}} " if self._length else ""
        if self._share:
            text += " trained".ljust(PROFILE_CELLS + 7) if self._profile else "trained"
        return [(text + (" label" if self._label else ""), "muted")]

    def spans(self, index: int, row: Row | None) -> list[Span]:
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
        if row.broken:
            spans.append(("✖ ", "error"))
        return [*spans, (row.preview, "text")]
