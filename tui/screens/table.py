"""Dialogs that choose the list's columns, what to sort or group it by, and a group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual import events
from textual.app import App, ComposeResult
from textual.content import Content
from textual.widgets import Input, OptionList

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted, percent
from batchlens.core.rollouts.measures import GROUP_MEASURES, ROLLOUT_MEASURES
from batchlens.search import expression
from batchlens.tui.layout.lines import clipped, padded
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.state.matches import Groups, ListOrder
from batchlens.tui.state.session import Session
from batchlens.tui.state.table import Table
from batchlens.tui.widgets.key_bar import bind
from batchlens.views.cells import cell_text

_NAME_CELLS = 26
MAX_LISTED_GROUPS = 500
_BAR_CELLS = 20
_MEANINGS = {
    "length": "tokens, without padding",
    "trained": "the trained share",
    "trained_tokens": "the count of trained tokens",
    "padding": "the count of padding tokens",
}


def _row(table: Table, name: str, mark: str = " ") -> Content:
    meanings = _MEANINGS | ROLLOUT_MEASURES | GROUP_MEASURES if table.has_rollouts else _MEANINGS
    about = meanings.get(name) or cell_text(table.example(name))
    return Content(f" {mark} {padded(name, _NAME_CELLS)} ") + Content.styled(
        clipped(about, 38), "dim"
    )


class _Purpose(NamedTuple):
    title: str
    note: str
    act: Callable[[Table, str], None]


_SORT = _Purpose("Sort by", "The same column again reverses the order.", Table.sort_by)
_GROUP = _Purpose("Group by", "The same column again ends the grouping.", Table.group_by)


def ask_for_order(app: App[None], session: Session, shown: Sequence[str], group: bool) -> None:
    table, order = session.table, session.table.order or ListOrder()
    current, purpose = (order.group, _GROUP) if group else (order.sort, _SORT)
    available = table.available()
    names = [name for name in shown if name in available] + available
    if group:  # Fields make better groups than measures do.
        names.sort(key=lambda name: name in _MEANINGS or isinstance(table.example(name), float))
    names = list(dict.fromkeys([*filter(None, [current]), *names]))
    ColumnDialog(table, names, purpose).ask(app, lambda name: purpose.act(table, name))


class ColumnDialog(Dialog[str]):
    BINDINGS = [*bind("<down>", "highlight(1)"), *bind("<up>", "highlight(-1)")]

    def __init__(self, table: Table, names: Sequence[str], purpose: _Purpose) -> None:
        super().__init__()
        self._table, self._names, self._purpose = table, names, purpose
        self._listed = list(names)
        self._filter = Input(placeholder="Filter, or type an expression such as length - padding")
        self._options = OptionList(*(_row(table, name) for name in names))
        self._options.can_focus = False

    def compose(self) -> ComposeResult:
        with self.box(self._purpose.title, "↑↓ choose · enter use · esc cancel"):
            yield self._filter
            yield self._options
            yield self.note(self._purpose.note)

    def on_input_changed(self) -> None:
        typed = self._filter.value.strip()
        self._listed = [name for name in self._names if typed.lower() in name.lower()]
        self._listed.sort(key=lambda name: name != typed)
        if typed and typed not in self._listed:
            self._listed.append(typed)
        self._options.clear_options().add_options([_row(self._table, n) for n in self._listed])
        self._options.highlighted = 0 if self._listed else None

    def on_input_submitted(self) -> None:
        if self._listed:
            self._choose(self._listed[self._options.highlighted or 0])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._choose(self._listed[event.option_index])

    def _choose(self, name: str) -> None:
        try:
            if name not in self._names:
                expression.parse(name)
        except BatchlensError as error:
            self.set_note(error.cause, is_problem=True)
        else:
            self.dismiss(name)


class ColumnsDialog(Dialog[None]):
    """The list behind it changes with each choice."""

    BINDINGS = [
        *bind("down", "highlight(1)"),
        *bind("up", "highlight(-1)"),
        *bind("select", "switch"),
        *bind("sort", "arrange(False)"),
        *bind("group", "arrange(True)"),
        *bind("zoom-reset", "reset"),
        *bind("columns quit", "dismiss"),
    ]

    def __init__(self, session: Session, shown: Sequence[str]) -> None:
        super().__init__()
        self._session, self._table = session, session.table
        self._chosen = list(shown if self._table.chosen is None else self._table.chosen)
        self._names = list(dict.fromkeys([*self._chosen, *self._table.available()]))
        self._options = OptionList(*map(self._row, self._names))

    def _row(self, name: str) -> Content:
        return _row(self._table, name, "✓" if name in self._chosen else " ")

    def compose(self) -> ComposeResult:
        keys = self._session.keys
        with self.box("Columns", f"{keys['select']} show or hide · enter done"):
            yield self._options
            yield self.note(
                f"{keys['sort']} sorts by this column, {keys['group']} groups by it, and "
                f"{keys['zoom-reset']} resets the columns."
            )

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.prevent_default().stop()
            self.dismiss()

    def on_option_list_option_selected(self) -> None:
        self.action_switch()

    def action_switch(self) -> None:
        if (row := self._options.highlighted) is None:
            return
        if (name := self._names[row]) in self._chosen:
            self._chosen.remove(name)
        else:
            self._chosen.append(name)
        self._options.replace_option_prompt_at_index(row, self._row(name))
        self._table.chosen = tuple(self._chosen)
        self._session.worker.wake()

    def action_arrange(self, group: bool) -> None:
        if (row := self._options.highlighted) is not None:
            self.dismiss()
            (_GROUP if group else _SORT).act(self._table, self._names[row])

    def action_reset(self) -> None:
        self._table.chosen = None
        self._session.worker.wake()
        self.dismiss()


class GroupsDialog(Dialog[int]):
    """Each group with its size. The answer is the number of one."""

    LISTED = "largest"
    BINDINGS = [*bind("down", "highlight(1)"), *bind("up", "highlight(-1)")]

    def __init__(self, title: str, groups: Groups, name_of: Callable[[int], str]) -> None:
        super().__init__()
        self._title, self.groups, self.name_of = title, groups, name_of

    def compose(self) -> ComposeResult:
        count = len(self.groups.starts)
        note = counted(count, "group")
        if count > MAX_LISTED_GROUPS:
            note += f". These are the {self.LISTED} {MAX_LISTED_GROUPS}"
        with self.box(self._title, "↑↓ choose · enter go · esc cancel"):
            yield OptionList(*map(self.row, range(min(count, MAX_LISTED_GROUPS))))
            yield self.note(f"{note}.")

    def row(self, group: int) -> Content:
        size, largest = len(self.groups.rows_of(group)), len(self.groups.rows_of(0))
        bar = "━" * max(round(_BAR_CELLS * size / largest), 1)
        share = percent(size / self.groups.rows)
        return Content(f" {padded(self.name_of(group), 30)} {size:>11,} {share:>4} {bar}")

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option_index)
