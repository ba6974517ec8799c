"""A node's neighbours as of a cutoff, one level at a time."""

from __future__ import annotations

import datetime as dt
import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.loaders.database.bolt import Bolt, Records, identifier
from batchlens.loaders.database.cutoff import FAR_FUTURE, FINER_UNITS, SECOND, Cutoff, iso_time
from batchlens.loaders.database.graph_row import GraphRow, native
from batchlens.loaders.database.history import bindable_entity
from batchlens.loaders.database.read_only import read_only_cypher
from batchlens.loaders.database.time_columns import TimeColumns
from batchlens.settings.databases import GraphSettings

_MAX_NODES = 20  # That share one value of the key.
_ZONE_SPREAD = dt.timedelta(days=2)  # More than any two zones differ by.
# Of the timeout. A query that runs into that loses what was read, and later samples are skipped.
_READING_SHARE = 0.75


@dataclass(frozen=True)
class Neighbour:
    name: str
    labels: tuple[str, ...]
    properties: Mapping[str, Any]
    """As they are now: a graph keeps no history of them."""
    node_id: str | None
    key: Any
    relationship: str
    outgoing: bool | None
    relationship_properties: Mapping[str, Any]
    time: float
    """The latest in its row. NaN if there is none to place against the cutoff."""
    leaked: bool
    """A configured query returned it, though it is after the cutoff."""
    unchecked: bool
    """A configured query returned it, and some part of it has no time."""

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "labels": list(self.labels), "time": iso_time(self.time)}


@dataclass(frozen=True)
class Neighbourhood:
    of: Any
    cutoff: float
    found: bool
    """There is such a node. For a configured query: it returned something."""
    neighbours: tuple[Neighbour, ...]
    cut: bool
    leaked_rows: int = 0
    """Of a configured query, including those past the limit. So is `unchecked_rows`."""
    unchecked_rows: int = 0
    timed_out: bool = False
    """The configured query gave more rows than could be read in time."""

    @property
    def leaks(self) -> list[Neighbour]:
        return [neighbour for neighbour in self.neighbours if neighbour.leaked]

    def as_json(self) -> dict[str, Any]:
        neighbours = [neighbour.as_json() for neighbour in self.neighbours]
        return {**vars(self), "cutoff": iso_time(self.cutoff), "neighbours": neighbours}


