"""Fetch an entity's rows as of a sample's cutoff, to set them beside its cached events."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.errors import BatchlensError
from batchlens.core.events import UNKNOWN, Events, type_name
from batchlens.core.times import seconds_of
from batchlens.loaders.database.clickhouse import ClickHouse, Parameters, Rows
from batchlens.loaders.database.column import Column
from batchlens.loaders.database.comparison import (
    Comparison,
    Line,
    Row,
    Status,
    align,
    in_time_order,
    is_after,
)
from batchlens.loaders.database.moment import FAR_FUTURE, Moment
from batchlens.loaders.database.read_only import reading_sql
from batchlens.loaders.database.table import Table
from batchlens.settings.databases import TableSettings

Case: TypeAlias = tuple[Any, Events]
"""A sample's entity, and its events."""

LATER_SHOWN = 20
_CASES_A_QUERY = 32
_EVENTS_A_QUERY = 100_000
_CASE = "`batchlens case`"


@dataclass(frozen=True)
class _Layout:
    table: Table
    time: Column
    type: Column | None


class History:
    """`event_names` are for a table that holds the ids of types."""

    def __init__(
        self, settings: TableSettings, event_names: Mapping[int, str] | None = None
    ) -> None:
        self.server = ClickHouse(settings.timeout)
        self._settings, self._names = settings, event_names or {}

    def compare(self, entity: Any, events: Events) -> Comparison:
        return next(self._compared([(entity, events)], LATER_SHOWN))

    def compare_many(self, cases: Iterable[Case]) -> Iterator[Comparison]:
        """In order, and without the later rows. Only a configured query is run once a sample."""
        return self._compared(cases, 0)

    def _compared(self, cases: Iterable[Case], later: int) -> Iterator[Comparison]:
        settings = self._settings
        cases = ((plain_entity(entity), events) for entity, events in cases)
        if settings.query is not None:
            yield from self._by_query(settings.query, cases)
            return
        if settings.table is None:
            raise BatchlensError(
                "No table of events is set up.",
                "Name its table, entity and time under [clickhouse] in batchlens.toml.",
            )
        layout = self._layout(Table.named(self.server, settings.table))
        entity = _required(layout.table, Role.ENTITY, settings.entity)
        for group in _groups(cases):
            yield from self._by_table(layout, entity, group, later)

    def _layout(self, table: Table) -> _Layout:
        time = _required(table, Role.TIME, self._settings.time)
        return _Layout(table, time, table.column(Role.EVENT_TYPE, self._settings.event_type))

    def _by_table(
        self, layout: _Layout, column: Column, cases: Sequence[Case], shown: int
    ) -> Iterator[Comparison]:
        table, parameters = layout.table, Parameters()
        owns = [f"{column.sql} = {column.literal(entity, parameters)}" for entity, _ in cases]
        times = [layout.time.up_to(Moment.of(events.cutoff), parameters) for _, events in cases]
        known, later = [], []
        for own, time in zip(owns, times, strict=True):
            known.append(f"ifNull({own} AND {time}, 0)")
            later.append(f"ifNull({own} AND isNotNull({layout.time.sql}) AND NOT ({time}), 0)")
        rest = f"FROM {table.sql} WHERE {' OR '.join(dict.fromkeys(owns))}"
        counting = ", ".join(f"countIf({condition})" for condition in known + later)
        counts = next(iter(self.server.rows(f"SELECT {counting} {rest}", parameters)))

        def fetch(conditions: list[str], most: int, newest: bool) -> list[Rows]:
            # Samples of one entity share rows, so each row is repeated for those that want it.
            marks = ", ".join(f"if({wanted}, {n}, -1)" for n, wanted in enumerate(conditions))
            rows = self.server.rows(
                f"SELECT {table.selected}, arrayJoin(arrayFilter(n -> n >= 0, [{marks}])) "
                f"AS {_CASE} {rest} ORDER BY {table.order([layout.time], newest)} "
                f"LIMIT {most} BY {_CASE} LIMIT {most * len(cases)}",
                parameters,
            )
            parts: list[Rows] = [[] for _ in cases]
            for row in reversed(rows) if newest else rows:
                parts[row[-1]].append(row)
            return parts

        fetched = fetch(known, max(self._most(events) for _, events in cases), newest=True)
        following = fetch(later, shown, newest=False) if shown else [[] for _ in cases]
        for number, (entity, events) in enumerate(cases):
            rows = self._rows(layout, fetched[number][-self._most(events) :], events)
            older = max(counts[number] - len(rows), 0)
            lines, before, reached = align(events, rows, whole=not older)
            for row in self._rows(layout, following[number], events):
                lines.append(Line(Status.LATER, row.time, row.type, None, row.values))
            yield Comparison(
                table.name,
                entity,
                events.cutoff,
                in_time_order(lines),
                before + older * reached,
                counts[len(cases) + number],
                cut=not reached,
            )

    def _by_query(self, query: str, cases: Iterable[Case]) -> Iterator[Comparison]:
        query, layout = reading_sql(query), None
        # A % that starts no parameter is the user's own, as in LIKE 'a%'.
        query = re.sub(r"(%\(\w+\)s)|%%?", lambda found: found[1] or "%%", query)
        for entity, events in cases:
            epochs = (Moment.of(events.cutoff) or FAR_FUTURE).epochs()
            parameters = {"entity": entity, "cutoff": epochs["cutoff_s"], **epochs}
            if unknown := set(re.findall(r"%\((\w+)\)s", query)) - parameters.keys():
                raise BatchlensError(
                    f"The query in [clickhouse] asks for {', '.join(sorted(unknown))}.",
                    f"Its parameters are {', '.join(parameters)}.",
                )
            layout = layout or self._layout(Table.of_query(self.server, query, parameters))
            table, most = layout.table, self._most(events)
            fetched = self.server.rows(
                f"SELECT {table.selected} FROM {table.sql} "
                f"ORDER BY {table.order([layout.time], descending=True)} LIMIT {most + 1}",
                parameters,
            )
            rows, cut = self._rows(layout, fetched[:most][::-1], events), len(fetched) > most
            known = [row for row in rows if not is_after(row.time, events.cutoff)]
            lines, before, _ = align(events, known, whole=not cut)
            for row in rows:
                if is_after(row.time, events.cutoff):
                    lines.append(Line(Status.LEAKED, row.time, row.type, None, row.values))
            yield Comparison(
                table.name, entity, events.cutoff, in_time_order(lines), before, None, cut
            )

    def _most(self, events: Events) -> int:
        return int((~events.padding).sum()) + self._settings.limit

    def _rows(self, layout: _Layout, fetched: Rows, events: Events) -> list[Row]:
        records, cached = layout.table.records(fetched), set(events.names)
        times = seconds_of([record[layout.time.name] for record in records]).tolist()

        def spelled(kind: Any) -> str:
            if isinstance(kind, int):  # As `Events` spells it, with names or without.
                name = type_name(kind, self._names)
                return name if self._names or name in cached else str(kind)
            return UNKNOWN if kind is None else str(kind)

        return [
            Row(time, spelled(record[layout.type.name]) if layout.type else None, record)
            for time, record in zip(times, records, strict=True)
        ]


def plain_entity(value: Any) -> str | int | bytes:
    """As a value that can be bound. The drivers write other objects out unescaped, or refuse."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if value is None or isinstance(value, np.ndarray | list | dict):
        raise BatchlensError("This sample has no entity.", "Name it with --field entity=NAME.")
    return value if isinstance(value, int | bytes) else str(value)


def _required(table: Table, role: Role, name: str | None) -> Column:
    if (column := table.column(role, name)) is None:
        raise BatchlensError(
            f'Name the {role.value} column of {table.name}: {role.value} = "NAME" in [clickhouse].',
            table.listing,
        )
    return column


def _groups(cases: Iterable[Case]) -> Iterator[list[Case]]:
    group: list[Case] = []
    for case in cases:
        group.append(case)
        longest = max(len(events) for _, events in group)
        if len(group) == _CASES_A_QUERY or longest * len(group) >= _EVENTS_A_QUERY:
            yield group
            group = []
    if group:
        yield group
