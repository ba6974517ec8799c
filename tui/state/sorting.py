"""Sorting and grouping the list, in the background."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from batchlens.checks.tally import Place
from batchlens.core.errors import BatchlensError
from batchlens.core.values import Array
from batchlens.loaders.source import Split
from batchlens.scan.walk import ScanProgress
from batchlens.search import expression
from batchlens.search.find import Match
from batchlens.search.ordering import Ordered, ordered
from batchlens.search.rollout_groups import RolloutGroups
from batchlens.tui.state.matches import Groups, ListOrder, Matches
from batchlens.tui.state.navigator import Navigator
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.streaming_job import StreamingJob, options_for
from batchlens.tui.state.worker import Slot


class _Items(Sequence[Match]):
    """A match is made when it is asked for, since a split may have many millions of rows."""

    def __init__(self, indices: Array, within: Matches | None) -> None:
        self._indices, self._within = indices, within

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        index, within = int(self._indices[row]), self._within
        if within is not None:  # It knows the token that matched.
            return within.items[within.rows[index]]
        return Match(Place(index), math.nan, math.nan)


class _Rows(Mapping[int, int]):
    def __init__(self, indices: Array) -> None:
        self._indices = indices
        self._rows = np.full(int(indices.max(initial=-1)) + 1, -1)
        self._rows[indices] = np.arange(len(indices))

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        return map(int, self._indices)

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < len(self._rows) or self._rows[index] < 0:
            raise KeyError(index)
        return int(self._rows[index])


def _node(text: str | None, columns: Collection[str]) -> Any:
    """A column's name need not be one that an expression can spell, as `unit price` is not."""
    if text is None:
        return None
    if text in columns and not text.startswith("field("):
        return expression.Name(text)
    return expression.parse(text)


def as_matches(order: ListOrder, result: Ordered, within: Matches | None) -> Matches:
    arrow = "↓" if order.descending else "↑"
    parts = within.title if within else "", order.group and f"by {order.group}"
    title = " · ".join(filter(None, [*parts, order.sort and f"{order.sort} {arrow}"]))
    matches = Matches(title, within.status if within else "", order=order, within=within)
    matches.items, matches.rows = _Items(result.indices, within), _Rows(result.indices)
    matches.numbers = result.numbers
    if within is not None:
        matches.score_heading, matches.scores = within.score_heading, within.scores
    if order.group is not None:
        matches.groups = Groups(result.group_starts, result.group_values, len(result.indices))
    return matches


class Sorter:
    def __init__(self, reader: DatasetReader, navigator: Navigator, notices: NoticeQueue) -> None:
        self.status = ""
        """The progress of a sort. The list keeps its order until that ends."""
        self.split: Split | None = None
        self.order: ListOrder | None = None
        """That of the sort in progress."""
        self._reader, self._navigator, self._notices = reader, navigator, notices
        self._job: StreamingJob[ScanProgress | Ordered] | None = None

    def start(
        self,
        order: ListOrder,
        columns: Collection[str],
        goes_to_top: bool,
        whole: bool,
        rollouts: RolloutGroups | None,
    ) -> None:
        dataset, navigator = self._reader.dataset, self._navigator
        if dataset is None:
            return
        self.cancel()
        before, default = navigator.chosen_matches, navigator.default_matches
        within = None if whole else before.within if before and before.order else before
        if within is not None and within.search is not None and within.search.running:
            self._notices.inform("The search is still running. Wait for it, or cancel it.")
            return
        is_default = within is None and default is not None and order == default.order
        if is_default or (order.sort is None and order.group is None):
            navigator.set_matches(within)
            return
        verb = "grouping" if order.group else "sorting"

        def on_update(update: ScanProgress | Ordered) -> None:
            if isinstance(update, ScanProgress):
                self.status = f"{verb} {update.brief}"
            elif navigator.chosen_matches is before or (whole and dataset.request.scores):
                self._show(order, update, within, goes_to_top)

        def on_end(error: BatchlensError | None) -> None:
            self.status, self.order = "", None
            if error is not None:
                self._notices.error(error)

        work = partial(
            ordered,
            sort=_node(order.sort, columns),
            descending=order.descending,
            group=_node(order.group, columns),
            within=None if within is None else np.fromiter(within.rows, np.int64),
            options=options_for(dataset),
            rollouts=rollouts,
        )
        self.status, self.split, self.order = f"{verb}…", dataset.split, order
        self._job = StreamingJob(self._reader.worker, Slot.SORT, dataset, work, on_update, on_end)
        self._reader.worker.wake()

    def _show(
        self, order: ListOrder, result: Ordered, within: Matches | None, goes_to_top: bool
    ) -> None:
        if result.left_out:
            self._notices.warn(" ".join(map(str, result.left_out)))
        if len(result.indices):
            self._navigator.set_matches(as_matches(order, result, within))
            if goes_to_top:
                self._navigator.move_to_match(0)

    def cancel(self) -> bool:
        if self._job is None or not self._job.running:
            return False
        self._job.cancel()
        self.status, self.order = "", None
        self._reader.worker.wake()
        return True
