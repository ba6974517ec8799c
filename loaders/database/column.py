"""A ClickHouse column: the SQL that selects and compares it, and its values as ours.

Times cross the wire as epochs, both ways. The driver would write them in the server's zone and
without their fraction, and read them back with no zone at all.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.values import ListArray, normalise, stack
from batchlens.loaders.database.clickhouse import Parameters, identifier
from batchlens.loaders.database.moment import EPOCH, FINER_UNITS, SECOND, Moment

_WRAPPER = re.compile(r"(?:Nullable\(|LowCardinality\(|SimpleAggregateFunction\(\w+, )(.*)\)")
_NUMBER = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|Bool")
_INTEGER = re.compile(r"U?Int\d+")
_KEY = re.compile(r"U?Int\d+|String|FixedString.*|UUID|Enum.*|Date|Date32|DateTime(\(.*)?")
_TIME = re.compile(r"U?Int\d+|Float\d+|Decimal.*|Date.*")
_UNREADABLE = re.compile(r"\bAggregateFunction\(")
# The driver cannot read these, or the server will not sort by them. Their text serves.
_AS_TEXT = re.compile(r"\b(JSON|Object|Dynamic|Variant|BFloat16|Time|Time64)\b(?![^']*' =)")
_LAST_DATE = dt.date(2105, 12, 31)


def _bare(kind: str) -> str:
    return _bare(inner[1]) if (inner := _WRAPPER.fullmatch(kind)) else kind


def _item(kind: str) -> str | None:
    return _bare(kind[6:-1]) if kind.startswith("Array(") else None


@dataclass(frozen=True)
class Column:
    name: str
    declared: str

    @cached_property
    def kind(self) -> str:
        """The type, without the wrappers that do not change a value."""
        return _bare(self.declared)

    @property
    def sql(self) -> str:
        return identifier(self.name)

    @property
    def is_nullable(self) -> bool:
        return self.declared.removeprefix("LowCardinality(").startswith("Nullable(")

    @property
    def is_readable(self) -> bool:
        return not _UNREADABLE.search(self.declared)

    @property
    def is_key(self) -> bool:
        """Its values come back exactly, so a page can start after one."""
        return bool(_KEY.fullmatch(self.kind))

    @property
    def is_time(self) -> bool:
        return bool(_TIME.fullmatch(self.kind))

    @property
    def holds_tokens(self) -> bool:
        return bool(_INTEGER.fullmatch(_item(self.kind) or ""))

    @property
    def sortable(self) -> str:
        return f"toString({self.sql})" if _AS_TEXT.search(self.kind) else self.sql

    @property
    def selected(self) -> str:
        return _selected(self.sortable, self.kind)

    def values(self, fetched: Sequence[Any]) -> Sequence[Any]:
        """What `selected` gave, as the values of fields."""
        if (convert := _converter(self.kind)) is None:
            return fetched
        return [None if value is None else convert(value) for value in fetched]

    def field(self, value: Any) -> Any:
        """One of `values` as a sample's own field, where a number keeps its dtype too."""
        if value is None or not _NUMBER.fullmatch(self.kind):
            return value
        return np.array(value, self.kind.lower()).view(ListArray)

    def literal(self, value: Any, parameters: Parameters) -> str:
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

    def up_to(self, cutoff: Moment | None, parameters: Parameters) -> str:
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
        whole = _INTEGER.fullmatch(kind)
        sql = self.sql if whole or kind == "Float64" else f"toFloat64({self.sql})"

        def at_most(tick: int) -> str:
            return f"{sql} <= {bind(cutoff.nanos // tick if whole else cutoff.nanos / tick)}"

        # No unit is guessed for the column: each value's size says its own.
        finer = [f"({sql} > {size} AND {at_most(tick)})" for size, tick in FINER_UNITS.items()]
        seconds = at_most(SECOND)
        if kind.startswith("Decimal"):  # As a float, it could fall on the wrong side.
            exact = bind(f"{cutoff.nanos // SECOND}.{cutoff.nanos % SECOND:09}")
            seconds = f"toDecimal128({self.sql}, 9) <= toDecimal128({exact}, 9)"
        return f"({' OR '.join([seconds, *finer])})"


def _selected(sql: str, kind: str) -> str:
    if _AS_TEXT.search(kind):
        return sql
    if (item := _item(kind)) is not None:
        each = _selected("item", item)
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
    if (item := _item(kind)) is None:
        return normalise if kind.startswith(("Tuple", "Map", "Nested")) else None
    if _NUMBER.fullmatch(item):
        return lambda items: _numbers(items, item.lower())
    convert = _converter(item) or (lambda value: value)
    return lambda items: _stacked([None if part is None else convert(part) for part in items])


def _numbers(items: Sequence[Any], dtype: str) -> Any:
    return list(items) if None in items else np.array(items, dtype).view(ListArray)


def _stacked(parts: list[Any]) -> Any:
    return parts if (stacked := stack(parts)) is None else stacked.view(ListArray)
