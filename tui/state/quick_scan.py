"""The scan of the start of the open split, to which the samples that are viewed are added."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np

from batchlens.checks.rules.databases import flags_in
from batchlens.checks.tally import MAX_LISTED, Hits, Tally
from batchlens.core.block import estimate_bytes
from batchlens.core.errors import BatchlensError
from batchlens.core.model import ModelInfo
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.scan.options import Options
from batchlens.scan.snapshot import SampleCheck, ScanResult
from batchlens.scan.source_scan import Scan, has_queries
from batchlens.scan.walk import ScanProgress
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.samples import Snapshot
from batchlens.tui.state.worker import Slot

if TYPE_CHECKING:
    from batchlens.loaders.database.context import SampleContext

_QUICK_SAMPLES = 1000
_QUICK_BYTES = 64 << 20
_QUICK_STEPS = 8


def _limit(dataset: Dataset) -> int:
    """The user's code and a database are asked only for what is viewed."""
    if not dataset.split.is_stored or not dataset.split.reaches(0):
        return 0
    with suppress(BatchlensError):
        sample_bytes = estimate_bytes(dataset.split.sample(0)) + 1
        return min(_QUICK_BYTES // sample_bytes + 1, _QUICK_SAMPLES)
    return _QUICK_SAMPLES // 100


class QuickScan:
    def __init__(self, reader: DatasetReader, dataset: Dataset, model: ModelInfo | None) -> None:
        self.dataset = dataset
        self.scan: Scan | None = None
        self.result: ScanResult | None = None
        self._reader, self._model = reader, model
        self._viewed: set[tuple[int, bool]] = set()
        self._fetched: set[tuple[int, str]] = set()

    @property
    def skips_work(self) -> bool:
        """It runs neither the collator nor the user's queries, however few the samples are."""
        return bool(self.dataset.collator) or has_queries(self.dataset)

    def run(self, dataset: Dataset) -> Generator[ScanResult | ScanProgress, None, None]:
        """After its own result, it yields the full scan of an earlier visit, if that is cached."""
        limit = _limit(dataset)
        options = Options(
            split=dataset.split_name,
            limit=limit,
            cache=False,
            collate=False,
            context=False,
            with_stats=True,
            block_rows=limit // _QUICK_STEPS + 1,
        )
        self.scan = scan = Scan(dataset, options, self._model)
        yield scan.progress
        for _ in scan.steps() if limit else ():
            yield scan.progress
        yield ScanResult.of(scan)
        if has_queries(dataset):  # A cached scan has not run them, so it is no full scan.
            return
        earlier = Scan(dataset, Options(context=False), self._model)
        if earlier.load_cached(only_if_quick=True):
            yield ScanResult.of(earlier)

    def add_viewed(self, shown: Snapshot, check: SampleCheck) -> None:
        scan, key = self.scan, (shown.index, shown.key.collated)
        if scan is None or self.result is None or key in self._viewed:
            return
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

        self._reader.submit(Slot.CHECK_SAMPLE, key, work, self._update)

    def _update(self, result: ScanResult | None) -> None:
        self.result = result or self.result

    def record_leak(self, reading: Reading, context: SampleContext) -> None:
        """A leak in what the context screen has fetched is a finding, as is an unchecked row."""
        index, scan = reading.sample.index, self.scan
        if scan is None or not (flags := flags_in(context)):
            return

        def work(_: Dataset) -> ScanResult:
            for key, note in flags.items():
                if (index, key) not in self._fetched:
                    self._fetched.add((index, key))
                    hits = Hits.of(np.array([index]), None, None, note, MAX_LISTED)
                    scan.main.merge({False: Tally({key: hits})})
            return ScanResult.of(scan)

        self._reader.submit(Slot.RECORD_LEAK, (index, *flags), work, self._update)
