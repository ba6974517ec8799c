"""Narrowing the list: to what a search finds, or to the samples of a finding."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from batchlens.checks.report import Finding
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted
from batchlens.search.find import Found, Match, find
from batchlens.search.query import Query
from batchlens.tui.state.job import Job, options_for
from batchlens.tui.state.matches import MOST, Matches
from batchlens.tui.state.navigator import Notice
from batchlens.tui.state.session import Session
from batchlens.tui.state.worker import Slot


def search(session: Session, title: str, query: Query) -> None:
    """It looks at what is on screen: the stored samples, or the collator's rows."""
    if (dataset := session.dataset) is None:
        return
    matches = Matches(title, "searching…")
    session.narrow(matches)
    left_out: list[LeftOut] = []

    def update(found: Found) -> None:
        is_first, headway = not matches.items, found.headway
        matches.extend(found.matches)
        left_out[:] = found.left_out
        matches.status = f"{'checking' if found.checking else 'searching'} {headway.brief}"
        if is_first and matches.items:
            session.move_to_match(0)
        if len(matches.items) >= MOST:
            matches.stop("stopped")

    def ended(error: BatchlensError | None) -> None:
        matches.status = "failed" if error else "incomplete" if left_out else ""
        if matches.order:
            matches.sort()
        if error is not None:
            session.fail(error)
        elif left_out:
            found = f"Found {counted(len(matches.items), 'sample')}."
            session.notify(Notice(" ".join([found, *map(str, left_out)]), "warning"))
        elif not matches.items:
            session.notify(Notice(f"No sample matches {title}", "warning"))
        if not matches.items:
            session.narrow(None)

    query = replace(query, collated=session.wanted.collated)
    work = partial(find, query=query, options=options_for(dataset))
    matches.job = Job(session.worker, Slot.FIND, dataset, work, update, ended)


def show_finding(session: Session, finding: Finding) -> None:
    places = finding.where
    outcome = session.triage and session.triage.outcome
    is_early = not (outcome and outcome.report.finished)  # The list does not grow with a scan.
    cut = f"of {finding.count:,}" * (finding.count > len(places))
    matches = Matches(finding.rule, cut or "so far" * is_early)
    matches.extend([Match(place, math.nan, math.nan) for place in places])

    def land() -> None:
        session.collated = finding.collated
        session.narrow(matches)
        session.move_to_match(0)

    session.switch_split(finding.split, land)
