"""A sample's database context as text, for `show --context` and for the app."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted, shortened
from batchlens.core.times import format_time, seconds_of
from batchlens.loaders.database.comparison import EventDiff, EventMatch, MatchStatus
from batchlens.loaders.database.context import GraphBranch, SampleContext
from batchlens.loaders.database.graph import Neighbour
from batchlens.views.note import Note, Tone

_STATUSES: dict[MatchStatus, tuple[str, Tone, str]] = {
    MatchStatus.LATE: ("✖", "error", "cached, and after the cutoff"),
    MatchStatus.LEAKED: ("✖", "error", "from your query, and after the cutoff"),
    MatchStatus.MISSING: ("-", "warning", "missing from the cache"),
    MatchStatus.EXTRA: ("+", "warning", "extra in the cache"),
    MatchStatus.MATCHED: ("=", "text", "matched"),
    MatchStatus.UNSURE: ("?", "muted", "unsure"),
    MatchStatus.LATER: ("·", "muted", "later in the table"),
}
DIFFERENCES = (MatchStatus.LATE, MatchStatus.LEAKED, MatchStatus.MISSING, MatchStatus.EXTRA)
_MAX_PRINTED = 20


def summary(comparison: EventDiff) -> list[Note]:
    counts = comparison.counts
    notes = [
        Note(f"{counts[s.value]:,} {words}", tone)
        for s, (_, tone, words) in _STATUSES.items()
        if counts[s.value]
    ]
    if comparison.before_window:
        notes.append(Note(f"{comparison.before_window:,} before the cached window", "muted"))
    if comparison.cut:
        notes.append(Note("cut at the limit", "warning"))
    return notes or [Note("no events on either side", "warning")]


def _format_values(values: Mapping[str, Any]) -> str:
    return "  ".join(f"{name}={shortened(str(value), 120)}" for name, value in values.items())


def line_cells(line: EventMatch, entity: Any) -> tuple[Note, Note, Note, Note]:
    """The status, the time, the cached event and the table's row."""
    sign, tone, _ = _STATUSES[line.status]
    cached = "" if line.position is None else f"{line.position} {line.type}"
    rest = {
        name: value
        for name, value in (line.row or {}).items()
        if str(value) not in (str(entity), line.type) and seconds_of([value])[0] != line.time
    }
    row = "" if line.row is None else f"{line.type or ''}  {_format_values(rest)}".strip()
    time = Note(format_time(line.time, date=True), "muted")
    return Note(f"{sign} {line.status.value}", tone), time, Note(cached, tone), Note(row, tone)


def branch_notes(branch: GraphBranch) -> list[Note]:
    if not isinstance(link := branch.origin, Neighbour):
        return [Note(str(branch.value)), Note(f"  {link}", "muted")]
    arrow = {True: "→", False: "←", None: "·"}[link.outgoing]
    since = "no time" if math.isnan(link.time) else format_time(link.time, date=True, decimals=0)
    when = Note(f"  {since}", "muted")
    if link.leaked:
        when = Note(f"  ✖ {since}, after the cutoff", "error")
    elif link.unchecked:
        lacks = since if math.isnan(link.time) else "a part has no time"
        when = Note(f"  ? {lacks}, not checked", "warning")
    properties = {name: value for name, value in link.properties.items() if value != link.key}
    return [
        Note(f"{arrow} {link.relationship} ".replace("  ", " "), "trained"),
        Note(link.name),
        Note("".join(f" :{label}" for label in link.labels), "muted"),
        when,
        Note(f"  {_format_values(properties)}", "muted"),
    ]


def branch_remark(branch: GraphBranch) -> Note | None:
    """The note under an expanded branch: an error, or why neighbours are missing."""
    if (found := branch.found) is None:
        return None
    if isinstance(found, BatchlensError):
        return Note(f"✖ {found}", "error")
    if not found.neighbours:
        return Note("no neighbours by the cutoff" if found.found else "not in the graph", "muted")
    remarks = []
    if found.cut and found.leaked_rows:
        remarks.append(f"{counted(found.leaked_rows, 'row')} after the cutoff")
    if found.unchecked_rows:
        remarks.append(f"{counted(found.unchecked_rows, 'row')} not checked, for lack of a time")
    if found.timed_out:
        remarks.append("the last rows were not checked: raise timeout in [neo4j]")
    if found.cut:
        which = "worst" if found.leaked_rows or found.unchecked_rows else "newest"
        shown = counted(len(found.neighbours), "neighbour")
        remarks.append(f"only the {which} {shown}: raise limit in [neo4j]")
    return Note(" · ".join(remarks), "warning") if remarks else None


def context_sections(context: SampleContext) -> Iterator[tuple[str, list[list[Note]]]]:
    """The label and the lines of each section: the table, then each root in the graph."""
    if isinstance(table := context.table, EventDiff):
        lines = [[part for note in summary(table) for part in (Note(" · ", "muted"), note)][1:]]
        different = [line for line in table.lines if line.status in DIFFERENCES]
        for line in different[:_MAX_PRINTED]:
            status, time, cached, row = line_cells(line, table.entity)
            event = shortened(cached.text or row.text, 100)
            lines.append([Note(f"{status.text:<10}", status.tone), time, Note(f"  {event}")])
        if (more := len(different) - _MAX_PRINTED) > 0:
            lines.append([Note(f"and {more:,} more, which --json lists", "muted")])
        yield "table", lines
    elif table is not None:
        yield "table", [[Note(f"✖ {table}", "error")]]
    for root in context.roots:
        lines = list(map(branch_notes, (root, *root.children)))
        if remark := branch_remark(root):
            lines.append([remark])
        yield "graph", lines
