"""Start the app."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from batchlens.core.printable import visible
from batchlens.loaders.request import Request
from batchlens.tui.preferences import Preferences
from batchlens.tui.state.places import Places
from batchlens.tui.state.session import Session
from batchlens.tui.state.table import TableSettings

if TYPE_CHECKING:
    from batchlens.tui.attach.run_navigator import RunNavigator
    from batchlens.tui.screens.browser import Browser

# How long the first frame waits for the data, so that a quick failure is a plain error message.
_OPEN_WAIT_SECONDS = 0.6


def has_terminal() -> bool:
    return (
        os.isatty(0) and sys.stdout.isatty() and os.isatty(2) and os.environ.get("TERM") != "dumb"
    )


def launch(
    request: Request,
    start: int | None,
    export_folder: Path,
    preferences: Preferences,
    scan: bool = False,
    attach: bool = False,
    data: Request | None = None,
    table: TableSettings | None = None,
) -> list[Path]:
    """Run until the user quits. Prints and returns the paths that were exported.

    `start`: None goes on where the user left off.
    `data`: for `attach`, the source in which to name the recorded rows.
    """
    session, run = Session(request, start or 0, export_folder, preferences.keys), None
    set_up_list(session, table or TableSettings(), start is not None, keeps_place=not attach)
    with ExitStack() as signal_handling:  # It ends last, so that a signal waits for the clean-up.
        try:
            if attach:
                from batchlens.tui.attach.run_navigator import RunNavigator

                run = RunNavigator(session, data)
                signal_handling.callback(run.close)
            if scan:
                session.triage_loader.when_loaded(lambda triage: triage.start_full_scan())
            session.load()  # The data opens on a thread while Textual is imported.
            from batchlens.tui.app import BatchlensApp
            from batchlens.tui.screens.browser import Browser

            # The user's code is slow to load. Its failures, and a server's, are retried in the app.
            session.wait_for_first_sample(0 if request.is_code else _OPEN_WAIT_SECONDS)
            if session.failure and not (request.is_code or request.is_table or session.choices):
                raise session.failure
            browser = Browser(session) if run is None else browser_for(run)
            app = BatchlensApp(browser, preferences.theme)
            signal_handling.enter_context(app.deferring_signals())
            app.run()
        finally:
            for notice in session.close():
                print(f"batchlens: {visible(notice.text)}", file=sys.stderr)
            for path in session.exporter.paths:
                print(visible(str(path)))
    if app.crash is not None:
        raise app.crash
    return session.exporter.paths


def set_up_list(
    session: Session, settings: TableSettings, has_start: bool, keeps_place: bool = True
) -> None:
    session.table.configure(settings, goes_to_top=not has_start)
    if keeps_place:
        # An order and scores both start at their first row.
        has_start |= settings.order is not None or session.request.scores is not None
        parts = session.reader, session.navigator, session.table, session.notices
        session.places = Places(*parts, has_start)


def browser_for(run: RunNavigator) -> Browser:
    if run.finder is None:
        from batchlens.tui.attach.browser import RunBrowser

        return RunBrowser(run)
    from batchlens.tui.attach.source_browser import SourceBrowser

    return SourceBrowser(run)
