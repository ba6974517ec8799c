"""The pictures of a dataset's sample, in the colours of the processor that goes with the data."""

from __future__ import annotations

import os

from batchlens.core.model_inputs import Processor
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.pictures.gallery import Gallery, gallery_of
from batchlens.pretrained.processor import processor_named


def gallery_in(dataset: Dataset, reading: Reading, longest: int | None = None) -> Gallery:
    folder = dataset.folder if dataset.request.path is not None else None
    return gallery_of(reading, _processor(dataset), folder, longest)


def _processor(dataset: Dataset) -> Processor | None:
    """From files that are on disk. Building or fetching the model would hold up the sample."""
    model, trained = dataset.request.model, dataset.source.model
    if model is None and trained is not None and trained.processor is not None:
        return trained.processor
    names = (
        getattr(model, "name_or_path", model),
        dataset.tokenizer and dataset.tokenizer.name.removesuffix("/tokenizer.json"),
        dataset.folder,
    )
    found = (processor_named(os.fspath(n)) for n in names if isinstance(n, str | os.PathLike))
    return next(filter(None, found), None)
