"""The main screen: four panes over one session, and the keys that act on all of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen

from batchlens.tui.layout.scrolling import clamp
from batchlens.tui.panes.events import EventsPane
from batchlens.tui.panes.sample_pane import MainPane, SamplePane
from batchlens.tui.panes.samples import SamplesPane
from batchlens.tui.panes.tensors import TensorsPane
from batchlens.tui.panes.text import TextPane
from batchlens.tui.panes.timeline import TimelinePane
from batchlens.tui.screens.browser_keys import BROWSER_KEYS
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.canvas import PaneGroup
from batchlens.tui.widgets.header import HeaderBar
from batchlens.tui.widgets.key_bar import KeyBar, declared_bindings
from batchlens.tui.widgets.pane import Pane

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from batchlens.loaders.dataset import Dataset
    from batchlens.search.query import Query
    from batchlens.tui.state.triage import Triage

_NEED_SAMPLES = (
    *("export_as", "go_to", "tokenizer", "select", "find"),
    *("sort", "columns", "group", "pin", "random"),
)
_NEED_MATCHES = ("match", "select_all")  # The help lists them before there are any.
_EVENT_PANE_ROWS = 14
_ROWS_OF_A_FOLDED_PANE = 2
_FRAME_AND_SPARE_ROWS = 7  # The header, the key bar, a frame, and room for a longer sample.


class Browser(Screen[None]):
    BLANK = True  # The panes cover it.
    AUTO_FOCUS = "#samples"
    BINDINGS = BROWSER_KEYS

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.navigator = session, session.navigator
        self.header, self.key_bar = HeaderBar(session), KeyBar(self.key_labels)
        self.samples = SamplesPane(session, "samples", 1)
        self.text = TextPane(session, "text", 2)
        self.events = EventsPane(session, "events", 2)
        self.events.add_class("hidden")
        self.timeline = TimelinePane(session, "timeline", 3)
        self.tensors = TensorsPane(session, "tensors", 4)
        self._detail = PaneGroup(self.text, self.events, self.timeline, self.tensors, id="detail")
        self.columns = PaneGroup(self.samples, self._detail, id="columns")
        self.zoomed: Pane | None = None
        self._main: MainPane = self.text
        self._rows_wanted = {self.timeline: 0, self.tensors: 3}
        self._timeline_was_drawn = False
        self._last_query = ""
        self._offered_choices: object = None

    @property
    def panes(self) -> tuple[Pane, ...]:
        """In the order of their numbers. Text and events take turns in the second place."""
        return self.samples, self._main, self.timeline, self.tensors

    def compose(self) -> ComposeResult:
        self.set_heights(self.app.size.height)
        yield from (self.header, self.columns, self.key_bar)

    def redraw(self) -> None:
        if (reading := self.session.reading) is not None:
            self._set_main(self.text if reading.events is None else self.events)
        # The header follows the list's marks, and the heights what the panes have needed.
        for canvas in (*self.panes, self.header, self.key_bar):
            canvas.redraw_if_stale()
        self.set_heights(self.app.size.height)
        if self.session.choices is not self._offered_choices and self.is_current:
            self._offered_choices = self.session.choices
            self.action_dataset()

    @on(events.DescendantFocus)
    @on(events.ScreenResume)
    @on(events.Resize)
    def _redraw_on_event(self) -> None:
        self.redraw()

    def lay_out_next_sample(self) -> None:
        if neighbours := self.navigator.neighbours():
            self._main.lay_out(neighbours[0])

    def _set_main(self, pane: MainPane) -> None:
        if pane is not (old := self._main):
            self._main, had_focus = pane, self.focused is old
            self.samples.set_class(pane is self.events, "narrow")
            old.add_class("hidden").redraw()
            self.zoom(pane if self.zoomed is old else self.zoomed)
            if had_focus:
                self.set_focus(pane)

    def set_heights(self, height: int) -> None:
        """A pane keeps the most rows that it has needed, so that the screen soon stops changing."""
        lanes, fields = height // 3 - 1, height // 5 + 1
        if self._main is self.events:  # An event and a grid of targets need the rows more.
            lanes = min(lanes, max(height - fields - _EVENT_PANE_ROWS - 2, 7))
        self._timeline_was_drawn |= not self.timeline.is_blank
        taken = self._set_height(self.timeline, lanes, height)
        fields += _ROWS_OF_A_FOLDED_PANE * (taken == 1)
        if self._main.rows_needed:  # Tensors gets what the other two leave empty.
            fields = max(fields, height - taken - self._main.rows_needed - _FRAME_AND_SPARE_ROWS)
        self._set_height(self.tensors, fields, height)

    def _set_height(self, pane: TimelinePane | TensorsPane, most: int, height: int) -> int:
        folded = pane not in (self.focused, self.zoomed) and self.folds(pane)
        if folded != pane.has_class("folded"):
            pane.set_class(folded, "folded")
        self._rows_wanted[pane] = rows = max(self._rows_wanted[pane], pane.rows_wanted)
        pane.set_height(rows := height - 2 if pane is self.zoomed else clamp(rows + 2, 3, most))
        return 1 if folded else rows

    def folds(self, pane: Pane) -> bool:
        """Whether a lower pane is only its title until it has the focus."""
        is_blank = self.session.reading is not None and not self._timeline_was_drawn
        return pane is self.timeline and is_blank

    def zoom(self, zoomed: Pane | None) -> None:
        self.zoomed = zoomed
        for pane in self.panes:
            pane.set_class(zoomed not in (None, pane), "hidden")
            pane.set_class(pane is zoomed, "zoomed")
        self._detail.set_class(zoomed is self.samples, "hidden")
        self.redraw()

    def global_bindings(self) -> list[Binding]:
        return declared_bindings([Browser])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case _ if action in _NEED_SAMPLES:
                return self.session.reader.count > 0
            case _ if action in _NEED_MATCHES:
                return self.navigator.matches is not None
            case "dataset":
                return self.session.choices is not None
            case "output":
                return self.session.process is not None
            case "tokens":
                return self._main is self.text
            case "shading" | "worst_token":
                return self.text.can_shade
            case "picture":
                return bool(self.session.shown and self.session.shown.pictures)
            case "clock" | "context":
                return self._main is self.events
        return True

    def key_labels(self) -> dict[str, str | None]:
        """The labels of the key bar that depend on the state. None hides a key."""
        labels: dict[str, str | None] = (
            {"export": "Export ✓"} if self.navigator.selection else {"drop": None}
        )
        if self.navigator.collated:
            labels["collate"] = "Stored"
        if self.navigator.matches is not None and self.navigator.matches.groups is not None:
            labels |= {"match(1)": "Next group", "select_all": "Select group"}
        return labels | dict.fromkeys(self.unused_actions())  # Their keys work, and say why not.

    def action_pane(self, number: int) -> None:
        pane = self.panes[number - 1]
        if self.zoomed is not None:
            self.zoom(pane)
        self.set_focus(pane)

    def action_next_pane(self, step: int) -> None:
        current = self.panes.index(self.focused) if isinstance(self.focused, Pane) else -step
        self.action_pane((current + step) % len(self.panes) + 1)

    def action_zoom(self) -> None:
        self.zoom(self.focused if self.zoomed is None and isinstance(self.focused, Pane) else None)

    def action_back(self) -> None:
        if self.zoomed is not None:
            self.zoom(None)
        elif self.session.table.cancel():
            return
        elif (matches := self.navigator.chosen_matches) is not None:
            self.navigator.set_matches(matches.within)
        else:
            self.navigator.select(())

    def action_select(self) -> None:
        self.navigator.toggle_selected(self.navigator.index)

    def action_sample(self, step: int) -> None:
        self.navigator.step(step)

    def action_batch(self, step: int) -> None:
        self.navigator.step_batch(step)

    def action_match(self, step: int) -> None:
        if self.navigator.matches is not None and self.navigator.matches.groups is not None:
            self.navigator.step_group(step)
        else:
            self.navigator.step(step, wrap=True)

    def action_random(self) -> None:
        self.navigator.move_to_random()

    def action_restore_selection(self) -> None:
        self.navigator.restore_selection()

    def action_select_all(self) -> None:
        from batchlens.tui.state.search import select_matches

        if self.navigator.matches is not None:
            select_matches(self.session, self.navigator.matches)

    def action_sort(self) -> None:
        matches, scoring = self.navigator.chosen_matches, self.session.scoring
        if matches is not None and len(matches.orders) > 1:
            matches.next_order()
            self.navigator.move_to_match(0)
        elif matches is None and scoring is not None and scoring.has_losses:
            scoring.rank()
        else:
            self._ask_for_order(group=False)

    def action_scan(self) -> None:
        if self.session.dataset is not None:
            key = self.session.keys["scan"]
            self.session.triage_loader.when_loaded(lambda triage: triage.toggle_full_scan(key))

    def action_score(self) -> None:
        self.session.start_scoring().score_shown()

    def action_split(self) -> None:
        self.session.next_split()

    def action_reload(self) -> None:
        self.session.load()

    def action_collate(self) -> None:
        self.navigator.toggle_collated()

    def action_cancel(self) -> None:
        if self.navigator.matches is not None:
            self.navigator.matches.stop()
        self.session.table.cancel_all()
        self.session.cancel()
        self.session.worker.wake()

    def action_clock(self) -> None:
        self.timeline.toggle_time_axis()

    def action_tokens(self) -> None:
        self.text.by_token = not self.text.by_token
        self.text.redraw()

    def action_shading(self) -> None:
        self.text.next_shading()

    def action_worst_token(self) -> None:
        self.text.go_to_worst_token()

    def action_export(self) -> None:
        self.session.exporter.export()

    def action_quit(self) -> None:
        self.app.exit()

    # These import what they open when it is first asked for, which keeps start-up fast.

    def _ask_for_order(self, group: bool) -> None:
        from batchlens.tui.screens.table import ask_for_order

        ask_for_order(self.app, self.session, self.samples.shown_columns, group)

    def action_group(self) -> None:
        self._ask_for_order(group=True)

    def action_groups(self) -> None:
        if (matches := self.navigator.matches) is None or (groups := matches.groups) is None:
            return

        def go_to(group: int) -> None:
            self.navigator.move_to_match(int(groups.starts[group]))

        if self.session.table.is_by_prompt:
            from batchlens.tui.screens.prompt_groups import ask_for_group

            ask_for_group(self.app, self.session, groups, go_to)
        else:
            from batchlens.tui.screens.table import GroupsDialog

            GroupsDialog(matches.title, groups, self.samples.group_name).ask(self.app, go_to)

    def action_columns(self) -> None:
        from batchlens.tui.screens.table import ColumnsDialog

        self.app.push_screen(ColumnsDialog(self.session, self.samples.shown_columns))

    def action_pin(self) -> None:
        table, shown, key = self.session.table, self.session.shown, self.session.keys["pin"]
        if shown is None or shown.reading is None:
            return
        if table.pinned is None:
            table.pin_shown()
            self.session.notices.inform(
                f"#{shown.index} is pinned. {key} compares another with it."
            )
        elif table.pinned_index == shown.index and table.pinned.key.collated == shown.key.collated:
            table.pinned = None
            self.redraw()
        else:
            from batchlens.tui.screens.compare import CompareScreen

            self.app.push_screen(CompareScreen(self.session))

    def action_export_as(self) -> None:
        from batchlens.export.write import suggested_name
        from batchlens.tui.screens.export import ExportDialog

        if (dataset := self.session.dataset) is not None:
            exporter, batch = self.session.exporter, self.navigator.batch
            path = exporter.folder / suggested_name(dataset.split_name, batch)
            dialog = ExportDialog(path, batch, has_pictures=self.check_action("picture", ()))
            dialog.ask(self.app, lambda choice: exporter.export(*choice))

    def action_drop(self) -> None:
        if not (selection := self.navigator.selection):
            keys = self.session.keys
            self.session.notices.inform(
                f"Select the samples to drop first: {keys['select']} takes one, or those of a "
                f"finding, and {keys['select-all']} takes all matches."
            )
        elif (dataset := self.session.dataset) is not None:
            self.ask_to_drop(dataset, sorted(selection))

    def ask_to_drop(self, dataset: Dataset, indices: Sequence[int]) -> None:
        from batchlens.tui.screens.export import DropDialog

        exporter = self.session.exporter

        def ask(suggested: Path) -> None:
            if self.is_current:
                dialog = DropDialog(suggested, indices)
                dialog.ask(self.app, lambda path: exporter.drop(dataset, indices, path))

        exporter.suggest_copy(dataset, ask)

    def action_go_to(self) -> None:
        from batchlens.tui.screens.dialog import NumberDialog

        if (dataset := self.session.dataset) is not None:
            count, complete = dataset.split.known, dataset.split.complete
            note = f"0 to {count - 1:,}{'' if complete else ' so far'}"
            dialog = NumberDialog("Go to index", "an index", note, count if complete else None)
            dialog.ask(self.app, self.navigator.go_to)

    def action_find(self) -> None:
        from batchlens.tui.screens.find import FindDialog
        from batchlens.tui.state.search import start_search

        def search(answer: tuple[str, Query]) -> None:
            self._last_query = answer[0]
            start_search(self.session, *answer)

        FindDialog(self._last_query).ask(self.app, search)

    def action_triage(self, overview: bool) -> None:
        from batchlens.tui.screens.triage import TriageScreen

        def show(triage: Triage) -> None:
            if self.is_current:
                self.app.push_screen(TriageScreen(self.session, triage, overview))

        if self.session.dataset is not None:
            self.session.triage_loader.when_loaded(show)

    def action_context(self) -> None:
        from batchlens.tui.screens.context import ContextScreen

        dataset, reading = self.session.dataset, self.session.reading
        if dataset is not None and reading is not None and reading.events is not None:
            self.app.push_screen(ContextScreen(self.session, dataset, reading))

    def action_picture(self) -> None:
        from batchlens.tui.layout.picture_column import picture_at
        from batchlens.tui.screens.pictures import PicturePane, PictureScreen

        if (shown := self.session.shown) is not None:
            number = picture_at(shown.pictures, self.navigator.position)
            self.app.push_screen(PictureScreen(PicturePane(self.session, number)))

    def action_explain(self) -> None:
        from batchlens.tui.screens.explain import ExplainDialog

        if (reading := self.session.reading) is not None:
            self.app.push_screen(ExplainDialog(reading))

    def action_dataset(self) -> None:
        from batchlens.tui.screens.pickers import DatasetDialog

        if (choices := self.session.choices) is not None:
            key = self.session.keys["dataset"]
            dialog = DatasetDialog(choices.folder.name, choices.names, key, choices.about)
            dialog.ask(self.app, self.session.choose_dataset)

    def action_tokenizer(self) -> None:
        from batchlens.tui.screens.pickers import TokenizerDialog

        if (dataset := self.session.dataset) is not None:
            dialog = TokenizerDialog(self.session.worker, dataset.folder)
            dialog.ask(self.app, self.session.choose_tokenizer)

    def action_output(self) -> None:
        from batchlens.tui.panes.values import OutlinePane, ValuesScreen

        if (process := self.session.process) is not None:
            # A progress bar overwrites its line, so only its last state is kept.
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in process.output.split("\n")]
            pane = OutlinePane("Your code's output", [], lines, at_end=True)
            self.app.push_screen(ValuesScreen(pane))

    def action_help(self) -> None:
        from batchlens.tui.screens.help import HelpDialog

        anywhere = [*declared_bindings([Pane]), *self._applicable_bindings()]
        by_pane = {pane.TITLE: declared_bindings([type(pane)]) for pane in self.panes}
        self.app.push_screen(HelpDialog(anywhere, by_pane))

    def _applicable_bindings(self) -> list[Binding]:
        unused = self.unused_actions()
        return [
            binding
            for binding in self.global_bindings()
            if (action := binding.action.partition("(")[0]) not in unused
            and (action in _NEED_MATCHES or self.check_action(action, ()))
        ]

    def unused_actions(self) -> set[str]:
        """Those that would only say that this data has no use for them."""
        dataset = self.session.dataset
        is_used = {
            "collate": dataset and dataset.collator,
            "split": dataset and len(dataset.source.splits) > 1,
            "score": self.session.request.model is not None,
        }
        return {action for action, used in is_used.items() if not used}

    def action_copy(self) -> None:
        from batchlens.tui.clipboard import copy

        pane = self.focused if isinstance(self.focused, SamplePane) else self._main
        copy(self.app, self.session, pane.copy_text())
