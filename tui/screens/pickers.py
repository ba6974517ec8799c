"""Dialogs that list the tokenizers nearby and in the hub cache, or a folder's datasets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Input, OptionList

from batchlens.core.printable import visible
from batchlens.pretrained.tokenizer_search import Candidate, candidates
from batchlens.tui.layout.lines import clipped_left
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.state.worker import Worker
from batchlens.tui.widgets.key_bar import bind


class TokenizerDialog(Dialog[str]):
    BINDINGS = [*bind("<down>", "highlight(1)"), *bind("<up>", "highlight(-1)")]

    def __init__(self, worker: Worker, folder: Path | None) -> None:
        super().__init__()
        self._worker, self._folder = worker, folder
        self._found: list[Candidate] = []
        self._listed: list[Candidate] = []
        self._filter = Input(placeholder="Filter, or type a path or a hub name")
        self._options = OptionList()
        self._options.can_focus = False

    def compose(self) -> ComposeResult:
        with self.box("Tokenizer", "↑↓ choose · enter use · esc cancel"):
            yield self._filter
            yield self._options
            yield self.note("Looking for tokenizers…")

    def on_mount(self) -> None:
        work = partial(candidates, self._folder)
        self._worker.spawn(work, self._show_found, lambda _: self._show_found([]))

    def _show_found(self, found: list[Candidate]) -> None:
        if self.is_current:
            self._found = found
            note = "The choice is remembered for this data." if found else "None was found nearby."
            self.set_note(note)
            self.on_input_changed()

    def on_input_changed(self) -> None:
        typed = self._filter.value.strip()
        self._listed = [c for c in self._found if typed.lower() in c.name.lower()]
        self._listed.sort(key=lambda candidate: candidate.name != typed)
        if typed and typed not in (candidate.name for candidate in self._listed):
            self._listed.append(Candidate(typed, "as typed"))
        rows = [Content(f" {c.origin:<10} {clipped_left(c.name, 58)}") for c in self._listed]
        self._options.clear_options().add_options(rows)
        self._options.highlighted = 0 if self._listed else None

    def on_input_submitted(self) -> None:
        if self._listed:
            self.dismiss(self._listed[self._options.highlighted or 0].name)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._listed[event.option_index].name)


class DatasetDialog(Dialog[str]):
    BINDINGS = [
        *bind("down", "highlight(1)"),
        *bind("up", "highlight(-1)"),
        *bind("quit", "app.quit"),
    ]

    def __init__(
        self, folder: str, choices: Sequence[str], key: str, about: Mapping[str, str] = {}
    ) -> None:
        super().__init__()
        self._choices = choices
        self._details = about
        self._about = f"{folder} holds several datasets. Press {key} later to choose another."

    def compose(self) -> ComposeResult:
        with self.box("Dataset", "↑↓ choose · enter open · esc cancel"):
            yield OptionList(*map(self._row, self._choices))
            yield self.note(self._about)

    def _row(self, name: str) -> Content:
        row = Content(f" {clipped_left(visible(name), 66)}")
        details = self._details.get(name)
        return row + Content.styled(f"\n   {visible(details)}", "dim") if details else row

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])
