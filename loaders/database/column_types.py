"""How a value of each ClickHouse type is selected, and made into what a sample holds.

The driver is sent only plain types. It would drop the names of a tuple and the zone of a time, and
one type that it does not know fails the whole result.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.values import ListArray, normalise, stack
from batchlens.loaders.database.cutoff import EPOCH

NUMBER = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|Bool")
_PLAIN = re.compile(rf"{NUMBER.pattern}|U?Int(128|256)|(Fixed)?String|Decimal|Date(32)?|Nothing")
_WRAPPERS = ("Nullable", "LowCardinality", "SimpleAggregateFunction")
_SHAPES = {
    "Point": "Tuple(Float64, Float64)",
    **dict.fromkeys(("Ring", "LineString", "MultiPoint"), "Array(Point)"),
    **dict.fromkeys(("Polygon", "MultiLineString"), "Array(Ring)"),
    "MultiPolygon": "Array(Polygon)",
}
_QUOTED_NAME = r"`(?:\\.|[^`\\])*`"
_TOKEN = re.compile(rf"'(?:\\.|[^'\\])*'|{_QUOTED_NAME}|[(),]")
_ELEMENT = re.compile(rf"(?:({_QUOTED_NAME}|\w+)\s+)?(.*)", re.DOTALL)


class TypeReader(NamedTuple):
    select: Callable[[str], str]
    """From the SQL of a value, the SQL to fetch for it."""
    convert: Callable[[Any], Any] | None = None
    has_text: bool = False
    """It holds a type that is read as text, by which the server may refuse to sort."""

    def value(self, fetched: Any) -> Any:
        return fetched if fetched is None or self.convert is None else self.convert(fetched)


def unwrapped(kind: str) -> str:
    """The type, without the wrappers that do not change a value."""
    name, arguments = _split(kind)
    return unwrapped(arguments[-1]) if name in _WRAPPERS else kind


def item_type(kind: str) -> str | None:
    name, arguments = _split(kind)
    return unwrapped(arguments[0]) if name == "Array" else None


@cache
def type_reader(kind: str) -> TypeReader:
    name, arguments = _split(_SHAPES.get(kind, kind))
    if name == "Nullable" and arguments[0].startswith("Tuple"):
        return _nullable_tuple(type_reader(arguments[0]))
    if name in _WRAPPERS:
        return type_reader(arguments[-1])
    if name == "Array":
        return _array(arguments[0])
    if name == "Nested":
        return _array(kind.replace("Nested", "Tuple", 1))
    if name == "Tuple" and arguments:
        return _tuple(arguments)
    if name == "Map":
        return _map(*map(type_reader, arguments))
    if name == "DateTime64":
        return TypeReader("toUnixTimestamp64Micro({})".format, _from_micros)
    if name == "DateTime":
        return TypeReader("toUInt32({})".format, _from_seconds)
    if name == "BFloat16":
        return TypeReader("toFloat32({})".format)
    if _PLAIN.fullmatch(name):
        return TypeReader(str)
    is_sortable = name in ("Enum8", "Enum16", "UUID", "IPv4", "IPv6")
    return TypeReader("toString({})".format, has_text=not is_sortable)


def _split(kind: str) -> tuple[str, list[str]]:
    """A type's name, and what stands between the commas in its brackets."""
    arguments, depth, start = [], 0, kind.find("(") + 1
    for token in _TOKEN.finditer(kind):
        if depth == 1 and token[0] in ",)":
            arguments.append(kind[start : token.start()].strip())
            start = token.end()
        depth += {"(": 1, ")": -1}.get(token[0], 0)
    return kind.partition("(")[0], [argument for argument in arguments if argument]


def _from_seconds(seconds: int) -> dt.datetime:
    return dt.datetime.fromtimestamp(seconds, dt.timezone.utc)


def _from_micros(micros: int) -> dt.datetime:
    return EPOCH + dt.timedelta(microseconds=micros)


def _each(item: TypeReader, sql: str) -> str:
    selected = item.select("item")
    return sql if selected == "item" else f"arrayMap(item -> {selected}, {sql})"


def _array(kind: str) -> TypeReader:
    item, plain = type_reader(kind), unwrapped(kind).replace("BFloat16", "Float32")

    def numbers(items: Sequence[Any]) -> Any:
        return list(items) if None in items else np.array(items, plain.lower()).view(ListArray)

    def others(items: Sequence[Any]) -> Any:
        parts = [item.value(part) for part in items]
        return parts if (stacked := stack(parts)) is None else stacked.view(ListArray)

    convert = numbers if NUMBER.fullmatch(plain) else others
    return TypeReader(lambda sql: _each(item, sql), convert, item.has_text)


def _tuple(arguments: Sequence[str]) -> TypeReader:
    elements = [match for match in map(_ELEMENT.match, arguments) if match]
    names = [_unquoted(element[1]) for element in elements if element[1]]
    readers = [type_reader(element[2]) for element in elements]

    def select(sql: str) -> str:
        parts = (part.select(f"tupleElement({sql}, {n})") for n, part in enumerate(readers, 1))
        return f"tuple({', '.join(parts)})"

    def convert(fetched: Sequence[Any]) -> Any:
        values = tuple(part.value(cell) for part, cell in zip(readers, fetched, strict=True))
        return dict(zip(names, values, strict=True)) if names else normalise(values)

    return TypeReader(select, convert, any(part.has_text for part in readers))


def _nullable_tuple(inner: TypeReader) -> TypeReader:
    return TypeReader(
        lambda sql: f"tuple(isNull({sql}), {inner.select(f'assumeNotNull({sql})')})",
        lambda pair: None if pair[0] else inner.value(pair[1]),
        inner.has_text,
    )


def _map(key: TypeReader, value: TypeReader) -> TypeReader:
    def select(sql: str) -> str:
        return f"tuple({_each(key, f'mapKeys({sql})')}, {_each(value, f'mapValues({sql})')})"

    def convert(fetched: Sequence[Any]) -> Any:
        keys = (str(k) if isinstance(k, list | tuple) else key.value(k) for k in fetched[0])
        return normalise(dict(zip(keys, map(value.value, fetched[1]), strict=True)))

    return TypeReader(select, convert, key.has_text or value.has_text)


def _unquoted(name: str) -> str:
    return re.sub(r"\\(.)", r"\1", name[1:-1]) if name.startswith("`") else name
