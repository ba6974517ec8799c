"""The `[clickhouse]` and `[neo4j]` tables of `batchlens.toml`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError

TIMEOUT = 10.0
_MAX_TIMEOUT = 86_400


class TableSettings(NamedTuple):
    table: str | None = None
    entity: str | None = None
    time: str | None = None
    event_type: str | None = None
    query: str | None = None
    """Used in place of `table` and `entity`."""
    limit: int = 10_000
    """How many rows are fetched beyond the number of cached events."""
    timeout: float = TIMEOUT

    @classmethod
    def parse(cls, values: object) -> TableSettings:
        return cls(**_checked("clickhouse", values, cls._fields))

    @property
    def gives_context(self) -> bool:
        return bool(self.table or self.query)


class GraphSettings(NamedTuple):
    label: tuple[str, ...] = ()
    """The labels of the nodes to search. With none, every node is searched."""
    key: tuple[str, ...] = ()
    """The properties that may hold the value."""
    time: str | None = None
    """The property of a relationship that says when it began."""
    query: str | None = None
    limit: int = 100
    timeout: float = TIMEOUT

    @classmethod
    def parse(cls, values: object) -> GraphSettings:
        return cls(**_checked("neo4j", values, cls._fields))

    @property
    def gives_context(self) -> bool:
        return bool(self.key or self.query)


class DatabaseSettings(NamedTuple):
    clickhouse: TableSettings = TableSettings()
    neo4j: GraphSettings = GraphSettings()

    @classmethod
    def parse(cls, config: Mapping[str, Any]) -> DatabaseSettings:
        """From the whole of `batchlens.toml`."""
        table, graph = config.get("clickhouse", {}), config.get("neo4j", {})
        return cls(TableSettings.parse(table), GraphSettings.parse(graph))


def _checked(section: str, values: object, known: Sequence[str]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise BatchlensError(f"{section} must be a table.", f"Write it as [{section}].")
    checked = {}
    for name, value in values.items():
        if name not in known:
            raise BatchlensError(
                f"[{section}] has no setting {name!r}.",
                f"It has {', '.join(known)}. The address and the login belong in .env.",
            )
        if name in ("label", "key"):
            value = tuple(value) if isinstance(value, list) else (value,)
            expected, is_valid = "a name, or a list of names", all(map(_is_text, value))
        elif name == "limit":
            expected, is_valid = "a whole number above 0", type(value) is int and value > 0
        elif name == "timeout":
            expected = "a number of seconds, above 0 and up to a day"
            is_valid = type(value) in (int, float) and 0 < value <= _MAX_TIMEOUT
        else:
            expected, is_valid = "a string that is not empty", _is_text(value)
        if not is_valid:
            raise BatchlensError(f"In [{section}], {name} must be {expected}.")
        checked[name] = value
    return checked


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
