"""A box in the middle of the screen, and the one that asks for a number."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from textual.app import App, ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from batchlens.core.errors import OutOfRangeError
from batchlens.core.printable import visible
from batchlens.tui.widgets.key_bar import bind

T = TypeVar("T")


class Dialog(ModalScreen[T]):
    BINDINGS = [*bind("<escape>", "dismiss")]

    def ask(self, app: App[Any], then: Callable[[T], object]) -> None:
        """Show the dialog, and pass on its answer unless it is cancelled."""

        def closed(answer: T | None) -> None:
            if answer is not None:
                then(answer)

        app.push_screen(self, closed)

    def box(self, title: str, keys: str, scrolls: bool = False) -> VerticalScroll:
        box = VerticalScroll(classes="box", can_focus=scrolls)
        box.border_title, box.border_subtitle = Content(visible(title)), Content(keys)
        return box

    def note(self, text: str) -> Static:
        return Static(Content(visible(text)), classes="note")

    def set_note(self, text: str, is_problem: bool = False) -> None:
        note = self.query_one(".note", Static)
        note.set_class(is_problem, "problem").update(Content(visible(text)))

    def action_highlight(self, step: int) -> None:
        """For a dialog with a list. It wraps around."""
        options = self.query_one(OptionList)
        if options.option_count:
            options.highlighted = ((options.highlighted or 0) + step) % options.option_count


class ScrollingDialog(Dialog[None]):
    """Text to read, in a box that scrolls."""

    BINDINGS = [
        *bind("quit", "dismiss"),
        *bind("down", "scroll(1)"),
        *bind("up", "scroll(-1)"),
    ]

    def action_scroll(self, lines: int) -> None:
        self.query_one(".box").scroll_relative(y=lines, animate=False)


class NumberDialog(Dialog[int]):
    def __init__(self, title: str, noun: str, note: str, count: int | None = None) -> None:
        """`count`: the number must be below it."""
        super().__init__()
        self._title, self._noun, self._note, self._count = title, noun, note, count

    def compose(self) -> ComposeResult:
        with self.box(self._title, "enter go · esc cancel"):
            yield Input(max_length=24)
            yield self.note(self._note)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not (text := re.sub(r"[\s,_#]", "", event.value)):
            self.dismiss()
        elif not text.isdecimal():
            problem = f"{event.value!r} is not {self._noun}. Type a number from 0 up."
            self.set_note(problem, is_problem=True)
        elif self._count is not None and int(text) >= self._count:
            self.set_note(str(OutOfRangeError.of(int(text), self._count)), is_problem=True)
        else:
            self.dismiss(int(text))
