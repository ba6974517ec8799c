"""What the panes draw, worked out on the reader's thread."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from batchlens.core.digest import Row, row_of
from batchlens.core.errors import BatchlensError, SampleError, explained
from batchlens.core.passage import Passage
from batchlens.core.reading import Reading
from batchlens.core.stats import FieldStats, batch_stats, sample_stats
from batchlens.core.timeline import Lane, lanes
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import Split

# A long job comes back this often, so that a key press never waits behind it.
_SLICE_SECONDS = 0.04


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One sample, or why there is none."""

    index: int
    reading: Reading | None = None
    passages: Sequence[Passage] = ()
    lanes: Sequence[Lane] = ()
    stats: Sequence[FieldStats] = ()
    error: BatchlensError | None = None


def snapshot(dataset: Dataset, index: int) -> Snapshot:
    try:
        reading = dataset.reading(index)
        passages = [Passage(reading, t, dataset.request.skip_special) for t in reading.tracks]
        return Snapshot(index, reading, passages, lanes(reading), sample_stats(reading))
    except Exception as error:
        return Snapshot(index, error=explained(error))


def some_rows(dataset: Dataset, indices: Iterable[int]) -> dict[int, Row]:
    """As many of these rows as one slice of time allows."""
    rows, deadline = {}, time.monotonic() + _SLICE_SECONDS
    for index in indices:
        try:
            rows[index] = row_of(dataset.reading(index))
        except Exception:  # The sample's own panes give the reason.
            rows[index] = Row(preview="cannot be read", broken=True)
        if time.monotonic() > deadline:
            break
    return rows


def count_some(split: Split) -> None:
    deadline = time.monotonic() + _SLICE_SECONDS
    while not split.complete and time.monotonic() < deadline:
        split.advance()


def stats_over(dataset: Dataset, indices: Sequence[int]) -> list[FieldStats] | BatchlensError:
    try:
        return batch_stats([dataset.reading(index) for index in indices])
    except SampleError as error:
        return error
