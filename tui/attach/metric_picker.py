"""The dialog that chooses which of a run's metrics is plotted."""

from __future__ import annotations

from collections.abc import Mapping

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Input, OptionList

from batchlens.core.printable import visible
from batchlens.runs.history import Series
from batchlens.scan.run_summary import format_number
from batchlens.tui.layout.lines import padded
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.widgets.key_bar import bind

_NAME_CELLS = 44


class MetricDialog(Dialog[str]):
    """It starts on the metric after the current one, so that Enter steps through them."""

    BINDINGS = [*bind("<down>", "highlight(1)"), *bind("<up>", "highlight(-1)")]

    def __init__(self, metrics: Mapping[str, Series], current: str) -> None:
        super().__init__()
        self._metrics, self._current = metrics, current
        self._listed: list[str] = []
        self._filter, self._options = Input(placeholder="Filter"), OptionList()
        self._options.can_focus = False

    def compose(self) -> ComposeResult:
        with self.box("Metric", "↑↓ choose · enter plot · esc cancel"):
            yield from (self._filter, self._options, self.note(""))

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        typed = self._filter.value.strip().lower()
        names = sorted(self._metrics, key=lambda name: (name != "loss", name))
        self._listed = listed = [name for name in names if typed in name.lower()]
        self._options.clear_options().add_options(map(self._row, listed))
        first = listed.index(self._current) + 1 if self._current in listed and not typed else 0
        self._options.highlighted = first % len(listed) if listed else None
        self.set_note("Each with its latest value." if listed else "No metric matches.", not listed)

    def _row(self, name: str) -> Content:
        latest = "".join(map(format_number, self._metrics[name].values[-1:]))
        return Content(f" {padded(visible(name), _NAME_CELLS)} {latest:>12}")

    def on_input_submitted(self) -> None:
        if self._listed:
            self.dismiss(self._listed[self._options.highlighted or 0])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._listed[event.option_index])
