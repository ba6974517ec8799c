"""Opening the data for the screen, on the reader's thread."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_dataset
from batchlens.loaders.request import Request
from batchlens.pretrained import tokenizer_search

if TYPE_CHECKING:
    from batchlens.loaders.pipeline.process import Process


class Opened(NamedTuple):
    dataset: Dataset
    pending_tokenizer: str | None = None
    """One that may take a while, and loads behind the ids."""
    tokenizer_problem: str | None = None


def open_for_screen(request: Request, process: Process | None) -> Opened:
    dataset = open_dataset(request, process)
    wanted = dataset.wanted_tokenizer()
    if isinstance(wanted, str) and not tokenizer_search.is_at_hand(wanted):
        return Opened(detected(dataset), wanted)
    try:
        dataset = dataset.with_tokenizer(wanted)
    except BatchlensError as error:
        return Opened(detected(dataset), tokenizer_problem=str(error))
    return Opened(detected(dataset))


def detected(dataset: Dataset) -> Dataset:
    """Detection reads samples, so it must be done before the screen asks for its result."""
    dataset.convention  # noqa: B018
    return dataset
