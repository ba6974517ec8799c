"""Where the user left each dataset: the cursor and the selection of a split, and the columns."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from batchlens.core.printable import counted
from batchlens.files.cache import DiskCache
from batchlens.loaders.dataset import Dataset
from batchlens.tui.state.navigator import Navigator
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import END, DatasetReader
from batchlens.tui.state.table import Table

_PLACES = DiskCache("places", version=1, max_bytes=64 << 20)
_MAX_SELECTED = 20_000_000


def _source_key(dataset: Dataset) -> list[Any] | None:
    """None for data whose indices mean something else the next time."""
    request = dataset.request
    if request.cache_key is None or dataset.source.changing or dataset.split.on_demand:
        return None
    reading = request.format, request.stage, request.window, request.part, request.cutoff
    return [
        os.path.realpath(request.cache_key),
        request.selected_paths,
        ascii((reading, request.code.arguments)),
    ]


def _stamp(dataset: Dataset) -> str:
    from batchlens.scan.cache import data_stamp

    return ascii(data_stamp(dataset, only_if_quick=True))


def _as_runs(indices: Iterable[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for index in sorted(indices):
        if runs and runs[-1][1] == index:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    return runs


def _from_runs(runs: Any) -> set[int]:
    """A damaged entry selects nothing."""
    try:
        ranges = [range(max(start, 0), stop) for start, stop in runs]
        return set().union(*ranges) if sum(map(len, ranges)) <= _MAX_SELECTED else set()
    except (TypeError, ValueError, OverflowError):
        return set()


class Places:
    def __init__(
        self,
        reader: DatasetReader,
        navigator: Navigator,
        table: Table,
        notices: NoticeQueue,
        has_start: bool,
    ) -> None:
        """`has_start`: the user said where to start, so the first cursor is not restored."""
        self._reader, self._navigator = reader, navigator
        self._table, self._notices = table, notices
        self._has_start, self._named_columns = has_start, table.chosen
        self._source: list[Any] | None = None
        self._split = ""
        self._visited: set[str] = set()
        self._saved: dict[str, Any] = {}
        self._stamp: str | None = None
        """Of the files as they were opened. The saved selection waits for it."""

    def enter(self, dataset: Dataset) -> None:
        """Call it before the navigator enters the dataset."""
        source, navigator = _source_key(dataset), self._navigator
        if source != self._source:
            self._visited.clear()
            columns = _PLACES.get([source]) if source else None
            is_valid = isinstance(columns, list) and all(isinstance(c, str) for c in columns)
            self._table.chosen = self._named_columns or (columns if is_valid else None)
        has_start, self._has_start = self._has_start, False
        if (source, dataset.split_name) != (self._source, self._split):
            self._source, self._split, self._saved = source, dataset.split_name, {}
        self._stamp = None
        if source is None or self._split in self._visited:
            return
        self._visited.add(self._split)
        saved = _PLACES.get([source, self._split])
        self._saved = saved if isinstance(saved, dict) else {}
        if isinstance(index := self._saved.get("index"), int) and index > 0 and not has_start:
            navigator.index = index

    def restore_selection(self) -> None:
        """Only if the files are unchanged: in other data, dropping it would drop other samples."""
        if (dataset := self._reader.dataset) is None or self._source is None:
            return

        def done(stamp: str) -> None:
            if self._reader.dataset is not dataset:
                return
            saved, self._saved, self._stamp = self._saved, {}, stamp
            if not (selection := _from_runs(saved.get("selection"))):
                return
            text = f"The last selection of {counted(len(selection), 'sample')}"
            is_shorter = dataset.split.complete and max(selection) >= dataset.split.known
            if saved.get("stamp") != stamp or is_shorter:
                self._notices.warn(f"{text} is not restored, since the data has changed.")
            else:
                self._navigator.select(self._navigator.selection | selection)
                self._notices.inform(f"{text} is restored. Esc clears it.")

        self._reader.worker.spawn(partial(_stamp, dataset), done, lambda _: None)

    def save(self) -> None:
        if self._source is None or self._reader.dataset is None:
            return
        navigator, move = self._navigator, self._navigator.pending_move
        place = {"index": move.target if move and move.target != END else navigator.index}
        selection = {"selection": _as_runs(navigator.selection), "stamp": self._stamp}
        if self._stamp is None and not navigator.selection:  # It has not been restored yet.
            selection = self._saved
        _PLACES.put([self._source, self._split], selection | place)
        _PLACES.put([self._source], self._table.chosen)
