"""The state behind the screen, and the reads that keep it filled. It knows no widget."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from batchlens.core.digest import Row
from batchlens.core.errors import BatchlensError, OutOfRangeError
from batchlens.core.printable import counted
from batchlens.core.reading import Reading
from batchlens.core.stats import FieldStats
from batchlens.core.tokenizer import Tokenizer
from batchlens.export import write
from batchlens.loaders.dataset import Dataset, Request
from batchlens.storage import tokenizer_search
from batchlens.tui.snapshot import Snapshot, count_some, snapshot, some_rows, stats_over
from batchlens.tui.worker import Slot, Worker

T = TypeVar("T")

END = sys.maxsize
"""An index that stands for the last sample, however many there turn out to be."""
_HELD_SNAPSHOTS = 5
_HELD_ROWS = 4096


class Notice(NamedTuple):
    text: str
    severity: Literal["information", "warning", "error"] = "information"


class _Goal(NamedTuple):
    target: int
    or_nearest: bool


class _Opened(NamedTuple):
    dataset: Dataset
    pending_tokenizer: str | None = None
    """One that may take a while, and loads behind the ids."""
    tokenizer_problem: str | None = None


def _open(request: Request) -> _Opened:
    dataset = Dataset.open(request)
    wanted = dataset.wanted_tokenizer()
    if isinstance(wanted, str) and not tokenizer_search.is_at_hand(wanted):
        return _Opened(_detected(dataset), wanted)
    try:
        dataset = dataset.with_tokenizer(wanted)
    except BatchlensError as error:
        return _Opened(_detected(dataset), tokenizer_problem=str(error))
    return _Opened(_detected(dataset))


def _detected(dataset: Dataset) -> Dataset:
    """Detection reads samples, so it must be done before the screen asks for its result."""
    dataset.convention  # noqa: B018
    return dataset


class Session:
    def __init__(self, request: Request, start: int = 0, export_folder: Path = Path()) -> None:
        self.request = request
        self.export_folder = export_folder
        self.worker = Worker()
        self.dataset: Dataset | None = None
        self.failure: BatchlensError | None = None
        self.tokenizer_status: str | None = None
        self.index = 0
        self.sought = _Goal(start, or_nearest=False) if start else None
        """An index to move to as soon as the count has reached it."""
        self.position = 0
        """The token cursor, which the text and the timeline share."""
        self.shown: Snapshot | None = None
        self.rows: dict[int, Row] = {}
        self.selection: dict[int, None] = {}
        self.notices: list[Notice] = []
        self.exported: list[Path] = []
        self._snapshots: dict[int, Snapshot] = {}
        self._batch_stats: tuple[Sequence[int], list[FieldStats] | BatchlensError] = ((), [])
        self._asked: dict[Slot, object] = {}
        self._loading_tokenizer: str | None = None
        self._left_at: dict[str, tuple[int, dict[int, None]]] = {}
        self._painted = False
        self.reload()

    @property
    def count(self) -> int:
        return self.dataset.split.known if self.dataset else 0

    @property
    def reading(self) -> Reading | None:
        return self.shown.reading if self.shown else None

    @property
    def batch(self) -> Sequence[int]:
        """The selection, else the saved batch or the window that holds the cursor."""
        if self.selection or self.dataset is None:
            return sorted(self.selection)
        return self._window(self.dataset)

    def _window(self, dataset: Dataset) -> range:
        saved = self.reading.sample.batch_indices if self.reading else None
        return dataset.window(self.index, saved if saved and self.index in saved else None)

    def wait_for_first_sample(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.shown and not self.failure and (left := deadline - time.monotonic()) > 0:
            self.worker.deliver(left)

    def close(self) -> list[Notice]:
        """Wait for the exports. Returns the errors that came too late for the screen."""
        self.worker.close()
        return [notice for notice in self.notices if notice.severity == "error"]

    def changed(self) -> None:
        self.worker.wake()

    def notify(self, notice: Notice) -> None:
        self.notices.append(notice)
        self.changed()

    def fail(self, error: BatchlensError) -> None:
        self.notify(Notice(str(error), "error"))

    # Opening

    def reload(self) -> None:
        request = self.request
        if self.dataset is not None:
            request = replace(request, split=self.dataset.split_name)
        self.worker.submit(Slot.OPEN, partial(_open, request), self._opened, self._not_opened)

    def _opened(self, opened: _Opened) -> None:
        if self.dataset is not None:
            self.notify(Notice("Reloaded."))
        self.notices += [Notice(note, "warning") for note in opened.dataset.source.notes]
        self.failure, self.tokenizer_status = None, opened.tokenizer_problem
        self._adopt(opened.dataset)
        if opened.pending_tokenizer is not None:
            self._load_tokenizer(opened.pending_tokenizer)

    def _not_opened(self, error: BatchlensError) -> None:
        if self.dataset is None:
            self.failure = error
        else:
            self.fail(error)

    def _adopt(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.rows, self._snapshots, self._asked, self._batch_stats = {}, {}, {}, ((), [])
        if dataset.split.complete:
            self.selection = {index: None for index in self.selection if index < self.count}
        sought = self.sought or _Goal(self.index, or_nearest=True)
        self.move_to(min(self.index, sought.target))
        self.go_to(*sought)
        self._count_on()

    def next_split(self) -> None:
        if (dataset := self.dataset) is None:
            return
        names = list(dataset.source.splits)
        if len(names) == 1:
            self.notify(Notice(f"{names[0]} is the only split."))
            return
        name = names[(names.index(dataset.split_name) + 1) % len(names)]

        def switched(other: Dataset) -> None:
            self._left_at[dataset.split_name] = self.index, self.selection
            self.index, self.selection = self._left_at.get(name, (0, {}))
            self.sought = self.shown = None
            self._adopt(other)

        self._ask(Slot.OPEN, name, lambda d: _detected(replace(d, split_name=name)), switched)

    def choose_tokenizer(self, name: str) -> None:
        self._load_tokenizer(name, remember=True)

    def _load_tokenizer(self, name: str, remember: bool = False) -> None:
        self._loading_tokenizer, self.tokenizer_status = name, f"Loading the tokenizer {name}…"
        self.changed()

        def loaded(tokenizer: Tokenizer) -> None:
            if self._loading_tokenizer == name:
                self.request, self.tokenizer_status = (
                    replace(self.request, tokenizer=tokenizer),
                    None,
                )
                if remember and (path := self.request.path) is not None:
                    tokenizer_search.remember_tokenizer(path, tokenizer.name)
                self._use_tokenizer(tokenizer)

        def failed(error: BatchlensError) -> None:
            if self._loading_tokenizer == name:
                self.tokenizer_status = str(error)
                if self.dataset is not None and self.dataset.tokenizer is not None:
                    self.fail(error)

        self.worker.aside(partial(tokenizer_search.load_tokenizer, name), loaded, failed)

    def _use_tokenizer(self, tokenizer: Tokenizer) -> None:
        def detected(dataset: Dataset) -> None:
            if self.dataset is not None and self.dataset.split is not dataset.split:
                self._use_tokenizer(tokenizer)  # The split changed meanwhile.
            else:
                self._adopt(dataset)

        if (current := self.dataset) is not None:
            work = partial(_detected, current.with_tokenizer(tokenizer))
            self.worker.submit(Slot.TOKENIZER, work, detected, self.fail)

    # Moving

    def go_to(self, index: int, or_nearest: bool = False) -> None:
        """Move now if the sample is known, else when counting gets there."""
        if self.dataset is None:
            return
        complete, count = self.dataset.split.complete, self.count
        if index >= count and not complete:
            self.sought = _Goal(index, or_nearest)
            self.changed()
        elif 0 <= index < count or or_nearest:
            self.move_to(index)
        else:
            self.sought = None
            self.fail(OutOfRangeError.of(index, count))

    def move_to(self, index: int) -> None:
        """Move to the nearest sample that is known."""
        self.index, self.sought = max(min(index, self.count - 1), 0), None
        self._show()
        self.changed()

    def step_batch(self, step: int) -> None:
        if self.dataset is not None:
            window = self._window(self.dataset)
            saved = self.reading is not None and self.reading.sample.batch is not None
            size = len(window) if saved else self.request.batch_size
            if (target := window.stop if step > 0 else window.start - size) < self.count:
                self.move_to(target)

    def move_cursor(self, position: int) -> None:
        length = self.reading.length if self.reading else 0
        self.position = max(min(position, length - 1), 0)
        self.changed()

    def toggle_selected(self, index: int) -> None:
        if index in self.selection:
            del self.selection[index]
        elif index < self.count:
            self.selection[index] = None
        self.changed()

    def clear_selection(self) -> None:
        self.selection.clear()
        self.changed()

    # Reading

    def _ask(
        self, slot: Slot, what: object, work: Callable[[Dataset], T], done: Callable[[T], None]
    ) -> None:
        """Ask once, and drop the answer if another dataset has been adopted since."""
        if (dataset := self.dataset) is None or self._asked.get(slot, self) == what:
            return

        def answered(handle: Callable[[Any], None], answer: Any) -> None:
            if self.dataset is dataset:
                if self._asked.get(slot, self) == what:
                    del self._asked[slot]
                handle(answer)

        self._asked[slot] = what
        handlers = partial(answered, done), partial(answered, self.fail)
        self.worker.submit(slot, partial(work, dataset), *handlers)

    def _show(self) -> None:
        if not self.count:
            self.shown = None
        elif (ready := self._snapshots.get(self.index)) is None:
            self._ask(Slot.SAMPLE, self.index, partial(snapshot, index=self.index), self._arrived)
        else:
            same = self.shown is not None and self.shown.index == ready.index
            self.shown = ready
            self.move_cursor(self.position if same else 0)
            near = (self.index + 1, self.index - 1)
            for index in [i for i in near if 0 <= i < self.count and i not in self._snapshots][:1]:
                self._ask(Slot.AHEAD, index, partial(snapshot, index=index), self._arrived)

    def _arrived(self, arrived: Snapshot) -> None:
        self._snapshots[arrived.index] = arrived
        if len(self._snapshots) > _HELD_SNAPSHOTS:
            del self._snapshots[max(self._snapshots, key=lambda index: abs(index - self.index))]
        self._show()

    def need_rows(self, indices: range) -> None:
        if len(self.rows) > _HELD_ROWS:
            self.rows = {index: row for index, row in self.rows.items() if index in indices}
        if missing := [index for index in indices if index not in self.rows]:
            work = partial(some_rows, indices=missing)
            self._ask(Slot.ROWS, missing, work, lambda rows: self.rows.update(rows))

    def batch_stats(self) -> list[FieldStats] | BatchlensError | None:
        """None until they have been worked out."""
        batch = self.batch
        if self._batch_stats[0] == batch:
            return self._batch_stats[1]

        def done(stats: list[FieldStats] | BatchlensError) -> None:
            self._batch_stats = batch, stats

        self._ask(Slot.BATCH, batch, partial(stats_over, indices=batch), done)
        return None

    def painted(self) -> None:
        """Counting waits for this, unless an index is sought: it would slow the first frame."""
        self._painted = True
        self._count_on()

    def _count_on(self, _: object = None) -> None:
        wanted = self._painted or self.sought is not None
        if wanted and self.dataset is not None and not self.dataset.split.complete:
            self._ask(Slot.COUNT, None, lambda dataset: count_some(dataset.split), self._count_on)
        if self.sought is not None:
            self.go_to(*self.sought)

    # Exporting

    def export(self, path: Path | None = None, keep_all: bool = False) -> None:
        """Write the current batch. No file is replaced: a name that is taken gets a number."""
        if (dataset := self.dataset) is None or not self.count:
            self.notify(Notice("There is nothing to export.", "warning"))
            return
        selected, index, folder = sorted(self.selection), self.index, self.export_folder

        def work() -> tuple[Path, int]:
            # Worked out here: the cursor's sample may not have been read when the key came.
            indices = selected or dataset.batch_at(index)
            target = path or folder / write.suggested_name(dataset.split_name, indices)
            return write.export_new(dataset, indices, target.absolute(), keep_all), len(indices)

        def done(written: tuple[Path, int]) -> None:
            self.exported.append(written[0])
            self.notify(Notice(f"Exported {counted(written[1], 'sample')} to {written[0]}"))

        self.worker.submit(Slot.EXPORT, work, done, self.fail)
