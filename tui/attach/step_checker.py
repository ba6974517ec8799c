"""The worst finding of each kept step, for the marks under the curve."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial

from batchlens.checks.rule import Severity
from batchlens.loaders.dataset import Dataset
from batchlens.runs.format.folder import StepId
from batchlens.runs.history import RunState
from batchlens.scan.recorded_step import RecordedStep
from batchlens.tui.state.worker import Slot, Worker

_MAX_CHECKED_STEPS = 256
_MAX_CHECKED_BYTES = 1 << 20  # Of a step's logs. No key is answered while a step is checked.
_CHECK_SECONDS_PER_POLL = 0.1  # While the job runs, since it needs the cores.


class StepChecker:
    """Runs the rules over the kept steps: the pinned first, then from the newest back."""

    def __init__(self, worker: Worker) -> None:
        self.worst: dict[StepId, Severity | None] = {}
        """By step, the severity of its worst finding. It stays after the batch is deleted."""
        self._worker = worker
        self._queue: list[tuple[StepId, Callable[[], RecordedStep]]] = []
        self._deadline = 0.0

    def check(self, state: RunState, template: Dataset) -> None:
        kept, running = state.kept, state.state == "running"
        self._deadline = time.monotonic() + (_CHECK_SECONDS_PER_POLL if running else math.inf)
        self._queue = [
            (step, partial(RecordedStep.at, step, template, kept))
            for _, step in sorted({(k.pinned, k.step_id) for k in kept})[-_MAX_CHECKED_STEPS:]
            if not (running and step == kept[-1].step_id)  # It may have more batches to come.
            and state.sizes.get(step, 0) <= _MAX_CHECKED_BYTES
        ]
        self._check_next()

    def _check_next(self) -> None:
        if not (unchecked := [entry for entry in self._queue if entry[0] not in self.worst]):
            return
        step, open_step = unchecked[-1]

        def work() -> Severity | None:
            return next((finding.severity for finding in open_step().findings()), None)

        def done(severity: Severity | None) -> None:
            self.worst[step] = severity
            if time.monotonic() < self._deadline:
                self._check_next()

        self._worker.submit(Slot.CHECK_STEP, work, done, lambda _: done(None))