class Graph:
    """A cutoff is in seconds, or NaN for none, as `Events` has it."""

    def __init__(self, settings: GraphSettings) -> None:
        self.server = Bolt(settings.timeout)
        self._settings = settings
        self._columns = TimeColumns(settings.query or "", settings.time or "time")

    def around(self, value: Any, cutoff: float) -> Neighbourhood:
        """The neighbours of the node with this key: the entity, or a value from an event."""
        settings, value = self._settings, bindable_entity(value)
        if settings.query is not None:
            return self._by_query(settings.query, value, cutoff)
        if not settings.key:
            raise BatchlensError(
                "No graph is set up.",
                "Name its label, key and time under [neo4j] in batchlens.toml.",
            )
        # One UNION branch for each label and key, so that each can use its index.
        branches = [
            f"MATCH (node{label}) WHERE node.{identifier(key)} = $entity "
            f"RETURN elementId(node) AS id LIMIT {_MAX_NODES}"
            for label in [f":{identifier(label)}" for label in settings.label] or [""]
            for key in settings.key
        ]
        nodes = self.server.records(" UNION ".join(branches), {"entity": value}, _MAX_NODES)
        return self._of_nodes(value, [node["id"] for node in nodes], cutoff)

    def expand(self, neighbour: Neighbour, cutoff: float) -> Neighbourhood:
        if self._settings.query is None:
            return self._of_nodes(neighbour.name, [str(neighbour.node_id)], cutoff)
        if neighbour.key is None:
            raise BatchlensError(
                f"{neighbour.name} has no key to run the query for.",
                'Set key = "NAME" under [neo4j] to the property or column that holds it.',
            )
        return self.around(neighbour.key, cutoff)

    def _of_nodes(self, name: Any, ids: list[str], cutoff: float) -> Neighbourhood:
        if not ids:
            return Neighbourhood(name, cutoff, False, (), False)
        limit, exact_cutoff = self._settings.limit, Cutoff.of(cutoff)
        stored = f"link.{identifier(self._settings.time)}" if self._settings.time else "null"
        known, parameters = _up_to(exact_cutoff) if exact_cutoff else ("true", {})

        def newest(where: str, ending: str) -> list[GraphRow]:
            return self.server.read(
                "MATCH (node) WHERE elementId(node) IN $ids MATCH (node)-[link]-(other) "
                f"WITH link, other, {stored} AS time WHERE {known} AND {where} RETURN link, other "
                f"ORDER BY time IS NULL, time DESC, elementId(link) {ending}",
                {"ids": ids, **parameters},
                partial(self._newest_rows, cutoff),
            )

        # Only a string compares with a string. The server cannot limit those, as their order is
        # not that of time, and one that `datetime()` cannot parse would fail the whole query.
        rows = newest("(time >= '') IS NULL", f"LIMIT {limit + 1}") + newest("time >= ''", "")
        rows.sort(key=_recency, reverse=True)
        neighbours = tuple(self._neighbour(row, False) for row in rows[:limit])
        return Neighbourhood(name, cutoff, True, neighbours, len(rows) > limit)

    def _newest_rows(self, cutoff: float, records: Records) -> list[GraphRow]:
        """At least the newest by the cutoff, from records that are in order but for their zones."""
        rows: list[GraphRow] = []
        times: list[float] = []
        oldest_wanted = -math.inf
        for record in records:
            row = GraphRow(record, self._columns, cutoff)
            if row.time < oldest_wanted:
                break
            if row.leaked:
                continue
            rows.append(row)
            if not math.isnan(row.time):
                times.append(row.time)
                if len(times) == self._settings.limit + 1:
                    oldest_wanted = min(times) - _ZONE_SPREAD.total_seconds()
        return rows

    def _by_query(self, query: str, value: Any, cutoff: float) -> Neighbourhood:
        """Every row is checked. The limit only bounds how many are kept, the worst first."""
        settings, exact_cutoff = self._settings, Cutoff.of(cutoff) or FAR_FUTURE
        parameters = {"entity": value, "cutoff": exact_cutoff.utc, **exact_cutoff.epochs()}
        deadline = time.monotonic() + settings.timeout * _READING_SHARE
        counts: Counter[str] = Counter()

        def rows(records: Records) -> Iterator[GraphRow]:
            for number, record in enumerate(records):
                if number > settings.limit and time.monotonic() > deadline:
                    counts["timed out"] = True
                    return
                row = GraphRow(record, self._columns, cutoff, value, settings.key)
                if not row.is_empty:
                    counts.update(rows=1, leaked=int(row.leaked), unchecked=int(row.unchecked))
                    yield row

        def worst(records: Records) -> list[GraphRow]:
            return heapq.nlargest(
                settings.limit, rows(records), lambda r: (r.leaked, r.unchecked, _recency(r))
            )

        kept = self.server.read(read_only_cypher(query), parameters, worst)
        return Neighbourhood(
            value,
            cutoff,
            found=bool(kept),
            neighbours=tuple(self._neighbour(row, row.unchecked) for row in kept),
            cut=counts["rows"] > len(kept),
            leaked_rows=counts["leaked"],
            unchecked_rows=counts["unchecked"],
            timed_out=bool(counts["timed out"]),
        )

    def _neighbour(self, row: GraphRow, unchecked: bool) -> Neighbour:
        """From the relationship that leaks, or else the last. Plain columns count as properties."""
        links = zip(row.links, row.link_times, strict=True)
        leaking = [link for link, when in links if row.leaked and when == row.time]
        link = (leaking or row.links or [None])[-1]
        ends = [] if link is None else [end.element_id for end in link.nodes]
        at_link = [node for node in row.others if node.element_id in ends]
        node = (at_link or row.others or row.nodes or [None])[-1]
        node_id = None if node is None else node.element_id
        properties = native(dict(node or {})) | native(row.plain)
        # The key may also be in a map, or in a column without an alias, such as `b.id`.
        named = {name.rpartition(".")[2]: native(value) for name, value in row.values} | properties
        key = next((named[key] for key in self._settings.key if key in named), None)
        texts = (value for value in named.values() if isinstance(value, str))
        return Neighbour(
            name=str(next(texts, node_id or "?") if key is None else key),
            labels=() if node is None else tuple(sorted(node.labels)),
            properties=properties,
            node_id=node_id,
            key=key,
            relationship="" if link is None else link.type,
            outgoing=ends[1] == node_id if node_id in ends else None,
            relationship_properties=native(dict(link or {})),
            time=row.time,
            leaked=row.leaked,
            unchecked=unchecked,
        )


def _recency(row: GraphRow) -> float:
    return -math.inf if math.isnan(row.time) else row.time


def _up_to(cutoff: Cutoff) -> tuple[str, dict[str, Any]]:
    """Cypher for "not after the cutoff". Times of different types never compare, so each is tried.

    It errs towards returning a relationship, since each is checked again when it has been read.
    """
    beyond = cutoff.utc + dt.timedelta(microseconds=1)  # `<=` would compare the zones of a tie.
    parameters: dict[str, Any] = {"zoned": beyond, "local": beyond.replace(tzinfo=None)}
    parameters |= {"day": cutoff.utc.date(), "seconds": (cutoff.nanos + 500) / SECOND}
    tests = ["time < $zoned", "time < $local", "time <= $day", "time <= $seconds"]
    for size, tick in FINER_UNITS.items():
        parameters[f"tick_{tick}"] = cutoff.nanos // tick
        tests.append(f"(time > {size} AND time <= $tick_{tick})")
    # An ISO string is ruled out by its date alone. Any other string may be an epoch, or no time.
    parameters["text"] = (cutoff.utc + _ZONE_SPREAD).date().isoformat()
    text = "NOT (time >= $text AND time =~ '[0-9]{4}-[0-9]{2}-[0-9]{2}.*')"
    # Null for every type: it has no time.
    return f"coalesce({', '.join(tests[:3])}, {' OR '.join(tests[3:])}, {text}, true)", parameters
