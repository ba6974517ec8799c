"""The line at the top, with what was guessed, and the line of keys at the bottom."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from rich.cells import cell_len
from textual import events

from batchlens.core.printable import visible
from batchlens.tui.key_queue import key_event, spelling
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.canvas import Canvas, Line, Span, cells, clipped, fitted

_ALWAYS_SHOWN = ("help", "quit")
_FIRST = ("export", "flip", "spike(-1)", "spike(1)", "gravest", "follow", "rank")
_MIN_NAME_CELLS = 12
_FULL_BADGE_CELLS = 140
_FACT_ROLES = {
    "split": "text",
    "count": "text",
    "convention": "accent",
    "format": "muted",
    "stage": "muted",
    "collator": "type",
}


class Bar(Canvas):
    """One line across the screen."""


class HeaderBar(Bar):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def draw(self, width: int, height: int) -> list[Line]:
        request, dataset = self._session.request, self._session.dataset
        name = visible(request.title or request.name)
        facts: dict[str, Span] = {}
        splits = list(dataset.source.splits) if dataset else []
        if dataset is not None:
            roles = {"tokenizer": "type" if dataset.tokenizer else "warning", **_FACT_ROLES}
            facts = {key: (visible(text), roles[key]) for key, text in dataset.describe().items()}
            if (reading := self._session.reading) is not None:  # A collated row has its own.
                facts["convention"] = (str(reading.convention), roles["convention"])
            if len(splits) > 1:
                number = splits.index(dataset.split_name) + 1
                facts["split"] = (f"{facts['split'][0]} {number}/{len(splits)}", "text")
        if (activity := self._session.slow_activity) is not None:
            facts = {
                "activity": (visible(f"{activity} · {self.keys['cancel']} cancels"), "warning")
            }
            splits = []
        triage, badge = self._session.triage, []
        for text, role in triage.badge(brief=width < _FULL_BADGE_CELLS) if triage else ():
            badge += [(" " + " " * (width >= _FULL_BADGE_CELLS) + text, role)]
        badge += [(" ", "text")] * bool(badge)
        width -= cells(badge)
        brand: list[Span] = [(" batchlens ", "brand")]

        def room() -> int:
            return width - cells(brand) - 2 - cells(facts.values()) - 3 * len(facts)

        # What gives way on a narrow screen, in order. The guesses stay.
        least = min(cell_len(name), _MIN_NAME_CELLS)
        if room() < min(cell_len(name), 2 * _MIN_NAME_CELLS):
            facts.pop("format", None)
        if room() < least:
            brand = []
        if room() < least and len(splits) == 1:
            del facts["split"]
        if room() < least and "stage" in facts:
            facts["stage"] = ("batch", "muted")
        if room() < least and "collator" in facts:
            facts["collator"] = (clipped(facts["collator"][0], 12), "type")
        if room() < least and "tokenizer" in facts:
            text, role = facts["tokenizer"]
            facts["tokenizer"] = (clipped(text, max(cell_len(text) + room() - least, 8)), role)
        spans = [*brand, (f" {_tail(name, max(room(), 6))}", "heading")]
        for fact in facts.values():
            spans += [(" · ", "muted"), fact]
        return [Line(fitted(spans, width) + badge, "bar")]


def _tail(name: str, width: int) -> str:
    """The end of a path says more than its start."""
    return name if cell_len(name) <= width else "…" + clipped(name[::-1], width)[-2::-1]


class KeyBar(Bar):
    """Made from the live bindings. Those that do not fit are left to `?`."""

    def __init__(self, labels: Callable[[], Mapping[str, str | None]] = dict) -> None:
        """`labels`: by action, where it has another label just now, or None to leave it out."""
        super().__init__()
        self._labels = labels
        self._ends: list[tuple[int, str]] = []

    def draw(self, width: int, height: int) -> list[Line]:
        shown, labels = {}, self._labels()
        for key, (node, binding, enabled, _) in self.screen.active_bindings.items():
            label = labels.get(binding.action, binding.tooltip or binding.description)
            if binding.show and enabled and label and binding.action not in shown:
                spans = [(f" {self.app.get_key_display(binding)}", "key"), (f" {label} ", "text")]
                shown[binding.action] = (node, key, spans)
        # The way out first, then the keys that everyone came for, then the focused pane's.
        order = sorted(
            shown, key=lambda a: (a not in _FIRST, shown[a][0] is not self.screen.focused)
        )
        last = [action for action in _ALWAYS_SHOWN if action in shown]
        room = width - sum(cells(shown[action][2]) for action in last)
        kept = []
        for action in order:
            if action not in last and (size := cells(shown[action][2])) <= room:
                kept.append(action)
                room -= size
        line: list[Span] = []
        self._ends = []
        for action in kept + last:
            if last and action == last[0]:
                line.append((" " * max(room, 0), "text"))
                self._ends.append((cells(line), ""))
            line += shown[action][2]
            self._ends.append((cells(line), shown[action][1]))
        return [Line(fitted(line, width), "bar")]

    def on_click(self, event: events.Click) -> None:
        if key := next((key for end, key in self._ends if event.x < end), None):
            self.app.keys.put(key_event(self.keys.keys_for(spelling(key))[0]))
