"""The samples that the list is filtered to: those of a search, a finding or an order."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from batchlens.core.values import Array

if TYPE_CHECKING:
    from batchlens.search.find import Match, SearchUpdate
    from batchlens.tui.state.streaming_job import StreamingJob

Order: TypeAlias = tuple[str, "Callable[[Match], object] | None", bool]
"""The label, the value of a match to sort by, and whether to descend."""

SEARCH_ORDERS: tuple[Order, ...] = (
    ("", None, False),
    ("longest first", attrgetter("length"), True),
    ("shortest first", attrgetter("length"), False),
    ("most trained first", attrgetter("trained"), True),
    ("least trained first", attrgetter("trained"), False),
)


def loss_orders(loss_of: Callable[[int], float | None]) -> tuple[Order, ...]:
    def loss(match: Match) -> float | None:
        return loss_of(match.place.index)

    return ("hardest first", loss, True), ("easiest first", loss, False)


class ListOrder(NamedTuple):
    """`sort` and `group` are columns or expressions."""

    sort: str | None = None
    descending: bool = False
    group: str | None = None


class Groups(NamedTuple):
    """Runs of the list's rows. On screen, each has a line for its heading."""

    starts: Array
    values: Sequence[Any]
    rows: int

    def group_of(self, row: int) -> int:
        return int(self.starts.searchsorted(row, "right")) - 1

    def rows_of(self, group: int) -> range:
        is_last = group + 1 == len(self.starts)
        return range(self.starts[group], self.rows if is_last else self.starts[group + 1])

    def line_of(self, row: int) -> int:
        return row + self.group_of(row) + 1

    def at_line(self, line: int) -> tuple[int, int | None]:
        """The group, and the row unless the line is the heading."""
        group = bisect_right(range(len(self.starts)), line, key=lambda g: self.starts[g] + g) - 1
        return group, row if (row := line - group - 1) >= self.starts[group] else None


@dataclass(eq=False, repr=False)
class Matches:
    title: str
    status: str = ""
    """While a search runs, its progress. After it, why the list is incomplete."""
    search: StreamingJob[SearchUpdate] | None = None
    items: Sequence[Match] = field(default_factory=list)
    rows: Mapping[int, int] = field(default_factory=dict)
    """By dataset index, the place in `items`."""
    score_heading: str = ""
    scores: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By dataset index, the text of the score column and its colour role."""
    orders: Sequence[Order] = SEARCH_ORDERS[:1]
    """Those that the sort key goes through."""
    order: ListOrder | None = None
    """If the user sorted or grouped the list by a column. The next three go with it."""
    within: Matches | None = None
    """What the list was filtered to before."""
    numbers: Array | None = None
    """For each row, the number that it was sorted by."""
    groups: Groups | None = None
    _order: int = 0

    @property
    def order_label(self) -> str:
        return self.orders[self._order][0]

    def extend(self, more: Sequence[Match]) -> None:
        assert isinstance(self.items, list) and isinstance(self.rows, dict)
        self.rows.update((m.place.index, row) for row, m in enumerate(more, len(self.items)))
        self.items += more

    def row_after(self, index: int, step: int) -> int:
        """From a sample that is not a match, the first step goes to the nearest one that way."""
        if index in self.rows:
            return self.rows[index] + step
        later = (row for row, match in enumerate(self.items) if match.place.index > index)
        return next(later, len(self.items)) + step - (step > 0)

    def next_order(self) -> None:
        self._order = (self._order + 1) % len(self.orders)
        self.sort()

    def sort(self) -> None:
        from batchlens.search.find import sort_matches

        _, key, descending = self.orders[self._order]
        items = sorted(self.items, key=lambda match: match.place.index)
        if key is not None:
            items = sort_matches(items, list(map(key, items)), descending)
        self.items, self.rows = [], {}
        self.extend(items)

    def stop(self, status: str = "cancelled") -> None:
        if self.search is not None and self.search.running:
            self.search.cancel()
            self.status = status
            self.sort()
