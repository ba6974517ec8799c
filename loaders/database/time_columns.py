"""Where a Cypher query puts the time property: `r.since AS t`, `{at: r.since}`, `[b.id, r.since]`.

Only expressions that keep a time a time are followed. `count(r.since)` and `$cutoff - r.since`
give numbers that would pass for early times, and so hide a leak.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from batchlens.loaders.database.read_only import CYPHER_IGNORED

_TIME = "\0"  # Stands for an expression that gives times.
_NAME = r"\w+|`[^`]*`"
_WRAPPERS = "collect|max|min|head|last|reverse|toString|toInteger|toFloat|datetime|localdatetime"
_STILL_A_TIME = re.compile(
    rf"(?<![\w.])(?:{_WRAPPERS})\s*\(\s*(?:DISTINCT\s+)?{_TIME}\s*\)"
    rf"|{_TIME}(?:\.epoch(?:Seconds|Millis)|\[[-\d.\s]*\])"
    rf"|\[(?:[^\[\]|]|\[[^\[\]]*\])*\|\s*{_TIME}\s*\]",
    re.IGNORECASE,
)
_TUPLES = re.compile(
    r"(?:collect\s*\(\s*(?:DISTINCT\s*)?|\[.*\|\s*)?\[(.*?)\]\s*[)\]]?", re.I | re.S
)
_ALIAS = re.compile(rf"(?P<value>.+?)\sAS\s+(?P<name>{_NAME})", re.IGNORECASE | re.DOTALL)
_MAP_ENTRY = re.compile(rf"\s*(?P<name>{_NAME})\s*:(?P<value>.+)", re.DOTALL)
_BOUNDARY = re.compile(r"[][(){},]|(?<![$.])\b(?:RETURN|WITH|UNWIND|UNION|ORDER|LIMIT)\b", re.I)
_WHOLE = slice(None)


class TimeColumns:
    def __init__(self, query: str, name: str) -> None:
        self.name = name
        self._aliases: dict[str, slice] = {}
        self._columns: dict[str, slice | None] = {name: _WHOLE}

        def plain(text: re.Match[str]) -> str:
            return text[0] if text[0][0] == "`" or text[0][1:-1] == name else " "

        query = CYPHER_IGNORED.sub(plain, query)
        self.gives_null_for_nothing = bool(re.search(r"\b(OPTIONAL\s|(max|min)\s*\()", query, re.I))
        for item in _items(query):
            if found := _ALIAS.match(item) or _MAP_ENTRY.match(item):
                alias, place = found["name"].strip("`"), self._place(found["value"])
                self._aliases.pop(alias, None)
                if place is not None:
                    self._aliases[alias] = place
        earliest, latest = (
            any(map(self._place, re.findall(rf"\b{function}\s*\([^()]*\)", query, re.I)))
            for function in ("min", "max")
        )
        self.hides_later_times = earliest and not latest
        """The `min` of the times can show a leak, but cannot rule one out."""

    def times(self, column: str, value: Any) -> list[Any] | None:
        """What stands for a time in the value of a column or a map's key. None if nothing does."""
        if column not in self._columns:  # Without an alias, a column is named by its expression.
            self._columns[column] = self._aliases.get(column) or self._place(column)
        place = self._columns[column]
        return None if place is None else list(_picked(value, place))

    def _place(self, expression: str) -> slice | None:
        """Which items of the expression's innermost lists are times."""
        name = re.escape(self.name)
        lookup = rf"(?:{_NAME})(?:\[-?\d+\])?(?:\.{name}\b|\.`{name}`|\[['\"]{name}['\"]\])"
        aliases = (re.escape(alias) for alias, place in self._aliases.items() if place == _WHOLE)
        known = "|".join([lookup, *(rf"(?<![\w.$]){alias}\b" for alias in aliases)])
        text, count = re.subn(known, _TIME, re.sub(r"(?i)^\s*DISTINCT\s", "", expression).strip())
        while count:
            text, count = _STILL_A_TIME.subn(_TIME, text)
        if text == _TIME:
            return _WHOLE
        if tuples := _TUPLES.fullmatch(text):
            items = [item.strip() for item in _items(tuples[1], nested=False)]
            if _TIME in items:
                return slice(items.index(_TIME), items.index(_TIME) + 1)
        return None


def _items(text: str, nested: bool = True) -> Iterator[str]:
    """The pieces between commas, brackets and clauses, the inner ones first."""
    starts = [0]
    for boundary in _BOUNDARY.finditer(text):
        if boundary[0] in "([{":
            starts.append(boundary.end())
            continue
        if nested or len(starts) == 1:
            yield text[starts[-1] : boundary.start()]
        starts[-1] = boundary.end()
        if boundary[0] in ")]}" and len(starts) > 1:
            starts.pop()
    yield text[starts[-1] :]


def _picked(value: Any, place: slice) -> Iterator[Any]:
    if not isinstance(value, list):
        yield value
        return
    for item in value if all(isinstance(item, list) for item in value) else value[place]:
        yield from _picked(item, place)
