"""Choose a tokenizer from nearby checkpoints and the hub cache, or name one."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Input, OptionList, Static

from batchlens.core.printable import visible
from batchlens.pretrained.tokenizer_search import Candidate, candidates
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.state.worker import Worker


class TokenizerDialog(Dialog[str]):
    BINDINGS = [Binding("down", "move(1)"), Binding("up", "move(-1)")]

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
        self._worker.aside(
            partial(candidates, self._folder), self._arrived, lambda _: self._arrived([])
        )

    def _arrived(self, found: list[Candidate]) -> None:
        if self.is_current:
            self._found = found
            note = "The choice is remembered for this data." if found else "None was found nearby."
            self.query_one(".note", Static).update(note)
            self._list()

    def on_input_changed(self) -> None:
        self._list()

    def _list(self) -> None:
        typed = self._filter.value.strip()
        self._listed = [c for c in self._found if typed.lower() in c.name.lower()]
        self._listed.sort(key=lambda candidate: candidate.name != typed)
        if typed and typed not in (candidate.name for candidate in self._listed):
            self._listed.append(Candidate(typed, "as typed"))
        self._options.clear_options()
        self._options.add_options(
            [Content(f" {c.origin:<10} {_end(c.name)}") for c in self._listed]
        )
        self._options.highlighted = 0 if self._listed else None

    def action_move(self, step: int) -> None:
        if self._listed:
            self._options.highlighted = ((self._options.highlighted or 0) + step) % len(
                self._listed
            )

    def on_input_submitted(self) -> None:
        if self._listed:
            self.dismiss(self._listed[self._options.highlighted or 0].name)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._listed[event.option_index].name)


def _end(name: str, most: int = 58) -> str:
    return visible(name if len(name) <= most else "…" + name[1 - most :])
