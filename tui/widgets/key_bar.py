"""Declaring key bindings, and the line at the bottom that shows them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from textual import events
from textual.binding import Binding
from textual.dom import DOMNode

from batchlens.tui.keymap import DEFAULT_KEYS, binding_keys
from batchlens.tui.layout.lines import ScreenLine, Span, fitted, width_of
from batchlens.tui.widgets.canvas import Canvas

_ALWAYS_SHOWN = ("help", "quit", "dismiss")
_SHOWN_FIRST = (
    "export",
    "collate",
    "picture",
    "spike(-1)",
    "spike(1)",
    "worst_spike",
    "follow",
    "rank",
)


def bind(keys: str, action: str, description: str = "", label: str = "") -> list[Binding]:
    """Bindings for one action. The key bar shows the first key, if there is a `label`.

    `keys` has spaces between them, and each is one of:
    - a name from the keymap, such as `down`, which stands for `j` or the user's choice;
    - a fixed key in angle brackets, such as `<down>` for the arrow;
    - an unlisted extra key in round brackets, which works unless the user takes it.
    """
    bindings: list[Binding] = []
    for word in keys.split():
        name = word.strip("<>()")
        key = binding_keys(DEFAULT_KEYS[name] if word == name else name)
        binding_id = None if word.startswith("<") else name
        text = "" if word.startswith("(") else description or label
        shown = bool(label) and not bindings
        bindings.append(Binding(key, action, text, shown, tooltip=label, id=binding_id))
    return bindings


def declared_bindings(classes: Iterable[type]) -> list[Binding]:
    """With the default keys, and without inherited bindings."""
    return list(Binding.make_bindings(b for c in classes for b in vars(c).get("BINDINGS", ())))


@cache
def _declared_actions(node: type[DOMNode]) -> list[str]:
    return [binding.action for binding in declared_bindings(reversed(node.mro()))]


class KeyBar(Canvas):
    """It shows the live bindings that fit, by priority, and leaves the rest to the help.

    Textual's `Footer` cuts off the last ones, which at 80 columns are Help and Quit, and it builds
    its widgets again at each change of focus, which takes eight times the CPU time.
    """

    def __init__(self, labels: Callable[[], Mapping[str, str | None]] = dict) -> None:
        """`labels`: by action, where it has another label just now, or None to leave it out."""
        super().__init__()
        self._labels = labels
        self._key_at: list[str] = []
        """For each cell, the key that a click there stands for."""

    def draw(self, width: int, height: int) -> list[ScreenLine]:
        labels, found = self._labels(), []
        for key, (node, binding, enabled, _) in self.screen.active_bindings.items():
            label = labels.get(action := binding.action, binding.tooltip)
            if binding.show and enabled and label:
                # Textual lists rebound keys last, so the declared order is restored here.
                place = _declared_actions(type(node)).index(action)
                priority = action not in _SHOWN_FIRST, node is not self.screen.focused, place
                spans = [(f" {self.app.get_key_display(binding)}", "key"), (f" {label} ", "text")]
                found.append((priority, action, key, spans))
        entries: dict[str, tuple[str, list[Span]]] = {}
        for _, action, key, spans in sorted(found, key=lambda entry: entry[0]):
            entries.setdefault(action, (key, spans))
        right = [entries.pop(action) for action in _ALWAYS_SHOWN if action in entries]
        left, room = [], width - sum(width_of(spans) for _, spans in right)
        for key, spans in entries.values():
            if width_of(spans) <= room:
                left.append((key, spans))
                room -= width_of(spans)
        shown = [*left, ("", [(" " * room, "text")]), *right]
        self._key_at = [key for key, spans in shown for _ in range(width_of(spans))]
        return [ScreenLine(fitted([span for _, spans in shown for span in spans], width), "bar")]

    def on_click(self, event: events.Click) -> None:
        if event.x < len(self._key_at) and self._key_at[event.x]:
            self.app.simulate_key(self._key_at[event.x])
