"""The main screen's actions that open a dialog or another screen.

Each imports what it opens when it is first asked for, which keeps start-up fast.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from batchlens.tui.screens.pane_layout import PaneLayout

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from batchlens.loaders.dataset import Dataset
    from batchlens.search.query import Query
    from batchlens.tui.state.triage import Triage


class DialogActions(PaneLayout):
    _last_query = ""
    _offered_choices: object = None

    def redraw(self) -> None:
        super().redraw()
        if self.session.choices is not self._offered_choices and self.is_current:
            self._offered_choices = self.session.choices
            self.action_dataset()

    def ask_for_order(self, group: bool) -> None:
        from batchlens.tui.screens.table import ask_for_order

        ask_for_order(self.app, self.session, self.samples.shown_columns, group)

    def action_group(self) -> None:
        self.ask_for_order(group=True)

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
            has_pictures = bool(self.check_action("picture", ()))
            dialog = ExportDialog(path, batch, has_pictures=has_pictures)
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
