"""Ask what to find."""

from __future__ import annotations

from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Input, Static

from batchlens.core.errors import BatchlensError
from batchlens.search.query import Query, parse_search_box
from batchlens.themes.palette import palette
from batchlens.tui.screens.dialog import Dialog

_EXAMPLES = (
    ("the boiling point", "text, also across tokens"),
    (r"/\d+ °C/", "a regular expression"),
    ("ids: 1 9690 198", "token ids in a row"),
    ("event: Refund", "an event type"),
    ("trained == 0 and length > 500", "a filter; also padding, index, fields"),
    ('findings > 0, has("eos-masked")', "samples that the rules flagged"),
)


class FindDialog(Dialog[tuple[str, Query]]):
    def __init__(self, last: str) -> None:
        super().__init__()
        self._last = last

    def compose(self) -> ComposeResult:
        styles, examples = palette(self.app.theme), Text()
        for example, meaning in _EXAMPLES:
            examples.append(f"\n{example:<34}", styles["type"]).append(meaning, styles["muted"])
        with self.box("Find", "enter find · esc cancel"):
            yield Input(self._last)
            yield self.note("Type text, or an expression.")
            yield Static(examples)

    def _parsed(self, text: str) -> Query | None:
        try:
            query, kind = parse_search_box(text)
        except BatchlensError as error:
            hint = 'To find it as text, put it in "quotes".'
            self.set_note(f"{error.cause} {hint}", is_problem=True)
            return None
        self.set_note(f"Read as {kind}.")
        return query

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.value:
            self._parsed(event.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not event.value:
            self.dismiss()
        elif (query := self._parsed(event.value)) is not None:
            self.dismiss((event.value, query))
