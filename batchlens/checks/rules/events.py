"""Events."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NeedsOption, Rule, SplitTallies, Violation
from batchlens.checks.rules.databases import FETCHED, fetched_leaks
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role
from batchlens.core.events import UNKNOWN, Events, raw_times, raw_types
from batchlens.core.printable import counted
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.reading.sample import Reading
from batchlens.core.times import format_duration
from batchlens.core.values import Array
from batchlens.views.event_detail import EventDetails, kind_of_features
from batchlens.views.event_features import EventField, name_columns


def _details(block: Inspection, row: int, events: Events) -> EventDetails:
    reading = Reading(block.reading.block.sample(row), block.convention, None, (), events=events)
    return EventDetails(reading, events)


def _times_path(block: Inspection) -> str | None:
    """Raw events hold their own times, and collated ones have them in a field."""
    roles = block.convention.roles
    return (Role.EVENT_TYPE in roles and roles.get(Role.TIME)) or block.convention.events_path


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
        if len(late := np.flatnonzero(events.leaked)):
            ahead = format_duration(events.times[late].max() - events.cutoff)
            note = f"it has {counted(len(late), 'such event')}, up to {ahead} after it"
            block.flag_rows(self.name, [row], _times_path(block), late[:1], note)
        elif block.setting.collated and len(hidden := _rounded_leaks(block, row, events)):
            note = "the collator kept it, and rounding its time hides that it is late"
            block.flag_rows(self.name, [row], _times_path(block), hidden[-1:], note)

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


def _rounded_leaks(block: Inspection, row: int, events: Events) -> Array:
    """The positions of a collated row at a leaked event's time, if earlier events are too few."""
    sample, slack = block.reading.block.sample(row), events.time_step / 2
    for source in sample.batch.sources.get(sample.row, ()) if sample.batch else ():
        if (raw := source.events) is not None and raw.leaked.any():
            first = raw.times[raw.leaked].min()
            suspects = np.flatnonzero((events.times >= first - slack) & ~events.padding)
            floor = events.times[suspects].min(initial=np.inf) - slack
            if len(suspects) > np.count_nonzero((raw.times >= floor) & ~raw.leaked):
                return suspects
    return NO_OFFSETS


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
        if events.has_coarse_times:
            path = block.convention.roles[Role.TIME]
            dtype = block.reading.block.columns[path].dtype
            note = f"{path} is {dtype}, which steps by {events.time_step:,.0f} s there"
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
        step = events.time_step
        first, last = kept.min(initial=np.inf) + step, kept.max(initial=-np.inf) - step
        inside = (times > first) & (times < last)
        lost = [name for name in dropped if (inside & (types == name)).any()]
        # Truncation removes an event from between those that were kept only along with others.
        others = np.count_nonzero(inside & ~np.isin(types, dropped))
        if others > np.count_nonzero((kept > first - step) & (kept < last + step)):
            lost = []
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
    """A feature tensor, a column of one, or a pointer that is zero at all events of its kind.

    Why: The model never gets those numbers. A key was misspelled, and `.get(key, 0)` hid it.

    Fix: Compare the payload of such an event with the keys that the collator reads.

    Quiet: Zeros that the payloads have too, flags that are never set, and spare last columns. A
    tensor whose kind does not occur, or is not known from its name, is only a note.
    """

    name = "dead-feature"
    severity = "warning"

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        details = block.cached(_details, row, events)
        for path in details.columns:
            if path in details.pointers.columns:
                self._look_at_pointers(block, row, details, path)
            elif "mask" not in path:
                self._look_at_field(block, row, EventField(path, [details]))

    def _look_at_field(self, block: Inspection, row: int, field: EventField) -> None:
        path, zero = field.path, field.zero_columns
        block.tally.add(f"alive/{path}", Counter(set(range(field.width)).difference(zero)))
        if not len(field.values):
            return
        first = field.positions[0][:1]
        if field.is_zero and (reason := field.why_zero()).is_fault:
            block.flag_rows(
                f"{self.name}/field/{path}", [row], path, first, f"it is 0 {reason.text}"
            )
        if field.is_zero:
            block.tally.add(f"occurs/{path}", 1)
        elif zero and field.has_columns and (reason := field.why_zero_columns()).is_fault:
            for column in zero:
                key = f"{self.name}/column/{path}/{column}"
                block.flag_rows(key, [row], path, first, f"it is 0 {reason.text}")

    def _look_at_pointers(
        self, block: Inspection, row: int, details: EventDetails, path: str
    ) -> None:
        events, column = details.events, details.pointers.columns[path]
        kinds = np.flatnonzero(np.bincount(events.kinds[(column != 0) & ~events.padding]))
        block.tally.add(f"pointing/{path}", Counter(events.names[kind] for kind in kinds.tolist()))
        for position, key, is_in_table in details.pointers.lost(path):
            kind = events.name_at(position)
            note = f"the {kind} event at {position:,} has {key}"
            # 0 may stand for a name that the table lacks, unless it does so for a whole type.
            variant = f"{self.name}/pointer/{path}/{'' if is_in_table else kind}"
            block.flag_rows(variant, [row], path, [position], note)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        unused, whole = [], tallies.whole
        for path, alive in whole.with_prefix("alive/").items():
            flagged = tallies.found.with_prefix(f"{self.name}/column/{path}/")
            if dead := sorted(set(map(int, flagged)) - set(alive)):
                verb = "are" if len(dead) > 1 else "is"
                message = f"In {path}, {name_columns(dead)} {verb} all zero."
                yield Violation(message, flagged[str(dead[0])])
            elif not alive and (hits := tallies.found.hits(f"{self.name}/field/{path}")):
                yield Violation(f"{path} is all zero, although its events occur.", hits)
            elif not alive and kind_of_features(path) and not whole.number(f"occurs/{path}"):
                unused.append(path)
        for path, pointing in whole.with_prefix("pointing/").items():
            lost = tallies.found.with_prefix(f"{self.name}/pointer/{path}/")
            if found := [hits for kind, hits in lost.items() if kind not in pointing]:
                message = f"{path} is 0 for events that have something to point at."
                yield Violation(message, max(found, key=lambda hits: hits.count))
        if unused:
            message = f"All zero, with no event of their kind: {', '.join(unused)}."
            yield Violation(message, severity="info")


class PointerOutOfRange(_CollatedEventRule):
    """A pointer that is negative, or past the end of its table in the batch.

    Why: The look-up raises or, if it is clamped, the event gets somebody else's row.

    Fix: Build the table and the pointers in one pass. `--pointer FIELD=TABLE` names a table that
    the field's name does not give away.

    Quiet: 0, and a -1 that means none where pointers count from 0.
    """

    name = "pointer-out-of-range"
    severity = "error"
    message = "A pointer is outside its table."

    def look_at_row(self, block: Inspection, row: int, events: Events) -> None:
        details = block.cached(_details, row, events)
        for path, pointers in details.pointers.columns.items():
            if pointers.any() and (valid := details.pointers.valid_range(path)) is not None:
                lowest, last, name = valid
                outside = ((pointers < lowest) | (pointers > last)) & ~events.padding
                if len(first := np.flatnonzero(outside)[:1]):
                    note = f"it is {pointers[first[0]]}, and {name} ends at {last:,}"
                    block.flag_rows(self.name, [row], path, first, note)
