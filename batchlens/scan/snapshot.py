"""A scan as the app sees it: the results so far, and the findings of the sample on screen."""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass

from batchlens.checks.finding import findings_of
from batchlens.checks.report import Finding, Report
from batchlens.checks.rule import Evidence, Severity
from batchlens.checks.tally import Bins, Hashes, Tally
from batchlens.core.block import Stretch, blocks_of
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.loaders.dataset import Dataset
from batchlens.scan.block_scan import STORED, BlockScanner
from batchlens.scan.options import Options
from batchlens.scan.source_scan import Scan, scan_of
from batchlens.scan.split_scan import SplitScan
from batchlens.scan.statistics import Overview
from batchlens.scan.walk import Headway

_PROGRESS_SECONDS = 0.15
_REPORT_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Outcome:
    report: Report
    overviews: Sequence[Overview]
    tallies: Mapping[tuple[str, bool], Tally]
    """By split, and whether collated. They keep only what it takes to judge one more sample."""

    @classmethod
    def of(cls, scan: Scan) -> Outcome:
        tallies = {
            (name, collated): deepcopy(tally.without(Hashes, Bins))
            for name, split in scan.splits.items()
            for collated, tally in split.progress.tallies.items()
        }
        return cls(scan.report(), scan.overviews(), tallies)


def scanning(dataset: Dataset, options: Options) -> Generator[Headway | Outcome, None, None]:
    """Run a scan, with updates for the screen. The last update is the final result."""
    scan = scan_of(dataset, options)
    last_update, next_report = 0.0, time.monotonic() + _REPORT_SECONDS
    with closing(scan.steps()) as steps:
        for _ in steps:
            if (now := time.monotonic()) > next_report:
                yield Outcome.of(scan)  # Reports get at most a twentieth of the time.
                next_report = now + max(_REPORT_SECONDS, 20 * (time.monotonic() - now))
            # A single worker may be the app's reader thread, which each yield sets free.
            if now > last_update + _PROGRESS_SECONDS or options.workers == 1:
                last_update = now
                yield scan.headway
    yield Outcome.of(scan)


def _tally_of(scanner: BlockScanner, samples: Sequence[Sample]) -> Tally:
    paths = set(scanner.setting.convention.roles.values())
    return scanner(Stretch(0, 0, blocks_of(samples, paths)))


@dataclass(frozen=True, eq=False)
class Glance:
    """The rules, run on one sample as a block of one row."""

    looker: BlockScanner
    index: int
    found: Tally

    @classmethod
    def at(
        cls, scan: SplitScan, index: int, collated: bool, reading: Reading | BatchlensError
    ) -> Glance:
        if not isinstance(reading, BatchlensError):
            scanner = scan.scanner(collated, reading.convention)
            return cls(scanner, index, _tally_of(scanner, [reading.sample]))
        # A server that is down, or a read that was cancelled, is no fault of the sample.
        is_broken = isinstance(reading, SampleError) and not reading.cancelled
        stretch = Stretch(index, index + 1, [], {index: reading} if is_broken else {})
        return cls(scan.scanner(STORED), index, scan.scanner(STORED)(stretch))

    def findings(self, result: Outcome | None) -> list[Finding]:
        """They are provisional, since some rules compare a sample with the rest of its split."""
        setting, whole = self.looker.setting, self.found
        if result and (scanned := result.tallies.get((setting.split, setting.collator))):
            is_included = self.index < result.report.splits.get(setting.split, 0)
            whole = scanned if is_included else scanned + self.found
        found = findings_of(self.looker.rules, Evidence(setting, self.found, whole))
        return [finding for finding in found if finding.hits]


def severities_of(
    scan: SplitScan, indices: Sequence[int], result: Outcome
) -> dict[int, set[Severity]]:
    """The severities of what the rules find in each of these stored samples."""
    samples, scanner = [], scan.scanner(STORED)
    for index in indices:
        with suppress(SampleError):
            samples.append(scan.dataset.split.sample(index))
    findings = Glance(scanner, indices[0], _tally_of(scanner, samples)).findings(result)
    return {i: {f.severity for f in findings if f.hits and f.hits.at(i)} for i in indices}
