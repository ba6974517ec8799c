"""A table of the sample's events, beside the one under the cursor and the targets."""

from __future__ import annotations

import math
from itertools import zip_longest

import numpy as np
from cachetools import LRUCache
from rich.cells import cell_len
from textual.events import MouseDown

from batchlens.core.conventions.convention import Role
from batchlens.core.events import Events
from batchlens.core.printable import counted, shortened
from batchlens.core.reading.sample import Reading
from batchlens.core.times import format_duration, format_time
from batchlens.tui.layout.lanes import lane_colours
from batchlens.tui.layout.lines import (
    ScreenLine,
    Span,
    clipped,
    fitted,
    list_line,
    note_span,
    padded,
)
from batchlens.tui.layout.scrolling import clamp, extent_of, scrolled
from batchlens.tui.layout.wrap import Word, wrap
from batchlens.tui.panes.sample_pane import MainPane, collator_notices
from batchlens.tui.state.samples import Snapshot
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import PaneBody
from batchlens.views.event_detail import EventDetails, target_mask, targets
from batchlens.views.note import Note
from batchlens.views.timeline import next_after

_SIDE_BY_SIDE_FROM_CELLS = 84
_GAP_COLUMN_FROM_CELLS = 70
_PAYLOAD_KEYS_FROM_CELLS = 24
_MIN_EVENT_ROWS = 3
_HAVE_OWN_NOTICE = (
    ("future-event", "error"),
    ("empty-data", "error"),
    ("time-precision", "warning"),
)


