"""A ClickHouse table or query, and its columns: their SQL, their roles and their Python values.

Times cross the wire as epochs, both ways. The driver would write them in the server's zone and
without their fraction, and read them back with no zone at all.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import ROLE_NAMES
from batchlens.core.errors import BatchlensError
from batchlens.core.values import ListArray
from batchlens.loaders.database.clickhouse import (
    ClickHouse,
    FinalRefusedError,
    ResultRows,
    SqlParameters,
    identifier,
)
from batchlens.loaders.database.column_types import NUMBER, item_type, type_reader, unwrapped
from batchlens.loaders.database.cutoff import FINER_UNITS, SECOND, Cutoff

_INTEGER = re.compile(r"U?Int\d+")
_KEY = re.compile(r"U?Int\d+|String|FixedString.*|UUID|Enum.*|Date|Date32|DateTime(\(.*)?")
_TIME = re.compile(r"U?Int\d+|Float\d+|Decimal.*|Date.*")
_UNREADABLE = re.compile(r"\bAggregateFunction\(")
_LAST_DATE = dt.date(2105, 12, 31)
_PART = r"(`[^`]+`|[^.`]+)"
_PLAIN_ENGINE = re.compile(r"(Replicated|Shared)?MergeTree|View")
# Where a Distributed table or a materialized view keeps its rows.
_STORED_IN = re.compile(
    r"ENGINE = Distributed\('[^']*', '([^']+)', '([^']+)'"
    r"|^CREATE MATERIALIZED VIEW \S+ TO `?(\w+)`?\.`?(\w+)"
)
_USUAL_NAMES = {
    Role.ENTITY: ROLE_NAMES[Role.ENTITY],
    Role.TIME: ("timestamp", "time", "ts", "event_time"),
    Role.EVENT_TYPE: ("event_type", "type"),
}


@dataclass(frozen=True)
class TableColumn:
    name: str
    declared: str

    @cached_property
    def kind(self) -> str:
        return unwrapped(self.declared)

    @property
    def sql(self) -> str:
        return identifier(self.name)

    @property
    def is_nullable(self) -> bool:
        return self.declared.removeprefix("LowCardinality(").startswith("Nullable(")

    @property
    def is_key(self) -> bool:
        """Its values come back exactly, so a page can start after one."""
        return bool(_KEY.fullmatch(self.kind))

    @property
    def is_time(self) -> bool:
        return bool(_TIME.fullmatch(self.kind))

    @property
    def holds_tokens(self) -> bool:
        return bool(_INTEGER.fullmatch(item_type(self.kind) or ""))

    @property
    def sort_sql(self) -> str:
        return self.select_sql if type_reader(self.declared).has_text else self.sql

    @property
    def select_sql(self) -> str:
        return type_reader(self.declared).select(self.sql)

    def values(self, fetched: Sequence[Any]) -> Sequence[Any]:
        """Convert what `select_sql` fetched to the values that samples hold."""
        if (convert := type_reader(self.declared).convert) is None:
            return fetched
        return [None if value is None else convert(value) for value in fetched]

    def field(self, value: Any) -> Any:
        """One of `values` as a sample's own field, where a number keeps its dtype too."""
        if value is None or not NUMBER.fullmatch(self.kind):
            return value
        return np.array(value, self.kind.lower()).view(ListArray)

    def literal(self, value: Any, parameters: SqlParameters) -> str:
        """The SQL for one of `values`, or for what a sample holds in its place."""
        if isinstance(value, dt.datetime):
            return f"toDateTime({parameters.bind(int(value.timestamp()))})"
        if _INTEGER.fullmatch(self.kind):
            if not re.fullmatch(r"-?\d+", str(value)):
                raise BatchlensError(f"{value!r} cannot be in the {self.kind} column {self.name}.")
            if NUMBER.fullmatch(self.kind):
                return parameters.bind(int(value))
        bound = parameters.bind(value if isinstance(value, bytes) else str(value))
        if self.kind == "String":
            return bound
        return f"CAST({bound} AS {self.kind.replace('%', '%%')})"

    def up_to(self, cutoff: Cutoff | None, parameters: SqlParameters) -> str:
        """The condition that this time is not after the cutoff."""
        if cutoff is None:
            return "1"
        kind, bind = self.kind, parameters.bind
        if scale := re.match(r"DateTime64\((\d)", kind):
            unit, tick = ("Nano", 1) if int(scale[1]) > 6 else ("Micro", 1000)
            return f"{self.sql} <= fromUnixTimestamp64{unit}(toInt64({bind(cutoff.nanos // tick)}))"
        if kind.startswith("DateTime"):
            return f"{self.sql} <= toDateTime({bind(min(cutoff.nanos // SECOND, 2**32 - 1))})"
        if kind.startswith("Date"):
            return f"{self.sql} <= {self.literal(min(cutoff.utc.date(), _LAST_DATE), parameters)}"
        is_integer = _INTEGER.fullmatch(kind)
        sql = self.sql if is_integer or kind == "Float64" else f"toFloat64({self.sql})"

        def at_most(tick: int) -> str:
            return f"{sql} <= {bind(cutoff.nanos // tick if is_integer else cutoff.nanos / tick)}"

        # The unit is not guessed for the whole column: each value's magnitude gives its own.
        finer = [f"({sql} > {size} AND {at_most(tick)})" for size, tick in FINER_UNITS.items()]
        seconds = at_most(SECOND)
        if kind.startswith("Decimal"):  # As a float, it could fall on the wrong side.
            exact = bind(cutoff.decimal)
            seconds = f"toDecimal128({self.sql}, 9) <= toDecimal128({exact}, 9)"
        return f"({' OR '.join([seconds, *finer])})"


