"""A node's neighbours as of a cutoff, one level at a time."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.core.times import seconds_of
from batchlens.loaders.database.bolt import Bolt, identifier
from batchlens.loaders.database.comparison import is_after
from batchlens.loaders.database.cutoff import FAR_FUTURE, FINER_UNITS, SECOND, Cutoff, iso_time
from batchlens.loaders.database.history import bindable_entity
from batchlens.loaders.database.read_only import read_only_cypher
from batchlens.settings.databases import GraphSettings

_MAX_NODES = 20  # That share one value of the key.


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
    """NaN if the relationship has none, so that it cannot be placed against the cutoff."""
    leaked: bool
    """A configured query returned it, though it is after the cutoff."""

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
        time = f"link.{identifier(self._settings.time)}" if self._settings.time else "null"
        known, parameters = _up_to(exact_cutoff) if exact_cutoff else ("true", {})
        records = self.server.records(
            "MATCH (node) WHERE elementId(node) IN $ids MATCH (node)-[link]-(other) "
            f"WITH link, other, {time} AS time WHERE {known} RETURN link, other "
            f"ORDER BY time IS NULL, time DESC, elementId(link) LIMIT {limit + 1}",
            {"ids": ids, **parameters},
            limit + 1,
        )
        found = (self._neighbour(record, None, cutoff) for record in records[:limit])
        neighbours = tuple(neighbour for neighbour in found if not neighbour.leaked)
        return Neighbourhood(name, cutoff, True, neighbours, len(records) > limit)

    def _by_query(self, query: str, value: Any, cutoff: float) -> Neighbourhood:
        limit, exact_cutoff = self._settings.limit, Cutoff.of(cutoff) or FAR_FUTURE
        parameters = {"entity": value, "cutoff": exact_cutoff.utc, **exact_cutoff.epochs()}
        records = self.server.records(read_only_cypher(query), parameters, limit + 1)
        neighbours = tuple(self._neighbour(record, value, cutoff) for record in records[:limit])
        return Neighbourhood(value, cutoff, bool(records), neighbours, len(records) > limit)

    def _neighbour(self, record: Mapping[str, Any], centre: Any, cutoff: float) -> Neighbour:
        """From the last node and relationship in a record. Plain columns count as properties."""
        from neo4j.graph import Node, Path, Relationship

        nodes: list[Node] = []
        links: list[Relationship] = []
        properties = {}
        for column, value in record.items():
            if isinstance(value, Path):
                nodes.append(value.end_node)
                links += value.relationships
            elif isinstance(value, Node):
                nodes.append(value)
            elif isinstance(value, Relationship):
                links.append(value)
            else:
                properties[column] = _native(value)
        others = [node for node in nodes if centre is None or centre not in node.values()]
        node, link = (others or nodes)[-1] if nodes else None, links[-1] if links else None
        name, of_link = self._settings.time or "time", _native(dict(link or {}))
        times = seconds_of([properties.get(name), *(_native(each.get(name)) for each in links)])
        time = max(filter(math.isfinite, times.tolist()), default=math.nan)
        properties = _native(dict(node or {})) | properties
        key = next((properties[key] for key in self._settings.key if key in properties), None)
        texts = (value for value in properties.values() if isinstance(value, str))
        node_id = None if node is None else node.element_id
        end = None if link is None else link.end_node
        return Neighbour(
            name=str(next(texts, node_id or "?") if key is None else key),
            labels=() if node is None else tuple(sorted(node.labels)),
            properties=properties,
            node_id=node_id,
            key=key,
            relationship="" if link is None else link.type,
            outgoing=None if end is None or node is None else end.element_id == node_id,
            relationship_properties=of_link,
            time=time,
            leaked=is_after(time, cutoff),
        )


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
    # Null for every type: it has no time, or one in a string.
    return f"coalesce({', '.join(tests[:3])}, {' OR '.join(tests[3:])}, true)", parameters


def _native(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_native, value))
    if hasattr(value, "items"):
        return {name: _native(part) for name, part in value.items()}
    if hasattr(value, "to_native"):
        return value.to_native()
    return value if isinstance(value, str | int | float | bytes | None) else str(value)
