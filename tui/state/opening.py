"""Opening the data and loading its tokenizer, without blocking the screen."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.core.tokenizer import Tokenizer
from batchlens.files.remote.url import without_secrets
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_dataset
from batchlens.loaders.request import Request
from batchlens.pretrained import tokenizer_search
from batchlens.tui.state.worker import OnError, Worker

if TYPE_CHECKING:
    from batchlens.loaders.pipeline.process import Process


class OpenedData(NamedTuple):
    dataset: Dataset
    pending_tokenizer: str | None = None
    """One that may need a download. The ids are shown while it loads."""
    tokenizer_problem: str | None = None


def open_for_screen(request: Request, process: Process | None) -> OpenedData:
    dataset = open_dataset(request, process)
    wanted = dataset.wanted_tokenizer()
    if isinstance(wanted, str) and not tokenizer_search.is_at_hand(wanted):
        return OpenedData(with_convention(dataset), wanted)
    try:
        dataset = dataset.with_tokenizer(wanted)
    except BatchlensError as error:
        return OpenedData(with_convention(dataset), tokenizer_problem=str(error))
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
        self.user_is_waiting = False
        self._worker = worker
        self._latest: str | None = None

    def load(self, name: str, done: Callable[[Tokenizer], None], failed: OnError) -> None:
        def finished(result: Tokenizer | BatchlensError) -> None:
            if self._latest != name:
                return
            self.status, self.user_is_waiting = None, False
            if isinstance(result, BatchlensError):
                self.status = str(result)
                failed(result)
            else:
                done(result)

        self._latest, self.status = name, f"Loading the tokenizer {without_secrets(name)}…"
        self._worker.spawn(partial(tokenizer_search.load_tokenizer, name), finished, finished)
        self._worker.wake()
