"""How the sample on screen is read, and why."""

from __future__ import annotations

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from batchlens.core.reading.sample import Reading
from batchlens.themes.palette import palette
from batchlens.tui.screens.dialog import ScrollingDialog
from batchlens.tui.widgets.key_bar import bind
from batchlens.views.explanation import Explanation

_MAX_WIDTH = 110  # As in the stylesheet.
_FRAME_CELLS = 5


class ExplainDialog(ScrollingDialog):
    BINDINGS = [*bind("explain", "dismiss")]

    def __init__(self, reading: Reading) -> None:
        super().__init__()
        self._explanation = Explanation.of(reading.sample, reading.convention)

    def compose(self) -> ComposeResult:
        styles, width = palette(self.app.theme), min(self.app.size.width, _MAX_WIDTH) - _FRAME_CELLS
        lines = (
            Text.assemble(*((text, styles[role]) for text, role in line))
            for line in self._explanation.lines(width)
        )
        with self.box("How the data is read", "↑↓ scroll · esc close", scrolls=True):
            yield Static(Text("\n").join(lines))
