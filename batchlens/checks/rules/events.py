"""Events."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NeedsOption, Rule, SplitTallies, Violation
from batchlens.checks.rules.databases import FETCHED, fetched_leaks
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role
from batchlens.core.events import UNKNOWN, Events, raw_times, raw_types
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading
from batchlens.core.times import EPOCH_FROM, format_duration, seconds_of
from batchlens.core.values import is_float
from batchlens.views.event_detail import EventDetails, kind_of_features, plain_name


def _details(block: Inspection, row: int, events: Events) -> EventDetails:
    reading = Reading(block.reading.block.sample(row), block.convention, None, (), events=events)
    return EventDetails(reading, events)


def _times_path(block: Inspection) -> str | None:
    """Raw events hold their own times, and collated ones have them in a field."""
    roles = block.convention.roles
    return (Role.EVENT_TYPE in roles and roles.get(Role.TIME)) or block.convention.events_path


def _time_resolution(block: Inspection, row: int, role: Role) -> float:
    """The seconds between neighbouring epoch times in a field's float type. 0 if that is fine."""
    column = block.field(role)
    if column is None or not is_float(column) or column.dtype.itemsize > 4:
        return 0
    stored = column.row(row)[np.isfinite(column.row(row))]
    largest = np.abs(stored).max(initial=0)
    seconds = float(seconds_of([float(largest)])[0])
    return float(np.spacing(largest)) * seconds / float(largest) if seconds >= EPOCH_FROM else 0


class _EventRule(Rule):
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.convention.is_events else "needs events"

    def look(self, block: Inspection) -> None:
        for row, events in enumerate(block.reading.events):
            if events is not None:
                self.look_at_row(block, row, events)

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        raise NotImplementedError


class _CollatedEventRule(_EventRule):
    def lacks(self, setting: Setting) -> str | None:
        collated = Role.EVENT_TYPE in setting.convention.roles
        return super().lacks(setting) or (None if collated else "needs collated events")


class FutureEvent(_EventRule):
    """An event after the sample's cutoff, or such a row from a query in `batchlens.toml`.

    Why: The target leaks into the input. Validation looks excellent, and the model fails in use.

    Fix: Filter by `time <= cutoff`, with both in the same unit and time zone.

    Quiet: An event exactly at the cutoff, padding, and what float32 has rounded past it.
    """

    name = "future-event"
    severity = "error"
    message = "An event is after the cutoff."
    bad_cutoff, untimed = f"{name}/unread", f"{name}/untimed"

    def lacks(self, setting: Setting) -> str | None:
        known = Role.CUTOFF in setting.convention.roles
        return super().lacks(setting) or (None if known else "needs a cutoff")

    def look(self, block: Inspection) -> None:
        super().look(block)
        for row, note in fetched_leaks(block):
            block.flag_rows(FETCHED, [row], note=note)

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        self._flag_missing_times(block, row, events)
        if events.late.any():
            step = max(_time_resolution(block, row, role) for role in (Role.TIME, Role.CUTOFF))
            late = np.flatnonzero(events.late & (events.times > events.cutoff + step / 2))
            if len(late):
                ahead = format_duration(events.times[late].max() - events.cutoff)
                note = f"it has {counted(len(late), 'such event')}, up to {ahead} after it"
                block.flag_rows(self.name, [row], _times_path(block), late[:1], note)

    def _flag_missing_times(self, block: Inspection, row: int, events: Events) -> None:
        """A row whose times cannot be compared must not pass as checked."""
        path = block.convention.roles[Role.CUTOFF]
        if np.isnan(events.cutoff):
            stored = block.reading.block.sample(row).get(path)
            key = self.untimed if stored is None else self.bad_cutoff
            block.flag_rows(key, [row], path, note=f"its cutoff is {str(stored)[:40]}")
        elif len(untimed := np.flatnonzero(np.isnan(events.times) & ~events.padding)):
            note = f"it has {counted(len(untimed), 'event')} with no time that can be read"
            block.flag_rows(self.untimed, [row], _times_path(block), untimed[:1], note)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        yield from super().judge(tallies)
        if hits := tallies.found.hits(FETCHED):
            yield Violation("A fetched row is after the cutoff.", hits)
        if hits := tallies.found.hits(self.bad_cutoff):
            message = "The cutoff is neither an epoch nor ISO 8601, so a leak would not be seen."
            yield Violation(message, hits, "warning")
        if hits := tallies.found.hits(self.untimed):
            yield Violation("A time is missing, so a leak there would not be seen.", hits, "info")


