"""Importing the rules and reading the model, which both wait until the first frame is drawn."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from batchlens.core.errors import BatchlensError
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import DatasetReader

if TYPE_CHECKING:
    from batchlens.core.model import Model
    from batchlens.tui.state.triage import Triage


class TriageLoader:
    def __init__(self, reader: DatasetReader, notices: NoticeQueue) -> None:
        self.triage: Triage | None = None
        self._reader, self._notices = reader, notices
        self._callbacks: list[Callable[[Triage], object]] = []

    def when_loaded(self, callback: Callable[[Triage], object]) -> None:
        if self.triage is None:
            self._callbacks.append(callback)
        else:
            callback(self.triage)

    def load(self) -> None:
        if (dataset := self._reader.dataset) is None:
            return

        def work() -> Model | None:
            import_module("batchlens.tui.state.triage")  # Slow, so not on the app's thread.
            return dataset.model()

        def done(model: Model | None) -> None:
            from batchlens.tui.state.triage import Triage

            if self._reader.dataset is dataset and self.triage is None:
                self.triage = Triage(self._reader, self._notices, dataset, model)
                while self._callbacks:
                    self._callbacks.pop(0)(self.triage)

        def failed(error: BatchlensError) -> None:
            self._notices.error(error, "The rules run without the model. ")
            done(None)

        self._reader.worker.spawn(work, done, failed)

    def unload(self) -> None:
        if self.triage is not None:
            self.triage.cancel_full_scan()
        self.triage = None
