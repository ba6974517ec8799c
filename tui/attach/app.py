"""The main screen with the curve above it, and the keys that move through a run."""

from __future__ import annotations

import re

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input

from batchlens.core.indices import format_indices
from batchlens.runs.trail import Trail
from batchlens.tui.app import BatchlensApp
from batchlens.tui.attach.curve import CurvePane
from batchlens.tui.attach.session import RunSession
from batchlens.tui.attach.trail import TrailDialog
from batchlens.tui.screens.browser import Browser
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.widgets.canvas import Group
from batchlens.tui.widgets.pane import Pane

POLL_SECONDS = 1.0
_LOWEST, _HIGHEST = 7, 13
_SHORT = 30


class GoToStep(Dialog[int]):
    def __init__(self, kept: list[int]) -> None:
        super().__init__()
        self._kept = kept

    def compose(self) -> ComposeResult:
        with self.box("Go to step", "enter go · esc cancel"):
            yield Input(max_length=24)
            yield self.note(f"Kept: {format_indices(self._kept, 8) or 'none'}")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if (text := re.sub(r"[\s,_]", "", event.value)) and not text.isdecimal():
            self.complain(f"{event.value!r} is not a step. Type a number from 0 up.")
        else:
            self.dismiss(int(text) if text else None)


class RunBrowser(Browser):
    session: RunSession
    BINDINGS = [
        Binding("less_than_sign", "spike(-1)", "Previous spike", tooltip="Prev"),
        Binding("greater_than_sign", "spike(1)", "Next spike", tooltip="Next spike"),
        Binding("asterisk", "gravest", "The gravest spike", tooltip="Worst"),
        Binding("f", "follow", "Follow the newest step, or pause", tooltip="Follow"),
        Binding("number_sign", "trail", "Find this row in your data", tooltip="Row in data"),
        Binding("left_square_bracket", "batch(-1)", "Previous kept step", show=False),
        Binding("right_square_bracket", "batch(1)", "Next kept step", tooltip="Next step"),
        Binding("R", "rank", "The same step on the next rank", tooltip="Rank"),
        Binding("at", "go_to_step", "Go to a step", tooltip="Step"),
        Binding("m", "metric", "Plot the next metric", tooltip="Metric"),
        Binding("5", "pane(5)", "Focus a pane", show=False),
    ]

    def __init__(self, session: RunSession) -> None:
        super().__init__(session)
        self.curve = CurvePane(session, "curve", 5)
        self._canvases = (self._canvases[0], self.curve, *self._canvases[1:])
        self._below = Group(self.samples, self._detail, id="across")

    @property
    def panes(self) -> tuple[Pane, ...]:
        return *super().panes, self.curve

    def compose(self) -> ComposeResult:
        self._fit(self.app.size.height)
        yield from (self._canvases[0], self.curve, self._below, self._canvases[-1])

    def on_mount(self) -> None:
        self.set_interval(POLL_SECONDS, lambda: self.session.poll(hold=not self.is_active))

    def _fit(self, height: int) -> None:
        rows = height - 2 if self._zoomed else max(min(height // 4, _HIGHEST), _LOWEST)
        if self.curve.styles.height is None or self.curve.styles.height.value != rows:
            self.curve.styles.height = rows
        super()._fit(height if self._zoomed else height - rows)
        # On a short screen, a lower pane is only its title until it has the focus.
        for pane in (self.timeline, self.tensors):
            folded = height < _SHORT and pane not in (self.focused, self._zoomed)
            if folded != pane.has_class("folded"):
                pane.set_class(folded, "folded")

    def _zoom(self, zoomed: Pane | None) -> None:
        self.curve.set_class(zoomed not in (None, self.curve), "hidden")
        self._below.set_class(zoomed is self.curve, "hidden")
        super()._zoom(zoomed)

    def sections(self) -> dict[str, list[Binding]]:
        sections, own = super().sections(), list(Binding.make_bindings(RunBrowser.BINDINGS))
        taken = {binding.key for binding in own} | {"s"}
        usual = [binding for binding in sections["Everywhere"] if binding.key not in taken]
        return sections | {"Everywhere": own[:-1] + usual + own[-1:]}

    def _labels(self) -> dict[str, str | None]:
        standing = self.session.standing
        # The ranked rows are matches, and none of their keys is what one comes here for.
        idle = ["split", "match(1)", "sort", "select_all", "scan"]
        idle += ["rank"] * (len(standing.ranks) < 2) + ["metric"] * (len(standing.metrics) < 2)
        return super()._labels() | dict.fromkeys(idle)

    def action_spike(self, direction: int) -> None:
        self.session.next_spike(direction)

    def action_gravest(self) -> None:
        self.session.go_to_gravest()

    def action_trail(self) -> None:
        def chosen(text: str | None) -> None:
            if text is not None:
                self._copy(text)

        def show(index: int, trail: Trail) -> None:
            if self.is_current:
                self.app.push_screen(TrailDialog(index, trail), chosen)

        self.session.with_trail(show)

    def action_follow(self) -> None:
        self.session.follow()

    def action_rank(self) -> None:
        self.session.next_rank()

    def action_metric(self) -> None:
        self.curve.next_metric()

    def action_go_to_step(self) -> None:
        def chosen(step: int | None) -> None:
            if step is not None:
                self.session.go_to_step(step)

        kept = sorted({moment.step for moment in self.session.standing.moments})
        self.app.push_screen(GoToStep(kept), chosen)


class AttachApp(BatchlensApp):
    def __init__(self, session: RunSession, theme: str | None = None) -> None:
        super().__init__(session, theme)
        self.browser = RunBrowser(session)
