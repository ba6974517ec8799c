"""The values of one column in order, each with its count of rows, found a page at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from batchlens.loaders.database.clickhouse import ClickHouse, Parameters
from batchlens.loaders.database.column import Column
from batchlens.loaders.database.errors import DatabaseError
from batchlens.loaders.database.moment import Moment
from batchlens.loaders.database.table import Table

FIRST_PAGE = 32
LARGEST_PAGE = 32_768
HELD_KEYS = 250_000
_ROWS_A_PAGE = 250_000
_NARROWINGS = 8


def changed(table: Table) -> DatabaseError:
    return DatabaseError(
        f"{table.name} has changed since it was opened.", "Open it again (r in the app)."
    )


@dataclass(frozen=True)
class Selection:
    """The rows of a table up to a cutoff."""

    server: ClickHouse
    table: Table
    time: Column | None
    cutoff: Moment | None

    def clause(self, parameters: Parameters, key: Column | None, bounds: dict[str, Any]) -> str:
        """FROM and WHERE. `bounds` are on the key, by operator; None is no bound."""
        conditions = [self.time.up_to(self.cutoff, parameters)] if self.time and self.cutoff else []
        if key is not None:
            conditions += [f"isNotNull({key.sql})"] * key.is_nullable
            for operator, value in bounds.items():
                if value is not None:
                    conditions.append(f"{key.sql} {operator} {key.literal(value, parameters)}")
        return f"FROM {self.table.sql}" + f" WHERE {' AND '.join(conditions)}" * bool(conditions)


@dataclass(frozen=True)
class Page:
    keys: Sequence[Any]
    counts: Sequence[int]

    @cached_property
    def ends(self) -> list[int]:
        """For each key, the rows of this page up to and including its own."""
        return list(accumulate(self.counts))


class Mark(NamedTuple):
    """Where a page starts: after this key, and after so many keys and rows."""

    after: Any
    keys: int
    rows: int


class Keys:
    """It remembers where each page starts, and the keys of only the latest pages."""

    def __init__(self, selection: Selection, column: Column) -> None:
        self.complete = False
        self.marks = [Mark(None, 0, 0)]
        self._selection, self._column = selection, column
        self._is_sorted = selection.table.sorted_by[:1] == (column.name,)
        # Without the order, any page costs a pass over the column, so few pages are best.
        self._size = FIRST_PAGE if self._is_sorted else LARGEST_PAGE
        self._held: dict[int, Page] = {}

    def advance(self) -> None:
        last, size = self.marks[-1], self._size
        bound = self._bound(last.after, size) if self._is_sorted else None
        page = self._fetch(last.after, bound, size)
        self.complete = bound is None and len(page.keys) < size
        if page.keys:
            self._hold(len(self.marks) - 1, page)
            rows = page.ends[-1]
            self.marks.append(Mark(page.keys[-1], last.keys + len(page.keys), last.rows + rows))
            if self._is_sorted:
                fitting = _ROWS_A_PAGE * len(page.keys) // rows
                self._size = min(max(fitting, FIRST_PAGE), LARGEST_PAGE)

    def page_of(self, unit: str, index: int) -> tuple[Page, int]:
        """The page with this index among the "keys" or the "rows", and its place in the page."""
        while index >= getattr(self.marks[-1], unit):
            if self.complete:
                raise changed(self._selection.table)
            self.advance()
        number = bisect_right(self.marks, index, key=lambda mark: int(getattr(mark, unit))) - 1
        start, end = self.marks[number : number + 2]
        if (page := self._held.pop(number, None)) is None:
            page = self._fetch(start.after, end.after, end.keys - start.keys + 1)
            if len(page.keys) != end.keys - start.keys:
                raise changed(self._selection.table)
        self._hold(number, page)
        return page, index - getattr(start, unit)

    def _hold(self, number: int, page: Page) -> None:
        self._held[number] = page
        while len(self._held) > 1 and sum(len(p.keys) for p in self._held.values()) > HELD_KEYS:
            del self._held[next(iter(self._held))]

    def _bound(self, after: Any, size: int) -> Any:
        """A key with a full page before it, and little more. None if the end is that near.

        An old server reads a whole column to sort it, even by the table's own key. But it stops
        early when any keys will do, and each such answer narrows the range for the next.
        """
        column, bound = self._column, None
        for _ in range(_NARROWINGS):
            parameters = Parameters()
            clause = self._selection.clause(parameters, column, {">": after, "<=": bound})
            some = f"SELECT DISTINCT {column.sql} {clause} LIMIT {size + 1}"
            rows = self._selection.server.rows(
                f"SELECT {column.selected} FROM ({some}) ORDER BY {column.sql}", parameters, 1
            )
            if len(rows) <= size:
                break
            bound = column.values(rows[size - 1])[0]
        return bound

    def _fetch(self, after: Any, bound: Any, size: int) -> Page:
        column, parameters = self._column, Parameters()
        clause = self._selection.clause(parameters, column, {">": after, "<=": bound})
        rows = self._selection.server.rows(
            f"SELECT {column.selected}, count() {clause} "
            f"GROUP BY {column.sql} ORDER BY {column.sql} LIMIT {size}",
            parameters,
        )
        return Page(column.values([row[0] for row in rows]), [row[1] for row in rows])
