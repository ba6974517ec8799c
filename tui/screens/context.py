"""A sample beside what the databases knew at its cutoff: the table's rows, and the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen

from batchlens.core.errors import BatchlensError
from batchlens.core.reading.sample import Reading
from batchlens.core.times import clock
from batchlens.core.values import leaves
from batchlens.export import context as words
from batchlens.loaders.database.comparison import Comparison
from batchlens.loaders.database.comparison import Line as Pairing
from batchlens.loaders.database.context import Branch, Context, Databases, entity_of, events_of
from batchlens.loaders.dataset import Dataset
from batchlens.tui.keymap import Keymap
from batchlens.tui.layout.wrap import Word, wrap, wrap_text
from batchlens.tui.state.navigator import Notice
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.bars import HeaderBar, KeyBar
from batchlens.tui.widgets.canvas import Canvas, Line, Span, padded
from batchlens.tui.widgets.pane import Body, ListPane, message
from batchlens.views.tensor_stats import Note

_CACHED_CELLS = 24
_ROOMY = 110


def _spans(notes: Sequence[Note]) -> list[Span]:
    return [(text, "share" if tone == "trained" else tone) for text, tone in notes]


def _waiting_or_failed(error: BatchlensError | None, server: str, width: int, keys: Keymap) -> Body:
    if error is None:
        return message(f"Asking {server}…", "accent", width, f"{keys['cancel']} cancels.")
    hint = f"{error.hint} {keys['reload']} tries again."
    return message(f"✖ {error.cause}", "error", width, hint.strip())


class TablePane(ListPane):
    TITLE = "Table"
    BINDINGS = [
        Binding("n", "difference(1)", "Next difference"),
        Binding("N", "difference(-1)", "Previous difference", show=False),
        Binding("enter", "open", "Go to the event"),
    ]

    def __init__(self, context: Context, go_to: Callable[[int], None]) -> None:
        super().__init__("table", 1)
        self.context, self._go_to = context, go_to

    @property
    def lines(self) -> Sequence[Pairing]:
        return self.context.table.lines if isinstance(self.context.table, Comparison) else ()

    @property
    def count(self) -> int:
        return len(self.lines)

    def body(self, width: int, height: int) -> Body:
        if not isinstance(table := self.context.table, Comparison):
            return _waiting_or_failed(table, "ClickHouse", width, self.keys)
        said = [
            Word(*span)
            for note in _spans(words.summary(table))
            for span in ((" · ", "muted"), note)
        ]
        lines = [Line([(" ", "text"), *(w[:2] for w in row)]) for row in wrap(said[1:], width - 2)]
        dated = 23 if width >= _ROOMY else 12
        heading = f"   {'':<8} {'time, UTC':<{dated}}  {'cached':<{_CACHED_CELLS}} table"
        lines.append(Line([(heading, "muted")]))
        rows = self.in_view(max(height - len(lines), 1))
        for row in rows:
            status, time, cached, stored = _spans(words.line_cells(self.lines[row], table.entity))
            spans = [(f" {status[0]:<10} ", status[1]), (f"{time[0][-dated:]:>{dated}}  ", time[1])]
            spans += [(padded(cached[0], _CACHED_CELLS) + " ", cached[1]), stored]
            lines.append(Line(spans, "row" if row == self.row else None))
        detail = [(table.table, "text"), (f" · as of {clock(table.cutoff, date=True)}", "muted")]
        return Body(lines, detail, extent=self.extent(rows))

    def show_first_difference(self, position: int) -> None:
        """Else the event that the cursor was on."""
        rows = [n for n, line in enumerate(self.lines) if line.status in words.DIFFERENCES]
        rows += [n for n, line in enumerate(self.lines) if line.position == position]
        self.centre(next(iter(rows), 0))

    def action_difference(self, step: int) -> None:
        rows = [n for n, line in enumerate(self.lines) if line.status in words.DIFFERENCES][::step]
        if rows:
            self.centre(next((n for n in rows if (n - self.row) * step > 0), rows[0]))

    def action_open(self) -> None:
        """A row that the cache lacks leads to the event after it."""
        later = (line.position for line in self.lines[self.row :] if line.position is not None)
        if self.lines:
            self._go_to(next(later, 1 << 62))


class _TreeRow(NamedTuple):
    branch: Branch
    depth: int
    remark: Span | None = None


class GraphPane(ListPane):
    TITLE = "Graph"
    BINDINGS = [
        Binding("enter,space", "open", "Open or close"),
        Binding("right,l", "set_open(True)", "Open", show=False),
        Binding("left,h", "set_open(False)", "Close", show=False),
    ]

    def __init__(self, context: Context, grow: Callable[[Branch], None]) -> None:
        super().__init__("graph", 2)
        self.context, self._grow = context, grow
        self.opened: set[Branch] = set()

    def _rows(self, branches: Sequence[Branch], depth: int = 0) -> Iterator[_TreeRow]:
        for branch in branches:
            yield _TreeRow(branch, depth)
            if branch in self.opened:
                yield from self._rows(branch.children, depth + 1)
                remark = words.branch_remark(branch) if branch.found else Note("asking…", "muted")
                for text in (
                    wrap_text(remark.text, self.size.width - 2 * depth - 8) if remark else ()
                ):
                    assert remark is not None
                    yield _TreeRow(branch, depth + 1, (text, remark.tone))

    @property
    def rows(self) -> list[_TreeRow]:
        return list(self._rows(self.context.roots))

    @property
    def count(self) -> int:
        return len(self.rows)

    def body(self, width: int, height: int) -> Body:
        found = self.context.roots[0].found
        if found is None or isinstance(found, BatchlensError):
            return _waiting_or_failed(found, "Neo4j", width, self.keys)
        rows, in_view, lines = self.rows, self.in_view(height), []
        for number in in_view:
            branch, depth, remark = rows[number]
            sign = ("▾ " if branch in self.opened else "▸ ", "key")
            spans = [remark] if remark else [sign, *_spans(words.branch_notes(branch))]
            current = number == self.row and self.active
            lines.append(Line([(" " + "  " * depth, "text"), *spans], "row" if current else None))
        detail = [(f"as of {clock(found.cutoff, date=True)}", "muted")]
        return Body(lines, detail, extent=self.extent(in_view))

    def action_open(self) -> None:
        self.action_set_open(self.rows[min(self.row, self.count - 1)].branch not in self.opened)

    def action_set_open(self, opened: bool) -> None:
        branch = self.rows[min(self.row, self.count - 1)].branch
        if not opened:
            self.opened.discard(branch)
        elif branch not in self.opened:
            self.opened.add(branch)
            if branch.found is None or isinstance(branch.found, BatchlensError):
                self._grow(branch)
        self.redraw()


def _roots(reading: Reading, position: int) -> list[Branch]:
    """The entity, and the names in the event under the cursor."""
    entity, events = entity_of(reading), events_of(reading)
    payload = events.payloads[position] if events.payloads and position < len(events) else None
    names = {v: key for key, v in leaves(payload or {}) if isinstance(v, str) and v}
    others = [v for v in names if v not in (str(entity), events.name_at(position))]
    return [
        Branch(entity, "entity"),
        *(Branch(v, f"{names[v]} of event {position}") for v in others),
    ]


class ContextScreen(ModalScreen[None]):
    BINDINGS = [
        Binding("tab,shift+tab", "app.focus_next", "Other pane"),
        Binding("1", "app.focus('table')", show=False),
        Binding("2", "app.focus('graph')", show=False),
        Binding("e", "export", "Export"),
        Binding("r", "reconnect", "Reconnect"),
        Binding("x", "cancel", "Cancel", show=False),
        Binding("escape,q,d", "dismiss", "Back", key_display="esc"),
    ]

    def __init__(self, session: Session, dataset: Dataset, reading: Reading) -> None:
        super().__init__()
        self._session, self._reading = session, reading
        self._databases = Databases(dataset)
        self._known = Context(roots=_roots(reading, session.position))
        self._table = TablePane(self._known, self._go_to)
        self._graph = GraphPane(self._known, self._grow)
        self._canvases: tuple[Canvas, ...] = (
            HeaderBar(session),
            self._table,
            self._graph,
            KeyBar(),
        )
        self._round = 0

    def compose(self) -> ComposeResult:
        yield from self._canvases

    def redraw(self) -> None:
        for canvas in self._canvases:
            canvas.redraw()

    def on_mount(self) -> None:
        self.action_reconnect()

    def on_unmount(self) -> None:
        self._round += 1
        self._databases.cancel()
        self._session.worker.aside(self._databases.close, lambda _: None, lambda _: None)

    def on_descendant_focus(self, _: events.DescendantFocus) -> None:
        self.redraw()

    def _ask(self, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        def answered(answer: Any, asked: int = self._round) -> None:
            if asked == self._round:
                done(answer)
                self._session.with_triage(
                    lambda triage: triage.note_leaks(self._reading, self._known)
                )

        self._databases.down.clear()
        self._session.worker.aside(work, answered, answered)

    def _grow(self, branch: Branch) -> None:
        branch.found = None
        self._ask(partial(self._databases.around, branch, self._reading), branch.grow)

    def action_reconnect(self) -> None:
        def arrived(table: Comparison | BatchlensError) -> None:
            self._known.table = table
            self._table.show_first_difference(self._session.position)

        self._round += 1
        self._databases.cancel()
        self._known.table, self._known.roots = None, _roots(self._reading, self._session.position)
        self._graph.opened = {self._known.roots[0]}
        self._ask(partial(self._databases.table_of, self._reading), arrived)
        self._grow(self._known.roots[0])
        self.redraw()

    def action_cancel(self) -> None:
        self._databases.cancel()

    def action_export(self) -> None:
        if self._known.table is None or self._known.roots[0].found is None:
            self._session.notify(
                Notice("Not exported. A database is still being asked.", "warning")
            )
        else:
            self._session.export(context=self._known.as_json())

    def _go_to(self, position: int) -> None:
        self._session.move_cursor(position)
        self.dismiss()
