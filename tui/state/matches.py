"""The samples that the list is narrowed to: those of a search, or of a finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchlens.search.find import Found, Match
    from batchlens.tui.state.job import Job

MOST = 1_000_000
_ORDERS = {
    "": ("place", False),
    "longest first": ("length", True),
    "shortest first": ("length", False),
    "most trained first": ("trained", True),
    "least trained first": ("trained", False),
}


@dataclass(eq=False)
class Matches:
    title: str
    status: str = ""
    """While a search runs, how far it is. After it, why the list is not whole."""
    job: Job[Found] | None = None
    order: str = ""
    items: list[Match] = field(default_factory=list)
    rows: dict[int, int] = field(default_factory=dict)
    """By dataset index, the place in `items`."""
    ranked_by: str = ""
    scores: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By dataset index, what stands in the column `ranked_by`, with its colour role."""

    @property
    def running(self) -> bool:
        return self.job is not None and self.job.running

    def extend(self, more: Sequence[Match]) -> None:
        self.rows.update((m.place.index, row) for row, m in enumerate(more, len(self.items)))
        self.items += more

    def row_after(self, index: int, step: int) -> int:
        """From a sample that is no match, the first step goes to the nearest one that way."""
        if index in self.rows:
            return self.rows[index] + step
        later = (row for row, match in enumerate(self.items) if match.place.index > index)
        return next(later, len(self.items)) + step - (step > 0)

    def next_order(self) -> None:
        names = list(_ORDERS)
        self.order = names[(names.index(self.order) + 1) % len(names)]
        self.sort()

    def sort(self) -> None:
        from batchlens.search.find import ordered

        name, descending = _ORDERS[self.order]
        items = sorted(self.items, key=lambda match: match.place.index)
        if self.order:
            items = ordered(items, [getattr(match, name) for match in items], descending)
        self.items, self.rows = [], {}
        self.extend(items)

    def stop(self, why: str = "cancelled") -> None:
        if self.job is not None and self.job.running:
            self.job.cancel()
            self.status = why
            self.sort()
