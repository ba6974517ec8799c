"""`clickhouse:DB.TABLE` as a source, with one sample for each entity or for each row."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from cachetools import LRUCache

from batchlens.core.block import BlockRange, BlockSpec, blocks_of
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.loaders.database.clickhouse import ClickHouse, SqlParameters
from batchlens.loaders.database.connection import DatabaseError
from batchlens.loaders.database.cutoff import Cutoff, nanos_per_unit
from batchlens.loaders.database.keys import KeyIndex, TableSelection, changed_error
from batchlens.loaders.database.table import TableColumn, TableSchema
from batchlens.loaders.request import Request
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Split
from batchlens.settings.files import TABLE_PREFIX

EVENTS, CUTOFF, EARLIER = "event_sequence", "cutoff", "earlier_events"
EVENTS_PER_QUERY = 50_000
MAX_EVENTS = 100_000
"""Per sample, unless `max_seq_len` is set. One entity may be most of a table."""
_CACHED_ENTITIES = 9
_ROWS_PER_READ = 32
_ROWS_PER_QUERY = 8192
_VALUES_PER_QUERY = 2_000_000


class TableSplit(Split):
    """Unlike a file's, its `advance` and `sample` may raise DatabaseError, and can be retried."""

    is_stored = False
    server_error = DatabaseError

    def __init__(self, selection: TableSelection, per_read: int, cache_size: int) -> None:
        self.server = selection.server
        self._selection, self._per_read = selection, per_read
        self._cache: LRUCache[int, Sample] = LRUCache(cache_size)
        self._prefetched: dict[int, Sample] = {}

    @property
    def is_down(self) -> bool:
        return self.server.is_down

    def cancel(self) -> None:
        self.server.cancel()

    def prefetch(self, start: int, stop: int) -> None:
        if start not in self._prefetched and start not in self._cache and self.reaches(start):
            self._prefetched = {s.index: s for s in self._block(start, min(stop, self.known))}

    def read(self, index: int) -> Sample:
        if index in self._prefetched:
            return self._prefetched[index]
        if index not in self._cache:
            start = index - index % self._per_read
            self._cache.update({s.index: s for s in self.samples(start, start + self._per_read)})
        return self._cache[index]

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        samples = self._block(start, min(stop, self.known, start + spec.rows))
        return BlockRange(start, start + len(samples), blocks_of(samples, spec.paths))

    def samples(self, start: int = 0, stop: int | None = None) -> Iterator[Sample]:
        """Consecutive samples, many to a query. It ends with the split, like a slice."""
        while (stop is None or start < stop) and self.reaches(start):
            block = self._block(start, self.known if stop is None else min(stop, self.known))
            start += len(block)
            yield from block

    @abstractmethod
    def _block(self, start: int, stop: int) -> list[Sample]:
        """The sample at `start`, and as many of those before `stop` as one query should bring."""


class EntitySplit(TableSplit):
    def __init__(self, selection: TableSelection, entity: TableColumn, max_events: int) -> None:
        super().__init__(selection, 1, _CACHED_ENTITIES)
        self.complete = False
        self._entity, self._max_events = entity, max_events
        self._keys = KeyIndex(selection, entity)

    def advance(self) -> None:
        if not self.complete:
            self._keys.advance()
            self.known, self.complete = self._keys.starts[-1].keys, self._keys.complete

    def _block(self, start: int, stop: int) -> list[Sample]:
        page, first = self._keys.page_of("keys", start)
        last, expected = first, 0
        while last < min(len(page.keys), first + stop - start) and expected < EVENTS_PER_QUERY:
            expected += min(page.counts[last], self._max_events)
            last += 1
        events = self._events(page.keys[first], page.keys[last - 1], expected)
        return [
            self._sample(index, page.keys[n], events, page.counts[n])
            for index, n in enumerate(range(first, last), start)
        ]

    def _events(self, first: Any, last: Any, expected: int) -> dict[Any, list[dict[str, Any]]]:
        selection, entity, parameters = self._selection, self._entity, SqlParameters()
        table, single = selection.table, first == last
        bounds = {"=": first} if single else {">=": first, "<=": last}
        row_limit = 2 * expected + EVENTS_PER_QUERY  # A live table has grown since it was counted.
        per_entity = self._max_events
        limit = per_entity if single else f"{per_entity} BY {entity.sql} LIMIT {row_limit}"
        rows = self.server.rows(
            f"SELECT {table.select_sql} {selection.clause(parameters, entity, bounds)} "
            f"ORDER BY {table.order([entity, selection.time], descending=True)} LIMIT {limit}",
            parameters,
        )
        if not single and len(rows) == row_limit:
            raise changed_error(table)
        events = defaultdict(list)
        for record in reversed(table.records(rows)):
            events[record.pop(entity.name)].append(record)
        return events

    def _sample(self, index: int, key: Any, found: dict[Any, list[Any]], count: int) -> Sample:
        events = found.get(key, [])
        fields = {EVENTS: events, self._entity.name: key}
        if (cutoff := self._selection.cutoff) and (time := self._selection.time):
            fields[CUTOFF] = _cutoff_field(cutoff, events[-1][time.name] if events else None)
        if count > self._max_events:
            fields[EARLIER] = count - self._max_events
        return Sample(index, fields)


