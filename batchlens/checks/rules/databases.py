"""Events against the databases."""

from __future__ import annotations

import math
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
UNCHECKED_FETCH = "unchecked fetch/"
"""The prefix of the samples whose fetched rows were not checked. A key of `FETCH_GAPS` follows."""
_NO_ENTITY, _TIMED_OUT = "no entity", "timed out"
FETCH_GAPS = {
    "clickhouse": (
        "the query in [clickhouse] gives rows without a time, so a leak there would not be seen",
        "`batchlens show --context --json --idx {first}` lists them as unsure.",
    ),
    "neo4j": (
        "the query in [neo4j] gives rows without a time that can be read, so a leak there would "
        "not be seen",
        "Return the relationships or their time, and name that property with time in [neo4j]. "
        "`batchlens show --context --idx {first}` shows the rows.",
    ),
    _TIMED_OUT: (
        "the query in [neo4j] gives more rows than can be read within its timeout",
        "Raise timeout in [neo4j].",
    ),
    _NO_ENTITY: (
        "they have no entity to run your query for",
        "Name it with --field entity=NAME.",
    ),
}
"""Why, and a hint."""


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


def _flags(found: object) -> dict[str, str]:
    """By tally key, a note on what the user's own query returned. Ours return nothing to flag."""
    from batchlens.loaders.database.comparison import EventDiff
    from batchlens.loaders.database.graph import Neighbourhood

    flags = {}
    if isinstance(found, EventDiff):  # A line with a position is an event of the sample itself.
        section, times = "clickhouse", [line.time for line in found.leaks if line.position is None]
        fetched = (line.time for line in found.lines if line.row is not None)
        is_checked = found.later is None and not math.isnan(found.cutoff)
        leaked, unchecked = len(times), is_checked and any(map(math.isnan, fetched))
    elif isinstance(found, Neighbourhood):
        section, times = "neo4j", [neighbour.time for neighbour in found.leaks]
        leaked, unchecked = found.leaked_rows, found.unchecked_rows > 0
        if found.timed_out:
            flags[UNCHECKED_FETCH + _TIMED_OUT] = ""
    else:
        return {}
    if unchecked:
        flags[UNCHECKED_FETCH + section] = ""
    if leaked:
        ahead, rows = format_duration(max(times) - found.cutoff), counted(leaked, "row")
        flags[FETCHED] = f"the query in [{section}] gives {rows}, up to {ahead} after it"
    return flags


def flags_in(context: SampleContext) -> dict[str, str]:
    results = (context.table, *(root.found for root in context.roots))
    return {key: note for found in reversed(results) for key, note in _flags(found).items()}


def fetched_leaks(block: Inspection) -> Iterator[tuple[int, str]]:
    """The rows whose query leaks, each with a note. It flags those that it cannot check itself."""
    if (databases := block.setting.databases) is None:
        return
    table_query, graph_query = databases.settings.clickhouse.query, databases.settings.neo4j.query
    if not (table_query or graph_query):
        return
    cases = block.cached(_entity_rows)
    with_events = (row for row, events in enumerate(block.reading.events) if events is not None)
    block.flag_rows(UNCHECKED_FETCH + _NO_ENTITY, [row for row in with_events if row not in cases])
    found: list[tuple[int, object]] = []
    if table_query:
        found += block.cached(_comparisons).items()
    for row, (entity, events) in cases.items() if graph_query else ():
        around = databases.attempt("neo4j", partial(databases.graph.around, entity, events.cutoff))
        if isinstance(around, BatchlensError):
            databases.down.setdefault("neo4j", around)
        found.append((row, around))
    for row, each in found:
        for key, note in _flags(each).items():
            if key == FETCHED:
                yield row, note
            else:
                block.flag_rows(key, [row])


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
