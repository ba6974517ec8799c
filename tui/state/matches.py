"""The samples that the list is filtered to: those of a search, a finding or a ranking."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, TypeAlias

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


@dataclass(eq=False, repr=False)
class Matches:
    title: str
    status: str = ""
    """While a search runs, its progress. After it, why the list is incomplete."""
    search: StreamingJob[SearchUpdate] | None = None
    items: list[Match] = field(default_factory=list)
    rows: dict[int, int] = field(default_factory=dict)
    """By dataset index, the place in `items`."""
    score_heading: str = ""
    scores: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By dataset index, the text of the score column and its colour role."""
    orders: Sequence[Order] = SEARCH_ORDERS[:1]
    """Those that the sort key goes through."""
    _order: int = 0

    @property
    def order_label(self) -> str:
        return self.orders[self._order][0]

    def extend(self, more: Sequence[Match]) -> None:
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
