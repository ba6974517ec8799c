"""What the panes draw of the samples: computed on the worker's thread, and cached."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from cachetools import LRUCache

from batchlens.core.conventions.roles import may_hold_pictures
from batchlens.core.errors import BatchlensError, as_batchlens_error
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.tui.state.reader import SLICE_SECONDS, DatasetReader
from batchlens.tui.state.worker import Slot
from batchlens.views.passage import Passage
from batchlens.views.speech_axis import speech_axis
from batchlens.views.summary import ListEntry, list_entry
from batchlens.views.tensor_stats import FieldStats, batch_stats, sample_stats
from batchlens.views.timeline import Axis, by_position

if TYPE_CHECKING:
    from batchlens.pictures.picture import Picture
    from batchlens.views.collator_changes import CollatorChanges

CACHED_SNAPSHOTS = 5
CACHED_ROWS = 4096
_SCREEN_PIXELS = 512  # On a side: more than a terminal has cells.


@dataclass(frozen=True)
class SampleKey:
    index: int
    collated: bool = False
    selection: tuple[int, ...] = ()
    """The batch to collate it in, if not its own window."""


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot:
    """One sample, ready to draw, or the error that reading it raised."""

    key: SampleKey
    reading: Reading | None = None
    passages: Sequence[Passage] = ()
    axis: Axis | None = None
    stats: Sequence[FieldStats] = ()
    changes: CollatorChanges | None = None
    error: BatchlensError | None = None
    score_notice: str | None = None
    """Why its saved scores are not shown."""
    pictures: Sequence[Picture] = ()

    @property
    def index(self) -> int:
        return self.key.index

    @property
    def saved_batch(self) -> range | None:
        """The indices of its batch, if the data was saved in batches."""
        if self.reading is None or self.key.collated:
            return None
        return self.reading.sample.batch_indices


class SampleCache:
    """It holds one dataset's snapshots, rows of the list, and batch statistics."""

    def __init__(self, reader: DatasetReader) -> None:
        self.snapshots: LRUCache[SampleKey, Snapshot] = LRUCache(CACHED_SNAPSHOTS)
        self.rows: LRUCache[int, ListEntry] = LRUCache(CACHED_ROWS)
        self._stats: tuple[object, list[FieldStats] | BatchlensError] = (None, [])
        self._reader = reader
        self.annotate: Callable[[Dataset, Snapshot], Snapshot] = lambda _, snapshot: snapshot
        """Adds the scores, on the worker's thread."""

    def clear(self) -> None:
        self.snapshots.clear()
        self.rows.clear()
        self._stats = (None, [])

    def load_snapshot(self, slot: Slot, key: SampleKey, then: Callable[[], None]) -> None:
        def done(snapshot: Snapshot) -> None:
            self.snapshots[key] = snapshot
            then()

        def work(dataset: Dataset) -> Snapshot:
            return self.annotate(dataset, _read_snapshot(dataset, key))

        self._reader.submit(slot, key, work, done)

    def load_rows(self, in_view: Sequence[int], near: Sequence[int]) -> None:
        """`near`: those just out of view, so that the list scrolls with no blank row."""
        if self._reader.dataset is None or not self._reader.dataset.can_read_ahead:
            return
        for slot, indices in ((Slot.ROWS, in_view), (Slot.PREFETCH_ROWS, near)):
            if missing := [index for index in indices if index not in self.rows]:
                work = partial(read_rows, indices=missing)
                self._reader.submit(slot, missing, work, self.rows.update)
                return

    def batch_stats(
        self, batch: Sequence[int], collated: bool
    ) -> list[FieldStats] | BatchlensError | None:
        """None until they have been computed."""
        if self._stats[0] == (key := (batch, collated)):
            return self._stats[1]

        def done(stats: list[FieldStats] | BatchlensError) -> None:
            self._stats = key, stats

        work = partial(_read_batch_stats, indices=batch, collated=collated)
        self._reader.submit(Slot.BATCH_STATS, key, work, done)
        return None


def _read_snapshot(dataset: Dataset, key: SampleKey) -> Snapshot:
    try:
        if key.collated:
            batch = key.selection or dataset.batch_at(key.index)
            reading, changes = dataset.collated_reading(key.index, batch)
        else:
            reading, changes = dataset.display_reading(key.index), None
        pictures, own = _pictures(dataset, reading)
        passages = [
            Passage(reading, t, dataset.request.skip_special, [p.within(t, at) for p in pictures])
            for t, at in zip(reading.tracks, reading.offsets, strict=False)
        ]
        axis = speech_axis(reading) or by_position(reading)
        return Snapshot(key, reading, passages, axis, sample_stats(own), changes, pictures=pictures)
    except Exception as error:
        return Snapshot(key, error=as_batchlens_error(error))


def _pictures(dataset: Dataset, reading: Reading) -> tuple[Sequence[Picture], Reading]:
    if not may_hold_pictures(reading.sample):
        return (), reading
    from batchlens.loaders.pictures import gallery_in

    return gallery_in(dataset, reading, _SCREEN_PIXELS)


def read_row(dataset: Dataset, index: int) -> ListEntry:
    try:
        if not (reading := dataset.reading(index)).convention.rollouts:
            return list_entry(reading)
        from batchlens.views.rollout_entry import rollout_entry

        return rollout_entry(reading)
    except Exception:  # The sample's own panes give the reason.
        return ListEntry(preview="cannot be read", broken=not dataset.split.is_down)


def read_rows(dataset: Dataset, indices: Iterable[int]) -> dict[int, ListEntry]:
    """As many of these rows as one slice of time allows."""
    rows, deadline = {}, time.monotonic() + SLICE_SECONDS
    for index in indices:
        rows[index] = read_row(dataset, index)
        if time.monotonic() > deadline or not dataset.can_read_ahead:
            break
    return rows


def _read_batch_stats(
    dataset: Dataset, indices: Sequence[int], collated: bool
) -> list[FieldStats] | BatchlensError:
    try:
        rows = dataset.collated_rows(indices) if collated else list(map(dataset.reading, indices))
        return batch_stats(rows) if rows else []
    except BatchlensError as error:
        return error
