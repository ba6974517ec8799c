"""Keyset paging: the distinct values of a column in order, each with its count of rows."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache

from batchlens.loaders.database.clickhouse import ClickHouse, SqlParameters
from batchlens.loaders.database.connection import DatabaseError
from batchlens.loaders.database.cutoff import Cutoff
from batchlens.loaders.database.table import TableColumn, TableSchema

FIRST_PAGE = 32
LARGEST_PAGE = 32_768
CACHED_KEYS = 250_000
_ROWS_PER_PAGE = 250_000
_MAX_NARROWINGS = 8


def changed_error(table: TableSchema) -> DatabaseError:
    return DatabaseError(
        f"{table.name} has changed since it was opened.", "Open it again (r in the app)."
    )


@dataclass(frozen=True)
class TableSelection:
    """The rows of a table up to a cutoff."""

    server: ClickHouse
    table: TableSchema
    time: TableColumn | None
    cutoff: Cutoff | None

    def clause(
        self, parameters: SqlParameters, key: TableColumn | None, bounds: dict[str, Any]
    ) -> str:
        """FROM and WHERE. `bounds` are on the key, by operator; None is no bound."""
        conditions = [self.time.up_to(self.cutoff, parameters)] if self.time and self.cutoff else []
        if key is not None:
            if key.is_nullable:
                conditions.append(f"isNotNull({key.sql})")
            for operator, value in bounds.items():
                if value is not None:
                    conditions.append(f"{key.sql} {operator} {key.literal(value, parameters)}")
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"FROM {self.table.sql}{where}"


@dataclass(frozen=True)
class KeyPage:
    keys: Sequence[Any]
    counts: Sequence[int]

    @cached_property
    def ends(self) -> list[int]:
        """For each key, the rows of this page up to and including its own."""
        return list(accumulate(self.counts))


class PageStart(NamedTuple):
    """Where a page starts: after this key, and after so many keys and rows."""

    after: Any
    keys: int
    rows: int


class KeyIndex:
    """Remembers where every page starts, but caches the keys of recent pages only."""

    def __init__(self, selection: TableSelection, column: TableColumn) -> None:
        self.complete = False
        self.starts = [PageStart(None, 0, 0)]
        self._selection, self._column = selection, column
        self._is_sorted = selection.table.sorted_by[:1] == (column.name,)
        # If the table is not sorted by the column, each page costs a full pass, so use few pages.
        self._size = FIRST_PAGE if self._is_sorted else LARGEST_PAGE
        self._pages: LRUCache[int, KeyPage] = LRUCache(CACHED_KEYS, lambda page: len(page.keys))

    def advance(self) -> None:
        last, size = self.starts[-1], self._size
        bound = self._bound(last.after, size) if self._is_sorted else None
        page = self._fetch(last.after, bound, size)
        self.complete = bound is None and len(page.keys) < size
        if page.keys:
            self._pages[len(self.starts) - 1] = page
            keys, rows = len(page.keys), page.ends[-1]
            self.starts.append(PageStart(page.keys[-1], last.keys + keys, last.rows + rows))
            if self._is_sorted:
                fitting = _ROWS_PER_PAGE * keys // rows
                self._size = min(max(fitting, FIRST_PAGE), LARGEST_PAGE)

    def page_of(self, unit: Literal["keys", "rows"], index: int) -> tuple[KeyPage, int]:
        """The page with this index among the "keys" or the "rows", and its place in the page."""
        while index >= getattr(self.starts[-1], unit):
            if self.complete:
                raise changed_error(self._selection.table)
            self.advance()
        number = bisect_right(self.starts, index, key=attrgetter(unit)) - 1
        start, end = self.starts[number : number + 2]
        if (page := self._pages.get(number)) is None:
            page = self._fetch(start.after, end.after, end.keys - start.keys + 1)
            if len(page.keys) != end.keys - start.keys:
                raise changed_error(self._selection.table)
            self._pages[number] = page
        return page, index - getattr(start, unit)

    def _bound(self, after: Any, size: int) -> Any:
        """A key with a full page before it, and little more. None if the end is that near.

        An old server reads a whole column to sort it, even by the table's own key. But it stops
        early when any keys will do, and each such answer narrows the range for the next.
        """
        column, bound = self._column, None
        for _ in range(_MAX_NARROWINGS):
            parameters = SqlParameters()
            clause = self._selection.clause(parameters, column, {">": after, "<=": bound})
            some = f"SELECT DISTINCT {column.sql} {clause} LIMIT {size + 1}"
            rows = self._selection.server.rows(
                f"SELECT {column.select_sql} FROM ({some}) ORDER BY {column.sql}", parameters, 1
            )
            if len(rows) <= size:
                break
            bound = column.values(rows[size - 1])[0]
        return bound

    def _fetch(self, after: Any, bound: Any, size: int) -> KeyPage:
        column, parameters = self._column, SqlParameters()
        clause = self._selection.clause(parameters, column, {">": after, "<=": bound})
        rows = self._selection.server.rows(
            f"SELECT {column.select_sql}, count() {clause} "
            f"GROUP BY {column.sql} ORDER BY {column.sql} LIMIT {size}",
            parameters,
        )
        return KeyPage(column.values([row[0] for row in rows]), [row[1] for row in rows])
