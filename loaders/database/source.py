"""`clickhouse:DB.TABLE` as a source."""

from __future__ import annotations

from collections.abc import Mapping

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.errors import BatchlensError
from batchlens.loaders.database.clickhouse import ClickHouse
from batchlens.loaders.database.column import Column
from batchlens.loaders.database.keys import Selection
from batchlens.loaders.database.moment import Moment
from batchlens.loaders.database.splits import CUTOFF, EVENTS, EntitySplit, RowSplit
from batchlens.loaders.database.table import Table
from batchlens.loaders.request import Request
from batchlens.loaders.source import DEFAULT_SPLIT, Source
from batchlens.settings.files import TABLE_PREFIX

LONGEST = 100_000
"""Events a sample, unless `max_seq_len` says otherwise. One entity may be most of a table."""


def open_table(
    name: str,
    server: ClickHouse,
    fields: Mapping[Role, str] | None = None,
    cutoff: Moment | None = None,
    max_seq_len: int | None = None,
) -> Source:
    """`fields` are those of the overrides, where entity, time and event_type name columns."""
    fields, table = fields or {}, Table.named(server, name.removeprefix(TABLE_PREFIX))
    columns = _columns(table, fields, cutoff is not None)
    entity, time = columns.get(Role.ENTITY), columns.get(Role.TIME)
    notes = []
    if guessed := [f"--field {r.value}={c.name}" for r, c in columns.items() if r not in fields]:
        notes.append(f"Guessed from the columns of {table.name}: {' '.join(guessed)}.")
    if table.left_out:
        notes.append(f"Columns of aggregate states were left out: {', '.join(table.left_out)}.")
    for column in (entity, cutoff and time):
        if column and column.is_nullable:
            notes.append(f"Any row whose {column.name} is NULL is left out.")
    selection = Selection(server, table, time, cutoff)
    if entity is None:
        return Source("clickhouse", {DEFAULT_SPLIT: RowSplit(selection)}, notes=tuple(notes))
    roles = {role: column.name for role, column in columns.items()} | {Role.EVENTS: EVENTS}
    return Source(
        "clickhouse",
        {DEFAULT_SPLIT: EntitySplit(selection, entity, max_seq_len or LONGEST)},
        notes=tuple(notes),
        convention=Convention(Task.EVENTS, roles | ({Role.CUTOFF: CUTOFF} if cutoff else {})),
    )


def open_request(request: Request) -> Source:
    cutoff = None if request.cutoff is None else Moment.parse(request.cutoff)
    server, longest = ClickHouse(request.databases.clickhouse.timeout), request.max_seq_len
    return open_table(request.source, server, request.overrides.fields, cutoff, longest)


def _columns(table: Table, fields: Mapping[Role, str], has_cutoff: bool) -> dict[Role, Column]:
    def find(role: Role) -> Column | None:
        return table.column(role, fields.get(role))

    entity = find(Role.ENTITY)
    if entity and Role.ENTITY not in fields:
        # A table of token arrays may well say whose they are, and its rows are still the samples.
        has_tokens = any(column.holds_tokens for column in table.columns)
        entity = None if has_tokens or not find(Role.TIME) else entity
    if not (entity or has_cutoff):
        return {}
    if (time := find(Role.TIME)) is None:
        raise BatchlensError(
            f"Name the column of {table.name} that holds the time: --field time=NAME.",
            table.listing,
        )
    if entity and entity.name in (time.name, EVENTS, CUTOFF):
        raise BatchlensError(f"The column {entity.name} cannot be the entity.", table.listing)
    found = {
        Role.ENTITY: entity,
        Role.TIME: time,
        Role.EVENT_TYPE: entity and find(Role.EVENT_TYPE),
    }
    return {role: column for role, column in found.items() if column}
