"""Screens that cover the main one with panes of their own."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.screen import ModalScreen

from batchlens.tui.widgets.canvas import Canvas
from batchlens.tui.widgets.key_bar import KeyBar, bind


class PaneScreen(ModalScreen[None]):
    """Its canvases stand one above the other, over a key bar."""

    BINDINGS = [*bind("<escape> quit", "dismiss", label="Back")]

    def __init__(self, *canvases: Canvas) -> None:
        super().__init__()
        self._canvases = (*canvases, KeyBar())

    def compose(self) -> ComposeResult:
        yield from self._canvases

    def redraw(self) -> None:
        for canvas in self._canvases:
            canvas.redraw()

    def on_descendant_focus(self) -> None:
        self.redraw()
