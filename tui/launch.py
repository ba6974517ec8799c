"""Start the app."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from batchlens.core.printable import visible
from batchlens.loaders.request import Request
from batchlens.tui.preferences import Preferences
from batchlens.tui.state.session import Session

# How long the frame waits for the data, so that a quick failure is a plain error message.
_PATIENCE_SECONDS = 0.6


def has_terminal() -> bool:
    return (
        os.isatty(0) and sys.stdout.isatty() and os.isatty(2) and os.environ.get("TERM") != "dumb"
    )


def launch(
    request: Request,
    start: int,
    export_folder: Path,
    preferences: Preferences,
    scan: bool = False,
    attach: bool = False,
) -> list[Path]:
    """Run until the user quits. Prints and returns the paths that were exported."""
    following = None
    if attach:
        from batchlens.tui.attach.session import RunSession

        following = RunSession(request, start, export_folder, scan, preferences.keys)
    session = following or Session(request, start, export_folder, scan, preferences.keys)
    with ExitStack() as outermost:
        try:
            from batchlens.tui.app import BatchlensApp  # Meanwhile the session opens the data.

            # The user's code is slow to load. Its failures, and a server's, are mended in the app.
            session.wait_for_first_sample(0 if request.is_code else _PATIENCE_SECONDS)
            if session.failure is not None and not (
                request.is_code or request.is_table or session.choices
            ):
                raise session.failure
            if following is not None:
                from batchlens.tui.attach.app import AttachApp
            theme = preferences.theme
            app = AttachApp(following, theme) if following else BatchlensApp(session, theme)
            outermost.enter_context(app.deferring_signals())
            app.run()
        finally:
            for notice in session.close():
                print(f"batchlens: {visible(notice.text)}", file=sys.stderr)
            for path in session.exported:
                print(visible(str(path)))
    if app.crash is not None:
        raise app.crash
    return session.exported
