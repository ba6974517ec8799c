"""A table of the sample's events, beside the one under the cursor and the targets."""

from __future__ import annotations

import math
from itertools import zip_longest

import numpy as np
from rich.cells import cell_len
from textual import events as ui
from textual.binding import Binding

from batchlens.core.conventions.convention import Role
from batchlens.core.events import Events
from batchlens.core.printable import counted, shortened
from batchlens.core.reading.sample import Reading
from batchlens.core.times import clock, duration
from batchlens.tui.layout.lanes import colour_of
from batchlens.tui.layout.wrap import Word, wrap
from batchlens.tui.panes.sample_pane import MainPane, change_words
from batchlens.tui.state.session import Session
from batchlens.tui.state.snapshot import Snapshot
from batchlens.tui.widgets.canvas import Line, Span, fitted, padded
from batchlens.tui.widgets.pane import Body, scrolled
from batchlens.views.axis import next_after
from batchlens.views.event_detail import EventDetails
from batchlens.views.event_targets import targets
from batchlens.views.tensor_stats import Note

_SIDE_BY_SIDE_FROM = 88
_GAP_FROM = 70
_KEYS_FROM = 24


def _word(note: Note) -> Word:
    return Word(note.text, "share" if note.tone == "trained" else note.tone)


def _brief(payload: list[tuple[str, str]], keys: bool) -> str:
    """In a narrow column the first key would leave no room for any value."""
    if keys:
        return " ".join(f"{key}={shortened(text, 24)}" for key, text in payload[:8])
    return " ".join(shortened(text, 8) for _, text in payload[:8])


