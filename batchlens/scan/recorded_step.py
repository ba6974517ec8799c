"""One step of a recorded run as a dataset, and which step and rank to look at after a spike."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.request import RunPart
from batchlens.loaders.run.split import RunSplit, not_kept_error
from batchlens.loaders.run.step_logs import StepSplit, kept_steps
from batchlens.loaders.source import Split
from batchlens.runs.curve import non_finite_since
from batchlens.runs.format.folder import KeptBatch, RunFolder, StepId
from batchlens.runs.format.journal import Spike, has_logged
from batchlens.runs.history import RunState, metric_priority
from batchlens.runs.ranking import OUTLIER_THRESHOLD, RankedRow, loss_sort_key, rank_rows

if TYPE_CHECKING:
    from batchlens.checks.finding import Finding

_BASELINE_STEPS = 16
_BASELINE_ROWS = 128
_COMPARED_RANKS = 16
_Severity = tuple[bool, int, float, int]


@dataclass(frozen=True, eq=False)
class RecordedStep:
    step_id: StepId
    dataset: Dataset
    kept: Sequence[KeptBatch]
    """Every batch that is kept for its rank."""

    @classmethod
    def at(
        cls, step_id: StepId, template: Dataset, kept: Sequence[KeptBatch] | None = None
    ) -> RecordedStep:
        """The tokenizer and the convention are `template`'s: one bad batch must not decide them."""
        assert template.request.path is not None
        run, source = RunFolder(template.request.path), template.source
        split: Split
        if isinstance(logged := source.splits[template.split_name], StepSplit):
            files = logged.logs.files()
            split, kept = logged.logs.step(step_id.step, files), kept_steps(files)
            source = replace(source, notes=(), changing=True)
        else:
            kept = run.kept(step_id.rank) if kept is None else kept
            split = RunSplit(run, [each for each in kept if each.step_id == step_id])
        if not split.count():
            raise not_kept_error(step_id.step, (each.step_id for each in kept))
        name = f"step {step_id.step}"  # As the split's name, it is in the header and in file names.
        source = replace(source, splits={name: split}, convention=template.convention)
        part = RunPart(step_id.step, step_id.rank, step_id.attempt)
        request = replace(template.request, part=part)
        dataset = replace(template, request=request, source=source, split_name=name)
        dataset.split.count()  # Pairs are counted batch by batch.
        return cls(step_id, dataset, kept)

    def rows(self) -> Iterator[Reading]:
        for index in range(self.dataset.split.known):
            with suppress(SampleError):
                yield self.dataset.reading(index)

    def suspects(self, spikes: Collection[StepId], metric: str = "loss") -> list[RankedRow]:
        """`metric`: the one whose mark they are to explain."""
        rows = list(self.rows())
        ranked = rank_rows(rows, self.baseline(spikes))
        if metric == "loss" or not self.dataset.convention.rollouts:
            return ranked
        from batchlens.runs.rollout_ranking import rank_rollouts

        return rank_rollouts(rows, ranked, metric)

    def baseline(self, spikes: Collection[StepId]) -> list[Reading]:
        """The rows of the nearest kept steps without a spike, earlier first."""
        others = sorted({kept.step_id for kept in self.kept} - {self.step_id, *spikes})
        near = [s for s in others[::-1] if s < self.step_id]
        near += [s for s in others if s > self.step_id]
        baseline = chain.from_iterable(map(self._rows_of, near[:_BASELINE_STEPS]))
        return list(islice(baseline, _BASELINE_ROWS))

    def _rows_of(self, step_id: StepId) -> Iterator[Reading]:
        with suppress(BatchlensError):
            yield from RecordedStep.at(step_id, self.dataset, self.kept).rows()

    def findings(self) -> list[Finding]:
        """Errors and warnings, the worst first."""
        from batchlens.scan.options import Options
        from batchlens.scan.source_scan import Scan

        report = Scan(self.dataset, Options(cache=False), None).finish().report()
        return [finding for finding in report.findings if finding.severity != "info"]


def spike_steps(
    run_state: RunState, template: Dataset, skipped: Collection[StepId] = ()
) -> list[RecordedStep]:
    """Those that were kept, with the rank to look at if a loss was averaged over the ranks."""
    firsts = (spike for spike in run_state.first_spikes if spike.step_id not in skipped)
    located = (step_to_inspect(spike, run_state, template) for spike in firsts)
    steps = []
    for step_id in sorted({*located, *(spike.step_id for spike in run_state.spikes)} - {*skipped}):
        with suppress(BatchlensError):
            steps.append(RecordedStep.at(step_id, template))
    return steps


def worst_spike(run_state: RunState) -> Spike | None:
    """The one that the loss never came back from, else the first NaN or inf, else the steepest.

    In RL, a collapse of the reward is worse than any jump.
    """
    loss = run_state.metrics.get("loss")
    since = non_finite_since(*loss) if loss else None

    def severity(spike: Spike) -> _Severity:
        fatal = spike.step_id.step == since and not run_state.is_replaced(spike.step_id)
        change = abs(spike.value - spike.baseline) / (abs(spike.baseline) or 1)
        return fatal, metric_priority(spike), loss_sort_key(change), spike.step_id.attempt

    def worst_until_recovery(first: Spike) -> _Severity:
        """A rise that ends in NaN two steps later is as bad as that NaN."""
        attempt, step, worst = first.step_id.attempt, first.step_id.step, severity(first)
        while first.metric == "loss" and (attempt, step := step + 1) in by_step:
            worst = max(worst, by_step[attempt, step])
        return worst

    ordered = sorted(run_state.spikes, key=severity)
    by_step = {(spike.step_id.attempt, spike.step_id.step): severity(spike) for spike in ordered}
    return max(run_state.first_spikes, key=worst_until_recovery, default=None)


def step_to_inspect(spike: Spike, run_state: RunState, template: Dataset | None) -> StepId:
    """The rank to look at. If all ranks logged one averaged loss, their rows are compared."""
    if template is None or template.request.path is None or spike.metric != "loss":
        return spike.step_id
    run = RunFolder(template.request.path)
    losses = {each.step_id: loss_sort_key(each.value) for each in run_state.spikes}
    on_ranks = (spike.step_id._replace(rank=rank) for rank in run_state.ranks)
    tied = [s for s in on_ranks if losses.get(s) == losses[spike.step_id] or not has_logged(run, s)]
    worst = {}
    for step_id in tied[:_COMPARED_RANKS] if len(tied) > 1 else ():
        with suppress(BatchlensError, IndexError):
            first = RecordedStep.at(step_id, template).suspects(losses)[0]
            if first.loss is not None or first.outlier_score >= OUTLIER_THRESHOLD:
                worst[step_id] = loss_sort_key(first.loss or 0), first.outlier_score
    return max(worst, key=worst.__getitem__, default=spike.step_id)
