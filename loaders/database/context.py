"""A sample's context: what ClickHouse and Neo4j held at its cutoff. Either may fail or be unset."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from batchlens.core.conventions.convention import Role
from batchlens.core.errors import BatchlensError
from batchlens.core.events import Events
from batchlens.core.reading.sample import Reading
from batchlens.loaders.database.comparison import EventDiff
from batchlens.loaders.database.connection import DatabaseError, RefusedError
from batchlens.loaders.database.graph import Graph, Neighbour, Neighbourhood
from batchlens.loaders.database.history import EventHistory
from batchlens.loaders.dataset import Dataset
from batchlens.settings.files import TABLE_PREFIX

T = TypeVar("T")


@dataclass(eq=False)
class GraphBranch:
    """A node of the tree on screen. The graph is queried when it is first expanded."""

    value: Any
    origin: Neighbour | str
    """How it was reached: from its parent or, for a root, by which field."""
    found: Neighbourhood | BatchlensError | None = None
    children: list[GraphBranch] = field(default_factory=list)

    def grow(self, found: Neighbourhood | BatchlensError) -> None:
        neighbours = found.neighbours if isinstance(found, Neighbourhood) else ()
        self.found, self.children = found, [GraphBranch(each.name, each) for each in neighbours]

    def as_json(self) -> dict[str, Any]:
        if not isinstance(self.found, Neighbourhood):
            return _failure(self.found) or {}
        neighbours = [
            neighbour.as_json() | ({"expanded": child.as_json()} if child.found else {})
            for neighbour, child in zip(self.found.neighbours, self.children, strict=True)
        ]
        return self.found.as_json() | {"neighbours": neighbours}


@dataclass(eq=False)
class SampleContext:
    table: EventDiff | BatchlensError | None = None
    roots: list[GraphBranch] = field(default_factory=list)
    """The entity first."""

    def as_json(self) -> dict[str, Any]:
        table = self.table.as_json() if isinstance(self.table, EventDiff) else _failure(self.table)
        trees = [root.as_json() for root in self.roots if root.found]
        also = {"also": trees[1:]} if trees[1:] else {}
        return {"table": table, "graph": trees[0] if trees else None, **also}


def _failure(error: BatchlensError | None) -> dict[str, str] | None:
    return None if error is None else {"error": str(error)}


def entity_of(reading: Reading) -> Any:
    return reading.sample.get(reading.convention.roles.get(Role.ENTITY, ""))


def events_of(reading: Reading) -> Events:
    if reading.events is None:
        raise BatchlensError("Only a sample of events has a context.")
    return reading.events


class Databases:
    def __init__(self, dataset: Dataset) -> None:
        request, roles = dataset.request, dataset.convention.roles
        table = request.databases.clickhouse
        if request.is_table and not table.gives_context and dataset.convention.is_events:
            wanted = (Role.ENTITY, Role.TIME, Role.EVENT_TYPE)
            columns: Any = {role.value: roles.get(role) for role in wanted}
            table = table._replace(table=request.source.removeprefix(TABLE_PREFIX), **columns)
        self.settings = request.databases._replace(clickhouse=table)
        self.history = EventHistory(table, dataset.event_names)
        self.graph = Graph(self.settings.neo4j)
        self.down: dict[str, BatchlensError] = {}
        """By section. A server that did not answer is not asked again for each sample."""

    def require(self) -> None:
        if not (self.settings.clickhouse.gives_context or self.settings.neo4j.gives_context):
            raise BatchlensError(
                "No database is set up to give a context.",
                "Name a table under [clickhouse], or a graph under [neo4j], in batchlens.toml.",
            )

    def attempt(self, section: str, ask: Callable[[], T]) -> T | BatchlensError:
        try:
            return self.down.get(section) or ask()
        except BatchlensError as error:
            if isinstance(error, DatabaseError) and type(error) is not RefusedError:
                self.down[section] = error
            return error

    def table_of(self, reading: Reading) -> EventDiff | BatchlensError:
        return self.attempt(
            "clickhouse", lambda: self.history.compare(entity_of(reading), events_of(reading))
        )

    def around(self, branch: GraphBranch, reading: Reading) -> Neighbourhood | BatchlensError:
        def ask() -> Neighbourhood:
            if isinstance(branch.origin, Neighbour):
                return self.graph.expand(branch.origin, events_of(reading).cutoff)
            return self.graph.around(branch.value, events_of(reading).cutoff)

        return self.attempt("neo4j", ask)

    def context(self, reading: Reading) -> SampleContext:
        """The table's comparison and the entity's neighbours, each if its database is set up."""
        events_of(reading)  # Raises for any other kind of sample.
        self.require()
        context = SampleContext()
        if self.settings.clickhouse.gives_context:
            context.table = self.table_of(reading)
        if self.settings.neo4j.gives_context:
            context.roots = [root := GraphBranch(entity_of(reading), "entity")]
            root.grow(self.around(root, reading))
        return context

    def cancel(self) -> None:
        self.history.server.cancel()
        self.graph.server.cancel()

    def close(self) -> None:
        self.history.server.close()
        self.graph.server.close()


def contexts(dataset: Dataset, indices: Iterable[int]) -> list[SampleContext]:
    """Uses the stored samples, since a collator may have dropped their entity or some events."""
    with closing(Databases(dataset)) as databases:
        return [databases.context(dataset.reading(index)) for index in indices]
