"""What a command says beside its output: warnings, failures and progress."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import visible
from batchlens.files.remote.url import without_secrets

_PROGRESS_SECONDS = 0.25
_STATES: list[Callable[[], object]] = []


def warn(message: object) -> None:
    _say(f"batchlens: {without_secrets(str(message))}")


def explain(failure: BatchlensError) -> None:
    warn(failure.cause)
    for line in [*failure.detail.splitlines(), *failure.hint.splitlines()]:
        _say(f"  {line}")


def _say(line: str) -> None:
    """A terminal would break it in mid-word. In a log it stays one line, for grep."""
    import textwrap

    rows, width = [visible(line)], _columns()
    if width:
        rows = textwrap.wrap(
            rows[0], width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    print(*rows, sep="\n", file=sys.stderr)


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns
    except (OSError, ValueError):
        return 0


@contextmanager
def progress(state: Callable[[], object]) -> Iterator[bool]:
    """On a terminal, a line that says what is being waited for. Says whether it is one.

    Of two at a time, the inner one has the line.
    """
    done = threading.Event()

    def report() -> None:
        shown = False
        while not done.wait(_PROGRESS_SECONDS):
            if _STATES[-1:] != [state]:
                continue
            if (text := state()) or shown:  # The cursor goes back, so that output overwrites it.
                print(
                    f"\x1b[K{visible(str(text or ''))[:78]}\r", end="", file=sys.stderr, flush=True
                )
            shown = bool(text)
        print("\x1b[K" * shown, end="", file=sys.stderr, flush=True)

    reporter = threading.Thread(target=report, daemon=True)
    if sys.stderr.isatty():
        reporter.start()
    _STATES.append(state)
    try:
        yield reporter.is_alive()
    finally:
        _STATES.remove(state)
        done.set()
        if reporter.is_alive():
            reporter.join()