class TimeBackwards(_EventRule):
    """Event times that decrease.

    Why: A causal model then sees later events first, and gaps between events come out negative.

    Fix: Sort by time after merging the sources, and before truncating.

    Quiet: Ties, and padding.
    """

    name = "time-backwards"
    severity = "warning"
    message = "Time goes backwards."

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        timed = np.flatnonzero(~np.isnan(events.times) & ~events.padding)
        gaps = np.diff(events.times[timed])
        if len(back := np.flatnonzero(gaps < 0)[:1]):
            note = f"it steps back by {format_duration(-gaps[back[0]])}"
            block.flag_rows(self.name, [row], _times_path(block), timed[back + 1], note)


class TimePrecision(_CollatedEventRule):
    """Epoch times in a float type that is too coarse for the gaps between them.

    Why: float32 holds today's epoch in steps of 128 s, so events that are close get one time.

    Fix: Keep times in float64 or int64, or subtract a start before the cast.

    Quiet: Relative times, float64, and events that are days apart.
    """

    name = "time-precision"
    severity = "warning"
    message = "The times are too coarse for their gaps."

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        if (step := _time_resolution(block, row, Role.TIME)) and len(events) > 1:
            gaps = np.abs(np.diff(events.times[~events.padding]))
            spaced = gaps.any() and gaps[gaps > 0].min(initial=np.inf) >= 64 * step
            if len(gaps) and (gaps <= 4 * step).mean() >= 0.1 and not spaced:
                path = block.convention.roles[Role.TIME]
                dtype = block.reading.block.columns[path].dtype
                note = f"{path} is {dtype}, which steps by {step:,.0f} s there"
                block.flag_rows(self.name, [row], path, note=note)


class UnknownEventType(_EventRule):
    """An event type id that has no name, or a raw event that has no type.

    Why: The vocabulary and the data have drifted apart, so the event passes for another.

    Fix: Add the type to the vocabulary, or find the source that leaves it out.

    Quiet: Ids, when no `--event-names` were given.
    """

    name = "unknown-event-type"
    severity = "warning"
    message = "An event has no known type."
    collator_can_fix = False

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        named = block.convention.event_names
        unknown = [
            kind
            for kind, name in enumerate(events.names)
            if name not in named.values()
            and (name == UNKNOWN or (named and re.fullmatch(r"UNK_-?\d+", name)))
        ]
        if len(first := np.flatnonzero(np.isin(events.kinds, unknown) & ~events.padding)[:1]):
            name = events.name_at(first[0])
            note = "it has none" if name == UNKNOWN else f"the id {name[4:]} has no name"
            block.flag_rows(self.name, [row], block.convention.events_path, first, note)