class RowSplit(TableSplit):
    def __init__(self, selection: TableSelection) -> None:
        super().__init__(selection, _ROWS_PER_READ, 4 * _ROWS_PER_READ)
        table, parameters = selection.table, SqlParameters()
        leading = next((c for c in table.columns if (c.name,) == table.sorted_by[:1]), None)
        leading = leading or table.columns[0]
        self._key = leading if leading.is_key and not leading.is_nullable else None
        self._keys = KeyIndex(selection, self._key) if self._key else None
        self._size = _ROWS_PER_READ
        # The server knows its count of rows, but not of those that a cutoff or FINAL leaves.
        if self._keys and self._keys.is_sorted and (selection.cutoff or table.final):
            self.complete = False
        else:
            clause = selection.clause(parameters, None, {})
            self.known = self.server.rows(f"SELECT count() {clause}", parameters)[0][0]

    def advance(self) -> None:
        if self._keys and not self.complete:
            self._keys.advance()
            self.known, self.complete = self._keys.starts[-1].rows, self._keys.complete

    def _block(self, start: int, stop: int) -> list[Sample]:
        count, skipped, bounds = min(stop - start, self._size), start, {}
        if self._keys is not None:  # Only rows that share the first one's key are skipped.
            page, position = self._keys.page_of("rows", start)
            count = min(count, page.ends[-1] - position)
            first, last = (bisect_right(page.ends, row) for row in (position, position + count - 1))
            skipped = position - (page.ends[first] - page.counts[first])
            bounds = {">=": page.keys[first], "<=": page.keys[last]}
        table, parameters = self._selection.table, SqlParameters()
        rows = self.server.rows(
            f"SELECT {table.select_sql} {self._selection.clause(parameters, self._key, bounds)} "
            f"ORDER BY {table.order([self._key])} LIMIT {skipped}, {count}",
            parameters,
        )
        if len(rows) < count:
            raise changed_error(table)
        records = table.records(rows)
        values = sum(_size_of(value) for record in records for value in record.values())
        self._size = min(max(_VALUES_PER_QUERY * count // values, _ROWS_PER_READ), _ROWS_PER_QUERY)
        return [
            Sample(index, {c.name: c.field(record[c.name]) for c in table.columns})
            for index, record in enumerate(records, start)
        ]


def _cutoff_field(cutoff: Cutoff, latest: Any) -> Any:
    """The cutoff in the form of the events' times, so that both round alike to a float."""
    if isinstance(latest, int) and (tick := nanos_per_unit(latest)) <= 1000:
        return cutoff.nanos // tick
    return cutoff.seconds if cutoff.nanos % 1000 else cutoff.utc


def _size_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size + 1
    return len(value) + 1 if isinstance(value, str | bytes | list) else 1


def open_table(
    name: str,
    server: ClickHouse,
    fields: Mapping[Role, str] | None = None,
    cutoff: Cutoff | None = None,
    max_seq_len: int | None = None,
) -> Source:
    """`fields` comes from --field. Its entity, time and event_type name columns."""
    fields, table = fields or {}, TableSchema.named(server, name.removeprefix(TABLE_PREFIX))
    columns = _columns(table, fields, cutoff is not None)
    entity, time = columns.get(Role.ENTITY), columns.get(Role.TIME)
    notes = []
    if guessed := [f"--field {r.value}={c.name}" for r, c in columns.items() if r not in fields]:
        notes.append(f"Guessed from the columns of {table.name}: {' '.join(guessed)}.")
    if table.final:
        notes.append(f"{table.name} is read with FINAL, as if its parts were merged.")
    if table.left_out:
        notes.append(f"Columns of aggregate states were left out: {', '.join(table.left_out)}.")
    for column in (entity, cutoff and time):
        if column and column.is_nullable:
            notes.append(f"Any row whose {column.name} is NULL is left out.")
    selection = TableSelection(server, table, time, cutoff)
    if entity is None:
        return Source("clickhouse", {DEFAULT_SPLIT: RowSplit(selection)}, notes=tuple(notes))
    roles = {role: column.name for role, column in columns.items()} | {Role.EVENTS: EVENTS}
    return Source(
        "clickhouse",
        {DEFAULT_SPLIT: EntitySplit(selection, entity, max_seq_len or MAX_EVENTS)},
        notes=tuple(notes),
        convention=Convention(Task.EVENTS, roles | ({Role.CUTOFF: CUTOFF} if cutoff else {})),
    )


def open_request(request: Request) -> Source:
    cutoff = None if request.cutoff is None else Cutoff.parse(request.cutoff)
    server, max_seq_len = ClickHouse(request.databases.clickhouse.timeout), request.max_seq_len
    return open_table(request.source, server, request.overrides.fields, cutoff, max_seq_len)


def _columns(
    table: TableSchema, fields: Mapping[Role, str], has_cutoff: bool
) -> dict[Role, TableColumn]:
    def find(role: Role) -> TableColumn | None:
        return table.column(role, fields.get(role))

    entity = find(Role.ENTITY)
    if entity and Role.ENTITY not in fields:
        # A table of token arrays may have an entity column too, but its rows are the samples.
        has_tokens = any(column.holds_tokens for column in table.columns)
        entity = None if has_tokens or not find(Role.TIME) else entity
    if not (entity or has_cutoff):
        return {}
    if (time := find(Role.TIME)) is None:
        raise BatchlensError(
            f"Name the column of {table.name} that holds the time: --field time=NAME.",
            table.columns_hint,
        )
    if entity and entity.name in (time.name, EVENTS, CUTOFF):
        raise BatchlensError(f"The column {entity.name} cannot be the entity.", table.columns_hint)
    event_type = find(Role.EVENT_TYPE) if entity else None
    found = {Role.ENTITY: entity, Role.TIME: time, Role.EVENT_TYPE: event_type}
    return {role: column for role, column in found.items() if column}
