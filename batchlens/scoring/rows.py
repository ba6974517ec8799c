"""Each sample as the model would get it: after the collator, or tokenized from raw text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.loaders.dataset import Dataset

_TOLERATED_CRASHES = 10


class ModelRow(NamedTuple):
    sample: Sample
    """As it is stored."""
    reading: Reading


def collator_of(dataset: Dataset) -> str | None:
    """The one that is used. `--stage sample` scores what is stored."""
    return None if dataset.request.stage == "sample" else dataset.collator


def model_rows(
    dataset: Dataset, indices: Iterable[int]
) -> Iterator[tuple[int, ModelRow | SampleError]]:
    """A sample is collated in the batch that the app shows it in, whichever others are scored."""
    batch: dict[int, ModelRow | SampleError] = {}
    for index in indices:
        if dataset.process is not None and dataset.process.crashes > _TOLERATED_CRASHES:
            raise BatchlensError("Your code keeps crashing.", "`batchlens check` says where.")
        if collator_of(dataset) is None:
            batch = {index: _stored_row(dataset, index)}
        elif index not in batch:
            batch = _collated_rows(dataset, index)
        yield index, batch[index]


def _stored_row(dataset: Dataset, index: int) -> ModelRow | SampleError:
    try:
        reading = dataset.display_reading(index)
    except SampleError as error:
        return _unreadable(error)
    return ModelRow(reading.sample, reading)


def _unreadable(error: SampleError) -> SampleError:
    return SampleError(f"It cannot be read: {error.problem}.")


def _collated_rows(dataset: Dataset, index: int) -> dict[int, ModelRow | SampleError]:
    rows: dict[int, ModelRow | SampleError] = {}
    samples, first = [], index - index % dataset.batch_size
    for number in filter(dataset.split.reaches, range(first, first + dataset.batch_size)):
        try:
            samples.append(dataset.split.sample(number))
        except SampleError as error:
            rows[number] = _unreadable(error)
    if not samples:
        return rows
    if dataset.collated_convention is None:  # None of the first batches could be collated.
        dataset.collate(samples)
    with suppress(BatchlensError):
        return rows | _collate(dataset, samples)
    for sample in samples:  # The collator fails on one of them, or packs them into one row.
        try:
            rows |= _collate(dataset, [sample])
        except BatchlensError as error:
            rows[sample.index] = SampleError.wrapping("Collating it failed", error)
    return rows


def _collate(dataset: Dataset, samples: Sequence[Sample]) -> dict[int, ModelRow]:
    collated = dataset.collate(samples, dataset.collated_convention)
    if collated.batch.size != len(samples) or None in collated.rows:
        raise BatchlensError("the collator did not make one row of it")
    readings = collated.readings()
    return {
        sample.index: ModelRow(sample, readings[row or 0])
        for sample, row in zip(samples, collated.rows, strict=True)
    }
