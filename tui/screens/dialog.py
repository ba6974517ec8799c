"""A box in the middle of the screen."""

from __future__ import annotations

from typing import TypeVar

from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from batchlens.core.printable import visible

T = TypeVar("T")


class Dialog(ModalScreen[T]):
    BINDINGS = [Binding("escape", "dismiss", "Cancel")]

    def box(self, title: str, keys: str, scrolls: bool = False) -> VerticalScroll:
        box = VerticalScroll(classes="box", can_focus=scrolls)
        box.border_title, box.border_subtitle = Content(visible(title)), Content(keys)
        return box

    def note(self, text: str) -> Static:
        return Static(Content(visible(text)), classes="note")

    def complain(self, text: str) -> None:
        """Put a problem in the place of the note."""
        self.query_one(".note", Static).add_class("problem").update(Content(visible(text)))
