"""The loss curve, over a lane of marks: spikes, findings, and the steps that are kept."""

from __future__ import annotations

from typing import NamedTuple

from textual import events

from batchlens.core.printable import counted, visible
from batchlens.runs.curve import Curve, StepWindow, curve, non_finite_cells
from batchlens.runs.history import Series
from batchlens.runs.shifts import CUT_OFF, REWARD
from batchlens.scan.run_summary import (
    format_number,
    missing_text,
    non_finite_text,
    spike_sign,
    spike_span,
    status_span,
)
from batchlens.tui.attach.run_navigator import RunNavigator
from batchlens.tui.layout.lines import ScreenLine, Span, joined, width_of
from batchlens.tui.layout.scrolling import clamp
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import Pane, PaneBody, message

_GUTTER = 8
_TICK_CELLS = 14
_MIN_STEPS = 16
_TITLE_CELLS = len("─ 5  · ")
_LEGEND = {"✖": "not finite", "▼": "collapse", "▲": "spike", "!": "finding", "━": "batch kept"}


class _MetricPlot(NamedTuple):
    curve: Curve
    non_finite_cells: set[int]
    warning: str
    """That the metric has stopped being finite, if it has."""


class CurvePane(Pane):
    TITLE = "Loss"
    BINDINGS = [
        *bind("<right> right", "step(1)", "Next kept step"),
        *bind("<left> left", "step(-1)", "Previous kept step"),
        *bind("zoom-in (=)", "magnify(4)", label="Zoom in"),
        *bind("zoom-out", "magnify(0.25)", label="Zoom out"),
        *bind("zoom-reset", "magnify(0)", "Show the whole run"),
    ]

    def __init__(self, run: RunNavigator, id: str, number: int) -> None:
        super().__init__(id, number)
        self.run = run
        self._chosen_metric: str | None = None
        self._zoomed_steps: int | None = None
        self._window = StepWindow(0, 1, 1)
        self._plotted: tuple[Series, object, _MetricPlot] | None = None

    @property
    def metric(self) -> str:
        """Unless the user has chosen one: that of the mark in view, or the run's main one."""
        if self._chosen_metric is not None:
            return self._chosen_metric
        state, step_id = self.run.state, self.run.step_id
        spike = None if step_id is None or self.run.following else state.spike_at(step_id)
        return state.main_metric if spike is None else spike.metric

    def plot(self, metric: str) -> None:
        self._chosen_metric = metric
        self.redraw()

    def body(self, width: int, height: int) -> PaneBody:
        state, metric = self.run.state, self.metric
        self.TITLE = metric.capitalize() if metric in ("loss", REWARD) else metric
        if (failure := self.run.poll_failure) is not None:
            return message(f"✖ {failure.cause}", "error", width, "Retrying every second.")
        series, subtitle = state.metrics.get(self.metric), self._subtitle(width)
        steps = [step_id.step for step_id in (*state.step_ids, *(s.step_id for s in state.spikes))]
        steps += [*series.steps[:1], *series.steps[-1:]] if series else []
        if not steps:
            return PaneBody(message("Waiting for the first step.", "muted", width).lines, subtitle)
        self._set_window(int(min(steps)), int(max(steps)), max(width - _GUTTER - 1, 2))
        here = self._window.cell(self.run.step_id.step) if self.run.step_id else None
        marks, rows = self._marks(), max(height - 2, 1)
        lane = [marks.get(cell, (" ", "text")) for cell in range(self._window.cells)]
        if here is not None:
            lane[here] = (lane[here][0], "cursor")
        if series is None:
            lines = message(missing_text(self.metric, state), "muted", width).lines
            lines, warning, scale = [*lines, *[ScreenLine()] * rows][:rows], "", ""
        else:
            plot = self._plot(series, rows)
            lines = _plot_lines(plot, marks, here)
            warning, scale = plot.warning, "log  " if plot.curve.logarithmic else ""
        lane_line = ScreenLine([(scale.rjust(_GUTTER), "muted"), *lane])
        lines = [_legend(warning, marks, width), *lines, lane_line]
        return PaneBody(lines, subtitle, ruler=self._ruler())

    def _set_window(self, first: int, last: int, width: int) -> None:
        if (steps := self._zoomed_steps) is not None and steps < last - first:
            middle = self.run.step_id.step if self.run.step_id else last
            first = clamp(middle - steps // 2, first, last - steps)
            last = first + steps
        else:
            self._zoomed_steps = None
        self._window = StepWindow(first, max(last, first + 1), width)

    def _plot(self, series: Series, rows: int) -> _MetricPlot:
        # A shift in RL may last, so it stays on the scale.
        spikes = {spike.step_id.step for spike in self.run.state.spikes if spike.metric == "loss"}
        window = self._window
        inputs = window, rows, spikes
        if self._plotted is None or self._plotted[0] is not series or self._plotted[1] != inputs:
            drawn = curve(*series, window, rows, spikes, linear=self.metric in (REWARD, CUT_OFF))
            gaps = non_finite_cells(*series, window)
            self._plotted = series, inputs, _MetricPlot(drawn, gaps, non_finite_text(series))
        return self._plotted[2]

    def _marks(self) -> dict[int, Span]:
        """By cell. Where several share one, the last that is added here wins."""
        state = self.run.state
        marks: list[tuple[int, Span]] = [(at.step, ("━", "muted")) for at in state.step_ids]
        for severity in ("warning", "error"):
            found = (at for at, worst in self.run.checker.worst.items() if worst == severity)
            marks += [(at.step, ("!", severity)) for at in found if at.rank == state.rank]
        for spike in sorted(state.spikes, key=lambda spike: "▲▼✖".index(spike_sign(spike))):
            marks.append((spike.step_id.step, (spike_sign(spike), "error")))
        return {cell: mark for step, mark in marks if (cell := self._window.cell(step)) is not None}

    def _ruler(self) -> list[Span]:
        spans: list[Span] = []
        for step in self._window.ticks(_TICK_CELLS):
            at, label = _GUTTER + (self._window.cell(step) or 0), f" {step} "
            if at + len(label) < _GUTTER + self._window.cells:
                spans += [("─" * (at - width_of(spans)) + "┴", "border"), (label, "muted")]
        return spans

    def _subtitle(self, width: int) -> list[Span]:
        """The step at the left and the job at the right, shortened until they fit."""
        state, facts = self.run.state, self._step_facts(brief=False)
        job: list[Span] = []
        if dropped := sum(status.dropped for status in state.statuses.values()):
            job.append((f"{dropped:,} not recorded", "warning"))
        if state.unmeasured > 1:
            job.append((f"{state.unmeasured:,} steps to read", "muted"))
        if state.state == "running" or state.last_write is not None:
            job.append(("following", "accent") if self.run.following else ("paused", "focus"))
        job.append(status_span(state))

        def room() -> int:
            used = width_of(joined(facts)) + width_of(joined(job))
            return width - _TITLE_CELLS - len(self.TITLE) - used - 4

        while room() < 0 and len(facts) > 2:
            facts.pop()
        if room() < 0:
            job[-1] = status_span(state, brief=True)
        if room() < 0:
            facts = self._step_facts(brief=True)[:2]
        glyph, role = self.edge_style
        return [*joined(facts), (f" {glyph * room()} ", role), *joined(job)]

    def _step_facts(self, brief: bool) -> list[Span]:
        """The most important first."""
        state, step_id = self.run.state, self.run.step_id
        if step_id is None:
            return [("no step yet", "muted")]
        place = f"step {step_id.step}"
        place += f", rank {step_id.rank}" if len(state.ranks) > 1 else ""
        place += f", attempt {step_id.attempt}" if state.attempt > 1 else ""
        values = {
            name: (visible(f"{name} {format_number(value)}"), "text")
            for name, series in state.metrics.items()
            if not state.is_replaced(step_id) and (value := series.at(step_id.step)) is not None
        }
        marked = {s.metric: spike_span(s, brief) for s in state.spikes if s.step_id == step_id}
        values = marked | values | marked  # They come first.
        facts = [(place, "heading")]
        if self.metric in values:
            facts.append(values.pop(self.metric))
        starts = [(spike.step_id.attempt, spike.step_id.step) for spike in state.first_spikes]
        noun = "mark" if state.main_metric == REWARD else "spike"
        if (here := (step_id.attempt, step_id.step)) in starts:
            facts.append((f"{noun} {starts.index(here) + 1} of {len(starts)}", "muted"))
        elif starts:
            facts.append((counted(len(starts), noun), "error"))
        return facts + [(text, "muted") for text, _ in values.values()]

    def action_step(self, lines: int) -> None:
        self.run.next_step(lines)

    def action_page(self, direction: int) -> None:
        self.run.next_spike(direction)

    def action_edge(self, direction: int) -> None:
        if steps := self.run.state.step_ids:
            self.run.pause_at(lambda _: steps[-1 if direction > 0 else 0])

    def action_magnify(self, factor: float) -> None:
        steps = self._window.last - self._window.first
        self._zoomed_steps = max(round(steps / factor), _MIN_STEPS) if factor else None
        self.redraw()

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        """A cell covers many steps. If one of them is a spike, that is the one to open."""
        if y == 0:  # The legend.
            return
        window, cell, spikes = self._window, x - _GUTTER, self.run.state.first_spikes
        if spike := next((s for s in spikes if window.cell(s.step_id.step) == cell), None):
            self.run.go_to_spike(spike)
        else:
            self.run.go_to_step(window.step(cell), warn_if_missing=False)


def _plot_lines(plot: _MetricPlot, marks: dict[int, Span], here: int | None) -> list[ScreenLine]:
    spikes, lines = {cell for cell, (sign, _) in marks.items() if sign in "▲▼✖"}, []
    for y, text in enumerate(plot.curve.lines):
        dots = [(dot, "error" if x in spikes else "lane-0") for x, dot in enumerate(text)]
        for x in plot.non_finite_cells if y == 0 else ():
            if text[x] == " ":
                dots[x] = "╌", "error"
        if here is not None and text[here] == " ":
            dots[here] = "┊", "accent"
        lines.append(ScreenLine([_axis_label(plot.curve, y), *dots]))
    return lines


def _axis_label(drawn: Curve, y: int) -> Span:
    last = len(drawn.levels) - 1
    is_labelled = y in (0, last) or (y % 3 == 0 and last - y > 1)
    if last > 0 and drawn.levels[0] == drawn.levels[last]:  # A flat line has just one level.
        is_labelled = not drawn.lines[y].isspace()
    if last < 0 or not is_labelled:
        return "│".rjust(_GUTTER), "border"
    text = format_number(drawn.levels[y], 3)
    return f"{text if len(text) < _GUTTER else f'{drawn.levels[y]:.0e}'}┤".rjust(_GUTTER), "muted"


def _legend(warning: str, marks: dict[int, Span], width: int) -> ScreenLine:
    """The warning at the left. At the right, the marks that are in view, as far as they fit."""
    left, roles = (f" {warning}", "error"), dict(marks.values())
    right: list[Span] = []
    for sign, meaning in _LEGEND.items():
        if sign in roles:
            entry = [(f" {sign}", roles[sign]), (f" {meaning} ", "muted")]
            if width_of([left, *right, *entry]) < width:
                right += entry
    return ScreenLine([left, (" " * (width - width_of([left, *right])), "text"), *right])
