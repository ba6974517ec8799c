"""The list as a table: its columns, and the order that the user wants it in."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from batchlens.loaders.dataset import Dataset
from batchlens.tui.state.matches import ListOrder
from batchlens.tui.state.navigator import Navigator
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.samples import SampleCache, Snapshot
from batchlens.views.cells import MAX_TEXT
from batchlens.views.summary import ListEntry

if TYPE_CHECKING:
    from batchlens.search.rollout_groups import RolloutGroups
    from batchlens.tui.state.prompt_groups import PromptGroups
    from batchlens.tui.state.sorting import Sorter

LOSS = "loss"
# These are shown even if the first rows agree, since data is often stored in their order.
_TELLING = (
    *(
        "reward",
        "advantage",
        "advantages",
        "score",
        "rating",
        "label",
        "labels",
        "target",
        "source",
    ),
    *("data_source", "dataset", "subset", "category", "domain", "task", "language", "lang"),
    "group",
)
_MAX_DEFAULT_TEXT = 24
_ROWS_FOR_DEFAULTS = 16


class TableSettings(NamedTuple):
    """From `--columns`, `--sort` and `--reverse`."""

    columns: Sequence[str] = ()
    order: ListOrder | None = None

    @classmethod
    def parse(
        cls, columns: Iterable[str] | str, sort: str | None, reverse: bool = False
    ) -> TableSettings:
        words = [columns] if isinstance(columns, str) else columns
        names = (name.strip() for word in words for name in word.split(","))
        if sort:
            from batchlens.search import expression

            expression.parse(sort)  # A syntax error is reported before the screen opens.
        order = ListOrder(sort or "index", reverse) if sort or reverse else None
        return cls(tuple(dict.fromkeys(filter(None, names))), order)


class Table:
    def __init__(
        self, reader: DatasetReader, cache: SampleCache, navigator: Navigator, notices: NoticeQueue
    ) -> None:
        self.chosen: Sequence[str] | None = None
        """The columns. With None, they are the measures and as many of `suggested` as fit."""
        self.wanted: ListOrder | None = None
        """The order to sort by once the data is open."""
        self.goes_to_top = False
        """Whether the cursor then goes to the first row."""
        self.sorter: Sorter | None = None
        self.pinned: Snapshot | None = None
        """The sample that others are compared with."""
        self.pinned_split = ""
        self._reader, self._cache = reader, cache
        self._navigator, self._notices = navigator, notices
        self._suggested: list[str] | None = None
        self._unchecked: Sequence[str] = ()
        self._prompts: PromptGroups | None = None

    def configure(self, settings: TableSettings, goes_to_top: bool) -> None:
        self.chosen, self._unchecked = settings.columns or None, settings.columns
        self.wanted, self.goes_to_top = settings.order, goes_to_top

    @property
    def order(self) -> ListOrder | None:
        """That of the list as it is shown."""
        return self._navigator.matches.order if self._navigator.matches else None

    @property
    def status(self) -> str:
        """The progress of a sort or a grouping."""
        return next((job.status for job in (self.sorter, self._prompts) if job and job.status), "")

    @property
    def has_rollouts(self) -> bool:
        return self._reader.dataset is not None and self._reader.dataset.convention.rollouts

    @property
    def rollout_groups(self) -> RolloutGroups | None:
        return self._prompts.found.groups if self._prompts and self._prompts.found else None

    @property
    def is_by_prompt(self) -> bool:
        """Whether the list's groups are those of `rollout_groups`."""
        if (order := self.order) is None or self._prompts is None or not self.rollout_groups:
            return False
        return order.group == self._prompts.ORDER.group

    def row(self, index: int) -> ListEntry | None:
        """If it has been read. A rollout has its group's measures too."""
        row = self._cache.rows.get(index)
        if row is None or (groups := self.rollout_groups) is None:
            return row
        return row._replace(cells=groups.measures_of(index) | dict(row.cells))

    def available(self) -> list[str]:
        """The columns of the rows that have been read."""
        names = dict.fromkeys(name for row in self._cache.rows.values() for name in row.cells)
        if self.has_rollouts:
            from batchlens.core.rollouts.measures import GROUP_MEASURES

            names |= dict.fromkeys(GROUP_MEASURES)
        dataset = self._reader.dataset
        return list(names | {LOSS: None} if dataset and dataset.request.scores else names)

    def example(self, name: str) -> object:
        """A value of the column, from the current row if it has one."""
        current = self.row(self._navigator.index)
        rows = chain([current], islice(self._cache.rows.values(), _ROWS_FOR_DEFAULTS))
        values = (row.cell(name) for row in rows if row is not None)
        return next((value for value in values if value is not None), None)

    def suggested(self, rows: Sequence[ListEntry], is_complete: bool) -> list[str]:
        """Fields that are worth a column. The first screenful decides, so that none jumps."""
        if self._suggested is not None:
            return self._suggested
        if not is_complete:
            return []
        self._suggested = _worth_showing(rows[:_ROWS_FOR_DEFAULTS])
        self._warn_of_unknown(self.available())
        return self._suggested

    def _warn_of_unknown(self, known: Collection[str]) -> None:
        for name in self._unchecked:
            if name not in (*known, "index", "input_length"):
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"They have {', '.join(known)}."
                self._notices.warn(f"The first samples have no single value {name}. {hint}")
        self._unchecked = ()

    def switch_to(self, dataset: Dataset) -> None:
        self._suggested = None
        if self.sorter is not None and self.sorter.split is not dataset.split:
            self.cancel()
        if self._prompts is not None:
            self._prompts.switch_to(dataset)

    def prompt_groups(self) -> PromptGroups:
        if self._prompts is None:
            from batchlens.tui.state.prompt_groups import PromptGroups

            self._prompts = PromptGroups(self._reader, self._navigator, self._notices)
        return self._prompts

    def keep_order(self) -> None:
        """The data is about to be replaced, and is to be in the user's order again."""
        chosen, pending = self._navigator.chosen_matches, self.sorter and self.sorter.order
        self.wanted = pending or (chosen and chosen.order) or self.wanted

    def arrange(self, order: ListOrder, goes_to_top: bool = True, whole: bool = False) -> None:
        """Sort or group the list, or its matches unless `whole`, in the background."""
        if self.sorter is None:
            from batchlens.tui.state.sorting import Sorter

            self.sorter = Sorter(self._reader, self._navigator, self._notices)
        self.sorter.start(order, self.available(), goes_to_top, whole, self.rollout_groups)

    def sort_by(self, name: str) -> None:
        """Numbers go from the largest and text from A. The same column again goes the other way."""
        order = self.order or ListOrder()
        is_text = isinstance(self.example(name), str)
        descending = not order.descending if name == order.sort else not is_text
        self.arrange(order._replace(sort=name, descending=descending))

    def group_by(self, name: str) -> None:
        """The same column again ends the grouping."""
        order = self.order or ListOrder()
        if self.has_rollouts and name == (prompts := self.prompt_groups()).ORDER.group:
            prompts.show(name != order.group)
            if self._navigator.chosen_matches is None:
                return
        self.arrange(order._replace(group=None if name == order.group else name))

    def arrange_as_wanted(self) -> None:
        if self.has_rollouts and self._reader.count:
            self.prompt_groups().start()
        if (order := self.wanted) is not None and self._reader.count:
            self.wanted = None
            self.arrange(order, self.goes_to_top, whole=True)
            self.goes_to_top = False

    def pin_shown(self) -> None:
        shown, dataset = self._navigator.shown, self._reader.dataset
        if shown is not None and shown.reading is not None and dataset is not None:
            self.pinned, self.pinned_split = shown, dataset.split_name
            self._reader.worker.wake()

    @property
    def pinned_index(self) -> int | None:
        """If the pinned sample is in this split."""
        dataset = self._reader.dataset
        is_here = dataset is not None and dataset.split_name == self.pinned_split
        return self.pinned.index if self.pinned and is_here else None

    def cancel(self) -> bool:
        """Whether a sort was in progress."""
        return self.sorter is not None and self.sorter.cancel()

    def cancel_all(self) -> None:
        """Also the grouping of rollouts, which goes on beside a search."""
        self.cancel()
        if self._prompts is not None:
            self._prompts.cancel()


def _worth_showing(rows: Sequence[ListEntry]) -> list[str]:
    telling, varying = [], []
    is_table = not any(row.preview for row in rows)
    for name in dict.fromkeys(name for row in rows for name in row.plain_fields):
        values = [value for row in rows if (value := row.cells.get(name)) is not None]
        texts = [value for value in values if isinstance(value, str)]
        word = name.rpartition(".")[2].lower()
        is_id = word in ("id", "idx", "uid", "uuid") or word.endswith(("_id", "_idx"))
        is_preview = any(
            isinstance(text := row.cells.get(name), str) and text and row.preview.startswith(text)
            for row in rows[:1]
        )
        longest = max(map(len, texts), default=0)
        is_short = longest <= _MAX_DEFAULT_TEXT and not (is_id or is_preview)
        if values and word in _TELLING and longest <= MAX_TEXT and not is_preview:
            telling.append(name)
        elif is_table or (is_short and len(set(values)) > 1):
            varying.append(name)
    return [*telling, *varying]
