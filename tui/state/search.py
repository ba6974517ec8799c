"""Filtering the list: to what a search finds, or to the samples of a finding."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from batchlens.checks.finding import Finding
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted
from batchlens.search.find import Match, SearchUpdate, find
from batchlens.search.query import Query
from batchlens.tui.state.matches import SEARCH_ORDERS, Matches, loss_orders
from batchlens.tui.state.session import Session
from batchlens.tui.state.streaming_job import StreamingJob, options_for
from batchlens.tui.state.worker import Slot

_MAX_MATCHES = 1_000_000


def start_search(session: Session, title: str, query: Query) -> None:
    """It searches what is on screen: the stored samples, or the collator's rows."""
    if (dataset := session.dataset) is None:
        return
    navigator, matches = session.navigator, Matches(title, "searching…")
    scoring = session.scoring
    by_loss = loss_orders(scoring.loss_of) if scoring and scoring.has_losses else ()
    matches.orders = (SEARCH_ORDERS[0], *by_loss, *SEARCH_ORDERS[1:])
    session.table.cancel()
    navigator.set_matches(matches)
    left_out: list[LeftOut] = []

    def on_update(update: SearchUpdate) -> None:
        is_first = not matches.items
        matches.extend(update.matches)
        left_out[:] = update.left_out
        matches.status = f"{'checking' if update.checking else 'searching'} {update.progress.brief}"
        if is_first and matches.items:
            navigator.move_to_match(0)
        if len(matches.items) >= _MAX_MATCHES:
            matches.stop("limit reached")

    def on_end(error: BatchlensError | None) -> None:
        matches.status = "failed" if error else "incomplete" if left_out else ""
        if matches.order_label:
            matches.sort()
        if error is not None:
            session.notices.error(error)
        elif left_out:
            found = f"Found {counted(len(matches.items), 'sample')}."
            session.notices.warn(" ".join([found, *map(str, left_out)]))
        elif not matches.items:
            session.notices.warn(f"No sample matches {title}")
        if not matches.items:
            navigator.set_matches(None)

    query = replace(query, collated=navigator.wanted.collated)
    work = partial(find, query=query, options=options_for(dataset))
    matches.search = StreamingJob(session.worker, Slot.FIND, dataset, work, on_update, on_end)


def _matches_of(session: Session, finding: Finding) -> Matches:
    places, matches = finding.where, Matches(finding.rule)
    matches.extend([Match(place, math.nan, math.nan) for place in places])
    result = session.triage and session.triage.result
    if finding.count > len(places):
        matches.status = f"of {finding.count:,}"
    elif not (result and result.report.finished):  # The list does not grow as the scan goes on.
        matches.status = "so far"
    return matches


def show_finding(session: Session, finding: Finding) -> None:
    matches = _matches_of(session, finding)

    def show() -> None:
        session.navigator.collated = finding.collated
        session.navigator.set_matches(matches)
        session.navigator.move_to_match(0)

    session.switch_split(finding.split, show)


def select_finding(session: Session, finding: Finding) -> None:
    """Each split has its own selection, so it goes to the finding's."""
    matches = _matches_of(session, finding)
    session.switch_split(finding.split, partial(select_matches, session, matches))


def select_matches(session: Session, matches: Matches) -> None:
    """Warns if there may be more, since a copy without these would look clean."""
    indices: Collection[int] = matches.rows
    if (groups := matches.groups) is not None:  # Only the group that the cursor is in.
        rows = groups.rows_of(groups.group_of(matches.rows.get(session.navigator.index, 0)))
        indices = [matches.items[row].place.index for row in rows]
    if not session.navigator.toggle_all(indices) or not matches.status:
        return
    text = f"Selected {counted(len(indices), 'sample')}, and there may be more"
    matches = matches.within or matches
    if matches.search is not None:
        session.notices.warn(f"{text} ({matches.status}).")
    else:
        hint = f'For all of them, press {session.keys["find"]} and type has("{matches.title}")'
        session.notices.warn(f"{text}. {hint}")