class EventsDropped(_CollatedEventRule):
    """A type of which the sample has events, and its collated row has none.

    Why: The model never sees them. The collator's vocabulary or a filter has lost the type.

    Fix: Check the type's spelling in the vocabulary, and the collator's branch for it.

    Quiet: When truncation cut them off, it is only a note.
    """

    name = "events-dropped"
    severity = "warning"
    at_the_edge, truncated = f"{name}/outside", f"{name}/cut"

    def lacks(self, setting: Setting) -> str | None:
        named = setting.convention.event_names
        return super().lacks(setting) or (None if named else NeedsOption("needs --event-names"))

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        present = {*events.counts, UNKNOWN}
        dropped = [name for name in events.raw_counts or () if name not in present]
        if not dropped or events.raw is None:
            return
        types = np.array(raw_types(events.raw, block.convention))
        times = raw_times(events.raw, block.convention)
        kept, length = events.times[~events.padding], block.reading.lengths[row]
        step = _time_resolution(block, row, Role.TIME)
        first, last = kept.min(initial=np.inf) + step, kept.max(initial=-np.inf) - step
        # Truncation cannot remove an event from between those that were kept.
        lost = [n for n in dropped if ((types == n) & (times > first) & (times < last)).any()]
        path, note = block.convention.events_path, f"it loses {', '.join(lost or dropped)}"
        if lost or not length:
            block.flag_rows(self.name, [row], path, note=note)
        else:  # Only a row of the longest length can have been truncated.
            lost_others = np.count_nonzero(~np.isin(types, dropped)) > length
            key = self.truncated if lost_others else self.at_the_edge
            block.flag_rows(key, [row], path, note=note, widths=np.array([length]))

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        longest, shorter = tallies.by_width(self.at_the_edge)
        truncated = tallies.found.hits(self.truncated)
        dropped = tallies.found.hits(self.name) + shorter
        full_rows = tallies.whole.counter("widths")[tallies.longest]
        has_limit = full_rows > 1 or tallies.is_limit(tallies.longest)
        in_short_rows = tallies.by_width(self.at_the_edge, whole=True)[1]
        if has_limit and not in_short_rows and not tallies.whole.hits(self.name):
            truncated += longest
        else:
            dropped += longest
        if dropped:
            yield Violation("The collator drops every event of a type.", dropped)
        if truncated:
            yield Violation("Truncation leaves no event of a type.", truncated, "info")


class DeadFeature(_CollatedEventRule):
    """A feature tensor that is zero everywhere, although events of its kind occur.

    Why: The model never gets those numbers. A key was misspelled, and `.get(key, 0)` hid it.

    Fix: Compare the payload of such an event with the keys that the collator reads.

    Quiet: A tensor whose kind does not occur, or is not known from its name, is only a note.
    """

    name = "dead-feature"
    severity = "warning"

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        kinds = {plain_name(name): name for name in events.counts}
        details = block.cached(_details, row, events)
        for path, values in details.columns.items():
            if (named := kind_of_features(path)) is None:
                continue
            alive = bool(values.any()) and bool(values[~events.padding].any())
            block.tally.add(f"alive/{path}", int(alive))
            if not alive and (kind := kinds.get(named)):
                first = events.positions_of(kind)[:1]
                note = f"it has {kind} events"
                if keys := ", ".join(key for key, _ in details.payload(int(first[0]))):
                    note += f", with the keys {keys}"
                block.flag_rows(f"{self.name}/{path}", [row], path, first, note)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        unused = []
        dead = [path for path, rows in tallies.whole.with_prefix("alive/").items() if not rows]
        for path in dead:
            if hits := tallies.found.hits(f"{self.name}/{path}"):
                yield Violation(f"{path} is all zero, although its events occur.", hits)
            elif not tallies.whole.hits(f"{self.name}/{path}"):
                unused.append(path)
        if unused:
            message = f"All zero, with no event of their kind: {', '.join(unused)}."
            yield Violation(message, severity="info")


class PointerOutOfRange(_CollatedEventRule):
    """A pointer that is negative, or past the end of its table in the batch.

    Why: The look-up raises or, if it is clamped, the event gets somebody else's row.

    Fix: Build the table and the pointers in one pass. `--pointer FIELD=TABLE` names a table that
    the field's name does not give away.

    Quiet: 0, which points at nothing.
    """

    name = "pointer-out-of-range"
    severity = "error"
    message = "A pointer is outside its table."

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        details = block.cached(_details, row, events)
        for path, column in details.pointer_columns.items():
            pointers = np.ravel(column)
            if pointers.any() and (table := details.last_pointer(path)) is not None:
                last, name = table
                outside = ((pointers < 0) | (pointers > last)) & ~events.padding
                if len(first := np.flatnonzero(outside)[:1]):
                    note = f"it is {pointers[first[0]]}, and {name} ends at {last:,}"
                    block.flag_rows(self.name, [row], path, first, note)
