"""The loss curve, over a lane of marks: spikes, findings, and the steps that are kept."""

from __future__ import annotations

from typing import NamedTuple

from textual import events
from textual.binding import Binding

from batchlens.core.printable import counted, visible
from batchlens.runs.curve import Curve, Window, curve, lost_cells
from batchlens.runs.history import Series, Standing
from batchlens.scan.run_summary import HOW_TO_LOG, figure, liveness, lost_words, spike_words
from batchlens.tui.attach.session import RunSession
from batchlens.tui.widgets.canvas import Line, Span, cells
from batchlens.tui.widgets.pane import Body, Pane, message

_GUTTER = 8
_TICK_CELLS = 14
_FEWEST_STEPS = 16
_BEFORE_DETAIL = len("─ 5  · ")
_FINDING_ROLES = {"warning": "warning", "error": "error"}
_MEANINGS = {"✖": "not finite", "▲": "spike", "!": "finding", "━": "batch kept"}
_LOST = "╌"


class _Plot(NamedTuple):
    curve: Curve
    lost: set[int]
    """The cells in which the metric was logged, and is not finite."""
    verdict: str


class CurvePane(Pane):
    TITLE = "Loss"
    BINDINGS = [
        Binding("right,l", "step(1)", "Next kept step", show=False),
        Binding("left,h", "step(-1)", "Previous kept step", show=False),
        Binding("plus,equals_sign", "magnify(4)", "Zoom in", key_display="+"),
        Binding("minus", "magnify(0.25)", "Zoom out", key_display="-"),
        Binding("0", "magnify(0)", "Show the whole run", show=False),
    ]

    def __init__(self, session: RunSession, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session = session
        self._metric = "loss"
        self._span: int | None = None
        self._window = Window(0, 1, 1)
        self._drawn: tuple[object, object, _Plot] | None = None

    def next_metric(self) -> None:
        names = sorted({"loss", *self.session.standing.metrics}, key=lambda n: (n != "loss", n))
        self._metric = names[
            (names.index(self._metric) + 1) % len(names) if self._metric in names else 0
        ]
        self.TITLE = "Loss" if self._metric == "loss" else self._metric
        self.redraw()

    def body(self, width: int, height: int) -> Body:
        standing = self.session.standing
        series, detail = standing.metrics.get(self._metric), self._detail(width)
        if (trouble := self.session.trouble) is not None:
            return message(f"✖ {trouble.cause}", "error", width, "It is tried again every second.")
        ends = [moment.step for moment in (*standing.moments, *(s.moment for s in standing.spikes))]
        ends += [*series.steps[:1], *series.steps[-1:]] if series else []
        if not ends:
            return Body(message("Waiting for the first step.", "muted", width).lines, detail)
        self._window = window = self._view(
            int(min(ends)), int(max(ends)), max(width - _GUTTER - 1, 2)
        )
        here = window.cell(self.session.moment.step) if self.session.moment else None
        marks, rows = self._marks(standing, window), max(height - 2, 1)
        lane = [marks.get(cell, (" ", "text")) for cell in range(window.cells)]
        if here is not None:
            lane[here] = (lane[here][0], "cursor")
        if series is None:
            said = f"No {self._metric} has been logged. {HOW_TO_LOG}"
            lines = [*message(said, "muted", width).lines, *[Line()] * rows][:rows]
            lines = [_legend("", marks, width), *lines, Line([(" " * _GUTTER, "text"), *lane])]
            return Body(lines, detail, ruler=self._ruler())
        drawn, lost, verdict = self._plot(series, window, rows)
        alarms = {cell for cell, (sign, _) in marks.items() if sign in "▲✖"}
        lines = [_legend(verdict, marks, width)]
        for y, text in enumerate(drawn.lines):
            dots = self._dots(text, alarms, here)
            for x in lost if y == 0 else ():
                dots[x] = (_LOST, "error") if dots[x][0] == " " else dots[x]
            lines.append(Line([self._level(drawn, y), *dots]))
        scale = ("log " * drawn.logarithmic).rjust(_GUTTER - 1).ljust(_GUTTER), "muted"
        return Body([*lines, Line([scale, *lane])], detail, ruler=self._ruler())

    def _view(self, first: int, last: int, width: int) -> Window:
        if self._span is not None and self._span >= last - first:
            self._span = None
        if self._span is not None:
            middle = self.session.moment.step if self.session.moment else last
            first = max(min(middle - self._span // 2, last - self._span), first)
            last = first + self._span
        return Window(first, max(last, first + 1), width)

    def _plot(self, series: Series, window: Window, rows: int) -> _Plot:
        spikes = {spike.moment.step for spike in self.session.standing.spikes}
        wanted = window, rows, spikes
        if self._drawn is None or self._drawn[0] is not series or self._drawn[1] != wanted:
            drawn, lost = curve(*series, window, rows, spikes), lost_cells(*series, window)
            self._drawn = series, wanted, _Plot(drawn, lost, lost_words(series))
        return self._drawn[2]

    def _level(self, drawn: Curve, y: int) -> Span:
        last = len(drawn.levels) - 1
        named = last >= 0 and (y in (0, last) or (y % 3 == 0 and last - y > 1))
        text = figure(drawn.levels[y], 3) if named else ""
        text = text if len(text) < _GUTTER else f"{drawn.levels[y]:.0e}"
        return f"{text:>{_GUTTER - 1}}{'┤' if named else '│'}", "muted" if named else "border"

    def _dots(self, text: str, alarms: set[int], here: int | None) -> list[Span]:
        spans = [(dot, "error" if x in alarms else "lane-0") for x, dot in enumerate(text)]
        if here is not None and text[here] == " ":
            spans[here] = "┊", "accent"
        return spans

    def _marks(self, standing: Standing, window: Window) -> dict[int, Span]:
        """Where several share a cell, the later of these wins."""
        marks: list[tuple[int, Span]] = [(m.step, ("━", "muted")) for m in standing.moments]
        for severity, role in _FINDING_ROLES.items():
            found = (m for m, verdict in self.session.verdicts.items() if verdict == severity)
            marks += [(m.step, ("!", role)) for m in found if m.rank == standing.rank]
        for spike in sorted(standing.spikes, key=lambda spike: spike.kind != "spike"):
            marks.append((spike.moment.step, (spike_words(spike)[0][0], "error")))
        return {cell: mark for step, mark in marks if (cell := window.cell(step)) is not None}

    def _ruler(self) -> list[Span]:
        spans: list[Span] = []
        window = self._window
        for step in window.ticks(_TICK_CELLS):
            at, label = _GUTTER + (window.cell(step) or 0), f"{step} "
            if at + len(label) + 2 <= _GUTTER + window.cells:
                spans += [("─" * (at - cells(spans)) + "┴", "border"), (f" {label}", "muted")]
        return spans

    def _detail(self, width: int) -> list[Span]:
        """The step at the left, the job at the right. Where they do not fit, the least goes."""
        session, standing = self.session, self.session.standing
        facts, (life, role) = self._facts(), liveness(standing)
        job: list[Span] = []
        if dropped := sum(status.dropped for status in standing.statuses.values()):
            job.append((f"{dropped:,} dropped", "warning"))
        if standing.state == "running":
            job.append(("following", "accent") if session.following else ("paused", "focus"))
        job.append((life, role))

        def room() -> int:
            used = cells([*facts, *job]) + 3 * (len(facts) + len(job) - 2)
            return width - _BEFORE_DETAIL - len(self.TITLE) - used - 4

        while room() < 0 and len(facts) > 2:
            facts.pop()
        if room() < 0:
            job[-1] = (" ".join(life.split()[: 4 if " rank " in life else 2]).rstrip(","), role)
        if room() < 0 and len(facts) > 1:
            facts[1] = (facts[1][0].partition(",")[0], facts[1][1])
        edge = "accent" if self.active else "border"
        flat = "━" if self.active and self.app.no_color else "─"
        return [*_joined(facts), (f" {flat * max(room(), 0)} ", edge), *_joined(job)]

    def _facts(self) -> list[Span]:
        standing, moment = self.session.standing, self.session.moment
        if moment is None:
            return [("no step yet", "muted")]
        place = f"step {moment.step}" + f", rank {moment.rank}" * (len(standing.ranks) > 1)
        place += f", attempt {moment.attempt}" * (standing.attempt > 1)
        facts: list[Span] = [(place, "heading")]
        values = {name: series.at(moment.step) for name, series in standing.metrics.items()}
        values = {} if standing.is_replaced(moment) else values
        told = {
            n: (visible(f"{n} {figure(v)}"), "text") for n, v in values.items() if v is not None
        }
        if spike := next((spike for spike in standing.spikes if spike.moment == moment), None):
            told["loss"] = spike_words(spike)
        facts += [told.pop(self._metric)] if self._metric in told else []
        begun = [(spike.moment.attempt, spike.moment.step) for spike in standing.outbreaks]
        if (at := (moment.attempt, moment.step)) in begun:
            facts.append((f"spike {begun.index(at) + 1} of {len(begun)}", "muted"))
        elif begun:
            facts.append((counted(len(begun), "spike"), "error"))
        return facts + [(text, "muted") for text, _ in told.values()]

    def action_step(self, lines: int) -> None:
        self.session.step_batch(lines)

    def action_page(self, direction: int) -> None:
        self.session.next_spike(direction)

    def action_edge(self, direction: int) -> None:
        if moments := self.session.standing.moments:
            self.session.pause_at(lambda _: moments[-1 if direction > 0 else 0])

    def action_magnify(self, factor: float) -> None:
        steps = self._window.last - self._window.first
        self._span = max(round(steps / factor), _FEWEST_STEPS) if factor else None
        self.redraw()

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        """A cell covers many steps, and a spike among them is what was meant."""
        if y == 0:  # The legend.
            return
        window, cell = self._window, x - _GUTTER
        spikes = self.session.standing.outbreaks
        if spike := next((s for s in spikes if window.cell(s.moment.step) == cell), None):
            self.session.go_to_spike(spike)
        else:
            self.session.go_to_step(window.step(cell), exactly=False)


def _legend(verdict: str, marks: dict[int, Span], width: int) -> Line:
    """At the left, that the metric is lost. At the right, the marks in view, as far as they fit."""
    left: list[Span] = [(f" {verdict}", "error")]
    roles = dict(marks.values())
    right: list[Span] = []
    for sign in filter(roles.__contains__, _MEANINGS):
        entry = [(f" {sign}", roles[sign]), (f" {_MEANINGS[sign]} ", "muted")]
        right += entry * (cells([*left, *right, *entry]) < width)
    return Line([*left, (" " * (width - cells([*left, *right])), "text"), *right])


def _joined(spans: list[Span]) -> list[Span]:
    return [part for span in spans for part in ((" · ", "muted"), span)][1:]