@dataclass(frozen=True)
class TableSchema:
    name: str
    sql: str
    columns: tuple[TableColumn, ...]
    left_out: tuple[str, ...] = ()
    sorted_by: tuple[str, ...] = ()
    stored_rows: int = 0
    """0 if the server cannot tell."""
    final: bool = False
    """Its engine replaces, cancels or sums rows as it merges parts, which it may not have yet."""

    @classmethod
    def named(cls, server: ClickHouse, name: str) -> TableSchema:
        if (match := re.fullmatch(rf"(?:{_PART}\.)?{_PART}", name)) is None:
            raise BatchlensError(
                f"{name!r} does not name a table.",
                "Give TABLE or DB.TABLE, with backticks around a name that holds a dot.",
            )
        parts = [part.strip("`") for part in match.groups() if part]
        sql = ".".join(map(identifier, parts))
        listed = stored = _listing(server, *parts[::-1])
        if not listed.sorting_key and (target := _STORED_IN.search(listed.definition)):
            database, table = filter(None, target.groups())
            stored = _listing(server, table, database)
        final = _needs_final(server, sql, listed.engine)
        keys = filter(None, stored.sorting_key.split(", "))
        return replace(
            cls._of(name, sql, server.rows(f"DESCRIBE TABLE {sql}")),
            sorted_by=tuple(key.removesuffix(" DESC").strip("`") for key in keys),
            stored_rows=stored.rows,
            final=final,
        )

    @classmethod
    def of_query(cls, server: ClickHouse, sql: str, parameters: Mapping[str, Any]) -> TableSchema:
        return cls._of("the query", sql, server.rows(f"DESCRIBE TABLE {sql}", parameters))

    @classmethod
    def _of(cls, name: str, sql: str, described: ResultRows) -> TableSchema:
        columns = [TableColumn(row[0], row[1]) for row in described if row[2] != "EPHEMERAL"]
        readable = tuple(column for column in columns if not _UNREADABLE.search(column.declared))
        left_out = tuple(column.name for column in columns if column not in readable)
        return cls(name, sql, readable, left_out)

    def column(self, role: Role, name: str | None) -> TableColumn | None:
        """The named column, else the only one with a usual name. The name "" means no column."""
        fits = [c for c in self.columns if (c.is_time if role is Role.TIME else c.is_key)]
        if name is None:
            usual = [column for column in fits if column.name.lower() in _USUAL_NAMES[role]]
            if role is Role.TIME and not usual:
                usual = [column for column in fits if column.kind.startswith("DateTime")]
            return usual[0] if len(usual) == 1 else None
        found = next((column for column in self.columns if column.name == name), None)
        if name and found is None:
            raise BatchlensError(
                f"There is no column {name!r} in {self.name} to use as {role.value}.",
                self.columns_hint,
            )
        if found is not None and found not in fits:
            wanted = "a date, a time or a number" if role is Role.TIME else "a name or an id"
            raise BatchlensError(
                f"The column {name} is {found.declared}, and the {role.value} must be {wanted}."
            )
        return found

    @property
    def from_sql(self) -> str:
        return f"FROM {self.sql} FINAL" if self.final else f"FROM {self.sql}"

    @property
    def columns_hint(self) -> str:
        return f"The columns are {', '.join(column.name for column in self.columns)}."

    @property
    def select_sql(self) -> str:
        return ", ".join(column.select_sql for column in self.columns)

    def order(self, first: Iterable[TableColumn | None], descending: bool = False) -> str:
        """ORDER BY ends with every column, so only identical rows tie and paging is stable."""
        keys = [c for name in self.sorted_by for c in self.columns if c.name == name]
        columns = dict.fromkeys([*filter(None, first), *keys, *self.columns])
        direction = " DESC" if descending else ""
        return ", ".join(column.sort_sql + direction for column in columns)

    def records(self, rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
        """Dicts from the rows of a query whose SELECT starts with `select_sql`."""
        fetched = zip(self.columns, zip(*rows, strict=True), strict=False)
        values = zip(*(column.values(cells) for column, cells in fetched), strict=True)
        names = [column.name for column in self.columns]
        return [dict(zip(names, row, strict=True)) for row in values]


class _TableListing(NamedTuple):
    engine: str = ""
    sorting_key: str = ""
    definition: str = ""
    rows: int = 0


def _listing(server: ClickHouse, table: str, database: str = "") -> _TableListing:
    rows = server.rows(
        "SELECT engine, sorting_key, create_table_query, ifNull(total_rows, 0) FROM system.tables "
        f"WHERE database = {'%(database)s' if database else 'currentDatabase()'} "
        "AND name = %(table)s LIMIT 1",
        {"database": database, "table": table},
    )
    return _TableListing(*rows[0]) if rows else _TableListing()


def _needs_final(server: ClickHouse, sql: str, engine: str) -> bool:
    if _PLAIN_ENGINE.fullmatch(engine):
        return False
    if not engine.endswith("MergeTree"):  # It may stand for other tables, on other servers too.
        try:
            server.rows(f"SELECT 1 FROM {sql} FINAL LIMIT 0")
        except FinalRefusedError:
            return False
    return True
