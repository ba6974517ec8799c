"""One line a field, for the sample or for the whole batch."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len
from textual import events
from textual.binding import Binding

from batchlens.core.errors import BatchlensError
from batchlens.core.indices import format_indices
from batchlens.core.reading import Reading
from batchlens.core.stats import FieldStats
from batchlens.tui.canvas import Line, Span, padded
from batchlens.tui.panes.pane import Body, message, scrolled
from batchlens.tui.panes.sample_pane import SamplePane
from batchlens.tui.session import Session
from batchlens.tui.snapshot import Snapshot

_SHORT_TYPES = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}
_FULL_TYPES_FROM_CELLS = 70


class TensorsPane(SamplePane):
    TITLE = "Tensors"
    BINDINGS = [
        Binding("enter", "values", "Open the values", tooltip="Values", key_display="enter"),
        Binding("b", "scope", "This sample, or the whole batch", tooltip="Sample/batch"),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._whole_batch = False
        self._stats: Sequence[FieldStats] = ()
        self._row = self._top = 0

    @property
    def rows_wanted(self) -> int:
        return len(self.session.shown.stats) if self.session.shown else 0

    def body(self, width: int, height: int) -> Body:
        self._stats = ()
        return super().body(width, height)

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        stats = self.session.batch_stats() if self._whole_batch else shown.stats
        if isinstance(stats, BatchlensError):
            return message(f"✖ {stats.cause}", "error", width, "b goes back to the sample.")
        if not stats:
            return message("Reading the batch…" if stats is None else "No fields.", "muted", width)
        self._stats, self._row = stats, min(self._row, len(stats) - 1)
        self._top = max(min(scrolled(self._top, self._row, height), len(stats) - height), 0)
        kinds = [_shortened(s.kind) if width < _FULL_TYPES_FROM_CELLS else s.kind for s in stats]
        name_cells = min(max(cell_len(s.path) for s in stats), width // 3)
        kind_cells = min(max(map(cell_len, kinds)), width // 3)
        gap = " " if width < _FULL_TYPES_FROM_CELLS else "  "
        lines = []
        for row in range(self._top, min(self._top + height, len(stats))):
            current = self.active and row == self._row
            spans: list[Span] = [
                ("▸" if current else " ", "key"),
                (padded(stats[row].path, name_cells) + gap, "text"),
                (padded(kinds[row], kind_cells) + gap, "type"),
            ]
            for number, (text, tone) in enumerate(stats[row].notes):
                spans += [
                    (" · " * bool(number), "border"),
                    (text, "share" if tone == "trained" else tone),
                ]
            lines.append(Line(spans, "row" if current else None))
        role = stats[self._row].role
        return Body(
            lines,
            detail=[(self._scope, "text")],
            status=[(f"role: {role.value}", "muted")] if role and self.active else [],
            extent=(self._top / len(stats), (self._top + height) / len(stats)),
        )

    @property
    def _scope(self) -> str:
        if self._whole_batch:
            return f"batch {format_indices(self.session.batch)}"
        return f"#{self.session.shown.index}" if self.session.shown else ""

    def action_step(self, lines: int) -> None:
        self._row = max(min(self._row + lines, len(self._stats) - 1), 0)
        self.redraw()

    def action_edge(self, direction: int) -> None:
        self.action_step(direction * len(self._stats))

    def action_scope(self) -> None:
        self._whole_batch = not self._whole_batch
        self.redraw()

    def action_values(self) -> None:
        from batchlens.tui.screens.values import ValuesScreen

        if self._stats:
            self.app.push_screen(ValuesScreen(self._stats[self._row], self._scope))

    def jump(self, share: float) -> None:
        self.action_step(round(share * len(self._stats)) - self._row)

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
