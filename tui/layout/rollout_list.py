"""The list's columns and group headings for rollouts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from batchlens.core.endings import ABORTED, LENGTH
from batchlens.core.rollouts import measures
from batchlens.core.rollouts.measures import ADVANTAGE, COMPLETION_LENGTH, ENDED, PART, REWARD
from batchlens.tui.layout import list_columns
from batchlens.tui.layout.lines import ScreenLine, Span, clipped, fitted, width_of
from batchlens.tui.layout.list_columns import Column, Rows, score_column
from batchlens.views.cells import cell_text
from batchlens.views.previews import where_they_part
from batchlens.views.summary import ListEntry

_NARROW = 50
_MIN_CELLS = 3
_HEADINGS = {
    ADVANTAGE: "adv",
    measures.LOGPROB_GAP: "gap",
    measures.GROUP_MEAN: "mean",
    measures.GROUP_SPREAD: "spread",
}
_ENDING_MARKS: Mapping[Any, Span] = {LENGTH: ("✂", "warning"), ABORTED: ("⊘", "error")}


def number_text(value: float, sign: str = "") -> str:
    """With two decimals, where those tell it from zero and take little room."""
    if value == 0:
        return "0.00"
    return f"{value:{sign}.2f}" if 0.005 <= abs(value) < 1000 else f"{value:{sign}.2g}"


def _known(rows: Rows, names: Iterable[str]) -> list[str]:
    return [name for name in names if any(name in row.cells for row in rows.values())]


def default_names(rows: Rows) -> list[str]:
    return _known(rows, (REWARD, ADVANTAGE, COMPLETION_LENGTH))


def further_names(rows: Rows) -> list[str]:
    """Those to show if there is room. A part that is the whole reward says nothing new."""
    cells = [row.cells for row in rows.values()]
    parts = list(dict.fromkeys(name for each in cells for name in each if name.startswith(PART)))
    if len(parts) == 1 and all(each.get(parts[0]) == each.get(REWARD) for each in cells):
        parts = []
    return _known(rows, (*parts, ENDED, measures.LOGPROB_GAP))


def column(name: str, rows: Rows, width: int, mark: str = "", brief: bool = False) -> Column:
    """As `list_columns.column`, which makes those that are no measure of a rollout."""
    values = {index: row.cells[name] for index, row in rows.items() if name in row.cells}
    if name == COMPLETION_LENGTH:
        return _lengths(values, rows, mark)
    is_score = name in (REWARD, *_HEADINGS) or name.startswith(PART)
    if not is_score or not all(isinstance(value, int | float) for value in values.values()):
        return list_columns.column(name, rows, width, mark, brief)
    heading = "rew" if name == REWARD and width < _NARROW else _HEADINGS.get(name, name)
    cells = {index: _score(name, value) for index, value in values.items()}
    heading = clipped(heading.removeprefix(PART), max(width // 9, 6))
    return score_column(name, heading + mark, cells, rows, _MIN_CELLS)


def _score(name: str, value: float) -> Span:
    if name != ADVANTAGE:
        return number_text(value), "text" if name == REWARD else "type"
    return number_text(value, "+"), "share" if value > 0 else "warning" if value else "muted"


def _lengths(values: Mapping[int, Any], rows: Rows, mark: str) -> Column:
    """A mark after the length says how it ended, where the column for that has no room."""
    is_text = any(row.is_text for row in rows.values())
    heading = ("chars" if is_text else "len") + mark
    size = max(len(heading), *(len(cell_text(value)) for value in values.values()), _MIN_CELLS)
    marks = {index: _ENDING_MARKS.get(rows[index].cells.get(ENDED)) for index in values}
    cells = {
        index: [
            (f"{cell_text(value):>{size}}", "muted"),
            marks[index] or (" ", "text"),
            (" ", "text"),
        ]
        for index, value in values.items()
    }
    return Column(COMPLETION_LENGTH, f"{heading:>{size}}  ", size + 2, cells)


def group_facts(group: Mapping[str, Any], listed: int, width: int) -> list[Span]:
    """`group`: its measures. `listed`: how many of its rollouts the list has."""
    size, mean = group.get(measures.GROUP_SIZE, listed), group.get(measures.GROUP_MEAN)
    is_narrow, is_flat = width < _NARROW, group.get(measures.GROUP_FLAT)
    facts: list[Span] = []
    if listed != size or not is_narrow or (mean is None and not is_flat):
        facts.append((f"×{size:,} " if listed == size else f"{listed:,} of {size:,} ", "muted"))
    if mean is not None:
        facts += [("" if is_narrow else "reward ", "muted"), (f"{number_text(mean)} ", "type")]
        spread = group.get(measures.GROUP_SPREAD)
        if spread is not None and not (is_flat and is_narrow):
            facts.append((f"± {number_text(spread)} ", "type"))
    if is_flat:
        facts.append(("∅ flat " if is_narrow else "∅ teaches nothing ", "warning"))
    return facts


def group_headings(groups: Sequence[tuple[ListEntry, int]], width: int) -> list[ScreenLine]:
    """Each group is given by one of its rollouts, and the count of those that are listed."""
    facts = [group_facts(row.cells, listed, width) for row, listed in groups]
    room = width - max(map(width_of, facts), default=0) - 3
    prompts = where_they_part([(row.prompt or "no prompt", "") for row, _ in groups], room)
    return [ScreenLine(_heading(*each, width)) for each in zip(prompts, facts, strict=True)]


def _heading(prompt: str, facts: Sequence[Span], width: int) -> list[Span]:
    """The facts stand at the right, so that those of all groups can be read down the list."""
    room = max(width - width_of(facts) - 1, 8)
    name = [("─ ", "border"), (clipped(prompt, room - 2), "heading")]
    if width_of(name) < room:
        name.append((" ", "border"))
    return [*fitted(name, room, ("─", "border")), (" ", "border"), *facts]
