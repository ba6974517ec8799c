"""Choose one of the datasets in a folder."""

from __future__ import annotations

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import OptionList

from batchlens.core.printable import visible
from batchlens.tui.screens.dialog import Dialog


class DatasetDialog(Dialog[str]):
    BINDINGS = [Binding("j", "move(1)"), Binding("k", "move(-1)"), Binding("q", "app.quit")]

    def __init__(self, folder: str, choices: Sequence[str], key: str) -> None:
        super().__init__()
        self._choices = choices
        self._about = f"{folder} holds several datasets. {key} comes back here."
        self._options = OptionList(*(Content(f" {visible(name)}") for name in choices))

    def compose(self) -> ComposeResult:
        with self.box("Dataset", "↑↓ choose · enter open · esc cancel"):
            yield self._options
            yield self.note(self._about)

    def action_move(self, step: int) -> None:
        self._options.highlighted = ((self._options.highlighted or 0) + step) % len(self._choices)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])