class EventsPane(MainPane):
    BINDINGS = [
        Binding("enter", "whole", "The event and the targets in full", tooltip="Event"),
        Binding("full_stop", "alike(1)", "Next event of this type", tooltip="Next of type"),
        Binding("comma", "alike(-1)", "Previous event of this type", show=False),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(session, id, number)
        self._held: EventDetails | None = None
        self._top = self._first_row = self._table_rows = 0

    @property
    def _details(self) -> EventDetails | None:
        reading = self.session.reading
        if reading is None or reading.events is None:
            return None
        if self._held is None or self._held.reading is not reading:
            self._held = EventDetails(reading, reading.events)
        return self._held

    def basis(self) -> object:
        if (place := self._place()) is None or (shown := self.session.shown) is None:
            return None
        return place, self.finding_words(shown), self.session.remarks(shown.index)

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        if (details := self._details) is None:
            return Body()
        events, position = details.events, self.session.position
        notices = [_late_notice(events)] if events.late.any() else []
        told = ("✖ future-event", "✖ empty-data")  # This pane has its own words for them.
        notices += change_words(shown)
        notices += [word for word in self.finding_words(shown) if not word.text.startswith(told)]
        notices += [] if len(events) else [Word("This sample has no events.", "warning")]
        lines = [Line([(f" {n.text}", n.role)]) for n in notices[: max(height // 4, 1)]]
        height -= len(lines)
        beside = width >= _SIDE_BY_SIDE_FROM
        side_width = width * 2 // 5 if beside else width - 2
        about = _wrapped(self._about(details, brief=not beside), side_width)
        goals = _wrapped(_targets(reading), side_width)
        self._first_row = len(lines) + 1
        self._table_rows = rows = max(height - 1 if beside else (height - 1) // 2, 1)
        self._top = max(min(scrolled(self._top, position, rows), len(events) - rows), 0)
        table = self._table(details, width - side_width - 3 if beside else width)
        if beside:
            # The targets give way to the event once somebody is looking at events.
            in_use = self.active or position > 0
            room = max(height - len(goals), min(len(about), height) if in_use else height // 2)
            side = _cut(about, room) + [[]] * (room - len(about)) + goals
            for left, right in zip_longest(table, _cut(side, height), fillvalue=list[Span]()):
                cells = fitted(left, width - side_width - 3)
                current = bool(left) and len(lines) - self._first_row + self._top == position
                lines.append(
                    Line(
                        [*cells, (" │ ", "border"), *right],
                        "row" if current else None,
                        range(len(cells)),
                    )
                )
        else:
            lines += [
                Line(row, "row" if n == position else None)
                for n, row in enumerate(table, self._top - 1)
            ]
            lines += [
                Line([(" ", "text"), *row]) for row in _cut(about + goals, height - len(table))
            ]
        total, entity = (
            max(len(events), 1),
            reading.sample.get(reading.convention.roles.get(Role.ENTITY, "")),
        )
        facts = [
            counted(sum(events.counts.values()), "event"),
            *[shortened(str(entity), 48)] * (entity is not None),
        ]
        cutoff = (
            []
            if math.isnan(events.cutoff)
            else [(f"cutoff {clock(events.cutoff, date=True)}", "muted")]
        )
        return Body(
            lines,
            [*self.heading(shown), (" · " + " · ".join(facts), "muted")],
            self.waiting(shown) or cutoff,
            (self._top / total, (self._top + rows) / total),
        )

    def _table(self, details: EventDetails, width: int) -> list[list[Span]]:
        events = details.events
        digits = len(str(len(events)))
        names = min(max(map(cell_len, ["type", *events.names])), width // 4)
        gap = 9 if width >= _GAP_FROM else 0
        heading = f" {'#':>{digits + 1}}  {'time':<12}{'gap':>{gap}.{gap}}"
        heading += f"  {'type':<{names}}  "
        room = width - len(heading)
        rows = [[(f"{heading}payload", "muted")]]
        for at in range(self._top, min(self._top + self._table_rows, len(events))):
            time, name = float(events.times[at]), events.name_at(at)
            since = duration(time - events.times[at - 1]) if at else ""
            payload = details.payload(at) or [(k, n.text) for k, n in details.pointers(at)]
            rows.append(
                [
                    ("▸" if at == self.session.position else " ", "key"),
                    (f"{at:>{digits + 1}}  ", "muted"),
                    (
                        padded("" if events.padding[at] else clock(time), 12),
                        "error" if events.late[at] else "text",
                    ),
                    (f"{since:>{gap}.{gap}}  ", "error" if since.startswith("-") else "muted"),
                    (
                        padded(name, names) + "  ",
                        "muted" if events.padding[at] else colour_of(name),
                    ),
                    (_brief(payload, keys=room >= _KEYS_FROM), "muted"),
                ]
            )
        return rows

    def _about(self, details: EventDetails, brief: bool = False) -> list[list[Word]]:
        """Paragraphs on the event under the cursor. In brief, each section is one."""
        events, at = details.events, self.session.position
        if not len(events):
            return []
        name, time = events.name_at(at), float(events.times[at])
        title = [Word(name, colour_of(name)), Word(f" #{at} · {clock(time, date=True)}", "muted")]
        if events.late[at]:
            title.append(Word(f" · {duration(time - events.cutoff)} after the cutoff", "error"))
        sections = {
            "pointers": details.pointers(at),
            "features": details.features(at),
            "payload": [(key, Note(text)) for key, text in details.payload(at, whole=not brief)],
        }
        paragraphs = [title]
        for heading, entries in sections.items():
            items = [[Word(f" {key} ", "type"), _word(note)] for key, note in entries]
            if items and brief:
                paragraphs.append([Word(heading, "heading"), *(w for item in items for w in item)])
            elif items:
                paragraphs += [[Word(heading, "heading")], *items]
        return paragraphs

    def action_step(self, lines: int) -> None:
        self.session.move_cursor(self.session.position + lines)

    def action_page(self, direction: int) -> None:
        self.action_step(direction * self._table_rows)

    def action_edge(self, direction: int) -> None:
        """The end is the last event, however much padding follows it."""
        details = self._details
        real = np.flatnonzero(~details.events.padding if details else [])
        self.session.move_cursor(int(real[-1 if direction > 0 else 0]) if len(real) else 0)

    def action_alike(self, direction: int) -> None:
        if (details := self._details) is not None and len(events := details.events):
            at = self.session.position
            found = next_after(events.positions_of(events.name_at(at)), at, direction)
            self.session.move_cursor(at if found is None else found)

    def action_whole(self) -> None:
        from batchlens.tui.screens.values import OutlinePane, ValuesScreen

        self.app.push_screen(ValuesScreen(OutlinePane("Event", [], self.copy_text().split("\n"))))

    def jump(self, share: float) -> None:
        self.session.move_cursor(
            round(share * self.session.reading.length) if self.session.reading else 0
        )

    def press(self, x: int, y: int, event: ui.MouseDown) -> None:
        if 0 <= y - self._first_row < self._table_rows:
            self.session.move_cursor(self._top + y - self._first_row)

    def copy_text(self) -> str:
        if (details := self._details) is None or (shown := self.session.shown) is None:
            return ""
        paragraphs = [
            *self._about(details),
            *_targets(details.reading),
            *([w] for w in change_words(shown)),
        ]
        return "\n".join("".join(word.text for word in words) for words in paragraphs)


def _late_notice(events: Events) -> Word:
    late = np.flatnonzero(events.late)
    return Word(f"✖ {counted(len(late), 'event')} after the cutoff, from #{late[0]} on", "error")


def _targets(reading: Reading) -> list[list[Word]]:
    if not (rows := targets(reading)):
        return []
    width = (
        max(len(note.text) for row in rows for note in row) + 1
        if len(rows[0]) + len(rows) > 2
        else 0
    )
    masked = any(note.text.startswith("(") for row in rows for note in row)
    heading = [Word("targets", "heading"), Word(" · masked ones in brackets" * masked, "muted")]
    return [
        heading,
        *([_word(note._replace(text=note.text.rjust(width))) for note in row] for row in rows),
    ]


def _wrapped(paragraphs: list[list[Word]], width: int) -> list[list[Span]]:
    return [[word[:2] for word in line] for words in paragraphs for line in wrap(words, width)]


def _cut(rows: list[list[Span]], height: int) -> list[list[Span]]:
    if len(rows) <= height:
        return rows
    return [*rows[: max(height - 1, 0)], [("⋯ enter in this pane shows all", "muted")]][
        : max(height, 0)
    ]
