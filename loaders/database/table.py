"""A ClickHouse table or query: its columns, their roles, and the order of its rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import NAMES
from batchlens.core.errors import BatchlensError
from batchlens.loaders.database.clickhouse import ClickHouse, Rows, identifier
from batchlens.loaders.database.column import Column

_PART = r"(`[^`]+`|[^.`]+)"
_USUAL = {
    Role.ENTITY: NAMES[Role.ENTITY],
    Role.TIME: ("timestamp", "time", "ts", "event_time"),
    Role.EVENT_TYPE: ("event_type", "type"),
}


@dataclass(frozen=True)
class Table:
    name: str
    sql: str
    """What follows FROM."""
    columns: tuple[Column, ...]
    left_out: tuple[str, ...] = ()
    sorted_by: tuple[str, ...] = ()

    @classmethod
    def named(cls, server: ClickHouse, name: str) -> Table:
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
    def of_query(cls, server: ClickHouse, query: str, parameters: Mapping[str, Any]) -> Table:
        sql = f"(\n{query}\n)"  # Its last line may be a comment.
        return cls._of("the query", sql, server.rows(f"DESCRIBE TABLE {sql}", parameters), [])

    @classmethod
    def _of(cls, name: str, sql: str, described: Rows, sorted_by: list[str]) -> Table:
        columns = [Column(row[0], row[1]) for row in described if row[2] != "EPHEMERAL"]
        readable = tuple(column for column in columns if column.is_readable)
        left_out = tuple(column.name for column in columns if not column.is_readable)
        return cls(name, sql, readable, left_out, tuple(sorted_by))

    def column(self, role: Role, name: str | None) -> Column | None:
        """The one named, else the only one with a usual name. The name "" asks for none."""
        fits = [c for c in self.columns if _fits(role, c)]
        if name is None:
            usual = [column for column in fits if column.name.lower() in _USUAL[role]]
            if role is Role.TIME and not usual:
                usual = [column for column in fits if column.kind.startswith("DateTime")]
            return usual[0] if len(usual) == 1 else None
        found = next((column for column in self.columns if column.name == name), None)
        if name and found is None:
            raise BatchlensError(
                f"There is no column {name!r} in {self.name} to use as {role.value}.", self.listing
            )
        if found is not None and found not in fits:
            wanted = "a date, a time or a number" if role is Role.TIME else "a name or an id"
            raise BatchlensError(
                f"The column {name} is {found.declared}, and the {role.value} must be {wanted}."
            )
        return found

    @property
    def listing(self) -> str:
        return f"The columns are {', '.join(column.name for column in self.columns)}."

    @property
    def selected(self) -> str:
        return ", ".join(column.selected for column in self.columns)

    def order(self, first: Iterable[Column | None], descending: bool = False) -> str:
        """By every column in the end, so that rows which still tie cannot be told apart."""
        keys = [c for name in self.sorted_by for c in self.columns if c.name == name]
        columns = dict.fromkeys([*filter(None, first), *keys, *self.columns])
        return ", ".join(column.sortable + " DESC" * descending for column in columns)

    def records(self, rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
        """Rows that start with `selected`."""
        fetched = zip(self.columns, zip(*rows, strict=True), strict=False)
        values = zip(*(column.values(cells) for column, cells in fetched), strict=True)
        names = [column.name for column in self.columns]
        return [dict(zip(names, row, strict=True)) for row in values]


def _fits(role: Role, column: Column) -> bool:
    return column.is_time if role is Role.TIME else column.is_key
