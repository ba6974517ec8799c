"""The run's screen under `--data`, where the selection is of the source's samples."""

from __future__ import annotations

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from batchlens.core.indices import format_indices
from batchlens.core.printable import counted, visible
from batchlens.runs.matching.members import Member, source_indices, suspects_in
from batchlens.scan.source_summary import describe_member, name_of
from batchlens.tui.attach.browser import RunBrowser
from batchlens.tui.attach.run_navigator import RunNavigator
from batchlens.tui.clipboard import copy
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.widgets.key_bar import bind


class MembersDialog(Dialog[str]):
    """A row's samples. Its answer is the indices to copy: the suspects', if there are any."""

    BINDINGS = [*bind("<enter>", "copy")]

    def __init__(self, index: int, members: Sequence[Member], source: str) -> None:
        super().__init__()
        self._index, self._members, self._source = index, members, source

    def compose(self) -> ComposeResult:
        describe = describe_member if self._members[1:] else name_of
        with self.box(f"Row #{self._index} in your data", "enter copy · esc close", scrolls=True):
            for member in self._members:
                mark = "▲" if member.is_suspect else " "
                yield Static(Content(visible(f"{mark} {describe(member, self._source)}")))
            yield self.note("Samples count from 0. ▲ marks a suspect of the spike.")

    def action_copy(self) -> None:
        indices = source_indices(suspects_in(self._members) or self._members)
        self.dismiss(" ".join(map(str, indices)) or None)


class SourceBrowser(RunBrowser):
    def __init__(self, run: RunNavigator) -> None:
        super().__init__(run)
        assert run.finder is not None
        self.finder = run.finder
        self._awaits_suspects = False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """The suspects are those of every spike, so they need no matches in this step."""
        return action == "select_all" or super().check_action(action, parameters)

    def redraw(self) -> None:
        self.run.search_source()
        self.run.keep_selection()  # Keys and clicks select rows, which stand for their samples.
        if self._awaits_suspects and self.finder.source and not self.finder.is_searching:
            self.action_select_all()
        super().redraw()

    def key_labels(self) -> dict[str, str | None]:
        labels = super().key_labels()
        if count := len(self.finder.indices):
            return labels | {"drop": f"Drop {count:,} ✓", "export": f"Export {count:,} ✓"}
        return labels | {"drop": None, "select_all": "Suspects"}

    def action_row_origin(self) -> None:
        index = self.navigator.index
        if members := self.finder.of_row(self.run.step_id, index):
            dialog = MembersDialog(index, members, self.finder.name)
            dialog.ask(self.app, lambda text: copy(self.app, self.session, text))
        else:  # This pauses, which starts the search.
            self.run.find_origin(lambda *_: self.session.notices.inform(self.finder.status))

    def action_select_all(self) -> None:
        finder, notices = self.finder, self.session.notices
        self._awaits_suspects = finder.is_searching or finder.source is None
        if self._awaits_suspects:  # This pauses, which starts the search.
            self.run.find_origin(lambda *_: notices.inform(finder.status))
            return
        finder.select_suspects()
        self.navigator.select(finder.rows_selected(self.run.step_id))
        if indices := finder.indices:
            selected = f"{counted(len(indices), 'sample')} of {finder.name}"
            hint = f"{self.session.keys['drop']} drops them."
            notices.inform(f"Selected {selected}: {format_indices(indices, 8)}. {hint}")
        else:
            notices.inform(f"No suspect of a spike was found in {finder.name}.")

    def action_back(self) -> None:
        self._awaits_suspects = False
        if self.zoomed is None and self.navigator.chosen_matches is None:
            self.finder.selected.clear()
        super().action_back()

    def _selected(self) -> list[int]:
        self.run.keep_selection()
        return self.finder.indices

    def action_drop(self) -> None:
        if (indices := self._selected()) and self.finder.source is not None:
            self.ask_to_drop(self.finder.source, indices)
        else:
            keys = self.session.keys
            self.session.notices.inform(
                f"Select the samples to drop first: {keys['select']} takes this row's, and "
                f"{keys['select-all']} the suspects of every spike."
            )

    def action_export(self) -> None:
        if (indices := self._selected()) and self.finder.source is not None:
            self.session.exporter.export_samples(self.finder.source, lambda: indices)
        else:
            super().action_export()

    def action_export_as(self) -> None:
        from batchlens.export.write import suggested_name
        from batchlens.tui.screens.export import ExportDialog

        if (indices := self._selected()) and (source := self.finder.source) is not None:
            exporter = self.session.exporter
            dialog = ExportDialog(
                exporter.folder / suggested_name(source.split_name, indices), indices
            )
            dialog.ask(self.app, lambda to: exporter.export_samples(source, lambda: indices, *to))
        else:
            super().action_export_as()
