"""A scan or a search whose updates reach the screen one by one, until it ends or is cancelled."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.scan.background import BackgroundJob, Work, can_run_in_background
from batchlens.scan.executors.local import default_workers
from batchlens.scan.options import Options
from batchlens.tui.state.worker import Slot, Worker

T = TypeVar("T")

_ROWS_BETWEEN_KEYS = 128


def options_for(dataset: Dataset) -> Options:
    if can_run_in_background(dataset):
        return Options(workers=default_workers(), with_stats=True)
    return Options(with_stats=True, block_rows=_ROWS_BETWEEN_KEYS)


class StreamingJob(Generic[T]):
    """It runs in a child process if it can, else in steps on the worker's thread, in `slot`."""

    def __init__(
        self,
        worker: Worker,
        slot: Slot,
        dataset: Dataset,
        work: Work[T],
        on_update: Callable[[T], None],
        on_end: Callable[[BatchlensError | None], None],
        in_process: bool = False,
    ) -> None:
        self.running = True
        in_child = can_run_in_background(dataset) and not in_process
        self._child = BackgroundJob(dataset, work) if in_child else None
        self._updates = self._child or work(dataset)
        self._submit = worker.spawn if self._child else partial(worker.submit, slot)
        self._on_update, self._on_end = on_update, on_end
        self._request_update()

    def _request_update(self) -> None:
        self._submit(partial(next, self._updates, None), self._receive, self._end)

    def _receive(self, update: T | None) -> None:
        if update is None:
            self._end(None)
        elif self.running:
            self._request_update()
            self._on_update(update)

    def _end(self, error: BatchlensError | None) -> None:
        if self.running:
            self.running = False
            self._on_end(error)

    def cancel(self) -> None:
        if self.running and self._child is not None:
            self._child.close()
        self.running = False
