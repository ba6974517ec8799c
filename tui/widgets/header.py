"""The line at the top: what was opened, what was guessed, and what the rules have found."""

from __future__ import annotations

from rich.cells import cell_len

from batchlens.core.conventions.convention import Task
from batchlens.core.printable import visible
from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.lines import (
    ScreenLine,
    Span,
    clipped,
    clipped_left,
    fitted,
    joined,
    width_of,
)
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.canvas import Canvas

_MIN_NAME_CELLS = 12
_WIDE_FROM_CELLS = 140
_FACT_ROLES = {"convention": "accent", "format": "muted", "stage": "muted", "collator": "type"}


def _has_no_text(reading: Reading) -> bool:
    """Pictures, tables and series need no tokenizer."""
    if reading.tracks or reading.events is not None or reading.problems:
        return False
    from batchlens.core.reading.raw_text import sequence_fields

    return not sequence_fields(reading.sample)


class HeaderBar(Canvas):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def draw(self, width: int, height: int) -> list[ScreenLine]:
        session, dataset = self._session, self._session.dataset
        name = visible(session.request.title or session.request.name)
        facts, findings = self._facts(), self._findings(wide=width >= _WIDE_FROM_CELLS)
        width -= width_of(findings)
        brand: list[Span] = [(" batchlens ", "brand")]
        short_split = None
        if dataset is not None and "split" in facts and len(dataset.source.splits) > 1:
            names, (split, role) = list(dataset.source.splits), facts["split"]
            number = names.index(dataset.split_name) + 1
            facts["split"] = f"{split} ({number} of {len(names)} splits)", role
            short_split = f"{split} ({number}/{len(names)})", role

        def room() -> int:
            return width - width_of(brand) - 2 - width_of(facts.values()) - 3 * len(facts)

        # On a narrow screen these are shortened or dropped, in order. The guesses stay.
        least = min(cell_len(name), _MIN_NAME_CELLS)
        if room() < min(cell_len(name), 2 * _MIN_NAME_CELLS):
            facts.pop("format", None)
        if room() < least:
            brand = []
        if room() < least and short_split:
            facts["split"] = short_split
        elif room() < least:
            facts.pop("split", None)
        if room() < least and "stage" in facts:
            facts["stage"] = ("batch", "muted")
        if room() < least and "collator" in facts:
            facts["collator"] = (clipped(facts["collator"][0], 12), "type")
        if room() < least and "tokenizer" in facts:
            text, role = facts["tokenizer"]
            facts["tokenizer"] = (clipped(text, max(cell_len(text) + room() - least, 8)), role)
        title = (f" {clipped_left(name, max(room(), 6))}", "heading")
        spans = [*brand, *joined([title, *facts.values()])]
        return [ScreenLine(fitted(spans, width) + findings, "bar")]

    def _facts(self) -> dict[str, Span]:
        session, dataset = self._session, self._session.dataset
        if (activity := session.slow_activity) is not None:
            return {"activity": (visible(f"{activity} · {self.keys['cancel']} cancels"), "warning")}
        if dataset is None:
            return {}
        texts = dataset.describe()
        if session.reading is not None:  # A collated row has a convention of its own.
            texts["convention"] = str(session.reading.convention)
            if dataset.tokenizer is None and _has_no_text(session.reading):
                texts.pop("tokenizer", None)
                if session.reading.convention.task is Task.UNKNOWN:
                    del texts["convention"]
        roles = {"tokenizer": "type" if dataset.tokenizer else "warning", **_FACT_ROLES}
        return {key: (visible(text), roles.get(key, "text")) for key, text in texts.items()}

    def _findings(self, wide: bool) -> list[Span]:
        triage, reading = self._session.triage, self._session.reading
        # "No faults found" must not stand over a failed parity run.
        if triage is None or (reading and reading.convention.is_parity):
            return []
        gap = "  " if wide else " "
        summary = triage.summary(brief=not wide, marked=self._shows_a_fault())
        spans = [(gap + text, role) for text, role in summary]
        return [*spans, (" ", "text")] if spans else []

    def _shows_a_fault(self) -> bool:
        """A marked row in the list, or an error of the collator."""
        session, shown = self._session, self._session.shown
        in_view = session.triage.samples.rows_in_view if session.triage else ()
        notes = shown.changes.notes if shown and shown.changes else ()
        rows = filter(None, map(session.cache.rows.get, in_view))
        return any(row.broken for row in rows) or any(note.tone == "error" for note in notes)
