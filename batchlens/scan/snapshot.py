"""A scan as the app sees it: the results so far, and the findings of the sample on screen."""

from __future__ import annotations

import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass

from batchlens.checks.finding import Finding, findings_of
from batchlens.checks.report import Report
from batchlens.checks.rule import Severity, SplitTallies
from batchlens.checks.tally import Bins, Hashes, Records, Tally
from batchlens.core.block import BlockRange, blocks_of
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.loaders.dataset import Dataset
from batchlens.scan.block_scan import STORED, BlockScanner
from batchlens.scan.options import Options
from batchlens.scan.source_scan import Scan, new_scan
from batchlens.scan.split_scan import SplitScan
from batchlens.scan.statistics import Overview
from batchlens.scan.walk import ScanProgress

_PROGRESS_SECONDS = 0.15
_REPORT_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class ScanResult:
    report: Report
    overviews: Sequence[Overview]
    tallies: Mapping[tuple[str, bool], Tally]
    """By split, and whether collated. They keep only what it takes to judge one more sample."""

    @classmethod
    def of(cls, scan: Scan) -> ScanResult:
        tallies = {
            (name, collated): deepcopy(tally.without(Hashes, Records, Bins))
            for name, split in scan.splits.items()
            for collated, tally in split.state.tallies.items()
        }
        return cls(scan.report(), scan.overviews(), tallies)


def scan_with_updates(
    dataset: Dataset, options: Options
) -> Generator[ScanProgress | ScanResult, None, None]:
    """Run a scan, with updates for the screen. The last update is the final result."""
    scan = new_scan(dataset, options)
    last_update, next_report = 0.0, time.monotonic() + _REPORT_SECONDS
    with closing(scan.steps()) as steps:
        for _ in steps:
            if (now := time.monotonic()) > next_report:
                yield ScanResult.of(scan)  # Reports get at most a twentieth of the time.
                next_report = now + max(_REPORT_SECONDS, 20 * (time.monotonic() - now))
            # A single worker may be the app's reader thread, which each yield sets free.
            if now > last_update + _PROGRESS_SECONDS or options.workers == 1:
                last_update = now
                yield scan.progress
    yield ScanResult.of(scan)


def _tally_of(scanner: BlockScanner, samples: Sequence[Sample]) -> Tally:
    paths = set(scanner.setting.convention.roles.values())
    return scanner(BlockRange(0, 0, blocks_of(samples, paths)))


@dataclass(frozen=True, eq=False)
class SampleCheck:
    """The rules, run on one sample as a block of one row."""

    scanner: BlockScanner
    index: int
    found: Tally

    @classmethod
    def of(
        cls, scan: SplitScan, index: int, collated: bool, reading: Reading | BatchlensError
    ) -> SampleCheck:
        if not isinstance(reading, BatchlensError):
            scanner = scan.scanner(collated, reading.convention)
            return cls(scanner, index, _tally_of(scanner, [reading.sample]))
        # A server that is down, or a read that was cancelled, is no fault of the sample.
        is_broken = isinstance(reading, SampleError) and not reading.cancelled
        block_range = BlockRange(index, index + 1, [], {index: reading} if is_broken else {})
        return cls(scan.scanner(STORED), index, scan.scanner(STORED)(block_range))

    def findings(self, result: ScanResult | None) -> list[Finding]:
        """They are provisional, since some rules compare a sample with the rest of its split."""
        setting, whole = self.scanner.setting, self.found
        if result and (scanned := result.tallies.get((setting.split, setting.collated))):
            is_included = self.index < result.report.splits.get(setting.split, 0)
            whole = scanned if is_included else scanned + self.found
        found = findings_of(self.scanner.rules, SplitTallies(setting, self.found, whole))
        return [finding for finding in found if finding.hits]


def severities_of(
    scan: SplitScan, indices: Sequence[int], result: ScanResult
) -> dict[int, set[Severity]]:
    """The severities of what the rules find in each of these stored samples."""
    samples, scanner = [], scan.scanner(STORED)
    for index in indices:
        with suppress(SampleError):
            samples.append(scan.dataset.split.sample(index))
    findings = SampleCheck(scanner, indices[0], _tally_of(scanner, samples)).findings(result)
    return {i: {f.severity for f in findings if f.hits and f.hits.at(i)} for i in indices}
