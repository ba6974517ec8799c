"""The main screen: four panes over one session, and the keys that act on all of them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen

from batchlens.core.printable import counted
from batchlens.tui.panes.events import EventsPane
from batchlens.tui.panes.sample_pane import MainPane, SamplePane
from batchlens.tui.panes.samples import SamplesPane
from batchlens.tui.panes.speech import SpeechPane
from batchlens.tui.panes.tensors import TensorsPane
from batchlens.tui.panes.timeline import TimelinePane
from batchlens.tui.state.navigator import Notice
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.bars import HeaderBar, KeyBar
from batchlens.tui.widgets.canvas import Canvas, Group
from batchlens.tui.widgets.pane import Pane

if TYPE_CHECKING:
    from batchlens.search.query import Query
    from batchlens.tui.screens.export import Choice
    from batchlens.tui.state.triage import Triage


def _own_bindings(owner: type[Pane | Screen[None]]) -> list[Binding]:
    return list(Binding.make_bindings(vars(owner).get("BINDINGS", [])))


class Browser(Screen[None]):
    BLANK = True  # The panes cover it.
    AUTO_FOCUS = "#samples"
    # A binding's tooltip is its short name in the key bar.
    BINDINGS = [
        Binding("e", "export", "Export the current batch", tooltip="Export batch"),
        Binding("E", "export_as", "Export with a choice of path and format", show=False),
        Binding("c", "flip", "Stored sample, or after the collator", tooltip="Collate"),
        Binding("space", "select", "Select the sample", tooltip="Select"),
        Binding("slash", "find", "Find text, ids or events, or filter", tooltip="Find"),
        Binding(
            "exclamation_mark", "triage('findings')", "What the rules found", tooltip="Findings"
        ),
        Binding("n", "match(1)", "Next match", tooltip="Next"),
        Binding("N", "match(-1)", "Previous match", show=False),
        Binding("a", "select_all", "Select all matches", tooltip="All"),
        Binding("S", "sort", "Sort the matches", tooltip="Sort"),
        Binding("escape", "back", "Leave the zoom, the matches, the selection", show=False),
        Binding("t", "tokens", "Text, or one token a row", tooltip="Tokens"),
        Binding("w", "clock", "Timeline by position, or by the clock", tooltip="Clock"),
        Binding("d", "context", "The databases as of the sample's cutoff", tooltip="Context"),
        Binding("colon", "go_to", "Go to an index", tooltip="Go to"),
        Binding("F", "scan", "Scan every sample, or cancel that", tooltip="Full scan"),
        Binding(
            "percent_sign", "triage('overview')", "The distributions of the data", tooltip="Stats"
        ),
        Binding("J", "sample(1)", "Next sample, from any pane", show=False),
        Binding("K", "sample(-1)", "Previous sample, from any pane", show=False),
        Binding("right_square_bracket", "batch(1)", "Next batch"),
        Binding("left_square_bracket", "batch(-1)", "Previous batch", show=False),
        Binding("z", "zoom", "Zoom the focused pane", tooltip="Zoom"),
        Binding("s", "split", "Next split", tooltip="Split"),
        Binding("D", "dataset", "Choose another dataset of the folder", show=False),
        Binding("T", "tokenizer", "Choose a tokenizer", tooltip="Tokenizer"),
        Binding("y", "copy", "Copy the pane's text", tooltip="Copy"),
        Binding("r", "reload", "Reload the data and your code", tooltip="Reload"),
        Binding("x", "cancel", "Cancel a search, a query, or your code", show=False),
        Binding("o", "output", "What your code printed", tooltip="Output"),
        *(Binding(str(n), f"pane({n})", "Focus a pane", show=False) for n in range(1, 5)),
        Binding("tab", "next_pane(1)", "Next pane", show=False),
        Binding("shift+tab", "next_pane(-1)", "Previous pane", show=False),
        Binding("ctrl+p", "app.command_palette", "Command palette, and themes", show=False),
        Binding("question_mark", "help", "Help"),
        Binding("ctrl+z", "app.suspend_process", "Suspend", show=False),
        Binding("q,ctrl+c", "quit", "Quit"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.samples = SamplesPane(session, "samples", 1)
        self.text = SpeechPane(session, "text", 2)
        self.timeline = TimelinePane(session, "timeline", 3)
        self.tensors = TensorsPane(session, "tensors", 4)
        self.events = EventsPane(session, "events", 2)
        self.events.add_class("hidden")
        self._every_pane = (self.samples, self.text, self.events, self.timeline, self.tensors)
        self._detail = Group(*self._every_pane[1:], id="detail")
        self._canvases: tuple[Canvas, ...] = (
            HeaderBar(session),
            *self._every_pane,
            KeyBar(self._labels),
        )
        self._main: MainPane = self.text
        self._last_query = ""
        self._zoomed: Pane | None = None
        self._rows_wanted = {self.timeline: 3, self.tensors: 3}

    @property
    def panes(self) -> tuple[Pane, ...]:
        return self.samples, self._main, self.timeline, self.tensors

    def compose(self) -> ComposeResult:
        self._fit(self.app.size.height)
        yield self._canvases[0]
        yield Group(self.samples, self._detail, id="across")
        yield self._canvases[-1]

    def redraw(self) -> None:
        if (reading := self.session.reading) is not None:
            self._show_as_main(self.text if reading.events is None else self.events)
        self._fit(self.app.size.height)
        for canvas in self._canvases:
            canvas.keep_up()
        if self.session.must_choose and self.is_current:
            self.session.must_choose = False
            self.action_dataset()

    def prepare(self) -> None:
        for snapshot in self.session.ahead()[:1]:
            self._main.prepare(snapshot)

    def _show_as_main(self, pane: MainPane) -> None:
        """Text and events take turns in the second place."""
        if pane is not (old := self._main):
            self._main, focused = pane, self.focused is old
            self.samples.set_class(pane is self.events, "narrow")
            self._zoom(pane if self._zoomed is old else self._zoomed)
            if focused:
                self.set_focus(pane)

    def _fit(self, height: int) -> None:
        """The lower panes grow to their content and never shrink, so that nothing jumps."""
        for pane, most in ((self.timeline, height // 3 - 1), (self.tensors, height // 5 + 1)):
            self._rows_wanted[pane] = rows = max(self._rows_wanted[pane], pane.rows_wanted)
            cells = height - 2 if pane is self._zoomed else max(min(rows + 2, most), 3)
            if pane.styles.height is None or pane.styles.height.value != cells:
                pane.styles.height = cells

    def on_descendant_focus(self) -> None:
        self.redraw()

    def on_screen_resume(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def sections(self) -> dict[str, list[Binding]]:
        """The bindings by where they apply, for the help and the palette."""
        sections = {"Everywhere": _own_bindings(Browser), "In a pane": _own_bindings(Pane)}
        return sections | {p.TITLE: own for p in self.panes if (own := _own_bindings(type(p)))}

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("export_as", "go_to", "tokenizer", "select", "find"):
            return self.session.count > 0
        if action in ("match", "select_all", "sort"):
            return self.session.matches is not None
        if action == "dataset":
            return self.session.choices is not None
        if action == "output":
            return self.session.process is not None
        return {"tokens": self.text, "clock": self.events, "context": self.events}.get(
            action, self._main
        ) is self._main

    def _labels(self) -> dict[str, str | None]:
        """A key that only explains why it does nothing earns no place in the key bar."""
        session = self.session
        flip = "Stored" if session.wanted.collated else "Collate"
        labels = {"flip": flip if session.dataset and session.dataset.collator else None}
        return labels | ({"export": "Export ✓"} if session.selection else {})

    def action_pane(self, number: int) -> None:
        pane = self.panes[number - 1]
        if self._zoomed is not None:
            self._zoom(pane)
        self.set_focus(pane)

    def action_next_pane(self, step: int) -> None:
        current = self.panes.index(self.focused) if isinstance(self.focused, Pane) else -step
        self.action_pane((current + step) % len(self.panes) + 1)

    def action_zoom(self) -> None:
        self._zoom(
            self.focused if self._zoomed is None and isinstance(self.focused, Pane) else None
        )

    def _zoom(self, zoomed: Pane | None) -> None:
        self._zoomed = zoomed
        for pane in self._every_pane:
            pane.set_class(zoomed not in (None, pane) or pane not in self.panes, "hidden")
            pane.set_class(pane is zoomed, "zoomed")
        self._detail.set_class(zoomed is self.samples, "hidden")
        self.redraw()

    def action_back(self) -> None:
        if self._zoomed is not None:
            self._zoom(None)
        elif self.session.matches is not None:
            self.session.narrow(None)
        else:
            self.session.clear_selection()

    def action_select(self) -> None:
        self.session.toggle_selected(self.session.index)

    def action_sample(self, step: int) -> None:
        self.session.step(step)

    def action_match(self, step: int) -> None:
        self.session.step(step, wrap=True)

    def action_select_all(self) -> None:
        self.session.select_matches()

    def action_sort(self) -> None:
        if (matches := self.session.matches) is not None and matches.job is None:
            self.session.notify(Notice(f'To sort these, find them: /has("{matches.title}")'))
        elif matches is not None:
            matches.next_order()
            self.session.move_to_match(0)

    def action_scan(self) -> None:
        self.session.with_triage(lambda triage: triage.toggle())

    def action_batch(self, step: int) -> None:
        self.session.step_batch(step)

    def action_split(self) -> None:
        self.session.next_split()

    def action_reload(self) -> None:
        self.session.reload()

    def action_flip(self) -> None:
        self.session.flip()

    def action_cancel(self) -> None:
        if self.session.matches is not None:
            self.session.matches.stop()
        self.session.cancel()
        self.session.changed()

    def action_clock(self) -> None:
        self.timeline.switch_axis()

    def action_tokens(self) -> None:
        self.text.by_token = not self.text.by_token
        self.text.redraw()

    def action_export(self) -> None:
        self.session.export()

    def action_quit(self) -> None:
        self.app.exit()

    # Dialogs are imported when they are first asked for, which keeps their widgets off start-up.

    def action_export_as(self) -> None:
        from batchlens.export.write import suggested_name
        from batchlens.tui.screens.export import ExportDialog

        def chosen(choice: Choice | None) -> None:
            if choice is not None:
                self.session.export(*choice)

        if (dataset := self.session.dataset) is not None:
            batch = self.session.batch
            path = self.session.export_folder / suggested_name(dataset.split_name, batch)
            self.app.push_screen(ExportDialog(path, batch), chosen)

    def action_go_to(self) -> None:
        from batchlens.tui.screens.go_to import GoTo

        def chosen(index: int | None) -> None:
            if index is not None:
                self.session.go_to(index)

        if (dataset := self.session.dataset) is not None:
            self.app.push_screen(GoTo(dataset.split), chosen)

    def action_find(self) -> None:
        from batchlens.tui.screens.find import FindDialog
        from batchlens.tui.state.search import search

        def chosen(answer: tuple[str, Query] | None) -> None:
            if answer is not None:
                self._last_query = answer[0]
                search(self.session, *answer)

        self.app.push_screen(FindDialog(self._last_query), chosen)

    def action_triage(self, which: str) -> None:
        from batchlens.tui.screens.triage import TriageScreen

        def show(triage: Triage) -> None:
            if self.is_current:
                self.app.push_screen(TriageScreen(self.session, triage, which == "overview"))

        self.session.with_triage(show)

    def action_context(self) -> None:
        from batchlens.tui.screens.context import ContextScreen

        dataset, reading = self.session.dataset, self.session.reading
        if dataset is not None and reading is not None and reading.events is not None:
            self.app.push_screen(ContextScreen(self.session, dataset, reading))

    def action_dataset(self) -> None:
        from batchlens.tui.screens.datasets import DatasetDialog

        def chosen(name: str | None) -> None:
            if name is not None:
                self.session.choose_dataset(name)

        if (choices := self.session.choices) is not None:
            key = self.session.keys["dataset"]
            self.app.push_screen(DatasetDialog(choices[0].name, choices[1], key), chosen)

    def action_tokenizer(self) -> None:
        from batchlens.tui.screens.tokenizers import TokenizerDialog

        def chosen(name: str | None) -> None:
            if name is not None:
                self.session.choose_tokenizer(name)

        if (dataset := self.session.dataset) is not None:
            self.app.push_screen(TokenizerDialog(self.session.worker, dataset.folder), chosen)

    def action_output(self) -> None:
        from batchlens.tui.screens.values import OutlinePane, ValuesScreen

        if (process := self.session.process) is not None:
            # A progress bar overwrites its line, so only its last state is kept.
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in process.output.split("\n")]
            pane = OutlinePane("Your code's output", [], lines, at_end=True)
            self.app.push_screen(ValuesScreen(pane))

    def action_help(self) -> None:
        from batchlens.tui.screens.help import Help

        self.app.push_screen(Help(self.sections()))

    def action_copy(self) -> None:
        pane = self.focused if isinstance(self.focused, SamplePane) else self._main
        self._copy(pane.copy_text())

    def _copy(self, text: str) -> None:
        from batchlens.tui.clipboard import copy_to_tmux

        if not text:
            self.session.notify(Notice("There is nothing to copy.", "warning"))
            return
        self.app.copy_to_clipboard(text.encode("utf-8", "replace").decode())

        def told(in_tmux: bool) -> None:
            # A terminal never says whether it took the text, so we cannot either.
            place = "tmux's buffer" if in_tmux else "the terminal's clipboard, if it allows that"
            self.session.notify(Notice(f"Sent {counted(len(text), 'character')} to {place}."))

        self.session.worker.aside(partial(copy_to_tmux, text), told, self.session.fail)
