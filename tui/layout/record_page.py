"""A sample that has no tokens: its series as plots, its values as a table, and its texts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from rich.cells import cell_len

from batchlens.core.conventions.convention import NO_TOKENS
from batchlens.core.printable import shortened, visible
from batchlens.core.reading.sample import Reading
from batchlens.core.values import leaves
from batchlens.tui.layout.lines import note_span, padded
from batchlens.tui.layout.pages import PageRow, SamplePage, span_role
from batchlens.tui.layout.wrap import Word, wrap
from batchlens.views.labelled_text import TextPart, labelled_texts
from batchlens.views.note import Note
from batchlens.views.series import plot_lines, series_of
from batchlens.views.table_row import NamedValue, may_hold_ids, table_values

_PLAIN_TEXT_CHARACTERS = 20_000
_MAX_NAME_CELLS = 28
_GAP = "    "


class RecordPage(SamplePage):
    def __init__(self, reading: Reading, notices: Sequence[Word], width: int, height: int) -> None:
        self._series, self._height = series_of(reading), height
        self._texts = list(labelled_texts(reading))
        is_marked = any(len(parts) > 1 for _, parts in self._texts)
        skipped: tuple[str, ...] = (
            (self._series.name, self._series.target_name) if self._series else ()
        )
        skipped += tuple(p for p, _ in leaves(reading.sample.fields) if skipped and _is_per_step(p))
        self._values = [] if is_marked else table_values(reading, skipped)
        if self._series or is_marked or (self._values and not may_hold_ids(reading)):
            notices = [notice for notice in notices if notice.text != NO_TOKENS]
        super().__init__(reading, [], notices, width)

    def _rows_without_tokens(self) -> list[PageRow]:
        rows: list[PageRow] = []
        if self._series is not None:
            room = self._height - len(self.notice_rows) - min(len(self._table), 3)
            rows += map(_row, plot_lines(self._series, self.width, room))
        rows += self._table
        in_table = {value.path for value in self._values}
        for title, parts in self._texts:
            if title not in in_table:
                lines = wrap(list(map(_word, parts)), self.width)
                rows += [self.divider(Word(title, "heading")), *map(PageRow, lines)]
        return rows

    @cached_property
    def _table(self) -> list[PageRow]:
        return list(_table_rows(self._values, self.width, self._height - len(self.notice_rows)))


def _is_per_step(path: str) -> bool:
    return path.startswith(("past_", "future_", "feat_dynamic"))


def _word(part: TextPart) -> Word:
    role = span_role(part.span) if part.span else "muted" if part.is_mark else "text"
    return Word(shortened(part.text, _PLAIN_TEXT_CHARACTERS), role)


def _row(notes: Iterable[Note]) -> PageRow:
    return PageRow([Word(*note_span(note)) for note in notes])


def _table_rows(values: Sequence[NamedValue], width: int, height: int) -> Iterator[PageRow]:
    """Down and then across, in as few columns as fit the height."""
    if not values:
        return
    names = min(max(cell_len(visible(each.name)) for each in values), _MAX_NAME_CELLS, width // 2)
    cells = max(cell_len(visible(each.value.text)) for each in values)
    fitting = max((width + len(_GAP)) // (names + 2 + cells + len(_GAP)), 1)
    columns = min(fitting, -(-len(values) // max(height, 1)))
    count = -(-len(values) // columns)
    for row in range(count):
        words = []
        for _, name, value in values[row::count]:
            text, role = note_span(value)
            words += [
                Word(padded(name, names) + "  ", "type"),
                Word(padded(text, cells), role),
                Word(_GAP, "text"),
            ]
        last = words[-2]
        yield PageRow([*words[:-2], last._replace(text=last.text.rstrip())])
