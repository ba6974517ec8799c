"""The main screen's panes: which are shown, how high they are, and which has the focus."""

from __future__ import annotations

from textual import events, on
from textual.app import ComposeResult
from textual.screen import Screen

from batchlens.tui.layout.scrolling import clamp
from batchlens.tui.panes.events import EventsPane
from batchlens.tui.panes.sample_pane import MainPane
from batchlens.tui.panes.samples import SamplesPane
from batchlens.tui.panes.tensors import TensorsPane
from batchlens.tui.panes.text import TextPane
from batchlens.tui.panes.timeline import TimelinePane
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.canvas import PaneGroup
from batchlens.tui.widgets.header import HeaderBar
from batchlens.tui.widgets.key_bar import KeyBar
from batchlens.tui.widgets.pane import Pane

_EVENT_PANE_ROWS = 14
_ROWS_OF_A_FOLDED_PANE = 2
_FRAME_AND_SPARE_ROWS = 7  # The header, the key bar, a frame, and room for a longer sample.


class PaneLayout(Screen[None]):
    BLANK = True  # The panes cover it.
    AUTO_FOCUS = "#samples"

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.navigator = session, session.navigator
        self.header, self.key_bar = HeaderBar(session), KeyBar(self.key_labels)
        self.samples = SamplesPane(session, "samples", 1)
        self.text = TextPane(session, "text", 2)
        self.events = EventsPane(session, "events", 2)
        self.events.add_class("hidden")
        self.timeline = TimelinePane(session, "timeline", 3)
        self.tensors = TensorsPane(session, "tensors", 4)
        self._detail = PaneGroup(self.text, self.events, self.timeline, self.tensors, id="detail")
        self.columns = PaneGroup(self.samples, self._detail, id="columns")
        self.zoomed: Pane | None = None
        self.main_pane: MainPane = self.text
        self._rows_wanted = {self.timeline: 0, self.tensors: 3}
        self._timeline_was_drawn = False

    @property
    def panes(self) -> tuple[Pane, ...]:
        """In the order of their numbers. Text and events take turns in the second place."""
        return self.samples, self.main_pane, self.timeline, self.tensors

    def compose(self) -> ComposeResult:
        self.set_heights(self.app.size.height)
        yield from (self.header, self.columns, self.key_bar)

    def redraw(self) -> None:
        if (reading := self.session.reading) is not None:
            self._set_main(self.text if reading.events is None else self.events)
        # The header follows the list's marks, and the heights what the panes have needed.
        for canvas in (*self.panes, self.header, self.key_bar):
            canvas.redraw_if_stale()
        self.set_heights(self.app.size.height)

    @on(events.DescendantFocus)
    @on(events.ScreenResume)
    @on(events.Resize)
    def _redraw_on_event(self) -> None:
        self.redraw()

    def lay_out_next_sample(self) -> None:
        if neighbours := self.navigator.neighbours():
            self.main_pane.lay_out(neighbours[0])

    def _set_main(self, pane: MainPane) -> None:
        if pane is not (old := self.main_pane):
            self.main_pane, had_focus = pane, self.focused is old
            self.samples.set_class(pane is self.events, "narrow")
            old.add_class("hidden").redraw()
            self.zoom(pane if self.zoomed is old else self.zoomed)
            if had_focus:
                self.set_focus(pane)

    def set_heights(self, height: int) -> None:
        """A pane keeps the most rows that it has needed, so that the screen soon stops changing."""
        lanes, fields = height // 3 - 1, height // 5 + 1
        if self.main_pane is self.events:  # An event and a grid of targets need the rows more.
            lanes = min(lanes, max(height - fields - _EVENT_PANE_ROWS - 2, 7))
        self._timeline_was_drawn |= not self.timeline.is_blank
        taken = self._set_height(self.timeline, lanes, height)
        fields += _ROWS_OF_A_FOLDED_PANE * (taken == 1)
        if self.main_pane.rows_needed:  # Tensors gets what the other two leave empty.
            fields = max(
                fields, height - taken - self.main_pane.rows_needed - _FRAME_AND_SPARE_ROWS
            )
        self._set_height(self.tensors, fields, height)

    def _set_height(self, pane: TimelinePane | TensorsPane, most: int, height: int) -> int:
        folded = pane not in (self.focused, self.zoomed) and self.folds(pane)
        if folded != pane.has_class("folded"):
            pane.set_class(folded, "folded")
        self._rows_wanted[pane] = rows = max(self._rows_wanted[pane], pane.rows_wanted)
        pane.set_height(rows := height - 2 if pane is self.zoomed else clamp(rows + 2, 3, most))
        return 1 if folded else rows

    def folds(self, pane: Pane) -> bool:
        """Whether a lower pane is only its title until it has the focus."""
        is_blank = self.session.reading is not None and not self._timeline_was_drawn
        return pane is self.timeline and is_blank

    def zoom(self, zoomed: Pane | None) -> None:
        self.zoomed = zoomed
        for pane in self.panes:
            pane.set_class(zoomed not in (None, pane), "hidden")
            pane.set_class(pane is zoomed, "zoomed")
        self._detail.set_class(zoomed is self.samples, "hidden")
        self.redraw()

    def action_pane(self, number: int) -> None:
        pane = self.panes[number - 1]
        if self.zoomed is not None:
            self.zoom(pane)
        self.set_focus(pane)

    def action_next_pane(self, step: int) -> None:
        current = self.panes.index(self.focused) if isinstance(self.focused, Pane) else -step
        self.action_pane((current + step) % len(self.panes) + 1)

    def action_zoom(self) -> None:
        self.zoom(self.focused if self.zoomed is None and isinstance(self.focused, Pane) else None)

    def key_labels(self) -> dict[str, str | None]:
        """The labels of the key bar that depend on the state. None hides a key."""
        return {}
