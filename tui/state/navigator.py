"""Where the user is in a dataset, and the reads that keep the screen filled there."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from batchlens.core.errors import BatchlensError, OutOfRangeError
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.tui.keymap import Keymap
from batchlens.tui.state.matches import Matches
from batchlens.tui.state.snapshot import (
    Snapshot,
    Wanted,
    count_some,
    snapshot,
    some_rows,
    stats_over,
)
from batchlens.tui.state.worker import Slot, Worker
from batchlens.views.summary import Row
from batchlens.views.tensor_stats import FieldStats

if TYPE_CHECKING:
    from batchlens.checks.tally import Place

T = TypeVar("T")

END = sys.maxsize
"""An index that stands for the last sample, however many there turn out to be."""
_HELD_SNAPSHOTS = 5
_HELD_ROWS = 4096
_COLLATED_TOGETHER = 256  # A larger selection is collated only to be exported.
_READ_AHEAD = 64  # Samples of an iterable or a table, past the cursor: enough to fill the list.


class Notice(NamedTuple):
    text: str
    severity: Literal["information", "warning", "error"] = "information"


class _Goal(NamedTuple):
    target: int
    or_nearest: bool


class Navigator:
    def __init__(self, start: int, collated: bool, keys: Keymap) -> None:
        self.worker = Worker()
        self.keys = keys
        self.dataset: Dataset | None = None
        self.collated = collated
        """Whether the row after the collator is wanted, where there is one."""
        self.index = 0
        self.sought = _Goal(start, or_nearest=False) if start else None
        """An index to move to as soon as the count has reached it."""
        self.position = 0
        """The token cursor, which the text and the timeline share."""
        self.shown: Snapshot | None = None
        self.rows: dict[int, Row] = {}
        self.selection: dict[int, None] = {}
        self.matches: Matches | None = None
        """What the list is narrowed to."""
        self.count_failure: BatchlensError | None = None
        self.notices: list[Notice] = []
        self._snapshots: dict[Wanted, Snapshot] = {}
        self._batch_stats: tuple[object, list[FieldStats] | BatchlensError] = ((), [])
        self._asked: dict[Slot, object] = {}
        self._painted = False
        self._landing: Place | None = None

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
        saved = self.shown.saved_batch if self.shown else None
        return dataset.window(self.index, saved if saved and self.index in saved else None)

    @property
    def wanted(self) -> Wanted:
        if not (self.collated and self.dataset and self.dataset.collator):
            return Wanted(self.index)
        together = self.index in self.selection and len(self.selection) <= _COLLATED_TOGETHER
        return Wanted(self.index, True, tuple(self.batch) if together else ())

    def changed(self) -> None:
        self.worker.wake()

    def notify(self, notice: Notice) -> None:
        self.notices.append(notice)
        self.changed()

    def fail(self, error: BatchlensError, lead: str = "") -> None:
        more = f" Press {self.keys['output']} for the traceback." * bool(error.detail)
        self.notify(Notice(f"{lead}{error}{more}", "error"))

    def _adopt(self, dataset: Dataset) -> None:
        self.dataset, self.count_failure = dataset, None
        self.rows, self._snapshots, self._asked, self._batch_stats = {}, {}, {}, ((), [])
        if dataset.split.complete:
            self.selection = {index: None for index in self.selection if index < self.count}
        sought = self.sought or _Goal(self.index, or_nearest=True)
        self.move_to(min(self.index, sought.target))
        self.go_to(*sought)
        self._count_on()

    # Moving

    def go_to(self, index: int, or_nearest: bool = False) -> None:
        """Move now if the sample is known, else when counting gets there."""
        if self.dataset is None:
            return
        complete, count = self.dataset.split.complete, self.count
        endless = index == END and self.dataset.split.on_demand
        if index >= count and not complete and not endless and not self.dataset.split.is_down:
            self.sought = _Goal(index, or_nearest)
            self._count_more()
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
        self._count_more()
        self.changed()

    def step(self, rows: int, wrap: bool = False) -> None:
        """Along the list, which may be narrowed."""
        if (matches := self.matches) is None:
            self.move_to(self.index + rows)
        elif matches.items:
            row = matches.row_after(self.sought.target if self.sought else self.index, rows)
            self.move_to_match(row % len(matches.items) if wrap else row)

    def move_to_match(self, row: int) -> None:
        """The token cursor lands on what matched."""
        if self.matches is not None and (items := self.matches.items):
            self._landing = items[max(min(row, len(items) - 1), 0)].place
            self.go_to(self._landing.index)

    def narrow(self, matches: Matches | None) -> None:
        if self.matches is not None:
            self.matches.stop()
        self.matches = matches
        self.changed()

    def select_matches(self) -> None:
        if self.matches is not None:
            self.selection = dict.fromkeys(self.matches.rows)
            self._show()
            self.changed()

    def step_batch(self, step: int) -> None:
        if self.dataset is not None:
            window = self._window(self.dataset)
            saved = self.shown is not None and self.shown.saved_batch is not None
            size = len(window) if saved else self.dataset.batch_size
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
        self._show()
        self.changed()

    def clear_selection(self) -> None:
        self.selection.clear()
        self._show()
        self.changed()

    def flip(self) -> None:
        if self.dataset is not None and not self.dataset.collator:
            self.notify(Notice("There is no collator. Name one with --collate module:name."))
        else:
            self.collated = not self.collated
            self._show()
            self.changed()

    # Reading

    def ask(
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
        elif (ready := self._snapshots.get(wanted := self.wanted)) is None:
            self.ask(Slot.SAMPLE, wanted, partial(snapshot, wanted=wanted), self._arrived)
        else:
            same = self.shown is not None and self.shown.index == ready.index
            self.shown = ready
            position = self.position if same else 0
            if (place := self._landing) is not None and place.index == ready.index:
                position = (
                    ready.reading.position_of(place.field, place.position) if ready.reading else 0
                )
                self._landing = None
            self.move_cursor(position)
            # Unasked, no other batch is collated.
            within = (
                (wanted.selection or self._window(self.dataset))
                if wanted.collated and self.dataset
                else range(self.count)
            )
            near = (wanted._replace(number=i) for i in self._neighbours() if i in within)
            ahead = next((each for each in near if each not in self._snapshots), None)
            if ahead is not None and self._reads_freely:
                self.ask(Slot.AHEAD, ahead, partial(snapshot, wanted=ahead), self._arrived)

    def _neighbours(self) -> list[int]:
        if self.matches is None or (row := self.matches.rows.get(self.index)) is None:
            return [self.index + 1, self.index - 1]
        return [match.place.index for match in self.matches.items[max(row - 1, 0) : row + 2][::-1]]

    @property
    def _reads_freely(self) -> bool:
        return self.dataset is not None and self.dataset.reads_freely

    def _arrived(self, arrived: Snapshot) -> None:
        self._snapshots[arrived.wanted] = arrived
        if len(self._snapshots) > _HELD_SNAPSHOTS:
            now = self.wanted
            near = (now.number, *self._neighbours())
            farthest = max(
                self._snapshots,
                key=lambda w: (w[1:] != now[1:], w.number not in near, abs(w.number - now.number)),
            )
            del self._snapshots[farthest]
        self._show()

    def need_rows(self, in_view: Sequence[int], near: Sequence[int]) -> None:
        """`near`: those just out of view, so that the list scrolls with no blank row."""
        if len(self.rows) > _HELD_ROWS:
            self.rows = {index: row for index, row in self.rows.items() if index in in_view}
        for slot, indices in ((Slot.ROWS, in_view), (Slot.ROWS_AHEAD, near)):
            if self._reads_freely and (missing := [i for i in indices if i not in self.rows]):
                work = partial(some_rows, indices=missing)
                self.ask(slot, missing, work, lambda rows: self.rows.update(rows))
                return

    def ahead(self) -> list[Snapshot]:
        """The neighbours that have been read."""
        near = (self.wanted._replace(number=index) for index in self._neighbours())
        return [self._snapshots[wanted] for wanted in near if wanted in self._snapshots]

    def batch_stats(self) -> list[FieldStats] | BatchlensError | None:
        """None until they have been worked out."""
        batch, collated = wanted = self.batch, self.wanted.collated
        if self._batch_stats[0] == wanted:
            return self._batch_stats[1]

        def done(stats: list[FieldStats] | BatchlensError) -> None:
            self._batch_stats = wanted, stats

        self.ask(Slot.BATCH, wanted, partial(stats_over, indices=batch, collated=collated), done)
        return None

    def painted(self) -> None:
        """Counting waits for this, unless an index is sought: it would slow the first frame."""
        self._painted = True
        self._count_on()

    def _count_more(self) -> None:
        if (
            self.dataset is None
            or self.dataset.split.complete
            or not (self._painted or self.sought)
        ):
            return
        goal = self.sought.target if self.sought else self.index
        enough = END if self.dataset.split.is_stored else goal + _READ_AHEAD
        if self.count < enough and not self.dataset.split.is_down:
            self.ask(Slot.COUNT, None, lambda d: count_some(d.split, enough), self._counted)

    def _counted(self, failure: BatchlensError | None) -> None:
        self.count_failure = failure
        if failure is not None:
            self.sought = None
        else:
            self._count_on()

    def _count_on(self) -> None:
        self._count_more()
        if self.sought is not None:
            self.go_to(*self.sought)
