"""The main screen with the curve above it, and the keys that move through a run."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.widgets import Static

from batchlens.core.indices import format_indices
from batchlens.core.printable import visible
from batchlens.runs.ranking import RowLocator
from batchlens.tui.attach.curve import CurvePane
from batchlens.tui.attach.run_navigator import RunNavigator
from batchlens.tui.clipboard import copy
from batchlens.tui.layout.scrolling import clamp
from batchlens.tui.screens.browser import Browser
from batchlens.tui.screens.dialog import Dialog, NumberDialog
from batchlens.tui.widgets.key_bar import bind, declared_bindings
from batchlens.tui.widgets.pane import Pane

POLL_SECONDS = 1.0
_MIN_CURVE_ROWS, _MAX_CURVE_ROWS = 7, 13
_FOLD_BELOW_ROWS = 30


class RowOriginDialog(Dialog[str]):
    """It says which sample of the user's dataset a recorded row is. Its answer is text to copy."""

    BINDINGS = [*bind("<enter>", "copy")]

    def __init__(self, index: int, locator: RowLocator) -> None:
        super().__init__()
        self._index, self._locator = index, locator

    def compose(self) -> ComposeResult:
        locator = self._locator
        with self.box(f"Row #{self._index} in your data", "enter copy · esc close", scrolls=True):
            if locator.field is not None:
                yield self.note("The batch has this id for it:")
                yield Static(Content(visible(locator.name)))
            elif locator.ids:
                yield self.note("This command prints its index. DATA is the tokenized dataset.")
                yield Static(Content(locator.command))
                yield self.note("To name the rows of your own file, attach with --data FILE.")
            else:
                yield self.note("It has neither an id nor tokens. Put an idx field in the batch.")

    def action_copy(self) -> None:
        self.dismiss(str(self._locator.field[1]) if self._locator.field else self._locator.command)


class RunBrowser(Browser):
    BINDINGS = [
        *bind("previous-spike", "spike(-1)", "Previous spike", "Prev spike"),
        *bind("next-spike", "spike(1)", label="Next spike"),
        *bind("gravest", "worst_spike", "Go to the worst spike", "Worst"),
        *bind("follow", "follow", "Follow the newest step, or pause", "Follow"),
        *bind("trail", "row_origin", "Find this row in your data", "Row in data"),
        *bind("previous-batch", "batch(-1)", "Previous kept step"),
        *bind("next-batch", "batch(1)", "Next kept step", "Next step"),
        *bind("rank", "rank", "The same step on the next rank", "Rank"),
        *bind("step", "go_to_step", "Go to a step", "Step"),
        *bind("mode", "metric", "Choose the metric to plot", "Metric"),
        *bind("pane-5", "pane(5)", "Focus a pane"),
    ]

    def __init__(self, run: RunNavigator) -> None:
        super().__init__(run.session)
        self.run = run
        self.curve = CurvePane(run, "curve", 5)

    @property
    def panes(self) -> tuple[Pane, ...]:
        return *super().panes, self.curve

    def compose(self) -> ComposeResult:
        self.set_heights(self.app.size.height)
        yield from (self.header, self.curve, self.columns, self.key_bar)

    def on_mount(self) -> None:
        self.call_after_refresh(self.run.check_steps)
        self.set_interval(POLL_SECONDS, lambda: self.run.poll(stay=not self.is_active))

    def set_heights(self, height: int) -> None:
        rows = height - 2 if self.zoomed else clamp(height // 4, _MIN_CURVE_ROWS, _MAX_CURVE_ROWS)
        self.curve.set_height(rows)
        super().set_heights(height if self.zoomed else height - rows)

    def folds(self, pane: Pane) -> bool:
        return self.app.size.height < _FOLD_BELOW_ROWS or super().folds(pane)

    def zoom(self, zoomed: Pane | None) -> None:
        self.columns.set_class(zoomed is self.curve, "hidden")
        super().zoom(zoomed)

    def global_bindings(self) -> list[Binding]:
        *own, fifth_pane = declared_bindings([RunBrowser])
        left_out = {binding.id for binding in own} | {"split"}
        return [*own, *(b for b in super().global_bindings() if b.id not in left_out), fifth_pane]

    def key_labels(self) -> dict[str, str | None]:
        # The ranked rows are matches, but the keys for matches matter little in a run.
        hidden = ["split", "match(1)", "sort", "select_all", "scan", "drop"]
        return super().key_labels() | dict.fromkeys(hidden)

    def unused_actions(self) -> set[str]:
        choices = {"rank": self.run.state.ranks, "metric": self.run.state.metrics}
        return super().unused_actions() | {name for name, each in choices.items() if len(each) < 2}

    def action_batch(self, step: int) -> None:
        self.run.next_step(step)

    def action_spike(self, direction: int) -> None:
        self.run.next_spike(direction)

    def action_worst_spike(self) -> None:
        self.run.go_to_worst_spike()

    def action_follow(self) -> None:
        self.run.toggle_following()

    def action_rank(self) -> None:
        self.run.next_rank()

    def action_metric(self) -> None:
        from batchlens.tui.attach.metric_picker import MetricDialog

        if metrics := self.run.state.metrics:
            MetricDialog(metrics, self.curve.metric).ask(self.app, self.curve.plot)
        else:
            self.session.notices.inform("No metric has been logged.")

    def action_row_origin(self) -> None:
        def show(index: int, locator: RowLocator) -> None:
            if self.is_current:
                dialog = RowOriginDialog(index, locator)
                dialog.ask(self.app, lambda text: copy(self.app, self.session, text))

        self.run.find_origin(show)

    def action_drop(self) -> None:
        self.session.notices.inform("To drop samples from your data, attach with --data FILE.")

    def action_go_to_step(self) -> None:
        kept = format_indices(sorted({step_id.step for step_id in self.run.state.step_ids}), 8)
        dialog = NumberDialog("Go to step", "a step", f"Batches were kept for: {kept or 'none'}")
        dialog.ask(self.app, self.run.go_to_step)
