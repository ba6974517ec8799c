"""What the event panes show of a sample, for `show` and its JSON."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.events import Events
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading
from batchlens.core.times import format_time
from batchlens.views.event_detail import EventDetails, targets
from batchlens.views.note import Note
from batchlens.views.tensor_stats import sample_stats

_EVENTS_AT_EACH_END = 3


def rounding_notes(reading: Reading, events: Events) -> list[Note]:
    """A float type too narrow for the times. It is shown first, as it causes other faults."""
    rounded = np.count_nonzero(events.late & ~events.leaked)
    if not events.has_coarse_times and not rounded:
        return []
    role = Role.TIME if events.time_step >= events.cutoff_step else Role.CUTOFF
    path, step = reading.convention.roles[role], max(events.time_step, events.cutoff_step)
    text = f"{path} is {reading.sample[path].dtype}, which rounds to {step:,.0f} s"
    effect = f", and may be why {counted(rounded, 'event')} passed the cutoff"
    return [Note(text + effect if rounded else text, "warning")]


def event_sections(reading: Reading, events: Events) -> dict[str, list[list[Note]]]:
    """Rows of cells under each label."""
    sections = {
        "targets": targets(reading),
        "payloads": _first_and_last(EventDetails(reading, events)),
        "columns": [
            [Note(stats.path), *notes]
            for stats in sample_stats(reading)
            for notes in stats.columns()
        ],
    }
    return {label: rows for label, rows in sections.items() if rows}


def _first_and_last(details: EventDetails) -> list[list[Note]]:
    events, rows = details.events, []
    real = np.flatnonzero(~events.padding).tolist()
    for at in dict.fromkeys(real[:_EVENTS_AT_EACH_END] + real[-_EVENTS_AT_EACH_END:]):
        when = f"#{at} {format_time(float(events.times[at]))}"
        rows.append([Note(when, "muted"), Note(events.name_at(at)), Note(details.preview(at))])
        if pointers := details.pointers.at(at):
            rows.append([Note(""), *(Note(f"{p} {note.text}", note.tone) for p, note in pointers)])
    return rows


def event_facts(reading: Reading, events: Events) -> dict[str, Any]:
    """The same as text, with the reason for each field that is zero."""
    sections = event_sections(reading, events).items()
    report = {label: [[note.text for note in row] for row in rows] for label, rows in sections}
    zero = [s for s in sample_stats(reading) if s.event_field and s.all_zero]
    report["all_zero"] = [[stats.path, stats.notes[-1].text] for stats in zero]
    report["rounding"] = [[note.text] for note in rounding_notes(reading, events)]
    return report
