"""A sample beside what the databases knew at its cutoff: the table's rows, and the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.core.reading.sample import Reading
from batchlens.core.times import format_time, seconds_of
from batchlens.core.values import leaves
from batchlens.export import context as context_text
from batchlens.loaders.database.comparison import EventDiff, EventMatch
from batchlens.loaders.database.context import (
    Databases,
    GraphBranch,
    SampleContext,
    entity_of,
    events_of,
)
from batchlens.loaders.dataset import Dataset
from batchlens.tui.layout.lines import ScreenLine, Span, joined, note_span, padded
from batchlens.tui.layout.scrolling import extent_of
from batchlens.tui.layout.wrap import Word, wrap, wrap_text
from batchlens.tui.state.exporter import ExportFailure
from batchlens.tui.state.reader import END
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.header import HeaderBar
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import ListPane, PaneBody, message
from batchlens.tui.widgets.pane_screen import PaneScreen
from batchlens.views.note import Note

_CACHED_CELLS = 24
_DATES_FROM_CELLS = 110
_QUERYING = Note("querying…", "muted")


def _no_result(pane: ListPane, error: BatchlensError | None, server: str, width: int) -> PaneBody:
    if error is None:
        return message(f"Querying {server}…", "accent", width, f"{pane.keys['cancel']} cancels.")
    hint = f"{error.hint} {pane.keys['reload']} tries again."
    return message(f"✖ {error.cause}", "error", width, hint.strip())


class TablePane(ListPane):
    TITLE = "Table"
    BINDINGS = [
        *bind("next-match", "difference(1)", label="Next difference"),
        *bind("previous-match", "difference(-1)"),
        *bind("<enter>", "open", label="Go to the event"),
    ]

    def __init__(self, context: SampleContext, go_to: Callable[[int], None]) -> None:
        super().__init__("table", 1)
        self.context, self._go_to = context, go_to

    @property
    def lines(self) -> Sequence[EventMatch]:
        return self.context.table.lines if isinstance(self.context.table, EventDiff) else ()

    @property
    def count(self) -> int:
        return len(self.lines)

    def body(self, width: int, height: int) -> PaneBody:
        if not isinstance(table := self.context.table, EventDiff):
            return _no_result(self, table, "ClickHouse", width)
        summary = [Word(*span) for span in joined(map(note_span, context_text.summary(table)))]
        rows = wrap(summary, width - 2)
        lines = [ScreenLine([(" ", "text"), *(word[:2] for word in row)]) for row in rows]
        times = 23 if width >= _DATES_FROM_CELLS else 12
        heading = f"   {'':<8} {'time, UTC':<{times}}  {'cached':<{_CACHED_CELLS}} table"
        lines.append(ScreenLine([(heading, "muted")]))
        in_view = self.in_view(max(height - len(lines), 1))
        for row in in_view:
            cells = context_text.line_cells(self.lines[row], table.entity)
            status, time, cached, stored = map(note_span, cells)
            spans = [(f" {status[0]:<10} ", status[1]), (f"{time[0][-times:]:>{times}}  ", time[1])]
            spans += [(padded(cached[0], _CACHED_CELLS) + " ", cached[1]), stored]
            lines.append(ScreenLine(spans, "row" if row == self.row else None))
        cutoff = format_time(table.cutoff, date=True)
        subtitle = [(table.table, "text"), (f" · as of {cutoff}", "muted")]
        return PaneBody(lines, subtitle, extent=extent_of(in_view, self.count))

    def _differences(self) -> list[int]:
        return [n for n, line in enumerate(self.lines) if line.status in context_text.DIFFERENCES]

    def show_first_difference(self, position: int) -> None:
        """If there is none, show the event at `position`."""
        at_cursor = [n for n, line in enumerate(self.lines) if line.position == position]
        self.centre_on((self._differences() or at_cursor or [0])[0])

    def action_difference(self, step: int) -> None:
        if rows := self._differences()[::step]:
            self.centre_on(next((n for n in rows if (n - self.row) * step > 0), rows[0]))

    def action_open(self) -> None:
        """A row that the cache lacks leads to the event after it."""
        later = (line.position for line in self.lines[self.row :] if line.position is not None)
        if self.lines:
            self._go_to(next(later, END))


class _TreeRow(NamedTuple):
    branch: GraphBranch
    depth: int
    remark: Span | None = None


class GraphPane(ListPane):
    TITLE = "Graph"
    BINDINGS = [
        *bind("<enter> select", "open", label="Open or close"),
        *bind("<right> right", "set_open(True)"),
        *bind("<left> left", "set_open(False)"),
    ]

    def __init__(self, context: SampleContext, fetch: Callable[[GraphBranch], None]) -> None:
        super().__init__("graph", 2)
        self.context, self._fetch = context, fetch
        self.opened: set[GraphBranch] = set()

    def _rows(self, branches: Sequence[GraphBranch], depth: int = 0) -> Iterator[_TreeRow]:
        for branch in branches:
            yield _TreeRow(branch, depth)
            if branch in self.opened:
                yield from self._rows(branch.children, depth + 1)
                remark = context_text.branch_remark(branch) if branch.found else _QUERYING
                if remark is not None:
                    for text in wrap_text(remark.text, self.size.width - 2 * depth - 8):
                        yield _TreeRow(branch, depth + 1, (text, remark.tone))

    @property
    def rows(self) -> list[_TreeRow]:
        return list(self._rows(self.context.roots))

    @property
    def count(self) -> int:
        return len(self.rows)

    def body(self, width: int, height: int) -> PaneBody:
        found = self.context.roots[0].found
        if found is None or isinstance(found, BatchlensError):
            return _no_result(self, found, "Neo4j", width)
        rows, in_view, lines = self.rows, self.in_view(height), []
        for number in in_view:
            branch, depth, remark = rows[number]
            sign = ("▾ " if branch in self.opened else "▸ ", "key")
            notes = () if remark else context_text.branch_notes(branch)
            spans = [remark] if remark else [sign, *map(note_span, notes)]
            current = number == self.row and self.active
            indent = (" " + "  " * depth, "text")
            lines.append(ScreenLine([indent, *spans], "row" if current else None))
        subtitle = [(f"as of {format_time(found.cutoff, date=True)}", "muted")]
        return PaneBody(lines, subtitle, extent=extent_of(in_view, len(rows)))

    def action_open(self) -> None:
        self.action_set_open(self.rows[min(self.row, self.count - 1)].branch not in self.opened)

    def action_set_open(self, opened: bool) -> None:
        branch = self.rows[min(self.row, self.count - 1)].branch
        if not opened:
            self.opened.discard(branch)
        elif branch not in self.opened:
            self.opened.add(branch)
            if branch.found is None or isinstance(branch.found, BatchlensError):
                self._fetch(branch)
        self.redraw()


def _roots(reading: Reading, position: int) -> list[GraphBranch]:
    """Where the graph starts: the entity, and the other strings of the event at the cursor."""
    entity, events = entity_of(reading), events_of(reading)
    payload = events.payloads[position] if events.payloads and position < len(events) else None
    names = {v: key for key, v in leaves(payload or {}) if isinstance(v, str) and v}
    known = (str(entity), events.name_at(position))
    others = [v for v in names if v not in known and seconds_of([v])[0] != events.times[position]]
    branches = (GraphBranch(v, f"{names[v]} of event {position}") for v in others)
    return [GraphBranch(entity, "entity"), *branches]


class ContextScreen(PaneScreen):
    BINDINGS = [
        *bind("<tab> <shift+tab>", "app.focus_next", label="Other pane"),
        *bind("pane-1", "app.focus('table')"),
        *bind("pane-2", "app.focus('graph')"),
        *bind("export", "export", label="Export"),
        *bind("reload", "reconnect", label="Reconnect"),
        *bind("cancel", "cancel"),
        *bind("context", "dismiss"),
    ]

    def __init__(self, session: Session, dataset: Dataset, reading: Reading) -> None:
        self._fetched = SampleContext(roots=_roots(reading, session.navigator.position))
        self._table = TablePane(self._fetched, self._go_to)
        self._graph = GraphPane(self._fetched, self._fetch_neighbours)
        super().__init__(HeaderBar(session), self._table, self._graph)
        self._session, self._reading = session, reading
        self._databases = Databases(dataset)
        self._generation = 0
        """Results of queries from an earlier generation are dropped."""

    def on_mount(self) -> None:
        self.action_reconnect()

    def on_unmount(self) -> None:
        self._generation += 1
        self._databases.cancel()
        self._session.worker.spawn(self._databases.close, lambda _: None, lambda _: None)

    def _fetch(self, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        """`done` gets the result, or the error."""
        generation, loader = self._generation, self._session.triage_loader
        reading, fetched = self._reading, self._fetched

        def finished(result: Any) -> None:
            if generation == self._generation:
                done(result)
                loader.when_loaded(lambda triage: triage.quick.record_leak(reading, fetched))

        self._databases.down.clear()
        self._session.worker.spawn(work, finished, finished)

    def _fetch_neighbours(self, branch: GraphBranch) -> None:
        branch.found = None
        self._fetch(partial(self._databases.around, branch, self._reading), branch.grow)

    def action_reconnect(self) -> None:
        fetched, position = self._fetched, self._session.navigator.position

        def show_table(table: EventDiff | BatchlensError) -> None:
            fetched.table = table
            self._table.show_first_difference(position)

        self._generation += 1
        self._databases.cancel()
        fetched.table, fetched.roots = None, _roots(self._reading, position)
        self._graph.opened = {fetched.roots[0]}
        self._fetch(partial(self._databases.table_of, self._reading), show_table)
        self._fetch_neighbours(fetched.roots[0])
        self.redraw()

    def action_cancel(self) -> None:
        self._databases.cancel()

    def action_export(self) -> None:
        if self._fetched.table is None or self._fetched.roots[0].found is None:
            text = "Not exported. A database query is still running."
            self._session.notices.add(ExportFailure(text, "warning"))
        else:
            self._session.exporter.export(context=self._fetched.as_json())

    def _go_to(self, position: int) -> None:
        self._session.navigator.move_cursor(position)
        self.dismiss()
