"""Events against the databases."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NeedsOption, Rule
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role
from batchlens.core.errors import BatchlensError
from batchlens.core.events import Events
from batchlens.core.printable import counted
from batchlens.core.times import format_duration

if TYPE_CHECKING:
    from batchlens.loaders.database.comparison import EventDiff
    from batchlens.loaders.database.context import SampleContext

FETCHED = "future-event/fetched"


def _entity_rows(block: Inspection) -> dict[int, tuple[Any, Events]]:
    """By row, the entity and its events."""
    entities = block.reading.block.cells(block.convention.roles.get(Role.ENTITY, ""))
    pairs = enumerate(zip(entities, block.reading.events, strict=True))
    return {row: (e, events) for row, (e, events) in pairs if e is not None and events is not None}


def _comparisons(block: Inspection) -> dict[int, EventDiff]:
    databases, cases = block.setting.databases, block.cached(_entity_rows)
    assert databases is not None
    found = databases.attempt(
        "clickhouse", lambda: list(databases.history.compare_many(cases.values()))
    )
    if isinstance(found, BatchlensError):
        databases.down.setdefault("clickhouse", found)
        return {}
    return dict(zip(cases, found, strict=True))


def _leak_note(found: object) -> str:
    """Describe the rows after the cutoff that the user's own query returned. Ours return none."""
    from batchlens.loaders.database.comparison import EventDiff
    from batchlens.loaders.database.graph import Neighbourhood

    if isinstance(found, EventDiff):  # A line with a position is an event of the sample itself.
        section, times = "clickhouse", [line.time for line in found.leaks if line.position is None]
    elif isinstance(found, Neighbourhood):
        section, times = "neo4j", [neighbour.time for neighbour in found.leaks]
    else:
        return ""
    if not times:
        return ""
    ahead = format_duration(max(times) - found.cutoff)
    return f"the query in [{section}] gives {counted(len(times), 'row')}, up to {ahead} after it"


def leak_in(context: SampleContext) -> str:
    results = (context.table, *(root.found for root in context.roots))
    return next(filter(None, map(_leak_note, results)), "")


def fetched_leaks(block: Inspection) -> Iterator[tuple[int, str]]:
    if (databases := block.setting.databases) is None:
        return
    found: list[tuple[int, object]] = []
    if databases.settings.clickhouse.query:
        found += block.cached(_comparisons).items()
    graph_rows = block.cached(_entity_rows) if databases.settings.neo4j.query else {}
    for row, (entity, events) in graph_rows.items():
        around = databases.attempt("neo4j", partial(databases.graph.around, entity, events.cutoff))
        if isinstance(around, BatchlensError):
            databases.down.setdefault("neo4j", around)
        found.append((row, around))
    yield from ((row, note) for row, each in found if (note := _leak_note(each)))


class CacheMismatch(Rule):
    """Cached events that the table lacks, or rows of the table that the cache lacks.

    Why: The cache is stale, or was cut with another filter, so the model is trained on a history
    that it will not be served.

    Fix: `batchlens show --context --idx N` lists the differences. Build the cache again.

    Quiet: Rows from before the first cached event, and rows from after the cutoff.
    """

    name = "cache-mismatch"
    severity = "warning"
    message = "The cached events differ from the table's."
    after_collator = False

    def lacks(self, setting: Setting) -> str | None:
        if not setting.convention.is_events or Role.ENTITY not in setting.convention.roles:
            return "needs events with an entity"
        databases = setting.databases if setting.compare_with_table else None
        asked = databases and databases.settings.clickhouse.gives_context
        return None if asked else NeedsOption("needs --context, and a table in batchlens.toml")

    def look(self, block: Inspection) -> None:
        path = block.convention.events_path
        for row, found in block.cached(_comparisons).items():
            missing, extra = found.counts["missing"], found.counts["extra"]
            if missing or extra:
                lines = dropwhile(lambda line: line.status not in ("missing", "extra"), found.lines)
                near = [line.position for line in lines if line.position is not None]
                note = f"it has {missing:,} missing and {extra:,} extra"
                block.flag_rows(self.name, [row], path, near[:1] or None, note)
