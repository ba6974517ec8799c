"""Where the user is in a dataset: the sample, the token, the selection and the filter."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from batchlens.core.errors import OutOfRangeError
from batchlens.loaders.dataset import Dataset
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import END, DatasetReader, SampleCounter
from batchlens.tui.state.samples import SampleCache, SampleKey, Snapshot
from batchlens.tui.state.worker import Slot

if TYPE_CHECKING:
    from batchlens.checks.tally import Place
    from batchlens.tui.state.matches import Matches

_MAX_COLLATED_SELECTION = 256  # A larger selection is collated only to be exported.


class _PendingMove(NamedTuple):
    target: int
    or_nearest: bool


class Navigator:
    def __init__(
        self, reader: DatasetReader, cache: SampleCache, notices: NoticeQueue, start: int
    ) -> None:
        self.index = 0
        self.position = 0
        """The token cursor, which the text and the timeline share."""
        self.collated = False
        """Whether to show the row after the collator, where there is one."""
        self.pending_move = _PendingMove(start, or_nearest=False) if start else None
        """An index to move to as soon as the count has reached it."""
        self.shown: Snapshot | None = None
        """It lags behind `index` while a sample is being read."""
        self.selection: set[int] = set()
        self.cleared: set[int] = set()
        """The last selection that was emptied."""
        self.matches: Matches | None = None
        """What the list is filtered to, or ordered as."""
        self.default_matches: Matches | None = None
        """The list without a filter or an order of the user's, if not in the stored order."""
        self.counter = SampleCounter(reader, self._keep_counting)
        self._reader, self._cache, self._notices = reader, cache, notices
        self._may_count = False
        self._match_place: Place | None = None
        """Where the token cursor goes once that match is shown."""

    @property
    def chosen_matches(self) -> Matches | None:
        """`matches`, unless they are the default."""
        return None if self.matches is self.default_matches else self.matches

    @property
    def batch(self) -> Sequence[int]:
        """The selection, else the saved batch or the window that holds the cursor."""
        if self.selection or self._reader.dataset is None:
            return sorted(self.selection)
        return self._window(self._reader.dataset)

    def _window(self, dataset: Dataset) -> range:
        saved = self.shown.saved_batch if self.shown else None
        return dataset.window(self.index, saved if saved and self.index in saved else None)

    @property
    def wanted(self) -> SampleKey:
        dataset = self._reader.dataset
        if not (self.collated and dataset and dataset.collator):
            return SampleKey(self.index)
        together = self.index in self.selection and len(self.selection) <= _MAX_COLLATED_SELECTION
        return SampleKey(self.index, True, tuple(self.batch) if together else ())

    def reset(self, index: int = 0, selection: Iterable[int] = ()) -> None:
        self.index, self.selection, self.cleared = index, set(selection), set()
        self.pending_move = self.shown = self._match_place = None
        self.set_matches(None)

    def enter(self, dataset: Dataset) -> None:
        """Keep the index and the selection, as far as the newly opened dataset has them."""
        self.counter.failure = None
        if dataset.split.complete:
            self.selection = {index for index in self.selection if index < dataset.split.known}
        move = self.pending_move or _PendingMove(self.index, or_nearest=True)
        self.move_to(min(self.index, move.target))
        self.go_to(*move)

    # Moving

    def go_to(self, index: int, or_nearest: bool = False) -> None:
        """Move now if the sample is known, else when the count gets there."""
        if self._reader.dataset is None:
            return
        split = self._reader.dataset.split
        endless = index == END and split.on_demand
        if index >= split.known and not (split.complete or endless or split.is_down):
            self.pending_move = _PendingMove(index, or_nearest)
            self.counter.count_past(index)
            self._reader.worker.wake()
        elif 0 <= index < split.known or or_nearest:
            self.move_to(index)
        else:
            self.pending_move = None
            self._notices.error(OutOfRangeError.of(index, split.known))

    def move_to(self, index: int) -> None:
        """Move to the nearest sample that is known."""
        self.index, self.pending_move = max(min(index, self._reader.count - 1), 0), None
        self.refresh()
        if self._may_count:
            self.counter.count_past(self.index)

    def step(self, rows: int, wrap: bool = False) -> None:
        """Move along the list, which may be filtered."""
        if (matches := self.matches) is None:
            self.move_to(self.index + rows)
        elif matches.items:
            start = self.pending_move.target if self.pending_move else self.index
            row = matches.row_after(start, rows)
            self.move_to_match(row % len(matches.items) if wrap else row)

    def step_batch(self, step: int) -> None:
        if (dataset := self._reader.dataset) is not None:
            window = self._window(dataset)
            saved = self.shown is not None and self.shown.saved_batch is not None
            size = len(window) if saved else dataset.batch_size
            if (target := window.stop if step > 0 else window.start - size) < self._reader.count:
                self.move_to(target)

    def step_group(self, step: int) -> None:
        """To the first row of another group. It wraps around."""
        if (matches := self.matches) is not None and (groups := matches.groups) is not None:
            group = groups.group_of(matches.rows.get(self.index, 0)) + step
            self.move_to_match(int(groups.starts[group % len(groups.starts)]))

    def move_to_random(self) -> None:
        """To another row of the list, among those that have been counted."""
        from random import randrange

        matches = self.matches
        count = self._reader.count if matches is None else len(matches.items)
        if count > 1:
            now = self.index if matches is None else matches.rows.get(self.index, 0)
            move = self.move_to if matches is None else self.move_to_match
            move((now + randrange(1, count)) % count)

    def move_to_match(self, row: int) -> None:
        if self.matches is not None and (items := self.matches.items):
            self._match_place = items[max(min(row, len(items) - 1), 0)].place
            self.go_to(self._match_place.index)

    def move_cursor(self, position: int) -> None:
        length = self.shown.reading.length if self.shown and self.shown.reading else 0
        self.position = max(min(position, length - 1), 0)
        self._reader.worker.wake()

    def set_matches(self, matches: Matches | None) -> None:
        if self.matches is not None:
            self.matches.stop()
        self.matches = matches or self.default_matches
        self._reader.worker.wake()

    def set_default_matches(self, matches: Matches | None) -> None:
        self.matches, self.default_matches = self.chosen_matches or matches, matches
        self._reader.worker.wake()

    def select(self, indices: Iterable[int]) -> None:
        before, self.selection = self.selection, set(indices)
        if before and not self.selection:
            self.cleared = before
        self.refresh()  # The selection is the batch that a collated row is part of.

    def restore_selection(self) -> None:
        """It adds to what has been selected since."""
        cleared = {index for index in self.cleared if index < self._reader.count}
        if cleared <= self.selection:
            self._notices.inform("There is no cleared selection to restore.")
        else:
            self.select(self.selection | cleared)

    def toggle_all(self, indices: Collection[int]) -> bool:
        """Add them to the selection or, if it has them all, take them out. True if it added."""
        adds = not self.selection.issuperset(indices)
        self.select(self.selection.union(indices) if adds else self.selection.difference(indices))
        return adds

    def toggle_selected(self, index: int) -> None:
        if index < self._reader.count:
            self.select(self.selection ^ {index})

    def toggle_collated(self) -> None:
        if self._reader.dataset is not None and not self._reader.dataset.collator:
            self._notices.inform("There is no collator. Name one with --collate module:name.")
        else:
            self.collated = not self.collated
            self.refresh()

    # Reading

    def refresh(self) -> None:
        """Show the wanted sample, now if it is cached and else once it has been read."""
        self._reader.worker.wake()
        if (dataset := self._reader.dataset) is None or not dataset.split.known:
            self.shown = None
            return
        if (snapshot := self._cache.snapshots.get(wanted := self.wanted)) is None:
            self._cache.load_snapshot(Slot.SAMPLE, wanted, self.refresh)
            return
        reading = snapshot.reading
        start = reading.scores.peak if reading and reading.scores else 0
        position = self.position if self.shown and self.shown.index == self.index else start
        if (place := self._match_place) is not None and place.index == self.index:
            self._match_place, position = None, start
            if reading and (place.field is not None or place.position is not None):
                position = reading.position_of(place.field, place.position)
        self.shown = snapshot
        self.move_cursor(position)
        if dataset.can_read_ahead:
            self._prefetch(dataset, wanted)

    def _prefetch(self, dataset: Dataset, wanted: SampleKey) -> None:
        allowed: Sequence[int] = range(dataset.split.known)
        if wanted.collated:  # No other batch is collated until the user moves to it.
            allowed = wanted.selection or self._window(dataset)
        for key in self._neighbour_keys():
            if key.index in allowed and self._cache.snapshots.get(key) is None:
                self._cache.load_snapshot(Slot.PREFETCH_SAMPLE, key, self.refresh)
                return

    def _neighbour_keys(self) -> list[SampleKey]:
        """The next row of the list first."""
        indices, wanted = [self.index + 1, self.index - 1], self.wanted
        if self.matches is not None and (row := self.matches.rows.get(self.index)) is not None:
            near = self.matches.items[max(row - 1, 0) : row + 2]
            indices = [match.place.index for match in reversed(near)]
        return [replace(wanted, index=index) for index in indices if index != self.index]

    def neighbours(self) -> list[Snapshot]:
        """Those that have been read."""
        return list(filter(None, map(self._cache.snapshots.get, self._neighbour_keys())))

    def start_counting(self) -> None:
        """Until then only a pending move is counted for: counting would slow the first frame."""
        self._may_count = True
        self._keep_counting()

    def _keep_counting(self) -> None:
        if self.counter.failure is not None:
            self.pending_move = None
        elif self.pending_move is not None:
            self.go_to(*self.pending_move)
        elif self._may_count:
            self.counter.count_past(self.index)
