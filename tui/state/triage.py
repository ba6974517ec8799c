"""What the rules have found so far: in the quick scan, in the samples viewed, or in a full scan.

The quick scan reads the start of the open split. The full scan reads every split, on request.
"""

from __future__ import annotations

from functools import partial

from batchlens.checks.finding import SIGNS
from batchlens.checks.report import Contents, severity_counts
from batchlens.core.errors import BatchlensError
from batchlens.core.model import ModelInfo
from batchlens.core.printable import visible
from batchlens.loaders.dataset import Dataset
from batchlens.scan.snapshot import ScanResult, scan_with_updates
from batchlens.scan.walk import ScanProgress
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.quick_scan import QuickScan
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.sample_checks import SampleChecks
from batchlens.tui.state.streaming_job import StreamingJob, options_for
from batchlens.tui.state.worker import Slot

_NO_FINDINGS = {
    Contents.TOKENS: "tokens ok, no labels to check",
    Contents.VALUES: "no tokens or labels to check",
}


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
        return self._full or self.quick.result

    @property
    def result_with_stats(self) -> ScanResult | None:
        """A full scan that `check` left in the cache has no statistics."""
        return next((r for r in (self._full, self.quick.result) if r and r.overviews), None)

    @property
    def is_complete(self) -> bool:
        if self.result is None:
            return False
        report = self.result.report
        whole = report.finished and len(report.splits) == len(self.quick.dataset.source.splits)
        return whole and (self._full is not None or not self.quick.skips_work)

    def switch_to(self, dataset: Dataset) -> None:
        """A full scan covers every split, so it is kept when only the split changes."""
        old = self.quick.dataset
        if old.source is not dataset.source or old.tokenizer is not dataset.tokenizer:
            self.cancel_full_scan()
            self._full = None
        self._quick_job.cancel()
        self._start_quick_scan(dataset)

    def _start_quick_scan(self, dataset: Dataset) -> None:
        self.quick = quick = QuickScan(self._reader, dataset, self._model)
        self.samples = SampleChecks(self._reader, quick, lambda: self.result)

        def on_update(update: ScanResult | ScanProgress) -> None:
            if isinstance(update, ScanProgress):
                return
            if quick.result is not None and update.report.finished:
                self._full = self._full or update
            else:
                quick.result = update

        worker, on_end = self._reader.worker, self._report_error
        self._quick_job = StreamingJob(
            worker, Slot.QUICK_SCAN, dataset, quick.run, on_update, on_end, in_process=True
        )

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

        dataset, worker = self.quick.dataset, self._reader.worker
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

    def summary(self, brief: bool, marked: bool = False) -> list[tuple[str, str]]:
        """For the header: the counts of findings, and how much of the data they cover.

        `marked`: the screen shows a fault, which no rule may have reached yet.
        """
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
            if not (parts or marked or self.samples.any_row_is_faulty) and report.scanned:
                parts = [(_NO_FINDINGS.get(report.most_read, "no faults found"), "muted")]
        if left_out := report.left_out:
            named = left_out[0].brief if len(left_out) == 1 and not brief else "data"
            parts.append((visible(f"{named} left out"), "warning"))
        if (progress := self.full_progress) is not None:
            parts.append((f"scan {progress.brief}" if brief else f"scanning {progress}", "accent"))
        elif not self.is_complete and (parts or not brief):
            parts.append(("partial" if brief else "partial scan", "muted"))
        return parts
