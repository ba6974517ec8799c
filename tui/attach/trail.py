"""The dialog that says which sample of the user's dataset a recorded row is."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Static

from batchlens.core.printable import visible
from batchlens.runs.trail import Trail
from batchlens.tui.screens.dialog import Dialog


class TrailDialog(Dialog[str]):
    """Its result is the text to copy."""

    BINDINGS = [Binding("enter", "copy", "Copy")]

    def __init__(self, index: int, trail: Trail) -> None:
        super().__init__()
        self._index, self._trail = index, trail

    def compose(self) -> ComposeResult:
        trail = self._trail
        with self.box(f"Row #{self._index} in your data", "enter copy · esc close", scrolls=True):
            if trail.field is not None:
                yield self.note("The batch names it:")
                yield Static(Content(visible(trail.name)))
            elif trail.ids:
                yield self.note("This prints its index. DATA is the tokenized dataset.")
                yield Static(Content(trail.command))
            else:
                yield self.note("It has neither an id nor tokens. Put an idx field in the batch.")

    def action_copy(self) -> None:
        self.dismiss(str(self._trail.field[1]) if self._trail.field else self._trail.command)
