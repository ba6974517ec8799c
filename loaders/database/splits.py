"""A table as a split: one sample for each entity, or for each row."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchlens.core.block import Cut, Stretch, blocks_of
from batchlens.core.errors import SampleError
from batchlens.core.sample import Sample
from batchlens.loaders.database.clickhouse import Parameters
from batchlens.loaders.database.column import Column
from batchlens.loaders.database.errors import DatabaseError
from batchlens.loaders.database.keys import Keys, Selection, changed
from batchlens.loaders.database.moment import Moment, tick_of
from batchlens.loaders.source import Split

EVENTS, CUTOFF, EARLIER = "event_sequence", "cutoff", "earlier_events"
EVENTS_A_QUERY = 50_000
_HELD_ENTITIES = 8
_ROWS_A_READ = 32
_ROWS_A_QUERY = 8192
_VALUES_A_QUERY = 2_000_000


class TableSplit(Split):
    """Unlike a file's, its `advance` and `sample` may raise DatabaseError. Nothing is lost."""

    is_stored = False

    def __init__(self, selection: Selection) -> None:
        self.server = selection.server
        self._selection = selection
        self._held: dict[int, Sample] = {}

    @property
    def is_down(self) -> bool:
        return self.server.is_down

    def cancel(self) -> None:
        self.server.cancel()

    def expect(self, start: int, stop: int) -> None:
        if start not in self._held and self.reaches(start):
            self._held = {s.index: s for s in self._block(start, min(stop, self.known))}

    def stretch(self, start: int, stop: int, cut: Cut) -> Stretch:
        samples = self._block(start, min(stop, self.known, start + cut.rows))
        return Stretch(start, start + len(samples), blocks_of(samples, cut.paths))

    def sample(self, index: int) -> Sample:
        if not self.reaches(index):
            raise self.out_of_range(index)
        try:
            return self.read(index)
        except DatabaseError:
            raise
        except Exception as error:
            raise SampleError.unreadable(index, error) from error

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
    def __init__(self, selection: Selection, entity: Column, longest: int) -> None:
        super().__init__(selection)
        self.complete = False
        self._entity, self._longest = entity, longest
        self._keys = Keys(selection, entity)

    def advance(self) -> None:
        if not self.complete:
            self._keys.advance()
            self.known, self.complete = self._keys.marks[-1].keys, self._keys.complete

    def read(self, index: int) -> Sample:
        if index not in self._held:
            kept = dict(list(self._held.items())[-_HELD_ENTITIES:])
            self._held = kept | {index: self._block(index, index + 1)[0]}
        return self._held[index]

    def _block(self, start: int, stop: int) -> list[Sample]:
        page, first = self._keys.page_of("keys", start)
        last, expected = first, 0
        while last < min(len(page.keys), first + stop - start) and expected < EVENTS_A_QUERY:
            expected += min(page.counts[last], self._longest)
            last += 1
        events = self._events(page.keys[first], page.keys[last - 1], expected)
        return [
            self._sample(start + place - first, page.keys[place], events, page.counts[place])
            for place in range(first, last)
        ]

    def _events(self, first: Any, last: Any, expected: int) -> dict[Any, list[dict[str, Any]]]:
        selection, entity, parameters = self._selection, self._entity, Parameters()
        table, alone = selection.table, first == last
        bounds = {"=": first} if alone else {">=": first, "<=": last}
        most = 2 * expected + EVENTS_A_QUERY  # A live table has grown since it was counted.
        limit = f"{self._longest}" if alone else f"{self._longest} BY {entity.sql} LIMIT {most}"
        rows = self.server.rows(
            f"SELECT {table.selected} {selection.clause(parameters, entity, bounds)} "
            f"ORDER BY {table.order([entity, selection.time], descending=True)} LIMIT {limit}",
            parameters,
        )
        if not alone and len(rows) == most:
            raise changed(table)
        events = defaultdict(list)
        for record in reversed(table.records(rows)):
            events[record.pop(entity.name)].append(record)
        return events

    def _sample(self, index: int, key: Any, found: dict[Any, list[Any]], count: int) -> Sample:
        events = found.get(key, [])
        fields = {EVENTS: events, self._entity.name: key}
        if (cutoff := self._selection.cutoff) and (time := self._selection.time):
            fields[CUTOFF] = _spelled(cutoff, events[-1][time.name] if events else None)
        if count > self._longest:
            fields[EARLIER] = count - self._longest
        return Sample(index, fields)


class RowSplit(TableSplit):
    def __init__(self, selection: Selection) -> None:
        super().__init__(selection)
        table, parameters = selection.table, Parameters()
        clause = selection.clause(parameters, None, {})
        self.known = self.server.rows(f"SELECT count() {clause}", parameters)[0][0]
        leading = next((c for c in table.columns if (c.name,) == table.sorted_by[:1]), None)
        leading = leading or table.columns[0]
        self._key = leading if leading.is_key and not leading.is_nullable else None
        self._keys = Keys(selection, self._key) if self._key else None
        self._size = _ROWS_A_READ

    def read(self, index: int) -> Sample:
        if index not in self._held:
            start = index - index % _ROWS_A_READ
            fetched = {s.index: s for s in self.samples(start, start + _ROWS_A_READ)}
            self._held = dict(list(self._held.items())[-3 * _ROWS_A_READ :]) | fetched
        return self._held[index]

    def _block(self, start: int, stop: int) -> list[Sample]:
        count, skipped, bounds = min(stop - start, self._size), start, {}
        if self._keys is not None:  # Only rows that share the first one's key are skipped.
            page, place = self._keys.page_of("rows", start)
            count = min(count, page.ends[-1] - place)
            first, last = (bisect_right(page.ends, row) for row in (place, place + count - 1))
            skipped = place - (page.ends[first] - page.counts[first])
            bounds = {">=": page.keys[first], "<=": page.keys[last]}
        table, parameters = self._selection.table, Parameters()
        rows = self.server.rows(
            f"SELECT {table.selected} {self._selection.clause(parameters, self._key, bounds)} "
            f"ORDER BY {table.order([self._key])} LIMIT {skipped}, {count}",
            parameters,
        )
        if len(rows) < count:
            raise changed(table)
        records = table.records(rows)
        values = sum(_weight(value) for record in records for value in record.values())
        self._size = min(max(_VALUES_A_QUERY * count // values, _ROWS_A_READ), _ROWS_A_QUERY)
        return [
            Sample(index, {c.name: c.field(record[c.name]) for c in table.columns})
            for index, record in enumerate(records, start)
        ]


def _spelled(cutoff: Moment, latest: Any) -> Any:
    """So that it becomes a float as the events' times do, and none is rounded past it."""
    if isinstance(latest, int) and (tick := tick_of(latest)) <= 1000:
        return cutoff.nanos // tick
    return cutoff.seconds if cutoff.nanos % 1000 else cutoff.utc


def _weight(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size + 1
    return len(value) + 1 if isinstance(value, str | bytes | list) else 1
