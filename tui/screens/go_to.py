"""Ask for an index."""

from __future__ import annotations

import re

from textual.app import ComposeResult
from textual.widgets import Input

from batchlens.core.errors import OutOfRangeError
from batchlens.loaders.source import Split
from batchlens.tui.screens.dialog import Dialog


class GoTo(Dialog[int]):
    def __init__(self, split: Split) -> None:
        super().__init__()
        self._split = split

    def compose(self) -> ComposeResult:
        more = "" if self._split.complete else " so far"
        with self.box("Go to index", "enter go · esc cancel"):
            yield Input(max_length=24)
            yield self.note(f"0 to {self._split.known - 1:,}{more}")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        text = re.sub(r"[\s,_#]", "", event.value)
        if not text:
            self.dismiss()
        elif not text.isdecimal():
            self.complain(f"{event.value!r} is not an index. Type a number from 0 up.")
        elif self._split.complete and int(text) >= self._split.known:
            self.complain(str(OutOfRangeError.of(int(text), self._split.known)))
        else:
            self.dismiss(int(text))
