"""One step of a recorded run as a dataset, and which step and rank to look at after a spike."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING

from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.request import RunPart
from batchlens.loaders.run.source import not_kept
from batchlens.loaders.run.split import RunSplit
from batchlens.runs.curve import lost_since
from batchlens.runs.format.folder import Kept, Moment, RunFolder
from batchlens.runs.format.journal import Spike, has_logged
from batchlens.runs.history import Standing
from batchlens.runs.suspects import NOTABLE, Suspect, badness, ranked

if TYPE_CHECKING:
    from batchlens.checks.report import Finding

_BASELINE_STEPS = 16
_BASELINE_ROWS = 128
_COMPARED_RANKS = 16


@dataclass(frozen=True, eq=False)
class Visit:
    moment: Moment
    dataset: Dataset
    kept: Sequence[Kept]
    """Every batch that is kept for its rank."""

    @classmethod
    def to(cls, moment: Moment, template: Dataset, kept: Sequence[Kept] | None = None) -> Visit:
        """The tokenizer and the convention are `template`'s: one bad batch must not decide them."""
        assert template.request.path is not None
        run = RunFolder(template.request.path)
        kept = run.kept(moment.rank) if kept is None else kept
        split = RunSplit(run, [each for each in kept if each.moment == moment])
        if not split.count():
            raise not_kept(moment.step, (each.moment for each in kept))
        name = f"step {moment.step}"  # As the split's name, it is in the header and in file names.
        source = replace(template.source, splits={name: split}, convention=template.convention)
        request = replace(template.request, part=RunPart(moment.step, moment.rank, moment.attempt))
        return cls(moment, replace(template, request=request, source=source, split_name=name), kept)

    def rows(self) -> Iterator[Reading]:
        for index in range(self.dataset.split.known):
            with suppress(SampleError):
                yield self.dataset.reading(index)

    def suspects(self, spikes: Collection[Moment]) -> list[Suspect]:
        """Rank the rows against those of the nearest kept steps without a spike, earlier first."""
        others = sorted({kept.moment for kept in self.kept} - {self.moment, *spikes})
        near = [m for m in others if m < self.moment][::-1] + [m for m in others if m > self.moment]
        baseline = chain.from_iterable(map(self._rows_of, near[:_BASELINE_STEPS]))
        return ranked(list(self.rows()), list(islice(baseline, _BASELINE_ROWS)))

    def _rows_of(self, moment: Moment) -> Iterator[Reading]:
        with suppress(BatchlensError):
            yield from Visit.to(moment, self.dataset, self.kept).rows()

    def findings(self) -> list[Finding]:
        """Errors and warnings, the worst first."""
        from batchlens.scan.options import Options
        from batchlens.scan.source_scan import Scan

        report = Scan(self.dataset, Options(cache=False), None).finish().report()
        return [finding for finding in report.findings if finding.severity != "info"]


def gravest(standing: Standing) -> Spike | None:
    """The one that the loss never came back from, else the first NaN or inf, else the steepest."""
    loss = standing.metrics.get("loss")
    since = lost_since(*loss) if loss else None

    def severity(spike: Spike) -> tuple[bool, float, int]:
        fatal = spike.moment.step == since and not standing.is_replaced(spike.moment)
        rise = (spike.loss - spike.baseline) / (abs(spike.baseline) or 1)
        return fatal, rise if math.isfinite(rise) else math.inf, spike.moment.attempt

    def worst_until_recovery(first: Spike) -> tuple[bool, float, int]:
        """A rise that ends in NaN two steps later is as bad as that NaN."""
        attempt, step, worst = first.moment.attempt, first.moment.step, severity(first)
        while (attempt, step := step + 1) in by_step:
            worst = max(worst, by_step[attempt, step])
        return worst

    ordered = sorted(standing.spikes, key=severity)
    by_step = {(spike.moment.attempt, spike.moment.step): severity(spike) for spike in ordered}
    return max(standing.outbreaks, key=worst_until_recovery, default=None)


def likeliest(spike: Spike, standing: Standing, like: Dataset | None) -> Moment:
    """The rank to look at. If all ranks logged one averaged loss, their rows are compared."""
    if like is None or like.request.path is None:
        return spike.moment
    run = RunFolder(like.request.path)
    losses = {each.moment: badness(each.loss) for each in standing.spikes}
    on_ranks = (replace(spike.moment, rank=rank) for rank in standing.ranks)
    tied = [m for m in on_ranks if losses.get(m) == losses[spike.moment] or not has_logged(run, m)]
    worst = {}
    for moment in tied[:_COMPARED_RANKS] if len(tied) > 1 else ():
        with suppress(BatchlensError, IndexError):
            first = Visit.to(moment, like).suspects(losses)[0]
            if first.loss is not None or first.oddity >= NOTABLE:
                worst[moment] = badness(first.loss or 0), first.oddity
    return max(worst, key=worst.__getitem__, default=spike.moment)
