"""Opening the data, and loading its tokenizer and the rules, without blocking the screen."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.core.tokenizer import Tokenizer
from batchlens.files.remote.url import without_secrets
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_dataset
from batchlens.loaders.request import Request
from batchlens.pretrained import tokenizer_search
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.worker import OnError, Worker

if TYPE_CHECKING:
    from batchlens.core.model import ModelInfo
    from batchlens.loaders.pipeline.process import Process
    from batchlens.tui.state.triage import Triage


class OpenedData(NamedTuple):
    dataset: Dataset
    pending_tokenizer: str | None = None
    """One that may need a download. The ids are shown while it loads."""
    tokenizer_problem: str | None = None
    full_tokenizer: Tokenizer | None = None
    """To replace the dataset's after the first frame, which did not wait for its chat template."""


def open_for_screen(request: Request, process: Process | None, hurry: bool = False) -> OpenedData:
    dataset = open_dataset(request, process)
    wanted = dataset.wanted_tokenizer()
    if isinstance(wanted, str) and not tokenizer_search.is_ready(wanted):
        return OpenedData(with_convention(dataset), wanted)
    try:
        dataset = dataset.with_tokenizer(wanted)
    except BatchlensError as error:
        return OpenedData(with_convention(dataset), tokenizer_problem=str(error))
    full = dataset.tokenizer
    if hurry and full is not None and (quick := full.for_first_frame()) is not full:
        return OpenedData(with_convention(dataset.with_tokenizer(quick)), full_tokenizer=full)
    return OpenedData(with_convention(dataset))


def with_convention(dataset: Dataset) -> Dataset:
    """Detect the convention now, on the worker's thread, since that reads samples."""
    dataset.convention  # noqa: B018
    return dataset


class TokenizerLoader:
    """Only the tokenizer that was asked for last is delivered."""

    def __init__(self, worker: Worker) -> None:
        self.status: str | None = None
        """Why there is no tokenizer: it is loading, or it failed to."""
        self.user_is_waiting = self.is_loading = False
        self._worker = worker
        self._latest: str | None = None

    def load(self, name: str, done: Callable[[Tokenizer], None], failed: OnError) -> None:
        def finished(result: Tokenizer | BatchlensError) -> None:
            if self._latest != name:
                return
            self.status, self.user_is_waiting, self.is_loading = None, False, False
            if isinstance(result, BatchlensError):
                self.status = str(result)
                failed(result)
            else:
                done(result)

        self._latest, self.status = name, f"Loading the tokenizer {without_secrets(name)}…"
        self.is_loading = True
        self._worker.spawn(partial(tokenizer_search.load_tokenizer, name), finished, finished)
        self._worker.wake()


class TriageLoader:
    """It imports the rules and reads the model, which must not delay the first frame."""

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

        def work() -> ModelInfo | None:
            import_module("batchlens.tui.state.triage")  # Slow, so not on the app's thread.
            return dataset.model()

        def done(model: ModelInfo | None) -> None:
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
