"""What the rules have found so far: in the quick scan, in the samples viewed, or in a full scan.

The quick scan reads the start of the open split. The full scan reads every split, on request.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache

from batchlens.checks.finding import SIGNS, Finding
from batchlens.checks.report import Contents, severity_counts
from batchlens.checks.rule import SEVERITIES, Severity
from batchlens.checks.rules.databases import FETCHED, leak_in
from batchlens.checks.tally import MAX_LISTED, Hits, Tally
from batchlens.core.block import estimate_bytes
from batchlens.core.errors import BatchlensError
from batchlens.core.model import ModelInfo
from batchlens.core.printable import visible
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.scan.options import Options
from batchlens.scan.snapshot import SampleCheck, ScanResult, scan_with_updates, severities_of
from batchlens.scan.source_scan import Scan
from batchlens.scan.walk import ScanProgress
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.samples import CACHED_ROWS, CACHED_SNAPSHOTS, Snapshot
from batchlens.tui.state.streaming_job import StreamingJob, options_for
from batchlens.tui.state.worker import Slot

if TYPE_CHECKING:
    from batchlens.loaders.database.context import SampleContext

_QUICK_SAMPLES = 1000
_QUICK_BYTES = 64 << 20
_QUICK_STEPS = 8
_ROWS_CHECKED_AT_ONCE = 16
_NO_FINDINGS = {
    Contents.TOKENS: "tokens ok, no labels to check",
    Contents.VALUES: "no tokens or labels to check",
}


def _quick_scan_limit(dataset: Dataset) -> int:
    """The user's code and a database are asked only for what is viewed."""
    if not dataset.split.is_stored or not dataset.split.reaches(0):
        return 0
    with suppress(BatchlensError):
        return min(
            _QUICK_BYTES // (estimate_bytes(dataset.split.sample(0)) + 1) + 1, _QUICK_SAMPLES
        )
    return _QUICK_SAMPLES // 100


