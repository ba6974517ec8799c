"""One line a field, for the sample or for the whole batch."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len
from textual import events
from textual.binding import Binding

from batchlens.core.errors import BatchlensError
from batchlens.core.indices import format_indices
from batchlens.core.reading.sample import Reading
from batchlens.tui.panes.sample_pane import SamplePane
from batchlens.tui.state.session import Session
from batchlens.tui.state.snapshot import Snapshot
from batchlens.tui.widgets.canvas import Line, Span, padded
from batchlens.tui.widgets.pane import Body, message, scrolled
from batchlens.views.field_groups import FieldGroup, grouped
from batchlens.views.tensor_stats import FieldStats

_SHORT_TYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}
_FULL_TYPES_FROM_CELLS = 70


class TensorsPane(SamplePane):
    TITLE = "Tensors"
    BINDINGS = [
        Binding(
            "enter", "values", "Open the values, or the group", tooltip="Open", key_display="enter"
        ),
        Binding("b", "scope", "This sample, or the whole batch", tooltip="Sample/batch"),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._whole_batch = False
        self._stats: Sequence[FieldStats] = ()
        self._rows: Sequence[FieldStats | FieldGroup] = ()
        self._groups: tuple[object, list[FieldStats | FieldGroup]] = (None, [])
        self._open: set[str] = set()
        self._row = self._top = 0

    @property
    def rows_wanted(self) -> int:
        return len(self._grouped(self.session.shown.stats)) if self.session.shown else 0

    def _grouped(self, stats: Sequence[FieldStats]) -> list[FieldStats | FieldGroup]:
        if self._groups[0] is not stats:
            self._groups = stats, grouped(stats)
        return self._groups[1]

    def body(self, width: int, height: int) -> Body:
        self._stats = self._rows = ()
        return super().body(width, height)

    def basis(self) -> object:
        return None if self._whole_batch else self._place()

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        stats = self.session.batch_stats() if self._whole_batch else shown.stats
        if isinstance(stats, BatchlensError):
            hint = f"{self.keys['scope']} goes back to the sample."
            return message(f"✖ {stats.cause}", "error", width, hint)
        if not stats:
            return message("Reading the batch…" if stats is None else "No fields.", "muted", width)
        rows: list[FieldStats | FieldGroup] = []
        for entry in self._grouped(stats):
            rows.append(entry)
            if isinstance(entry, FieldGroup) and entry.name in self._open:
                rows += entry.fields
        self._stats, self._rows, self._row = stats, rows, min(self._row, len(rows) - 1)
        self._top = max(min(scrolled(self._top, self._row, height), len(rows) - height), 0)
        narrow = width < _FULL_TYPES_FROM_CELLS
        cells = [self._cells(row, narrow) for row in rows]
        widths = [min(max(cell_len(row[n]) for row in cells), width // 3) for n in (0, 1)]
        gap, lines = " " if narrow else "  ", []
        for number in range(self._top, min(self._top + height, len(rows))):
            row, current = rows[number], self.active and number == self._row
            name, kind = (
                padded(_middle_cut(cells[number][n], widths[n]), widths[n]) + gap for n in (0, 1)
            )
            role = (
                "heading" if isinstance(row, FieldGroup) else "warning" if row.all_zero else "text"
            )
            spans: list[Span] = [("▸" if current else " ", "key"), (name, role), (kind, "type")]
            for place, (text, tone) in enumerate(row.notes):
                spans += [
                    (" · " * bool(place), "border"),
                    (text, "share" if tone == "trained" else tone),
                ]
            lines.append(Line(spans, "row" if current else None))
        used_as = chosen.role if isinstance(chosen := rows[self._row], FieldStats) else None
        zero = sum(field.all_zero for field in stats)
        return Body(
            lines,
            detail=[
                (self._scope, "text"),
                *[(f" · {zero} of {len(stats)} all zero", "warning")] * (zero > 1),
            ],
            status=[(f"role: {used_as.value}", "muted")] if used_as and self.active else [],
            extent=(self._top / len(rows), (self._top + height) / len(rows)),
        )

    def _cells(self, row: FieldStats | FieldGroup, narrow: bool) -> tuple[str, str]:
        if isinstance(row, FieldGroup):
            return (
                f"{'−' if row.name in self._open else '+'} {row.name}",
                f"{len(row.fields)} fields",
            )
        return row.path, _shortened(row.kind) if narrow else row.kind

    @property
    def _scope(self) -> str:
        if self._whole_batch:
            return f"batch {format_indices(self.session.batch)}"
        return f"#{self.session.shown.index}" if self.session.shown else ""

    def action_step(self, lines: int) -> None:
        self._row = max(min(self._row + lines, len(self._rows) - 1), 0)
        self.redraw()

    def action_edge(self, direction: int) -> None:
        self.action_step(direction * len(self._rows))

    def action_scope(self) -> None:
        self._whole_batch = not self._whole_batch
        self.redraw()

    def action_values(self) -> None:
        from batchlens.tui.screens.values import ValuesScreen

        for row in self._rows[self._row : self._row + 1]:
            if isinstance(row, FieldGroup):
                self._open ^= {row.name}
                self._top = self._row
                self.redraw()
            else:
                reading, at = self.session.reading, self.session.position
                follows = reading and getattr(row.value, "shape", ())[:1] == (reading.length,)
                start = at if follows and not self._whole_batch else 0
                self.app.push_screen(ValuesScreen.of(row, self._scope, start))

    def jump(self, share: float) -> None:
        self.action_step(round(share * len(self._rows)) - self._row)

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        self.action_step(self._top + y - self._row)

    def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            self.action_values()

    def copy_text(self) -> str:
        return "\n".join(
            f"{s.path}  {s.kind}  {' · '.join(note.text for note in s.notes)}" for s in self._stats
        )


def _shortened(kind: str) -> str:
    long = next((name for name in _SHORT_TYPES if kind.removeprefix(name)[:1].isdigit()), None)
    return kind if long is None else _SHORT_TYPES[long] + kind.removeprefix(long)


def _middle_cut(name: str, width: int) -> str:
    """Fields of a family differ at one end of their names."""
    tail = width // 3
    return name if len(name) <= width or not tail else f"{name[: width - tail - 1]}…{name[-tail:]}"
