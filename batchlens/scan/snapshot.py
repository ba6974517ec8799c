"""A scan as the screen sees it: where it has got to, and what one sample's verdict is meanwhile."""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass

from batchlens.checks.judging import findings_of
from batchlens.checks.report import Finding, Report
from batchlens.checks.rule import Evidence, Severity
from batchlens.checks.tally import Bins, Hashes, Tally
from batchlens.core.block import Stretch, blocks_of
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.scan.block_scan import Looker
from batchlens.scan.options import Options
from batchlens.scan.source_scan import Scan, scan_of
from batchlens.scan.split_scan import SplitScan
from batchlens.scan.statistics import Overview
from batchlens.scan.walk import Headway

_HEADWAY_SECONDS = 0.15
_REPORT_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Outcome:
    report: Report
    overviews: Sequence[Overview]
    tallies: Mapping[tuple[str, bool], Tally]
    """By split, and whether collated. Only what it takes to judge one more sample."""

    @classmethod
    def of(cls, scan: Scan) -> Outcome:
        tallies = {
            (name, collated): deepcopy(tally.without(Hashes).without(Bins))
            for name, split in scan.splits.items()
            for collated, tally in split.progress.tallies.items()
        }
        return cls(scan.report(), scan.overviews(), tallies)


def scanning(dataset: Dataset, options: Options) -> Generator[Headway | Outcome, None, None]:
    """The last thing that it yields is the whole outcome."""
    scan = scan_of(dataset, options)
    told, due = 0.0, time.monotonic() + _REPORT_SECONDS
    with closing(scan.steps()) as steps:
        for _ in steps:
            if (now := time.monotonic()) > due:
                yield Outcome.of(scan)
                due = now + max(_REPORT_SECONDS, 20 * (time.monotonic() - now))
            if now > told + _HEADWAY_SECONDS or options.workers == 1:
                told = now
                yield scan.headway
    yield Outcome.of(scan)


@dataclass(frozen=True, eq=False)
class Glance:
    """The rules' look at one sample: a block of one."""

    looker: Looker
    index: int
    found: Tally

    @classmethod
    def at(
        cls, scan: SplitScan, index: int, collated: bool, seen: Reading | BatchlensError
    ) -> Glance:
        if isinstance(seen, BatchlensError):
            # A server that is down, or a read that was cancelled, is no fault of the sample.
            is_its_own = isinstance(seen, SampleError) and not seen.cancelled
            stretch = Stretch(index, index + 1, [], {index: seen} if is_its_own else {})
            looker = scan.looker(False)
        else:
            looker = scan.looker(collated, seen.convention)
            paths = set(looker.setting.convention.roles.values())
            stretch = Stretch(index, index + 1, blocks_of([seen.sample], paths))
        return cls(looker, index, looker(stretch))

    def findings(self, outcome: Outcome | None) -> list[Finding]:
        """Provisional, since some rules go by what the other samples are like."""
        setting = self.looker.setting
        whole = (
            outcome.tallies.get((setting.split, setting.collator), Tally()) if outcome else Tally()
        )
        if (
            outcome is None
            or self.index >= outcome.report.splits.get(setting.split, 0)
            or not whole
        ):
            whole = whole + self.found
        found = findings_of(self.looker.rules, Evidence(setting, self.found, whole))
        return [finding for finding in found if finding.hits]


def severities_of(
    scan: SplitScan, indices: Sequence[int], outcome: Outcome
) -> dict[int, set[Severity]]:
    """Of what the rules find in each of these stored samples."""
    samples, looker = [], scan.looker(False)
    for index in indices:
        with suppress(SampleError):
            samples.append(scan.dataset.split.sample(index))
    blocks = blocks_of(samples, set(looker.setting.convention.roles.values()))
    findings = Glance(looker, indices[0], looker(Stretch(0, 0, blocks))).findings(outcome)
    return {i: {f.severity for f in findings if f.hits and f.hits.at(i)} for i in indices}
