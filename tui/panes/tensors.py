"""One line a field, for the sample or for the whole batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len
from textual import events

from batchlens.core.errors import BatchlensError
from batchlens.core.indices import format_indices
from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.lines import ScreenLine, joined, list_line, note_span, padded
from batchlens.tui.layout.scrolling import extent_of
from batchlens.tui.panes.sample_pane import SamplePane
from batchlens.tui.state.samples import Snapshot
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import ListPane, PaneBody, message
from batchlens.views.tensor_stats import FieldGroup, FieldStats, grouped

_SHORT_DTYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}
_FULL_DTYPES_FROM_CELLS = 70


class TensorsPane(SamplePane, ListPane):
    TITLE = "Tensors"
    BINDINGS = [
        *bind("<enter>", "open", "Open the values, or the group", "Open"),
        *bind("scope", "scope", "This sample, or the whole batch", "Sample/batch"),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._whole_batch = False
        self._stats: Sequence[FieldStats] = ()
        self._rows: list[FieldStats | FieldGroup] = []
        self._groups: tuple[object, list[FieldStats | FieldGroup]] = (None, [])
        self._expanded: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._rows)

    @property
    def rows_wanted(self) -> int:
        return len(self._grouped(self.session.shown.stats)) if self.session.shown else 0

    @property
    def _scope(self) -> str:
        if self._whole_batch:
            return f"batch {format_indices(self.navigator.batch)}"
        return f"#{self.session.shown.index}" if self.session.shown else ""

    def _grouped(self, stats: Sequence[FieldStats]) -> list[FieldStats | FieldGroup]:
        if self._groups[0] is not stats:
            self._groups = stats, grouped(stats)
        return self._groups[1]

    def draw_inputs(self) -> object:
        return None if self._whole_batch else self.sample_inputs()

    def body(self, width: int, height: int) -> PaneBody:
        self._stats, self._rows = (), []
        return super().body(width, height)

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> PaneBody:
        stats: Sequence[FieldStats] | BatchlensError | None = shown.stats
        if self._whole_batch:
            navigator = self.navigator
            stats = self.session.cache.batch_stats(navigator.batch, navigator.wanted.collated)
        if isinstance(stats, BatchlensError):
            hint = f"{self.keys['scope']} goes back to the sample."
            return message(f"✖ {stats.cause}", "error", width, hint)
        if not stats:
            return message("Reading the batch…" if stats is None else "No fields.", "muted", width)
        self._stats, rows = stats, self._rows
        for entry in self._grouped(stats):
            rows.append(entry)
            if isinstance(entry, FieldGroup) and entry.name in self._expanded:
                rows += entry.fields
        in_view, subtitle, status = self.in_view(height), [(self._scope, "text")], []
        suspect = sum(field.is_suspect for field in stats)
        if (zero := sum(field.all_zero for field in stats)) > 1:
            subtitle.append((f" · {zero} of {len(stats)} all zero", "muted"))
        if suspect and any(field.event_field for field in stats):
            subtitle.append((f" · {suspect} suspect", "warning"))
        if self.active and isinstance(current := rows[self.row], FieldStats) and current.role:
            status.append((f"role: {current.role.value}", "muted"))
        extent = extent_of(in_view, len(rows))
        return PaneBody(self._table(in_view, width), subtitle, status, extent)

    def _table(self, in_view: range, width: int) -> list[ScreenLine]:
        narrow = width < _FULL_DTYPES_FROM_CELLS
        cells = [self._name_and_type(row, narrow) for row in self._rows]
        widths = [min(max(cell_len(row[n]) for row in cells), width // 3) for n in (0, 1)]
        gap, lines = " " if narrow else "  ", []
        for number in in_view:
            row = self._rows[number]
            name, kind = (_cell(cells[number][n], widths[n]) + gap for n in (0, 1))
            role = "heading"
            if isinstance(row, FieldStats):
                role = "warning" if row.is_suspect else "text"
            notes = joined(map(note_span, row.notes), (" · ", "border"))
            current = self.active and number == self.row
            lines.append(list_line([(name, role), (kind, "type"), *notes], current))
        return lines

    def _name_and_type(self, row: FieldStats | FieldGroup, narrow: bool) -> tuple[str, str]:
        if isinstance(row, FieldGroup):
            sign = "−" if row.name in self._expanded else "+"
            return f"{sign} {row.name}", f"{len(row.fields)} fields"
        return row.path, _short_dtype(row.kind) if narrow else row.kind

    def action_scope(self) -> None:
        self._whole_batch = not self._whole_batch
        self.redraw()

    def action_open(self) -> None:
        from batchlens.tui.panes.values import ValuesScreen, values_pane

        if not self._rows or (reading := self.session.reading) is None:
            return
        if isinstance(row := self._rows[self.row], FieldGroup):
            self._expanded ^= {row.name}
            self._top = self.row
            self.redraw()
            return
        per_token = isinstance(row.value, np.ndarray) and row.value.shape[:1] == (reading.length,)
        start = self.navigator.position if per_token and not self._whole_batch else 0
        self.app.push_screen(ValuesScreen(values_pane(row, self._scope, start)))

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        self.action_step(self._top + y - self.row)

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            self.action_open()

    def copy_text(self) -> str:
        lines = []
        for s in self._stats:
            lines.append(f"{s.path}  {s.kind}  {' · '.join(note.text for note in s.notes)}")
            lines += ["  " + " · ".join(note.text for note in notes) for notes in s.columns()]
        return "\n".join(lines)


def _short_dtype(kind: str) -> str:
    for long, short in _SHORT_DTYPES.items():
        if kind.removeprefix(long)[:1].isdigit():
            return short + kind.removeprefix(long)
    return kind


def _cell(name: str, width: int) -> str:
    """A long name loses its middle, since related fields differ at one end of their names."""
    if len(name) > width and (tail := width // 3):
        name = f"{name[: width - tail - 1]}…{name[-tail:]}"
    return padded(name, width)
