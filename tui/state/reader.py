"""Background work on the dataset that is open."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import Split
from batchlens.tui.state.worker import OnError, Slot, Worker

T = TypeVar("T")

END = sys.maxsize
"""An index that stands for the last sample, however many there turn out to be."""
SLICE_SECONDS = 0.04
"""Long work returns this often, so that a key press never waits behind it."""
_COUNT_AHEAD = 64  # Samples of an iterable or a table, past the cursor: enough to fill the list.


class DatasetReader:
    def __init__(self, worker: Worker, on_error: OnError) -> None:
        self.worker = worker
        self.dataset: Dataset | None = None
        self._on_error = on_error
        self._pending: dict[Slot, object] = {}

    @property
    def count(self) -> int:
        return self.dataset.split.known if self.dataset else 0

    def switch_to(self, dataset: Dataset | None) -> None:
        self.dataset, self._pending = dataset, {}

    def is_pending(self, slot: Slot) -> bool:
        return slot in self._pending

    def submit(
        self, slot: Slot, key: object, work: Callable[[Dataset], T], done: Callable[[T], None]
    ) -> None:
        """Does nothing if `key` is already pending. A result for an earlier dataset is dropped."""
        if (dataset := self.dataset) is None or self._pending.get(slot) == key:
            return

        def finished(callback: Callable[[Any], None], result: Any) -> None:
            if self.dataset is dataset:
                if self._pending.get(slot) == key:
                    del self._pending[slot]
                callback(result)

        self._pending[slot] = key
        callbacks = partial(finished, done), partial(finished, self._on_error)
        self.worker.submit(slot, partial(work, dataset), *callbacks)


class SampleCounter:
    """Counts a split whose length is unknown, one slice of time after another."""

    def __init__(self, reader: DatasetReader, on_slice: Callable[[], None]) -> None:
        self.failure: BatchlensError | None = None
        self._reader, self._on_slice = reader, on_slice

    def count_past(self, index: int) -> None:
        """Files are counted to their end, but iterables and tables only a little past `index`."""
        if self._reader.dataset is None:
            return
        split = self._reader.dataset.split
        enough = END if split.is_stored else index + _COUNT_AHEAD
        if not split.complete and not split.is_down and split.known < enough:
            self._reader.submit(Slot.COUNT, split, lambda _: _count(split, enough), self._counted)

    def _counted(self, failure: BatchlensError | None) -> None:
        self.failure = failure
        self._on_slice()


def _count(split: Split, enough: int) -> BatchlensError | None:
    deadline = time.monotonic() + SLICE_SECONDS
    try:
        while not split.complete and split.known < enough and time.monotonic() < deadline:
            split.advance()
    except BatchlensError as error:  # Only a server can fail to count.
        return error
    return None
