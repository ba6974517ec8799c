"""Help, made from the live bindings and grouped by task."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Static

from batchlens.themes.palette import palette
from batchlens.tui.screens.dialog import ScrollingDialog
from batchlens.tui.widgets.key_bar import bind

_KEY_CELLS = 16
_NAMES = {"pagedown": "PgDn", "pageup": "PgUp", "home": "Home", "end": "End", "escape": "esc"}
# Each task, with the actions that serve it in the order in which they are listed.
_TASKS = {
    "Move": "step page edge sample batch go_to random pane next_pane zoom back",
    "Follow a run": "spike worst_spike row_origin go_to_step follow rank metric",
    "Find and sort": "find match sort columns group groups pin",
    "Check": "triage scan explain score context",
    "Select and export": "select select_all restore_selection export export_as drop copy",
    "Look closer": "tokens shading worst_token picture collate clock",
    "Data and code": "split dataset tokenizer reload output cancel",
}
_LAST_TASK = "The app"
_LEGEND = (
    ("▌ text", "trained", "The loss is computed on these tokens"),
    ("<|end|>", "trained-special", "A special token that is trained"),
    ("<|end|>", "special", "A special token that is not trained"),
    ("⟨pad × 9⟩", "muted", "Padding, folded into one mark"),
    ("⟨pad × 9⟩", "trained-padding", "Padding that is trained"),
    ("<|end|>", "masked", "The collator masked this token's label"),
    ("→word", "label", "A label that differs from the input token"),
    ("text", "loss-3", "A high loss or a negative advantage; the scale is below the text"),
    ("text", "gain-3", "A positive advantage or gap"),
    ("text", "trained reasoning", "A rollout's reasoning"),
    ("text", "tool", "What a tool returned to a rollout"),
    ("▲ ▼ ✖ ! ━", "error", "Curve: spike, collapse, not finite, finding, kept"),
    ("⟨70000⟩", "error", "An id that the tokenizer lacks"),
    ("• ✓", "accent", "A sample of the current batch; a selected one"),
    ("✖ ! i", "error", "A sample with an error, a warning or a note"),
)


def _by_task(bindings: Iterable[Binding]) -> dict[str, list[Binding]]:
    by_action: dict[str, list[Binding]] = {}
    for binding in bindings:
        by_action.setdefault(binding.action.partition("(")[0], []).append(binding)
    tasks = {
        task: [binding for action in actions.split() for binding in by_action.pop(action, ())]
        for task, actions in _TASKS.items()
    }
    return tasks | {_LAST_TASK: [binding for rest in by_action.values() for binding in rest]}


class HelpDialog(ScrollingDialog):
    BINDINGS = [*bind("help", "dismiss")]

    def __init__(self, anywhere: list[Binding], by_pane: Mapping[str, list[Binding]]) -> None:
        super().__init__()
        by_task = _by_task(anywhere)
        last = by_task.pop(_LAST_TASK)
        panes = {f"In {pane}": bindings for pane, bindings in by_pane.items()}
        self._sections = {**by_task, **panes, _LAST_TASK: last}

    def compose(self) -> ComposeResult:
        styles, text = palette(self.app.theme), Text()
        for title, bindings in self._sections.items():
            keys: dict[str, list[str]] = {}
            for binding in (each for each in bindings if each.description):
                shown = _NAMES.get(binding.key) or self.app.get_key_display(binding)
                keys.setdefault(binding.description, []).append(shown)
            if not keys:
                continue
            text.append(f"{title}\n", styles["heading"])
            for description, names in keys.items():
                text.append(f"  {' '.join(dict.fromkeys(names)):<{_KEY_CELLS}}", styles["key"])
                text.append(f"{description}\n")
            text.append("\n")
        text.append("Marks", styles["heading"])
        for example, role, meaning in _LEGEND:
            text.append("\n  ").append(example, styles[role])
            text.append(" " * (_KEY_CELLS - len(example)) + meaning)
        with self.box("Help", "↑↓ scroll · esc close", scrolls=True):
            yield Static(text)
