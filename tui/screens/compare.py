"""The pinned sample beside the current one, with their differences marked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len

from batchlens.core.printable import counted
from batchlens.core.rollouts.measures import ADVANTAGE, REWARD, measures_of
from batchlens.tui.layout.lines import ScreenLine, Span, fitted, padded
from batchlens.tui.layout.rollout_list import number_text
from batchlens.tui.layout.scrolling import clamp, extent_of
from batchlens.tui.layout.wrap import Word, wrap
from batchlens.tui.state.samples import Snapshot
from batchlens.tui.state.session import Session
from batchlens.tui.state.worker import Slot
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import Pane, PaneBody, message
from batchlens.tui.widgets.pane_screen import PaneScreen
from batchlens.views.comparison import Bit, Section, compared

_DIFFERENT = "label"
_MAX_TITLE_CELLS = 24
_ROWS_ABOVE = 3
_RULE: Span = ("│", "border")


class _Line(NamedTuple):
    spans: list[Span]
    differs: bool = False


def _word(bit: Bit, is_same: bool) -> Word:
    """Its position says whether it is trained."""
    return Word(bit.text, "muted" if is_same else _DIFFERENT, int(bit.trained))


def _paragraphs(section: Section) -> Iterator[tuple[list[Word], list[Word]]]:
    """The two sides start a row together after each line break that they share."""
    left: list[Word] = []
    right: list[Word] = []
    for stretch in section.stretches:
        if not stretch.is_same:
            left += (_word(bit, False) for bit in stretch.left)
            right += (_word(bit, False) for bit in stretch.right)
            continue
        for bit in stretch.left:
            left.append(word := _word(bit, True))
            right.append(word)
            if bit.text.endswith("\n"):
                yield left, right
                left, right = [], []
    yield left, right


def _side(words: Sequence[Word], width: int) -> list[Span]:
    gutter = "▌" if any(word.position > 0 for word in words) else " "
    return [(gutter, "share"), *fitted([(word.text, word.role) for word in words], width - 1)]


def _beside(left: Sequence[Word], right: Sequence[Word], width: int) -> _Line:
    differs = any(word.role == _DIFFERENT for word in (*left, *right))
    middle = ("≠", "warning") if differs else _RULE
    return _Line([*_side(left, width), middle, *_side(right, width)], differs)


def _lines(sections: Sequence[Section], width: int) -> Iterator[_Line]:
    titles = [cell_len(section.title) for section in sections if section.is_value]
    title_cells = min(max(titles, default=0), _MAX_TITLE_CELLS, width // 2)
    for section in sections:
        if section.is_value:
            (stretch,), title = section.stretches, padded(section.title, title_cells) + " "
            left, right = (
                [Word(title, "type"), _word(bits[0], stretch.is_same)] for bits in stretch[:2]
            )
            yield _beside(left, right, width)
            continue
        verdict = "" if section.differs else "the same"
        about = "".join(f" · {part}" for part in (verdict, section.note) if part)
        heading = [("─ ", "border"), (section.title, "heading"), (f"{about} ", "muted")]
        yield _Line(fitted(heading, 2 * width + 1, ("─", "border")))
        for sides in _paragraphs(section):
            for left, right in zip_longest(*(wrap(s, width - 2) for s in sides), fillvalue=[]):
                yield _beside(left, right, width)


def _rewards(snapshot: Snapshot) -> str:
    """For the line that stays in view, since two rollouts open where they part."""
    if snapshot.reading is None or not snapshot.reading.convention.rollouts:
        return ""
    values = measures_of(snapshot.reading)
    shown = ((REWARD, "reward", ""), (ADVANTAGE, "adv", "+"))
    return "".join(f" · {t} {number_text(values[n], sign)}" for n, t, sign in shown if n in values)


class ComparePane(Pane):
    TITLE = "Compare"
    BINDINGS = [
        *bind("next-sample", "sample(1)", label="Next sample"),
        *bind("previous-sample", "sample(-1)", label="Previous"),
        *bind("next-span", "difference(1)", label="Next difference"),
        *bind("previous-span", "difference(-1)"),
        *bind("pin", "pin", label="Pin the right one"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._pair: tuple[Snapshot, Snapshot] | None = None
        self._sections: Sequence[Section] = ()
        self._laid_out: tuple[object, list[_Line]] = (None, [])
        self._top = 0

    def _compare(self, pair: tuple[Snapshot, Snapshot]) -> None:
        left, right = pair[0].reading, pair[1].reading
        assert left is not None and right is not None

        def done(sections: list[Section]) -> None:
            self._pair, self._sections = pair, sections

        self._session.reader.submit(Slot.COMPARE, pair, lambda _: compared(left, right), done)

    def body(self, width: int, height: int) -> PaneBody:
        session, side = self._session, max((width - 1) // 2, 4)
        pinned, shown = session.table.pinned, session.shown
        if pinned is None or shown is None or shown.reading is None:
            return message(f"#{session.navigator.index} cannot be read.", "error", width)
        if self._pair != (pinned, shown):
            self._compare((pinned, shown))
        if self._pair is None:
            return message("Comparing…", "muted", width)
        height = max(height - 1, 1)
        if self._laid_out[0] != (inputs := (self._pair, side)):
            self._laid_out = inputs, list(_lines(self._sections, side))
            values = sum(section.is_value for section in self._sections)
            first = next((row for row in self._differences() if row >= values), 0)
            self._top = first - _ROWS_ABOVE if first >= height - _ROWS_ABOVE else 0
        lines = self._laid_out[1]
        self._top = clamp(self._top, 0, len(lines) - height)
        in_view = range(self._top, min(self._top + height, len(lines)))
        body = [self._names(side), *(ScreenLine(lines[row].spans) for row in in_view)]
        count = sum(not s.is_same for section in self._sections for s in section.stretches)
        verdict = (counted(count, "difference"), "warning") if count else ("no difference", "share")
        return PaneBody(body, [verdict], extent=extent_of(in_view, len(lines)))

    def _names(self, width: int) -> ScreenLine:
        assert self._pair is not None
        left, right = (f" #{s.index}{' collated' if s.key.collated else ''}" for s in self._pair)
        dataset, split = self._session.dataset, self._session.table.pinned_split
        left += ", pinned" if dataset and dataset.split_name == split else f" of {split}, pinned"
        left, right = left + _rewards(self._pair[0]), right + _rewards(self._pair[1])
        return ScreenLine([(padded(left, width), "focus"), _RULE, (right, "focus")])

    def _differences(self) -> list[int]:
        """The rows at which one starts."""
        lines = self._laid_out[1]
        return [y for y, at in enumerate(lines) if at.differs and not (y and lines[y - 1].differs)]

    def action_step(self, lines: int) -> None:
        self._top = clamp(self._top + lines, 0, len(self._laid_out[1]))
        self.redraw()

    def action_difference(self, step: int) -> None:
        tops = [row - _ROWS_ABOVE for row in self._differences()[::step]]
        self._top = next((top for top in tops if (top - self._top) * step > 0), self._top)
        self.redraw()

    def action_sample(self, step: int) -> None:
        self._session.navigator.step(step)

    def action_pin(self) -> None:
        self._session.table.pin_shown()


class CompareScreen(PaneScreen):
    def __init__(self, session: Session) -> None:
        super().__init__(ComparePane(session))
