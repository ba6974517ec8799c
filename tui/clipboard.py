"""Copying from a terminal that may be at the far end of SSH, and inside tmux."""

from __future__ import annotations

import os
import subprocess
from functools import partial
from typing import Any

from textual.app import App

from batchlens.core.printable import counted
from batchlens.tui.state.session import Session


def copy(app: App[Any], session: Session, text: str) -> None:
    def done(in_tmux: bool) -> None:
        # A terminal never says whether it took the text, so we cannot either.
        place = "tmux's buffer" if in_tmux else "the terminal's clipboard, if it allows that"
        session.notices.inform(f"Sent {counted(len(text), 'character')} to {place}.")

    if not text:
        session.notices.warn("There is nothing to copy.")
        return
    content = text.encode("utf-8", "replace")  # It may hold lone surrogates.
    app.copy_to_clipboard(content.decode())
    session.worker.spawn(partial(_copy_to_tmux, content), done, session.notices.error)


def _copy_to_tmux(content: bytes) -> bool:
    """tmux ignores a program's own clipboard request by default, but passes its buffers on."""
    if not os.environ.get("TMUX"):
        return False
    for flags in (["-w"], []):  # -w came with tmux 3.2.
        command = ["tmux", "load-buffer", *flags, "-"]
        try:
            result = subprocess.run(command, input=content, capture_output=True, timeout=2)
        except (OSError, subprocess.TimeoutExpired):
            break
        if result.returncode == 0:
            return True
    return False
