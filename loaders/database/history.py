"""Fetch an entity's rows as of a sample's cutoff, and compare them with its cached events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.errors import BatchlensError
from batchlens.core.events import UNKNOWN, Events, type_name
from batchlens.core.times import seconds_of
from batchlens.loaders.database.clickhouse import ClickHouse, ResultRows, SqlParameters
from batchlens.loaders.database.comparison import (
    EventDiff,
    MatchStatus,
    TableEvent,
    align,
    in_time_order,
    is_after,
)
from batchlens.loaders.database.cutoff import FAR_FUTURE, Cutoff
from batchlens.loaders.database.parameters import bind_query
from batchlens.loaders.database.read_only import read_only_sql
from batchlens.loaders.database.table import TableColumn, TableSchema
from batchlens.settings.databases import TableSettings

EntityEvents: TypeAlias = tuple[Any, Events]
"""A sample's entity, and its events."""

LATER_SHOWN = 20
_SAMPLES_PER_QUERY = 32
_EVENTS_PER_QUERY = 100_000
_SAMPLE_NUMBER = "`batchlens case`"


class _EventColumns(NamedTuple):
    table: TableSchema
    time: TableColumn
    type: TableColumn | None


class EventHistory:
    """`event_names` are for a table that holds the ids of types."""

    def __init__(
        self, settings: TableSettings, event_names: Mapping[int, str] | None = None
    ) -> None:
        self.server = ClickHouse(settings.timeout)
        self._settings, self._names = settings, event_names or {}

    def compare(self, entity: Any, events: Events) -> EventDiff:
        return next(self._compare([(entity, events)], LATER_SHOWN))

    def compare_many(self, samples: Iterable[EntityEvents]) -> Iterator[EventDiff]:
        """In order, and without the later rows. Queries are batched, except a configured one."""
        return self._compare(samples, 0)

    def _compare(self, samples: Iterable[EntityEvents], shown: int) -> Iterator[EventDiff]:
        settings = self._settings
        samples = ((bindable_entity(entity), events) for entity, events in samples)
        if settings.query is not None:
            yield from self._by_query(settings.query, samples)
            return
        if settings.table is None:
            raise BatchlensError(
                "No table of events is set up.",
                "Name its table, entity and time under [clickhouse] in batchlens.toml.",
            )
        columns = self._event_columns(TableSchema.named(self.server, settings.table))
        entity = _required(columns.table, Role.ENTITY, settings.entity)
        for group in _query_groups(samples):
            yield from self._by_table(columns, entity, group, shown)

    def _event_columns(self, table: TableSchema) -> _EventColumns:
        time = _required(table, Role.TIME, self._settings.time)
        return _EventColumns(table, time, table.column(Role.EVENT_TYPE, self._settings.event_type))

    def _by_table(
        self, columns: _EventColumns, key: TableColumn, samples: Sequence[EntityEvents], shown: int
    ) -> Iterator[EventDiff]:
        table, parameters = columns.table, SqlParameters()
        is_entity = [f"{key.sql} = {key.literal(entity, parameters)}" for entity, _ in samples]
        times = [columns.time.up_to(Cutoff.of(events.cutoff), parameters) for _, events in samples]
        known, later = [], []
        for same, time in zip(is_entity, times, strict=True):
            known.append(f"ifNull({same} AND {time}, 0)")
            later.append(f"ifNull({same} AND isNotNull({columns.time.sql}) AND NOT ({time}), 0)")
        from_where = f"{table.from_sql} WHERE {' OR '.join(dict.fromkeys(is_entity))}"
        counting = ", ".join(f"countIf({condition})" for condition in known + later)
        counts = self.server.rows(f"SELECT {counting} {from_where}", parameters)[0]

        def fetch(conditions: list[str], limit: int, newest: bool) -> list[ResultRows]:
            # Samples of one entity share rows, so each row is repeated for those that want it.
            numbers = ", ".join(f"if({wanted}, {n}, -1)" for n, wanted in enumerate(conditions))
            rows = self.server.rows(
                f"SELECT {table.select_sql}, arrayJoin(arrayFilter(n -> n >= 0, [{numbers}])) "
                f"AS {_SAMPLE_NUMBER} {from_where} ORDER BY {table.order([columns.time], newest)} "
                f"LIMIT {limit} BY {_SAMPLE_NUMBER} LIMIT {limit * len(samples)}",
                parameters,
            )
            parts: list[ResultRows] = [[] for _ in samples]
            for row in reversed(rows) if newest else rows:
                parts[row[-1]].append(row)
            return parts

        fetched = fetch(known, max(self._row_limit(events) for _, events in samples), newest=True)
        following = fetch(later, shown, newest=False) if shown else [[] for _ in samples]
        for number, (entity, events) in enumerate(samples):
            rows = self._rows(columns, fetched[number][-self._row_limit(events) :], events)
            older = max(counts[number] - len(rows), 0)
            lines, before, reached = align(events, rows, complete=not older)
            for row in self._rows(columns, following[number], events):
                lines.append(row.unmatched(MatchStatus.LATER))
            yield EventDiff(
                table.name,
                entity,
                events.cutoff,
                in_time_order(lines),
                before + older if reached else before,
                counts[len(samples) + number],
                cut=not reached,
            )

    def _by_query(self, query: str, samples: Iterable[EntityEvents]) -> Iterator[EventDiff]:
        query, columns = read_only_sql(query), None
        for entity, events in samples:
            sql, parameters = bind_query(query, entity, Cutoff.of(events.cutoff) or FAR_FUTURE)
            sql = f"(\n{sql}\n)"  # Its last line may be a comment.
            columns = columns or self._event_columns(
                TableSchema.of_query(self.server, sql, parameters)
            )
            table, limit = columns.table, self._row_limit(events)
            fetched = self.server.rows(
                f"SELECT {table.select_sql} FROM {sql} "
                f"ORDER BY {table.order([columns.time], descending=True)} LIMIT {limit + 1}",
                parameters,
            )
            rows, cut = self._rows(columns, fetched[:limit][::-1], events), len(fetched) > limit
            known = [row for row in rows if not is_after(row.time, events.cutoff)]
            lines, before, _ = align(events, known, complete=not cut)
            leaked = (row for row in rows if is_after(row.time, events.cutoff))
            lines += (row.unmatched(MatchStatus.LEAKED) for row in leaked)
            yield EventDiff(
                table.name, entity, events.cutoff, in_time_order(lines), before, None, cut
            )

    def _row_limit(self, events: Events) -> int:
        return int((~events.padding).sum()) + self._settings.limit

    def _rows(
        self, columns: _EventColumns, fetched: ResultRows, events: Events
    ) -> list[TableEvent]:
        records, cached = columns.table.records(fetched), set(events.names)
        times = seconds_of([record[columns.time.name] for record in records]).tolist()

        def type_of(kind: Any) -> str:
            if isinstance(kind, int):  # Name it as `Events` does.
                name = type_name(kind, self._names)
                return name if self._names or name in cached else str(kind)
            return UNKNOWN if kind is None else str(kind)

        return [
            TableEvent(time, type_of(record[columns.type.name]) if columns.type else None, record)
            for time, record in zip(times, records, strict=True)
        ]


def bindable_entity(value: Any) -> str | int | bytes:
    """As a value that can be bound. The drivers write other objects out unescaped, or refuse."""
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if value is None or isinstance(value, np.ndarray | list | dict):
        raise BatchlensError("This sample has no entity.", "Name it with --field entity=NAME.")
    return value if isinstance(value, int | bytes) else str(value)


def _required(table: TableSchema, role: Role, name: str | None) -> TableColumn:
    if (column := table.column(role, name)) is None:
        raise BatchlensError(
            f'Name the {role.value} column of {table.name}: {role.value} = "NAME" in [clickhouse].',
            table.columns_hint,
        )
    return column


def _query_groups(samples: Iterable[EntityEvents]) -> Iterator[list[EntityEvents]]:
    group: list[EntityEvents] = []
    for sample in samples:
        group.append(sample)
        longest = max(len(events) for _, events in group)
        if len(group) == _SAMPLES_PER_QUERY or longest * len(group) >= _EVENTS_PER_QUERY:
            yield group
            group = []
    if group:
        yield group
