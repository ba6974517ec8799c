"""Choose one of the datasets in a folder."""

from __future__ import annotations

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import OptionList

from batchlens.core.printable import visible
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.widgets.key_bar import bind


class DatasetDialog(Dialog[str]):
    BINDINGS = [
        *bind("down", "highlight(1)"),
        *bind("up", "highlight(-1)"),
        *bind("quit", "app.quit"),
    ]

    def __init__(self, folder: str, choices: Sequence[str], key: str) -> None:
        super().__init__()
        self._choices = choices
        self._about = f"{folder} holds several datasets. Press {key} later to choose another."

    def compose(self) -> ComposeResult:
        with self.box("Dataset", "↑↓ choose · enter open · esc cancel"):
            yield OptionList(*(Content(f" {visible(name)}") for name in self._choices))
            yield self.note(self._about)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])
