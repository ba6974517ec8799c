"""The samples that the list is filtered to: those of a search, a finding or a ranking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchlens.search.find import Match, SearchUpdate
    from batchlens.tui.state.streaming_job import StreamingJob

# The label, the attribute of a match to sort by, and whether to descend.
_ORDERS = (
    ("", None, False),
    ("longest first", "length", True),
    ("shortest first", "length", False),
    ("most trained first", "trained", True),
    ("least trained first", "trained", False),
)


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
    _order: int = 0

    @property
    def order_label(self) -> str:
        return _ORDERS[self._order][0]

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
        self._order = (self._order + 1) % len(_ORDERS)
        self.sort()

    def sort(self) -> None:
        from batchlens.search.find import sort_matches

        _, name, descending = _ORDERS[self._order]
        items = sorted(self.items, key=lambda match: match.place.index)
        if name is not None:
            items = sort_matches(items, [getattr(match, name) for match in items], descending)
        self.items, self.rows = [], {}
        self.extend(items)

    def stop(self, status: str = "cancelled") -> None:
        if self.search is not None and self.search.running:
            self.search.cancel()
            self.status = status
            self.sort()
