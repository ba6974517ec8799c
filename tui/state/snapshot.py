"""What the panes draw, worked out on the reader's thread."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from batchlens.core.errors import BatchlensError, explained
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import Split
from batchlens.views.axis import Axis, by_position
from batchlens.views.collator_changes import Changes
from batchlens.views.passage import Passage
from batchlens.views.speech_axis import speech_axis
from batchlens.views.summary import Row, row_of
from batchlens.views.tensor_stats import FieldStats, batch_stats, sample_stats

# A long job comes back this often, so that a key press never waits behind it.
_SLICE_SECONDS = 0.04


class Wanted(NamedTuple):
    number: int
    collated: bool = False
    selection: tuple[int, ...] = ()
    """The batch to collate it in, if not its own window."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One sample, or why there is none."""

    wanted: Wanted
    reading: Reading | None = None
    passages: Sequence[Passage] = ()
    axis: Axis | None = None
    stats: Sequence[FieldStats] = ()
    changes: Changes | None = None
    error: BatchlensError | None = None

    @property
    def index(self) -> int:
        return self.wanted.number

    @property
    def saved_batch(self) -> range | None:
        stored = self.reading is not None and not self.wanted.collated
        return self.reading.sample.batch_indices if stored and self.reading else None


def snapshot(dataset: Dataset, wanted: Wanted) -> Snapshot:
    index, changes = wanted.number, None
    try:
        if wanted.collated:
            batch = wanted.selection or dataset.batch_at(index)
            reading, changes = dataset.collated_reading(index, batch)
        else:
            reading = dataset.shown(index)
        passages = [Passage(reading, t, dataset.request.skip_special) for t in reading.tracks]
        axis = speech_axis(reading) or by_position(reading)
        return Snapshot(wanted, reading, passages, axis, sample_stats(reading), changes)
    except Exception as error:
        return Snapshot(wanted, error=explained(error))


def some_rows(dataset: Dataset, indices: Iterable[int]) -> dict[int, Row]:
    """As many of these rows as one slice of time allows."""
    rows, deadline = {}, time.monotonic() + _SLICE_SECONDS
    for index in indices:
        try:
            rows[index] = row_of(dataset.reading(index))
        except Exception:  # The sample's own panes give the reason.
            rows[index] = Row(preview="cannot be read", broken=not dataset.split.is_down)
        if time.monotonic() > deadline or not dataset.reads_freely:
            break
    return rows


def count_some(split: Split, enough: int) -> BatchlensError | None:
    deadline = time.monotonic() + _SLICE_SECONDS
    try:
        while not split.complete and split.known < enough and time.monotonic() < deadline:
            split.advance()
    except BatchlensError as error:  # Only a server can fail to count.
        return error
    return None


def stats_over(
    dataset: Dataset, indices: Sequence[int], collated: bool
) -> list[FieldStats] | BatchlensError:
    try:
        rows = dataset.collated_rows(indices) if collated else list(map(dataset.reading, indices))
        return batch_stats(rows) if rows else []
    except BatchlensError as error:
        return error
