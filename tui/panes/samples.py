"""The list of samples. Only the rows in view are ever read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

from textual import events

from batchlens.core.indices import format_indices
from batchlens.core.printable import percent
from batchlens.tui.layout import list_columns
from batchlens.tui.layout.lines import ScreenLine, Span, clipped, fitted
from batchlens.tui.layout.list_columns import Column, Rows
from batchlens.tui.layout.scrolling import clamp, extent_of, scrolled
from batchlens.tui.state.matches import Groups, ListOrder
from batchlens.tui.state.reader import END
from batchlens.tui.state.session import Session
from batchlens.tui.state.table import LOSS
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import Pane, PaneBody, message
from batchlens.views.cells import cell_text
from batchlens.views.previews import distinctive, where_they_part

_PREFETCHED_ROWS = 2
_MIN_PREVIEW_CELLS = 11


class SamplesPane(Pane):
    TITLE = "Samples"
    BINDINGS = [
        *bind("<right> right", "across(1)", "Scroll the columns"),
        *bind("<left> left", "across(-1)", "Scroll the columns"),
        *bind("<enter>", "screen.groups", "List the groups, if it is grouped"),
    ]

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session, self.navigator = session, session.navigator
        self.shown_columns: Sequence[str] = ()
        self._top = self._left = 0
        self._too_wide: object = None
        """The chosen columns, once they have not fitted."""
        self._needs_room = False
        """Whether a preview has ever been too short to tell its row by."""
        self._column_edges: list[tuple[int, str]] = []
        """Where each column ends, and its name."""
        self._rows: Sequence[int | None] = ()
        """For each line in view, its row of the list. None for the heading of a group."""
        self._scrolled_to: object = None
        self._indices: Sequence[int] = ()
        """Of the samples in view."""

    @property
    def _count(self) -> int:
        matches = self.navigator.matches
        return self.session.reader.count if matches is None else len(matches.items)

    @property
    def _groups(self) -> Groups | None:
        return self.navigator.matches.groups if self.navigator.matches else None

    def body(self, width: int, height: int) -> PaneBody:
        session, navigator, matches = self.session, self.navigator, self.navigator.matches
        if (dataset := session.dataset) is None:
            return message("Nothing is open." if session.failure else "Opening…", "muted", width)
        if not session.reader.count:
            hint = f"{self.keys['split']} goes to the next one."
            return message("This split is empty.", "warning", width, hint)
        count, height = self._count, max(height - 1, 1)
        current = matches.rows.get(navigator.index, self._top) if matches else navigator.index
        if (groups := self._groups) is not None:
            current, count = groups.line_of(current), count + len(groups.starts)
        # The wheel may leave the cursor behind, until the cursor moves again.
        if self._scrolled_to != (cursor := (current, dataset.split_name, height, matches)):
            if groups is not None:  # The top line is always a heading.
                self._top = min(self._top, current - 1)
            self._top, self._scrolled_to = scrolled(self._top, current, height, count).start, cursor
        self._top = clamp(self._top, 0, count - height)
        self._rows = self._indices = in_view = range(self._top, min(self._top + height, count))
        if groups is not None:
            self._rows = [None, *(groups.at_line(line)[1] for line in in_view[1:])]
        near: Sequence[int] = ()
        if matches is not None:
            self._indices = [
                matches.items[row].place.index for row in self._rows if row is not None
            ]
        elif dataset.split.is_stored:  # The user's code and a server are asked only what is viewed.
            after, before = range(in_view.stop, count), range(in_view.start)
            near = (*after[:_PREFETCHED_ROWS], *before[-_PREFETCHED_ROWS:])
        session.cache.load_rows([*self._indices, *self._first_rollouts().values()], near)
        subtitle = [(matches.title, "accent")] if matches else []
        lines = self._lines_in_view(width)
        return PaneBody(lines, subtitle, self._status(), extent_of(in_view, count))

    def _lines_in_view(self, width: int) -> list[ScreenLine]:
        session, navigator = self.session, self.navigator
        signs = {}
        if session.triage is not None:
            session.triage.samples.check_rows(self._indices)
            signs = session.triage.samples.row_signs(self._indices, session.shown)
        rows = {i: row for i in self._indices if (row := session.table.row(i)) is not None}
        digits = len(str(max(self._indices, default=0)))
        digits = max(digits, min(len(str(session.reader.count - 1)), 4))
        columns = self._columns(rows, width, width - digits - 3)
        edge, self._column_edges = digits + 3, [(digits + 3, "")]
        self._column_edges += [(edge := edge + each.width, each.name) for each in columns]
        self._widen(width - edge, has_previews=any(row.preview for row in rows.values()))
        # A field's value would run into a preview that starts with a number.
        gap = (
            " "
            if columns and any(columns[-1].name in r.plain_fields for r in rows.values())
            else ""
        )
        previews = self._previews(rows, width - edge - len(gap))
        headings = self._prompt_headings(width) if session.table.is_by_prompt else {}
        heading = f"{'‹' if self._left else ' '} {'#':>{digits}} "
        lines = [ScreenLine([(heading + "".join(each.heading for each in columns), "muted")])]
        batch, pinned = navigator.selection or navigator.batch, session.table.pinned_index
        indices = iter(self._indices)
        for line, place in enumerate(self._rows, self._top):
            if place is None:
                lines.append(headings.get(line) or self._group_heading(line, width))
                continue
            index = next(indices)
            current, mark = index == navigator.index, ("•" if index in batch else " ", "accent")
            spans = [("✓", "key") if index in navigator.selection else mark]
            spans += [("▸" if current else " ", "key"), (f"{index:>{digits}}", "text")]
            spans.append(("◆", "warning") if index == pinned else (" ", "text"))
            for each in columns:
                spans += each.cells.get(index) or [(" " * each.width, "text")]
            if (row := rows.get(index)) is not None:
                spans.append((gap, "text"))
                sign = ("✖", "error") if row.broken else signs.get(index)
                # The heading of a flat group says what that note would.
                if sign and not (headings and sign[0] == "i" and row.cells.get("group_flat")):
                    spans.append((f"{sign[0]} ", sign[1]))
                spans.append((previews[index][: 2 * width], "text"))
            lines.append(ScreenLine(spans, "row" if current else None))
        return lines

    def _previews(self, rows: Rows, room: int) -> dict[int, str]:
        texts = {index: (row.opening or row.preview, row.ending) for index, row in rows.items()}
        if not self.session.table.has_rollouts:
            return dict(zip(texts, distinctive(list(texts.values()), room), strict=True))
        previews: dict[int, str] = {}
        for _, run in groupby(rows, lambda index: rows[index].prompt):
            answers = {index: texts[index] for index in run}
            previews.update(
                zip(answers, where_they_part(list(answers.values()), room), strict=True)
            )
        return previews

    def _widen(self, preview_cells: int, has_previews: bool) -> None:
        """It stays wide, or scrolling would move the other panes back and forth."""
        table = self.session.table
        choice = table.chosen, table.order and table.order.sort
        if preview_cells < -1 and any(choice):
            self._too_wide = choice
        is_plain = table.chosen is None and self.navigator.matches is None
        if has_previews and is_plain and not self.has_class("narrow"):
            self._needs_room |= preview_cells < _MIN_PREVIEW_CELLS
        is_wide = self._too_wide == choice or table.has_rollouts
        for name, is_set in (("wide", is_wide), ("roomy", self._needs_room)):
            if is_set != self.has_class(name):
                self.call_later(self.set_class, is_set, name)

    def _columns(self, rows: Rows, width: int, room: int) -> list[Column]:
        table, matches = self.session.table, self.navigator.matches
        order = table.order or ListOrder()
        suggested = table.suggested(list(rows.values()), len(rows) == len(self._indices))
        score_heading, scores = self._scores()
        defaults, make_column = list_columns.default_names, list_columns.column
        if table.has_rollouts:
            from batchlens.tui.layout import rollout_list

            defaults, make_column = rollout_list.default_names, rollout_list.column
            suggested = list(dict.fromkeys([*rollout_list.further_names(rows), *suggested]))
        names = list(defaults(rows) if table.chosen is None else table.chosen)
        if score_heading and (table.chosen is None or (matches and matches.score_heading)):
            names.insert(0, score_heading)
        if order.sort is not None and order.sort not in names:
            names.insert(0, order.sort)
        names = [name for name in dict.fromkeys(names) if name != "index"]
        more = [n for n in suggested if n not in (*names, order.group) and table.chosen is None]
        self._left = left = clamp(self._left, 0, len(names) + len(more) - 1)
        names, more = names[left:], more[max(left - len(names), 0) :]
        if not names:
            names, more = more[:1], more[1:]
        is_crowded = len(names) > 3 or bool(more and width < 60)
        columns = []
        for name in names:
            mark = ("↓" if order.descending else "↑") if name == order.sort else ""
            is_cell = any(name in row.cells for row in rows.values())
            if name == score_heading or (name == LOSS and not is_cell):
                columns.append(list_columns.score_column(name, name + mark, scores, rows))
            elif mark and not is_cell and matches is not None and matches.numbers is not None:
                numbers = {i: float(matches.numbers[matches.rows[i]]) for i in rows}
                cells = {i: (cell_text(n), "type") for i, n in numbers.items() if n == n}
                columns.append(list_columns.score_column(name, f"value{mark}", cells, rows))
            else:
                columns.append(make_column(name, rows, width, mark, is_crowded))
        room -= sum(each.width for each in columns)
        further = (make_column(name, rows, width) for name in more)
        columns += list_columns.those_that_fit(further, rows, room)
        self.shown_columns = [each.name for each in columns]
        return [*map(list_columns.widened, columns[:-1]), *columns[-1:]]

    def group_name(self, group: int) -> str:
        """A class has the name that its rows show."""
        groups, order, dataset = self._groups, self.session.table.order, self.session.dataset
        assert groups is not None and order is not None and dataset is not None
        value, rows = groups.values[group], self.session.cache.rows.values()
        if value is None:
            return "not grouped" if self.session.table.is_by_prompt else "no value"
        if order.group == next((row.label_column for row in rows), None):
            return dataset.convention.class_name(value)
        if dataset.convention.classes_of(order.group or ""):
            return dataset.convention.class_name(value, order.group)
        return cell_text(value) or "empty"

    def _group_heading(self, line: int, width: int) -> ScreenLine:
        groups = self._groups
        assert groups is not None
        group = groups.at_line(line)[0]
        size = len(groups.rows_of(group))
        facts = f" · {size:,} · {percent(size / groups.rows)} "
        name = clipped(self.group_name(group), max(width - len(facts) - 2, 8))
        spans = [("─ ", "border"), (name, "heading"), (facts, "muted")]
        return ScreenLine(fitted(spans, width, ("─", "border")))

    def _first_rollouts(self) -> dict[int, int]:
        """By the line of its heading, the first rollout of each prompt that is in view."""
        if (groups := self._groups) is None or not self.session.table.is_by_prompt:
            return {}
        lines = (line for line, row in enumerate(self._rows, self._top) if row is None)
        firsts = {line: groups.values[groups.at_line(line)[0]] for line in lines}
        return {line: first for line, first in firsts.items() if first is not None}

    def _prompt_headings(self, width: int) -> dict[int, ScreenLine]:
        """By line."""
        from batchlens.tui.layout.rollout_list import group_headings

        groups, table = self._groups, self.session.table
        assert groups is not None
        rows = {line: table.row(first) for line, first in self._first_rollouts().items()}
        listed = {
            line: (row, len(groups.rows_of(groups.at_line(line)[0])))
            for line, row in rows.items()
            if row is not None
        }
        return dict(zip(listed, group_headings(list(listed.values()), width), strict=True))

    def _scores(self) -> tuple[str, Mapping[int, Span]]:
        """The heading of the column of scores, and its cells by index."""
        matches, scoring = self.navigator.matches, self.session.scoring
        if matches is not None and matches.score_heading:
            return matches.score_heading, matches.scores
        if scoring is None or not scoring.has_losses:
            return "", {}
        losses = zip(self._indices, map(scoring.loss_of, self._indices), strict=True)
        return "loss", {i: (f"{loss:.2f}", "type") for i, loss in losses if loss is not None}

    def _status(self) -> list[Span]:
        navigator = self.navigator
        if (failure := navigator.counter.failure) is not None:
            return [(f"✖ {self.keys['reload']} resumes counting. {failure.cause}", "error")]
        if (move := navigator.pending_move) is not None:
            target = "the end" if move.target == END else f"#{move.target}"
            return [(f"counting up to {target}…", "warning")]
        if status := self.session.table.status:
            return [(f"{status} ", "warning"), (f"{self.keys['cancel']} cancels", "muted")]
        if navigator.selection:
            return [(f"✓ {len(navigator.selection):,} selected", "accent")]
        if (matches := navigator.matches) is not None:
            row, count = matches.rows.get(navigator.index), len(matches.items)
            place = f"{count:,} found" if row is None else f"{row + 1:,}/{count:,}"
            note = matches.status or matches.order_label or "esc shows all"
            if matches.order is not None and not matches.status:
                note = "enter lists groups" if matches.groups else "esc unsorts"
            return [(f"{place} ", "accent"), (note, "warning" if matches.status else "muted")]
        return [("• ", "accent"), (f"batch {format_indices(navigator.batch)}", "muted")]

    def action_step(self, lines: int) -> None:
        self.navigator.step(lines)

    def action_edge(self, direction: int) -> None:
        if self.navigator.matches is not None:
            self.navigator.move_to_match(END if direction > 0 else 0)
        else:
            self.navigator.go_to(END if direction > 0 else 0, or_nearest=True)

    def wheel(self, lines: int) -> None:
        self._top += lines

    def click_scroll_bar(self, fraction: float) -> None:
        self._move_to_row(round(fraction * (self._count - 1)))

    def click_at(self, x: int, y: int, event: events.MouseDown) -> None:
        if y == 0 and (name := next((n for end, n in self._column_edges if x < end), None)):
            self.session.table.sort_by(name)
        elif 0 < y <= len(self._rows) and (row := self._rows[y - 1]) is not None:
            self._move_to_row(row)
            if x < 2 or event.ctrl:
                matches = self.navigator.matches
                self.navigator.toggle_selected(matches.items[row].place.index if matches else row)

    def action_across(self, columns: int) -> None:
        self._left += columns
        self.redraw()

    def _move_to_row(self, row: int) -> None:
        if self.navigator.matches is not None:
            self.navigator.move_to_match(row)
        else:
            self.navigator.move_to(row)
