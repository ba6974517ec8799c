"""The bases of the panes that draw the current sample."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.lines import ScreenLine, Span
from batchlens.tui.layout.wrap import Word, wrap_text
from batchlens.tui.state.samples import Snapshot
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.pane import Pane, PaneBody, message

if TYPE_CHECKING:
    from batchlens.checks.finding import Finding


class SamplePane(Pane):
    """A subclass draws the sample in `sample_body`. This class says so when there is none."""

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session, self.navigator = session, session.navigator

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> PaneBody:
        raise NotImplementedError

    def copy_text(self) -> str:
        raise NotImplementedError

    @property
    def shows_cursor(self) -> bool:
        """The token cursor is hidden until it has been moved, or the pane has the focus."""
        return self.active or self.navigator.position > 0

    def sample_inputs(self) -> object:
        """For `draw_inputs`. None while there is no sample, since the message may change."""
        at = self.navigator
        return self.session.reading and (at.shown, at.wanted, at.position, self.active)

    def body(self, width: int, height: int) -> PaneBody:
        shown = self.session.shown
        if shown is None or shown.reading is None:
            return message("No sample." if shown or self.session.failure else "", "muted", width)
        return self.sample_body(shown, shown.reading, width, height)


class MainPane(SamplePane):
    """The second pane, which also explains whatever keeps a sample off the screen."""

    TITLE = "Input / Target"
    rows_needed = 0
    """The most rows that a sample has taken. `sys.maxsize` once one has filled the pane."""

    def body(self, width: int, height: int) -> PaneBody:
        session, shown, keys = self.session, self.session.shown, self.keys
        if session.awaits_choice:
            return message(f"Press {keys['dataset']} to choose a dataset.", "accent", width)
        if (error := session.failure or (shown.error if shown else None)) is not None:
            hint, request = error.hint, session.request
            if session.failure or session.process or request.is_table or request.url:
                hint += f" {keys['reload']} tries again."
            if session.process:
                hint += f" {keys['output']} shows your code's output."
            return message(f"✖ {error.cause}", "error", width, hint.strip(), error.detail)
        if shown is None and session.process and (activity := session.process.activity):
            hint = f"{keys['cancel']} cancels it, and {keys['output']} shows its output."
            return message(str(activity), "accent", width, hint)
        banner = [
            ScreenLine([(f"  {row}", role)])
            for text, role in (session.remarks(shown.index) if shown else [])
            for row in wrap_text(text, width - 2)
        ][: max(height // 2, 1)]
        self.banner_rows = len(banner)
        body = super().body(width, max(height - len(banner), 1))
        lines = [*banner, *body.lines]
        if session.reading is not None and height > 1:
            rows = len(lines) if len(lines) < height else sys.maxsize
            self.rows_needed = max(self.rows_needed, rows)
        return body._replace(lines=lines)

    def lay_out(self, snapshot: Snapshot) -> None:
        """Prepare the sample that may be shown next, while the user is idle."""

    def click_scroll_bar(self, fraction: float) -> None:
        if (reading := self.session.reading) is not None:
            self.navigator.move_cursor(round(fraction * reading.length))

    def index_label(self, shown: Snapshot) -> list[Span]:
        """With a collator, it also says which side of it this is."""
        label = [(f"#{shown.index}", "text")]
        if self.session.dataset is not None and self.session.dataset.collator:
            label.append((" collated", "focus") if shown.key.collated else (" stored", "muted"))
        return label

    def findings(self, shown: Snapshot) -> list[Finding]:
        return self.session.triage.samples.findings_in(shown) if self.session.triage else []

    def loading_status(self, shown: Snapshot) -> list[Span]:
        wanted = self.navigator.wanted
        verb = "collating" if wanted.collated else "reading"
        return [] if shown.key == wanted else [(f"{verb} #{wanted.index}…", "muted")]


def collator_notices(shown: Snapshot) -> list[Word]:
    """What the collator changed: a line for each error or warning, and one for all the rest."""
    notes = shown.changes.notes if shown.changes else ()
    signs = {"error": "✖", "warning": "!"}
    notices = [Word(f"{signs[tone]} {text}", tone) for text, tone in notes if tone in signs]
    if rest := "; ".join(text for text, tone in notes if tone not in signs):
        notices.append(Word(f"Collator: {rest}", "muted"))
    return notices
