"""A pane of the main screen."""

from __future__ import annotations

from dataclasses import replace

from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.wrap import Word, wrap_text
from batchlens.tui.state.session import Session
from batchlens.tui.state.snapshot import Snapshot
from batchlens.tui.widgets.canvas import Line, Span
from batchlens.tui.widgets.pane import Body, Pane, message


class SamplePane(Pane):
    """Draws the sample on screen, and has one way to say that there is none."""

    def __init__(self, session: Session, id: str, number: int) -> None:
        super().__init__(id, number)
        self.session = session

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        raise NotImplementedError

    def _place(self) -> object:
        """For `basis`. None while there is no sample, and what stands in its place may change."""
        session = self.session
        return session.reading and (session.shown, session.wanted, session.position, self.active)

    def prepare(self, snapshot: Snapshot) -> None:
        """Do now what showing this one would need, since it may be the next."""

    def copy_text(self) -> str:
        """What `y` copies."""
        raise NotImplementedError

    def body(self, width: int, height: int) -> Body:
        shown = self.session.shown
        if shown is None or shown.reading is None:
            return message("No sample." if shown or self.session.failure else "", "muted", width)
        return self.sample_body(shown, shown.reading, width, height)


class MainPane(SamplePane):
    """The second pane, which also explains whatever keeps a sample off the screen."""

    TITLE = "Input / Target"

    def body(self, width: int, height: int) -> Body:
        session, shown = self.session, self.session.shown
        is_served, keys = session.request.is_table or session.request.url, self.keys
        if session.awaits_choice:
            return message(f"{keys['dataset']} chooses one of the datasets here.", "accent", width)
        if (error := session.failure or (shown.error if shown else None)) is not None:
            may_heal = bool(session.failure or session.process or is_served)
            hints = [error.hint, f"{keys['reload']} tries again." * may_heal]
            hints.append(f"{keys['output']} shows your code's output." * bool(session.process))
            hint = " ".join(filter(None, hints))
            return message(f"✖ {error.cause}", "error", width, hint, error.detail)
        if shown is None and session.process and (activity := session.process.activity):
            hint = f"{keys['cancel']} cancels it, and {keys['output']} shows its output."
            return message(str(activity), "accent", width, hint)
        said = session.remarks(shown.index) if shown else []
        remarks = [Line([(f"  {row}", r)]) for t, r in said for row in wrap_text(t, width - 2)]
        remarks = remarks[: max(height // 2, 1)]
        self.inset = len(remarks)
        body = super().body(width, max(height - self.inset, 1))
        return replace(body, lines=[*remarks, *body.lines])

    def heading(self, shown: Snapshot) -> list[Span]:
        """The index, and which side of the collator this is."""
        stage = (" collated", "focus") if shown.wanted.collated else (" stored", "muted")
        has_collator = self.session.dataset is not None and self.session.dataset.collator
        return [(f"#{shown.index}", "text"), *([stage] if has_collator else [])]

    def finding_words(self, shown: Snapshot) -> list[Word]:
        """A line for each rule that the sample breaks."""
        triage = self.session.triage
        return (
            [Word(*finding.line(shown.index)) for finding in triage.findings_in(shown)]
            if triage
            else []
        )

    def waiting(self, shown: Snapshot) -> list[Span]:
        wanted = self.session.wanted
        verb = "collating" if wanted.collated else "reading"
        return [] if shown.wanted == wanted else [(f"{verb} #{wanted.number}…", "muted")]


def change_words(shown: Snapshot) -> list[Word]:
    """What the collator changed: a line for each grave thing, and one for all the rest."""
    notes = shown.changes.notes if shown.changes else ()
    signs = {"error": "✖", "warning": "!"}
    grave = [Word(f"{signs[tone]} {text}", tone) for text, tone in notes if tone in signs]
    rest = "; ".join(text for text, tone in notes if tone not in signs)
    return grave + [Word(f"Collator: {rest}", "muted")] * bool(rest)
