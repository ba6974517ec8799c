"""The findings of the samples on screen, which a scan may not have reached or listed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from cachetools import LRUCache

from batchlens.checks.finding import SIGNS, Finding
from batchlens.checks.rule import SEVERITIES, Severity
from batchlens.loaders.dataset import Dataset
from batchlens.scan.snapshot import SampleCheck, ScanResult, severities_of
from batchlens.scan.source_scan import Scan
from batchlens.tui.state.quick_scan import QuickScan
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.samples import CACHED_ROWS, CACHED_SNAPSHOTS, Snapshot
from batchlens.tui.state.worker import Slot

_ROWS_CHECKED_AT_ONCE = 16


class SampleChecks:
    def __init__(
        self, reader: DatasetReader, quick: QuickScan, result: Callable[[], ScanResult | None]
    ) -> None:
        """`result` gives that of the scan which has covered the most so far."""
        self.any_row_is_faulty = False
        self.rows_in_view: Sequence[int] = ()
        self._reader, self._quick, self._result = reader, quick, result
        self._checks: LRUCache[Snapshot, SampleCheck] = LRUCache(CACHED_SNAPSHOTS)
        self._findings: LRUCache[Snapshot, tuple[object, list[Finding]]] = LRUCache(2)
        self._row_severities: LRUCache[int, set[Severity]] = LRUCache(CACHED_ROWS)

    def check(self, shown: Snapshot, neighbours: Iterable[Snapshot]) -> None:
        """Check the next that is unchecked. The neighbours then appear with their findings."""
        if (scan := self._quick.scan) is None:
            return
        for snapshot in (shown, *neighbours):
            if self._checks.get(snapshot) is None:
                self._check_sample(scan, snapshot)
                return
        self._quick.add_viewed(shown, self._checks[shown])

    def _check_sample(self, scan: Scan, snapshot: Snapshot) -> None:
        def work(_: Dataset) -> SampleCheck:
            sample = snapshot.reading or snapshot.error
            assert sample is not None
            return SampleCheck.of(scan.main, snapshot.index, snapshot.key.collated, sample)

        def done(check: SampleCheck) -> None:
            self._checks[snapshot] = check

        self._reader.submit(Slot.CHECK_SAMPLE, snapshot, work, done)

    def findings_in(self, shown: Snapshot) -> list[Finding]:
        """The worst first. Where the scan has a rule's findings for it, those count."""
        check, result = self._checks.get(shown), self._result()
        inputs, findings = self._findings.get(shown, (None, []))
        if inputs != (check, result):
            scanned = [
                f
                for f in self._split_findings()
                if f.hits and f.hits.at(shown.index) and f.collated == shown.key.collated
            ]
            own = check.findings(result) if check else []
            compared = {f.rule for f in own if f.difference}  # A scan keeps only the first one.
            scanned = [f for f in scanned if f.rule not in compared]
            own = [f for f in own if all(f.rule != other.rule for other in scanned)]
            findings = sorted(own + scanned, key=lambda f: SEVERITIES.index(f.severity))
            self._findings[shown] = (check, result), findings
        return findings

    def _split_findings(self) -> list[Finding]:
        findings = result.report.findings if (result := self._result()) else ()
        return [f for f in findings if f.split == self._quick.dataset.split_name]

    def check_rows(self, indices: Sequence[int]) -> None:
        """A finding lists only its first samples, so rows in view past those are checked again."""
        result, scan = self._result(), self._quick.scan
        cut = [f.hits for f in self._split_findings() if f.hits and f.count > len(f.hits.indices)]
        if result is None or scan is None or not cut or not self._quick.dataset.split.is_stored:
            return

        def done(severities: dict[int, set[Severity]]) -> None:
            self._row_severities.update(severities)
            self.any_row_is_faulty |= any(each - {"info"} for each in severities.values())

        last_listed = min(hits.indices[-1] for hits in cut)
        missing = [i for i in indices if i > last_listed and i not in self._row_severities]
        if missing := missing[:_ROWS_CHECKED_AT_ONCE]:
            work = partial(severities_of, scan.main, missing, result)
            self._reader.submit(Slot.CHECK_ROWS, missing, lambda _: work(), done)

    def row_signs(
        self, indices: Sequence[int], shown: Snapshot | None
    ) -> dict[int, tuple[str, str]]:
        """The sign of the worst finding, for the rows that have one."""
        found = [(index, s) for index in indices for s in self._row_severities.get(index, ())]
        if shown is not None:
            found += [(shown.index, finding.severity) for finding in self.findings_in(shown)]
        for finding in self._split_findings():
            if finding.hits:
                listed = np.intersect1d(indices, finding.hits.indices, assume_unique=True)
                found += [(index, finding.severity) for index in listed.tolist()]
        self.rows_in_view = indices
        self.any_row_is_faulty |= any(severity != "info" for _, severity in found)
        found.sort(key=lambda entry: -SEVERITIES.index(entry[1]))
        return {index: SIGNS[severity] for index, severity in found}