class Triage:
    def __init__(
        self, reader: DatasetReader, notices: NoticeQueue, dataset: Dataset, model: ModelInfo | None
    ) -> None:
        self.full_progress: ScanProgress | None = None
        """None unless the full scan is running."""
        self._reader, self._notices, self._model = reader, notices, model
        self._full: ScanResult | None = None
        self._full_job: StreamingJob[ScanResult | ScanProgress] | None = None
        self._start_quick_scan(dataset)

    @property
    def result(self) -> ScanResult | None:
        return self._full or self._quick

    @property
    def result_with_stats(self) -> ScanResult | None:
        """A full scan that `check` left in the cache has no statistics."""
        return next((o for o in (self._full, self._quick) if o and o.overviews), None)

    @property
    def is_complete(self) -> bool:
        if self.result is None:
            return False
        report = self.result.report
        whole = report.finished and len(report.splits) == len(self._dataset.source.splits)
        return whole and (self._full is not None or not self._dataset.collator)

    def switch_to(self, dataset: Dataset) -> None:
        """A full scan covers every split, so it is kept when only the split changes."""
        old = self._dataset
        if old.source is not dataset.source or old.tokenizer is not dataset.tokenizer:
            self.cancel_full_scan()
            self._full = None
        self._quick_job.cancel()
        self._start_quick_scan(dataset)

    # The scans

    def _start_quick_scan(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._quick: ScanResult | None = None
        self._quick_scan: Scan | None = None
        self._viewed: set[tuple[int, bool]] = set()
        self._leaks: set[int] = set()
        self._sample_checks: LRUCache[Snapshot, SampleCheck] = LRUCache(CACHED_SNAPSHOTS)
        self._sample_findings: LRUCache[Snapshot, tuple[object, list[Finding]]] = LRUCache(2)
        self._row_severities: LRUCache[int, set[Severity]] = LRUCache(CACHED_ROWS)
        self._any_row_is_faulty = False

        def on_update(update: ScanResult | ScanProgress) -> None:
            if (
                isinstance(update, ScanResult)
                and self._quick is not None
                and update.report.finished
            ):
                self._full = self._full or update
            elif isinstance(update, ScanResult):
                self._quick = update

        worker, work = self._reader.worker, self._run_quick_scan
        self._quick_job = StreamingJob(
            worker, Slot.QUICK_SCAN, dataset, work, on_update, self._report_error, in_process=True
        )

    def _run_quick_scan(self, dataset: Dataset) -> Generator[ScanResult | ScanProgress, None, None]:
        """Its last update is the full scan of an earlier visit, if the cache has one."""
        limit = _quick_scan_limit(dataset)
        options = Options(
            split=dataset.split_name,
            limit=limit,
            cache=False,
            collate=False,
            context=False,
            with_stats=True,
        )
        scan = Scan(dataset, replace(options, block_rows=limit // _QUICK_STEPS + 1), self._model)
        if dataset is self._dataset:
            self._quick_scan = scan
        yield scan.progress
        for _ in scan.steps() if limit else ():
            yield scan.progress
        yield ScanResult.of(scan)
        if (earlier := Scan(dataset, Options(context=False), self._model)).load_cached(
            only_if_quick=True
        ):
            yield ScanResult.of(earlier)

    def _report_error(self, error: BatchlensError | None) -> None:
        if error is not None:
            self._notices.error(error, "The scan stopped. ")

    def start_full_scan(self) -> None:
        if self.full_progress is not None:
            return

        def on_update(update: ScanResult | ScanProgress) -> None:
            if isinstance(update, ScanProgress):
                self.full_progress = update
            elif self.result is None or update.report.scanned >= self.result.report.scanned:
                self._full = update

        def on_end(error: BatchlensError | None) -> None:
            self.full_progress = None
            self._report_error(error)

        dataset, worker = self._dataset, self._reader.worker
        self.full_progress = ScanProgress(dataset.split_name, 0, None)
        work = partial(scan_with_updates, options=options_for(dataset))
        self._full_job = StreamingJob(worker, Slot.FULL_SCAN, dataset, work, on_update, on_end)
        worker.wake()

    def cancel_full_scan(self) -> None:
        if self._full_job is not None:
            self._full_job.cancel()
        self.full_progress = None

    def toggle_full_scan(self, key: str) -> None:
        if self.full_progress is None:
            self.start_full_scan()
        else:
            self.cancel_full_scan()
            self._notices.inform(f"The scan is cancelled. {key} starts it again.")

    # The samples on screen

    def check_samples(self, shown: Snapshot, neighbours: Iterable[Snapshot]) -> None:
        """Check the next that is unchecked. The neighbours then appear with their findings."""
        if (scan := self._quick_scan) is None:
            return
        for snapshot in (shown, *neighbours):
            if self._sample_checks.get(snapshot) is None:
                self._check_sample(scan, snapshot)
                return
        if self._quick is not None and (shown.index, shown.key.collated) not in self._viewed:
            self._add_to_quick_scan(scan, shown)

    def _check_sample(self, scan: Scan, snapshot: Snapshot) -> None:
        def work(_: Dataset) -> SampleCheck:
            sample = snapshot.reading or snapshot.error
            assert sample is not None
            return SampleCheck.of(scan.main, snapshot.index, snapshot.key.collated, sample)

        def done(check: SampleCheck) -> None:
            self._sample_checks[snapshot] = check

        self._reader.submit(Slot.CHECK_SAMPLE, snapshot, work, done)

    def _add_to_quick_scan(self, scan: Scan, shown: Snapshot) -> None:
        check, key = self._sample_checks[shown], (shown.index, shown.key.collated)
        collated = check.scanner.setting.collated

        def work(_: Dataset) -> ScanResult | None:
            if key in self._viewed:
                return None
            self._viewed.add(key)
            if not collated and shown.index < scan.main.state.reached:
                return None
            scan.main.merge({collated: deepcopy(check.found)})
            scan.main.viewed += not collated
            return ScanResult.of(scan)

        self._reader.submit(Slot.CHECK_SAMPLE, key, work, self._update_quick)

    def _update_quick(self, result: ScanResult | None) -> None:
        self._quick = result or self._quick

    def record_leak(self, reading: Reading, context: SampleContext) -> None:
        """A leak in what the context screen has fetched counts as a finding."""
        index, scan = reading.sample.index, self._quick_scan
        if scan is None or index in self._leaks or not (note := leak_in(context)):
            return
        self._leaks.add(index)

        def work(_: Dataset) -> ScanResult:
            hits = Hits.of(np.array([index]), None, None, note, MAX_LISTED)
            scan.main.merge({False: Tally({FETCHED: hits})})
            return ScanResult.of(scan)

        self._reader.submit(Slot.RECORD_LEAK, index, work, self._update_quick)

    def findings_in(self, shown: Snapshot) -> list[Finding]:
        """The worst first, one for each rule."""
        check, result = self._sample_checks.get(shown), self.result
        inputs, findings = self._sample_findings.get(shown, (None, []))
        if inputs != (check, result):
            by_rule = {f.rule: f for f in check.findings(result)} if check else {}
            for f in self._split_findings():
                if f.hits and f.hits.at(shown.index) and f.collated == shown.key.collated:
                    by_rule[f.rule] = f
            findings = sorted(by_rule.values(), key=lambda f: SEVERITIES.index(f.severity))
            self._sample_findings[shown] = (check, result), findings
        return findings

    def _split_findings(self) -> list[Finding]:
        findings = self.result.report.findings if self.result else ()
        return [f for f in findings if f.split == self._dataset.split_name]

    def check_rows(self, indices: Sequence[int]) -> None:
        """A finding lists only its first samples, so rows in view past those are checked again."""
        result, scan = self.result, self._quick_scan
        cut = [f.hits for f in self._split_findings() if f.hits and f.count > len(f.hits.indices)]
        if result is None or scan is None or not cut or not self._dataset.split.is_stored:
            return

        def done(severities: dict[int, set[Severity]]) -> None:
            self._row_severities.update(severities)
            self._any_row_is_faulty |= any(each - {"info"} for each in severities.values())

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
        found.sort(key=lambda entry: -SEVERITIES.index(entry[1]))
        return {index: SIGNS[severity] for index, severity in found}

    def summary(self, brief: bool) -> list[tuple[str, str]]:
        """For the header: the counts of findings, and how much of the data they cover."""
        if self.result is None:
            return []
        report = self.result.report
        if brief:
            parts = [
                (f"{sign}{count}", role)
                for severity, (sign, role) in SIGNS.items()
                if severity != "info" and (count := report.number_of(severity))
            ]
        else:
            parts = severity_counts(report, notes=False)
            if not (parts or self._any_row_is_faulty) and report.scanned:
                parts = [(_NO_FINDINGS.get(report.most_read, "no faults found"), "muted")]
        if left_out := report.left_out:
            named = left_out[0].brief if len(left_out) == 1 and not brief else "data"
            parts.append((visible(f"{named} left out"), "warning"))
        if (progress := self.full_progress) is not None:
            parts.append((f"scan {progress.brief}" if brief else f"scanning {progress}", "accent"))
        elif not self.is_complete and (parts or not brief):
            parts.append(("partial" if brief else "partial scan", "muted"))
        return parts
