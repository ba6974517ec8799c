"""A ClickHouse table or query, and its columns: their SQL, their roles and their Python values.

Times cross the wire as epochs, both ways. The driver would write them in the server's zone and
without their fraction, and read them back with no zone at all.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import ROLE_NAMES
from batchlens.core.errors import BatchlensError
from batchlens.core.values import ListArray, normalise, stack
from batchlens.loaders.database.clickhouse import ClickHouse, ResultRows, SqlParameters, identifier
from batchlens.loaders.database.cutoff import EPOCH, FINER_UNITS, SECOND, Cutoff

_WRAPPER = re.compile(r"(?:Nullable\(|LowCardinality\(|SimpleAggregateFunction\(\w+, )(.*)\)")
_NUMBER = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|Bool")
_INTEGER = re.compile(r"U?Int\d+")
_KEY = re.compile(r"U?Int\d+|String|FixedString.*|UUID|Enum.*|Date|Date32|DateTime(\(.*)?")
_TIME = re.compile(r"U?Int\d+|Float\d+|Decimal.*|Date.*")
_UNREADABLE = re.compile(r"\bAggregateFunction\(")
# The driver cannot read these, or the server will not sort by them. They are read as text.
_AS_TEXT = re.compile(r"\b(JSON|Object|Dynamic|Variant|BFloat16|Time|Time64)\b(?![^']*' =)")
_LAST_DATE = dt.date(2105, 12, 31)
_PART = r"(`[^`]+`|[^.`]+)"
_USUAL_NAMES = {
    Role.ENTITY: ROLE_NAMES[Role.ENTITY],
    Role.TIME: ("timestamp", "time", "ts", "event_time"),
    Role.EVENT_TYPE: ("event_type", "type"),
}


def _unwrapped(kind: str) -> str:
    return _unwrapped(inner[1]) if (inner := _WRAPPER.fullmatch(kind)) else kind


def _item_type(kind: str) -> str | None:
    return _unwrapped(kind[6:-1]) if kind.startswith("Array(") else None


@dataclass(frozen=True)
class TableColumn:
    name: str
    declared: str

    @cached_property
    def kind(self) -> str:
        """The type, without the wrappers that do not change a value."""
        return _unwrapped(self.declared)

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
        return bool(_INTEGER.fullmatch(_item_type(self.kind) or ""))

    @property
    def sort_sql(self) -> str:
        return f"toString({self.sql})" if _AS_TEXT.search(self.kind) else self.sql

    @property
    def select_sql(self) -> str:
        return _select_sql(self.sort_sql, self.kind)

    def values(self, fetched: Sequence[Any]) -> Sequence[Any]:
        """Convert what `select_sql` fetched to the values that samples hold."""
        if (convert := _converter(self.kind)) is None:
            return fetched
        return [None if value is None else convert(value) for value in fetched]

    def field(self, value: Any) -> Any:
        """One of `values` as a sample's own field, where a number keeps its dtype too."""
        if value is None or not _NUMBER.fullmatch(self.kind):
            return value
        return np.array(value, self.kind.lower()).view(ListArray)

    def literal(self, value: Any, parameters: SqlParameters) -> str:
        """The SQL for one of `values`, or for what a sample holds in its place."""
        if isinstance(value, dt.datetime):
            return f"toDateTime({parameters.bind(int(value.timestamp()))})"
        if _INTEGER.fullmatch(self.kind):
            if not re.fullmatch(r"-?\d+", str(value)):
                raise BatchlensError(f"{value!r} cannot be in the {self.kind} column {self.name}.")
            if _NUMBER.fullmatch(self.kind):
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
            exact = bind(f"{cutoff.nanos // SECOND}.{cutoff.nanos % SECOND:09}")
            seconds = f"toDecimal128({self.sql}, 9) <= toDecimal128({exact}, 9)"
        return f"({' OR '.join([seconds, *finer])})"


def _select_sql(sql: str, kind: str) -> str:
    if _AS_TEXT.search(kind):
        return sql
    if (item := _item_type(kind)) is not None:
        each = _select_sql("item", item)
        return sql if each == "item" else f"arrayMap(item -> {each}, {sql})"
    if kind.startswith("DateTime64"):
        return f"toUnixTimestamp64Micro({sql})"
    return f"toUInt32({sql})" if kind.startswith("DateTime") else sql


def _converter(kind: str) -> Callable[[Any], Any] | None:
    if _AS_TEXT.search(kind):
        return None
    if kind.startswith("DateTime64"):
        return lambda micros: EPOCH + dt.timedelta(microseconds=micros)
    if kind.startswith("DateTime"):
        return lambda seconds: dt.datetime.fromtimestamp(seconds, dt.timezone.utc)
    if kind in ("UUID", "IPv4", "IPv6"):
        return str
    if (item := _item_type(kind)) is None:
        return normalise if kind.startswith(("Tuple", "Map", "Nested")) else None
    if _NUMBER.fullmatch(item):
        return lambda items: _numbers(items, item.lower())
    convert = _converter(item) or (lambda value: value)
    return lambda items: _stacked([None if part is None else convert(part) for part in items])


def _numbers(items: Sequence[Any], dtype: str) -> Any:
    return list(items) if None in items else np.array(items, dtype).view(ListArray)


def _stacked(parts: list[Any]) -> Any:
    return parts if (stacked := stack(parts)) is None else stacked.view(ListArray)


@dataclass(frozen=True)
class TableSchema:
    name: str
    sql: str
    """What follows FROM."""
    columns: tuple[TableColumn, ...]
    left_out: tuple[str, ...] = ()
    sorted_by: tuple[str, ...] = ()

    @classmethod
    def named(cls, server: ClickHouse, name: str) -> TableSchema:
        if (match := re.fullmatch(rf"(?:{_PART}\.)?{_PART}", name)) is None:
            raise BatchlensError(
                f"{name!r} does not name a table.",
                "Give TABLE or DB.TABLE, with backticks around a name that holds a dot.",
            )
        parts = [part.strip("`") for part in match.groups() if part]
        sql = ".".join(map(identifier, parts))
        described = server.rows(f"DESCRIBE TABLE {sql}")
        database = "%(database)s" if len(parts) > 1 else "currentDatabase()"
        keys = server.rows(
            f"SELECT sorting_key FROM system.tables WHERE database = {database} "
            "AND name = %(table)s LIMIT 1",
            {"database": parts[0], "table": parts[-1]},
        )
        sorted_by = [part.strip("`") for (key,) in keys for part in key.split(", ")]
        return cls._of(name, sql, described, sorted_by)

    @classmethod
    def of_query(cls, server: ClickHouse, query: str, parameters: Mapping[str, Any]) -> TableSchema:
        sql = f"(\n{query}\n)"  # Its last line may be a comment.
        return cls._of("the query", sql, server.rows(f"DESCRIBE TABLE {sql}", parameters), [])

    @classmethod
    def _of(cls, name: str, sql: str, described: ResultRows, sorted_by: list[str]) -> TableSchema:
        columns = [TableColumn(row[0], row[1]) for row in described if row[2] != "EPHEMERAL"]
        readable = tuple(column for column in columns if not _UNREADABLE.search(column.declared))
        left_out = tuple(column.name for column in columns if column not in readable)
        return cls(name, sql, readable, left_out, tuple(sorted_by))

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
