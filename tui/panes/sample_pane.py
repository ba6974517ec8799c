"""A pane of the main screen."""

from __future__ import annotations

from batchlens.core.reading import Reading
from batchlens.tui.panes.pane import Body, Pane, message
from batchlens.tui.session import Session
from batchlens.tui.snapshot import Snapshot


class SamplePane(Pane):
    """Draws the sample on screen, and has one way to say that there is none."""

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session = session

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        raise NotImplementedError

    def copy_text(self) -> str:
        """What `y` copies."""
        raise NotImplementedError

    def body(self, width: int, height: int) -> Body:
        shown = self.session.shown
        if shown is None or shown.reading is None:
            return message("No sample." if shown or self.session.failure else "", "muted", width)
        return self.sample_body(shown, shown.reading, width, height)
