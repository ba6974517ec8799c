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

LARGEST_PAGE = 32_768
CACHED_KEYS = 250_000
_ROWS_PER_PAGE = 250_000
# How many rows of a sorted table a page spans, counting those after the cutoff too.
_FIRST_SPAN, _WIDEST_SPAN = 4000, 16_000_000
_GRANULE = 8192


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
        return self.table.from_sql + where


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
        self.is_sorted = selection.table.sorted_by[:1] == (column.name,)
        """If not, each page costs a pass over the column."""
        self._after: Any = None
        is_small = 0 < selection.table.stored_rows <= _ROWS_PER_PAGE
        self._span = _ROWS_PER_PAGE if is_small else _FIRST_SPAN
        self._pages: LRUCache[int, KeyPage] = LRUCache(CACHED_KEYS, lambda page: len(page.keys))

    def advance(self) -> None:
        bound = self._bound() if self.is_sorted else None
        page = self._fetch(self._after, bound, LARGEST_PAGE)
        keys, rows, last = len(page.keys), sum(page.counts), self.starts[-1]
        if keys:
            self._pages[len(self.starts) - 1] = page
            self.starts.append(PageStart(page.keys[-1], last.keys + keys, last.rows + rows))
        self._after = page.keys[-1] if keys == LARGEST_PAGE else bound
        self.complete = self._after is None
        # Aim a little short of a full page, whose surplus would be read again.
        growth = min(16, _ROWS_PER_PAGE / (rows + 1), 0.9 * LARGEST_PAGE / (keys + 1))
        self._span = min(max(int(self._span * growth), _FIRST_SPAN), _WIDEST_SPAN)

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

    def _bound(self) -> Any:
        """The key at the end of the next span. None if the table ends before that.

        The server reads the start of each part for this, in the table's order. A cutoff, FINAL,
        DISTINCT or GROUP BY would make it read on, as would large blocks and read-ahead buffers.
        """
        column, parameters = self._column, SqlParameters()
        where = ""
        if self._after is not None:
            where = f"WHERE {column.sql} > {column.literal(self._after, parameters)}"
        rows = self._selection.server.rows(
            f"SELECT {column.select_sql} FROM {self._selection.table.sql} {where} "
            f"ORDER BY {column.sql} LIMIT {self._span}, 1",
            parameters,
            max_block_size=_GRANULE,
            read_in_order_use_buffering=0,
        )
        return column.values(rows[0])[0] if rows else None

    def _fetch(self, after: Any, bound: Any, size: int) -> KeyPage:
        column, parameters = self._column, SqlParameters()
        clause = self._selection.clause(parameters, column, {">": after, "<=": bound})
        rows = self._selection.server.rows(
            f"SELECT {column.select_sql}, count() {clause} "
            f"GROUP BY {column.sql} ORDER BY {column.sql} LIMIT {size}",
            parameters,
        )
        return KeyPage(column.values([row[0] for row in rows]), [row[1] for row in rows])
