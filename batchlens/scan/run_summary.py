"""What `attach` prints without a terminal: the job, and each spike with its ranked rows."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from batchlens.core.errors import BatchlensError
from batchlens.core.indices import format_indices
from batchlens.core.printable import counted, shortened, visible
from batchlens.loaders.dataset import Dataset
from batchlens.runs.curve import non_finite_since
from batchlens.runs.format.folder import RunFolder
from batchlens.runs.format.journal import Spike
from batchlens.runs.history import RunState, Series
from batchlens.runs.ranking import RankedRow
from batchlens.scan.recorded_step import RecordedStep, step_to_inspect, worst_spike
from batchlens.views.summary import list_entry

if TYPE_CHECKING:
    from batchlens.scan.source_summary import SourceRows

Span: TypeAlias = tuple[str, str]
_STALLED_SECONDS = 60
_MAX_SPIKES = 10
_MAX_ROWS = 3
_INDENT = " " * 10
_HOW_TO_LOG = "Call log(loss=...) on the tapped loader."


def format_number(value: float, digits: int = 4) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def _clock(timestamp: float, now: float) -> str:
    """A time of day, since "3 s ago" would keep redrawing an idle screen."""
    is_recent = now - timestamp < 12 * 3600
    return time.strftime("%H:%M:%S" if is_recent else "%b %d %H:%M", time.localtime(timestamp))


def status_span(run_state: RunState, brief: bool = False) -> Span:
    """`brief` leaves out times and reasons."""
    if run_state.last_write is not None:
        when = _clock(run_state.last_write, run_state.time)
        return when if brief else f"last written {when}", "share" if run_state.state else "muted"
    if (state := run_state.state) is None:
        return "○ not started", "muted"
    ranks = [rank for rank, its_state in run_state.states.items() if its_state == state]
    status = run_state.statuses[ranks[0]]
    when = _clock(status.stepped if state == "running" else status.time, run_state.time)
    if state == "running" and run_state.time - status.stepped <= _STALLED_SECONDS:
        return "● running", "share"
    if state == "running":
        text, detail, role = "● running", f", no step since {when}", "warning"
    elif state == "finished":
        text, detail, role = "■ finished", f" {when}", "muted"
    else:
        who = f"rank {format_indices(ranks, 2)} " if len(ranks) < len(run_state.ranks) else ""
        text, role = f"✖ {who}{state}", "error"
        detail = f" {when} ({status.error})" if state == "failed" else f" since {when}"
    return text if brief else visible(text + detail), role


def missing_text(metric: str, run_state: RunState) -> str:
    if run_state.unmeasured:
        return "Reading the steps."
    if run_state.last_write is not None:
        return f"These logs have no {metric}."
    return f"No {metric} has been logged. {_HOW_TO_LOG}"


def spike_sign(spike: Spike) -> str:
    return {"non-finite": "✖", "collapse": "▼"}.get(spike.kind, "▲")


def spike_span(spike: Spike, brief: bool = False) -> Span:
    text = f"{spike_sign(spike)} {spike.metric} {format_number(spike.value)}"
    if not (brief or math.isnan(spike.baseline)):
        text += f", usually {format_number(spike.baseline)}"
    return text, "error"


def non_finite_text(series: Series) -> str:
    """Empty unless the metric has stopped being finite."""
    since = non_finite_since(*series)
    return "" if since is None else f"{format_number(series.values[-1])} since step {since}"


@dataclass(frozen=True)
class SpikeSummary:
    spike: Spike
    rows: Sequence[tuple[RankedRow, str]] = ()
    """Each with the start of its text. Empty if the batch was not kept."""
    rules: Sequence[str] = ()

    @classmethod
    def of(cls, spike: Spike, run_state: RunState, template: Dataset | None) -> SpikeSummary:
        with suppress(BatchlensError):
            if template is not None:
                kept = run_state.kept if spike.step_id.rank == run_state.rank else None
                recorded = RecordedStep.at(spike.step_id, template, kept)
                marked = {each.step_id for each in run_state.spikes}
                suspects = recorded.suspects(marked, spike.metric)
                read = recorded.dataset.reading
                rows = [(row, list_entry(read(row.index)).preview) for row in suspects]
                return cls(spike, rows, [finding.rule for finding in recorded.findings()])
        return cls(spike)

    @property
    def ranked_by(self) -> str | None:
        if not self.rows:
            return None
        if (measure := self.rows[0][0].ranked_by) is not None:
            return measure[0]
        return "difference" if self.rows[0][0].loss is None else "loss"

    def as_json(self, data: SourceRows | None) -> dict[str, Any]:
        spike = self.spike
        rows = [
            {"row": s.index, "loss": s.loss, "oddity": round(s.outlier_score, 2)}
            | dict([s.ranked_by] if s.ranked_by else [])
            | {"reasons": list(s.reasons), "preview": preview}
            | {"id": s.locator.field and dict([s.locator.field]), "find_ids": list(s.locator.ids)}
            | (data.row_json(spike.step_id, s.index) if data else {})
            for s, preview in self.rows
        ]
        return {
            **spike.as_line(),
            "metric": spike.metric,
            "kind": spike.kind,
            "kept": bool(rows),
            "findings": list(self.rules),
            "ranked_by": self.ranked_by,
            "rows": rows,
        }

    def lines(self, width: int, data: SourceRows | None) -> Iterator[list[Span]]:
        order = f"rows by {self.ranked_by}" if self.rows else "its batch was not kept"
        facts = "".join(f" · {fact}" for fact in (order, *self.rules))
        yield [(f"{self.spike.step_id} ", "heading"), spike_span(self.spike), (facts, "muted")]
        step_id = self.spike.step_id
        for place, (suspect, preview) in enumerate(self.rows):
            if place >= _MAX_ROWS and not (data and data.has_suspect(step_id, suspect.index)):
                continue
            measure, value = suspect.ranked_by or ("loss", suspect.loss)
            score = "" if value is None else f"{measure} {format_number(value):<6} "
            name = visible(f"({suspect.locator.name}) ") if suspect.locator.field else ""
            lead = f"  row {suspect.index:<4}{score}{name}"
            yield [(lead, "type"), (shortened(visible(preview), width - len(lead)), "text")]
            if data is not None:
                for text, role in data.row_lines(step_id, suspect.index, width - len(_INDENT)):
                    yield [(_INDENT + text, role)]
            if suspect.reasons:
                yield [(_INDENT + visible("; ".join(suspect.reasons)), "warning")]


def summary_json(
    run: RunFolder, run_state: RunState, template: Dataset | None, data: SourceRows | None
) -> dict[str, Any]:
    ranks = []
    for rank in run_state.ranks:
        kept = run_state.kept if rank == run_state.rank else run.kept(rank)
        status = run_state.statuses.get(rank)
        fields = asdict(status) if status else {}
        facts = {key: fields.get(key) for key in ("time", "dropped", "error", "trouble")}
        ranks.append(
            {"rank": rank, "state": run_state.states.get(rank), **facts}
            | {"kept": sorted({k.step_id.step for k in kept})}
            | {"pinned": sorted({k.step_id.step for k in kept if k.pinned})}
        )
    metrics = {n: {"steps": s.steps, "values": s.values} for n, s in run_state.metrics.items()}
    return {
        "run": str(run.path),
        "state": run_state.state,
        "attempt": run_state.attempt,
        "ranks": ranks,
        "spikes": [SpikeSummary.of(s, run_state, template).as_json(data) for s in run_state.spikes],
        **({"data": data.as_json()} if data else {}),
        "rank": run_state.rank,
        "metrics": metrics,
    }


def summary_lines(
    run: RunFolder,
    run_state: RunState,
    template: Dataset | None,
    data: SourceRows | None,
    width: int,
) -> Iterator[list[Span]]:
    facts = [counted(len(run_state.ranks), "rank")] if len(run_state.ranks) > 1 else []
    if run_state.attempt > 1:
        facts.append(f"attempt {run_state.attempt}")
    metric = run_state.main_metric
    if (series := run_state.metrics.get(metric)) is not None and len(series.steps):
        latest = f"{format_number(series.values[-1])} at step {series.steps[-1]}"
        if lost := non_finite_text(series):
            latest = f"{lost}, up to {series.steps[-1]}"
        facts.append(f"{metric} {latest}")
    name, rest = visible(str(run.path)), "".join(f" · {fact}" for fact in facts)
    yield [(f"{name} ", "heading"), status_span(run_state), (rest, "text")]
    steps = sorted({step_id.step for step_id in run_state.step_ids})
    yield [(f"Kept steps: {format_indices(steps, 12) or 'none'}.", "muted")]
    for rank, status in run_state.statuses.items():
        if status.dropped or status.trouble:
            text = f"Rank {rank}: {status.dropped:,} dropped. {status.trouble or ''}"
            yield [(visible(text), "warning")]
    if (worst := worst_spike(run_state)) is None:
        yield []
        yield [("No spikes." if series else missing_text(metric, run_state), "text")]
        if series and len(series.values) > 1 and series.values.min() == series.values.max():
            yield [(f"The {metric} is {format_number(series.values[0])} at every step.", "warning")]
        if steps:
            command = visible(f"batchlens check {shlex.quote(str(run.path))}")
            yield [("To look for faults in the kept batches: ", "muted"), (command, "text")]
        return
    last = run_state.first_spikes[-_MAX_SPIKES:]
    last = last if worst in last else [worst, *last[1:]]
    located = [replace(s, step_id=step_to_inspect(s, run_state, template)) for s in last]
    shown = [SpikeSummary.of(spike, run_state, template) for spike in located]
    for summary in shown:
        heading, *rows = summary.lines(width, data)
        yield from ([], heading, *_other_marks(summary.spike, run_state), *rows)
    yield []
    if more := len({spike.step_id for spike in run_state.spikes}) - len(shown):
        text = f"--json lists {more:,} more: earlier, just after these, or on other ranks."
        yield [(text, "muted")]
    worst_summary = shown[last.index(worst)]
    yield from _how_to_export(worst_summary, run, run_state)
    yield from data.closing_lines() if data else _how_to_find(worst_summary)


def _other_marks(spike: Spike, run_state: RunState) -> Iterator[list[Span]]:
    for other in run_state.spikes:
        if other.step_id == spike.step_id and other.metric != spike.metric:
            yield [("  ", "text"), spike_span(other)]


def _how_to_export(
    worst: SpikeSummary, run: RunFolder, run_state: RunState
) -> Iterator[list[Span]]:
    at = worst.spike.step_id
    kind = "spike" if worst.spike.metric == "loss" else worst.spike.kind
    yield [(f"The worst {kind} is at step {at.step}.", "heading")]
    flags = f"--step {at.step}"
    if len(run_state.ranks) > 1:
        flags += f" --rank {at.rank}"
    if run_state.attempt > 1:
        flags += f" --attempt {at.attempt}"
    command = visible(f"batchlens export {shlex.quote(str(run.path))} {flags}")
    yield [("To write its batch to a file: ", "muted"), (command, "text")]


def _how_to_find(worst: SpikeSummary) -> Iterator[list[Span]]:
    for suspect, _ in worst.rows[:1]:
        if suspect.ranked_by is not None:  # A rollout is in no dataset.
            return
        row, locator = f"Row {suspect.index} of that batch", suspect.locator
        if locator.field is not None:
            yield [(f"{row} has ", "muted"), (visible(locator.name), "text"), (".", "muted")]
        elif locator.ids:
            yield [("To name the rows of your own file, add --data FILE.", "muted")]
            yield [(f"{row} has no id. For its index in DATA, the tokenized dataset:", "muted")]
            yield [(f"  {locator.command}", "text")]
