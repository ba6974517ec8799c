"""The columns of the list, fitted to the rows in view."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.cells import cell_len

from batchlens.core.printable import percent, visible
from batchlens.tui.layout.lines import Span, clipped_left, padded
from batchlens.views.cells import cell_texts
from batchlens.views.summary import PROFILE_CELLS, ListEntry

Rows = Mapping[int, ListEntry]

_PROFILE_FROM_CELLS = 44
_PREVIEW_CELLS = 22
_SCORE_CELLS = 6
_SHORT_HEADINGS = {"length": "len", "trained_tokens": "tokens", "padding": "pad"}
_left = lru_cache(512)(padded)  # The list is drawn again at each key.


class Column(NamedTuple):
    name: str
    heading: str
    width: int
    """With the spaces around it."""
    cells: Mapping[int, Sequence[Span]]
    """By index."""


def default_names(rows: Rows) -> list[str]:
    """A measure that is empty for every row in view gives its room to the preview."""
    entries = rows.values()
    label = next((row.label_column for row in entries if row.label_column), None)
    is_shown = {
        "length": any(row.length is not None for row in entries),
        "target_length": any(row.target_length is not None for row in entries),
        "word_errors": any(row.errors is not None for row in entries),
        "trained": label is None and any(map(_tells_share, entries)),
    }
    return [*(name for name, shown in is_shown.items() if shown), *filter(None, [label])]


def _tells_share(row: ListEntry) -> bool:
    """A seq2seq target is trained whole, unless a loss mask says otherwise."""
    if row.share is None:
        return False
    return row.target_length is None or (row.target_length > 0 and row.share < 1)


def score_column(
    name: str, heading: str, scores: Mapping[int, Span], rows: Rows, least: int = _SCORE_CELLS
) -> Column:
    texts = {index: scores[index] for index in rows if index in scores}
    width = max(least, cell_len(heading), *(len(text) for text, _ in texts.values()))
    cells = {index: [(f"{text:>{width}} ", role)] for index, (text, role) in texts.items()}
    return Column(name, f"{heading:>{width}} ", width + 1, cells)


def column(name: str, rows: Rows, width: int, mark: str = "", brief: bool = False) -> Column:
    """`mark` follows the heading. `brief`: other columns need the room more than a profile does."""
    if name == "trained":
        return _trained(rows, width >= _PROFILE_FROM_CELLS and not brief, mark)
    if name == "word_errors":
        errors = {i: ("→".join(map(str, r.errors or ())), _tone(r)) for i, r in rows.items()}
        return score_column(name, "errors", errors, rows)
    heading, tone, lead = _heading(name, rows.values())
    heading = clipped_left(heading, max(width // 4, 8) - len(mark)) + mark
    values = {index: row.cell(name) for index, row in rows.items()}
    kinds = set(map(type, values.values()))
    texts = cell_texts(list(values.values())) if kinds != {int} else list(map(str, values.values()))
    most = max(width // 4, 8)
    if is_text := any(issubclass(kind, str) for kind in kinds):
        size = min(max(cell_len(visible(text)) for text in set(texts)), most)
    else:
        size = max(map(len, texts), default=0)
    size = max(size, 3, cell_len(heading))
    if is_text:
        heading, texts = _left(heading, size), [_left(text, size) for text in texts]
    cells = {
        index: [(f"{lead}{text if is_text else text.rjust(size)} ", tone(row))]
        for (index, row), text in zip(rows.items(), texts, strict=True)
    }
    heading = " " * (size - cell_len(heading)) + heading
    return Column(name, f"{lead}{heading} ", len(lead) + size + 1, cells)


def _tone(row: ListEntry) -> str:
    return "error" if row.broken else "share"


def _heading(name: str, rows: Iterable[ListEntry]) -> tuple[str, Callable[[ListEntry], str], str]:
    """With the role of its cells, and what stands before them."""
    is_seq2seq = any(row.target_length is not None for row in rows)
    if is_seq2seq and name in ("length", "target_length"):
        return ("in", lambda _: "muted", " ") if name == "length" else ("out", _tone, "")
    if name in _SHORT_HEADINGS:
        return _SHORT_HEADINGS[name], lambda _: "muted", " "
    if any(row.label_column == name for row in rows):
        return "label", lambda _: "share", " "
    return name.removeprefix('field("').removesuffix('")'), lambda _: "type", " "


def _trained(rows: Rows, has_profile: bool, mark: str) -> Column:
    cells = {
        index: _trained_cell(row.share, row.profile if has_profile else None, _tone(row))
        for index, row in rows.items()
    }
    if has_profile:
        return Column("trained", f" trained{mark}", 7 + PROFILE_CELLS, cells)
    return Column("trained", f"trained{mark}", 5, cells)


@lru_cache(256)
def _trained_cell(share: float | None, profile: Sequence[float] | None, tone: str) -> list[Span]:
    spans = [(f"{'' if share is None else percent(share):>4} ", tone)]
    if profile is None:
        return spans
    return [
        *spans,
        *map(_profile_cell, profile),
        (" " * (PROFILE_CELLS - len(profile) + 2), "text"),
    ]


def _profile_cell(share: float) -> Span:
    return "━" if share >= 0.5 else "─", "share" if share else "border"


def widened(each: Column) -> Column:
    """A heading may run on over the preview, but not over another column."""
    if (extra := cell_len(each.heading.rstrip()) + 1 - each.width) <= 0:
        return each._replace(heading=padded(each.heading, each.width))
    cells = {index: [(" " * extra, "text"), *spans] for index, spans in each.cells.items()}
    return Column(each.name, f"{each.heading.rstrip()} ", each.width + extra, cells)


def those_that_fit(candidates: Iterable[Column], rows: Rows, room: int) -> list[Column]:
    """The first of these columns, as long as they leave room for a preview."""
    room -= _PREVIEW_CELLS if any(row.preview for row in rows.values()) else 0
    columns = []
    for each in candidates if room > 0 else ():
        if (room := room - each.width) < 0:
            break
        columns.append(each)
    return columns