class EventsPane(MainPane):
    BINDINGS = [
        *bind("<enter>", "open", "The event and the targets in full", "Event"),
        *bind("next-span", "same_type(1)", "Next event of this type", "Next of type"),
        *bind("previous-span", "same_type(-1)", "Previous event of this type"),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._cached_details: LRUCache[Reading, EventDetails] = LRUCache(3)
        self._with_keys = True
        self._colours: dict[str, str] = {}
        self._top = self._table_y = self._table_rows = 0

    @property
    def _details(self) -> EventDetails | None:
        return self._details_of(self.session.reading)

    def _details_of(self, reading: Reading | None) -> EventDetails | None:
        if reading is None or reading.events is None:
            return None
        if reading not in self._cached_details:
            self._cached_details[reading] = EventDetails(reading, reading.events)
        return self._cached_details[reading]

    def lay_out(self, snapshot: Snapshot) -> None:
        """Describe the first events of the sample that may be shown next."""
        if (details := self._details_of(snapshot.reading)) is not None:
            self.findings(snapshot)
            for position in range(min(self._table_rows, len(details.events))):
                details.preview(position, self._with_keys)

    def draw_inputs(self) -> object:
        if (inputs := self.sample_inputs()) is None or (shown := self.session.shown) is None:
            return None
        return inputs, self._finding_notices(shown), self.session.remarks(shown.index)

    def _finding_notices(self, shown: Snapshot) -> list[Word]:
        return [
            Word(*finding.line(shown.index))
            for finding in self.findings(shown)
            if (finding.rule, finding.severity) not in _HAVE_OWN_NOTICE
        ]

    def _notices(self, shown: Snapshot, events: Events) -> list[Word]:
        from batchlens.views.event_summary import rounding_notes

        causes = rounding_notes(shown.reading, events) if shown.reading else []
        notices = [Word(f"! {text}", tone) for text, tone in causes]
        if len(late := np.flatnonzero(events.leaked)):
            text = f"✖ {counted(len(late), 'event')} after the cutoff, from #{late[0]} on"
            notices.append(Word(text, "error"))
        others = self._finding_notices(shown) + collator_notices(shown)
        notices += sorted(others, key=lambda word: (word.role != "error", word.role != "warning"))
        if not len(events):
            notices.append(Word("This sample has no events.", "warning"))
        return notices

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> PaneBody:
        if (details := self._details) is None:
            return PaneBody()
        events, self._colours = details.events, lane_colours(shown.axis.lanes if shown.axis else ())
        notices = self._notices(shown, events)
        if (hidden := len(notices) - max(height // 4, 1)) > 0:
            *notices, last = notices[:-hidden]
            text = clipped(last.text, max(width - 11, 1))
            notices.append(Word(f"{text} (+{hidden} more)", last.role))
        lines = [ScreenLine([(f" {notice.text}", notice.role)]) for notice in notices]
        height -= len(lines)
        is_wide = width >= _SIDE_BY_SIDE_FROM_CELLS
        self._table_y = len(lines) + 1
        self._table_rows = max(height - 1 if is_wide else (height - 1) // 2, 1)
        in_view = scrolled(self._top, self.navigator.position, self._table_rows, len(events))
        self._top = in_view.start
        lines += (self._side_by_side if is_wide else self._stacked)(details, in_view, width, height)
        facts = f" · {counted(sum(events.counts.values()), 'event')}"
        entity = reading.sample.get(reading.convention.roles.get(Role.ENTITY, ""))
        if entity is not None:
            facts += f" · {shortened(str(entity), 48)}"
        status = self.loading_status(shown)
        if not status and not math.isnan(events.cutoff):
            status = [(f"cutoff {format_time(events.cutoff, date=True)}", "muted")]
        subtitle = [*self.index_label(shown), (facts, "muted")]
        return PaneBody(lines, subtitle, status, extent_of(in_view, len(events)))

    def _stacked(
        self, details: EventDetails, in_view: range, width: int, height: int
    ) -> list[ScreenLine]:
        table = self._table(details, in_view, width)
        below = self._event_and_targets(details, width - 2, height - len(table), brief=True)
        return table + [ScreenLine([(" ", "text"), *row]) for row in below]

    def _side_by_side(
        self, details: EventDetails, in_view: range, width: int, height: int
    ) -> list[ScreenLine]:
        grid = _targets(details.reading)
        needed = max((sum(len(w.text) for w in row) for row in grid if len(row) > 2), default=0)
        side_width = clamp(needed, width * 3 // 8, width * 3 // 5)
        side = self._event_and_targets(details, side_width, height, brief=False)
        table, lines = self._table(details, in_view, width - side_width - 3), []
        for left, right in zip_longest(table, side):
            spans = fitted(left.spans if left else [], width - side_width - 3)
            row = [*spans, (" │ ", "border"), *(right or [])]
            lines.append(ScreenLine(row, left.overlay if left else None, range(len(spans))))
        return lines

    def _event_and_targets(
        self, details: EventDetails, width: int, height: int, brief: bool
    ) -> list[list[Span]]:
        """The targets give way to the event once the user is moving through the events."""
        event = _wrapped(self._event(details, brief), width)
        targets = _wrapped(_targets(details.reading), width)
        least = min(len(event), height if self.shows_cursor else _MIN_EVENT_ROWS)
        if (room := height - len(targets)) >= least:
            return self._cut(event, room, "more") + [[]] * (room - len(event)) + targets
        rows = event if self.shows_cursor else event[:1]
        return self._cut(rows + targets, height, "the targets" if targets else "more")

    def _cut(self, rows: list[list[Span]], height: int, rest: str) -> list[list[Span]]:
        if len(rows) <= height:
            return rows
        keys = "enter" if self.active else f"{self.keys['pane-2']} and enter"
        return (
            [*rows[: height - 1], [(f"⋯ press {keys} for {rest}", "muted")]] if height > 0 else []
        )

    def _table(self, details: EventDetails, in_view: range, width: int) -> list[ScreenLine]:
        events = details.events
        digits = len(str(len(events))) + 1
        names = min(max(map(cell_len, ["type", *events.names])), width // 4)
        gaps = 9 if width >= _GAP_COLUMN_FROM_CELLS else 0
        heading = f" {'#':>{digits}}  {'time':<12}{'gap':>{gaps}.{gaps}}  {'type':<{names}}  "
        self._with_keys = with_keys = width - len(heading) >= _PAYLOAD_KEYS_FROM_CELLS
        lines = [ScreenLine([(f"{heading}payload", "muted")])]
        for at in in_view:
            time, name, is_padding = float(events.times[at]), events.name_at(at), events.padding[at]
            gap = time - events.times[at - 1] if at else math.nan
            clock = "" if is_padding else format_time(time)
            spans = [
                (f"{at:>{digits}}  ", "muted"),
                (padded(clock, 12), "error" if events.late[at] else "text"),
                (f"{format_duration(gap):>{gaps}.{gaps}}  ", "error" if gap < 0 else "muted"),
                (padded(name, names) + "  ", "muted" if is_padding else self._colours[name]),
                ("" if is_padding else details.preview(at, with_keys), "muted"),
            ]
            lines.append(list_line(spans, at == self.navigator.position))
        return lines

    def _event(self, details: EventDetails, brief: bool = False) -> list[list[Word]]:
        """Paragraphs on the event under the cursor. In brief, each section is one."""
        events, at = details.events, self.navigator.position
        if not len(events):
            return []
        name, time = events.name_at(at), float(events.times[at])
        when = format_time(time, date=True)
        title = [Word(name, self._colours.get(name, "muted")), Word(f" #{at} · {when}", "muted")]
        if events.late[at]:
            delay = format_duration(time - events.cutoff)
            title.append(Word(f" · {delay} after the cutoff", "error"))
        sections = {
            "pointers": details.pointers.at(at),
            "features": details.features(at),
            "payload": details.payload(at, whole=not brief),
        }
        paragraphs = [title]
        for heading, entries in sections.items():
            items = [[Word(f" {key} ", "type"), Word(*note_span(note))] for key, note in entries]
            if items and brief:
                paragraphs.append([Word(heading, "heading"), *(w for item in items for w in item)])
            elif items:
                paragraphs += [[Word(heading, "heading")], *items]
        return paragraphs

    def action_step(self, lines: int) -> None:
        self.navigator.move_cursor(self.navigator.position + lines)

    def action_page(self, direction: int) -> None:
        self.action_step(direction * self._table_rows)

    def action_edge(self, direction: int) -> None:
        """The end is the last event, however much padding follows it."""
        details = self._details
        real = np.flatnonzero(~details.events.padding if details else [])
        self.navigator.move_cursor(int(real[-1 if direction > 0 else 0]) if len(real) else 0)

    def action_same_type(self, direction: int) -> None:
        if (details := self._details) is not None and len(events := details.events):
            at = self.navigator.position
            found = next_after(events.positions_of(events.name_at(at)), at, direction)
            self.navigator.move_cursor(at if found is None else found)

    def action_open(self) -> None:
        from batchlens.tui.panes.values import OutlinePane, ValuesScreen

        self.app.push_screen(ValuesScreen(OutlinePane("Event", [], self.copy_text().split("\n"))))

    def click_at(self, x: int, y: int, event: MouseDown) -> None:
        if 0 <= y - self._table_y < self._table_rows:
            self.navigator.move_cursor(self._top + y - self._table_y)

    def copy_text(self) -> str:
        if (details := self._details) is None or (shown := self.session.shown) is None:
            return ""
        paragraphs = _targets(details.reading) + self._event(details)
        paragraphs += [[notice] for notice in self._notices(shown, details.events)]
        return "\n".join("".join(word.text for word in words) for words in paragraphs)


def _targets(reading: Reading) -> list[list[Word]]:
    if not (rows := targets(reading)):
        return []
    columns = zip_longest(*(row for row in rows if len(row) > 1), fillvalue=Note(""))
    widths = [max(len(note.text) for note in column) + 1 for column in columns] or [0]
    heading = [Word("targets", "heading")]
    if target_mask(reading) is not None:
        heading.append(Word(" · (masked)", "muted"))
    cells = (zip(map(note_span, row), widths, strict=False) for row in rows)
    return [heading, *([Word(text.rjust(n), role) for (text, role), n in row] for row in cells)]


def _wrapped(paragraphs: list[list[Word]], width: int) -> list[list[Span]]:
    return [[word[:2] for word in line] for words in paragraphs for line in wrap(words, width)]
