"""Warnings, failures and progress, on standard error."""

from __future__ import annotations

import os
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import visible
from batchlens.files.remote.url import without_secrets

_REFRESH_SECONDS = 0.25
_progress_lines: list[_ProgressLine] = []


def warn(message: object) -> None:
    _print(f"batchlens: {without_secrets(str(message))}")


def print_error(error: BatchlensError) -> None:
    warn(error.cause)
    for line in [*error.detail.splitlines(), *error.hint.splitlines()]:
        _print(f"  {line}")


def _print(line: str) -> None:
    """Wrapped between words on a terminal. In a log it stays one line, for grep."""
    rows = [visible(line)]
    if width := _columns():  # Rich would break a long path in two, and it could not be copied.
        rows = textwrap.wrap(
            rows[0], width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    clear_progress()
    print(*rows, sep="\n", file=sys.stderr)


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns
    except (OSError, ValueError):
        return 0


class _ProgressLine(threading.Thread):
    """Rich's `Live` erases the line at every refresh, even with nothing to show.

    That would wipe the output of `batchlens show | less`, so this thread decides when to draw.
    """

    def __init__(self, text: Callable[[], object]) -> None:
        from batchlens.export.console import LiteralConsole

        super().__init__(daemon=True)
        self.done = threading.Event()
        self._text = text
        self._console = LiteralConsole(stderr=True, force_terminal=True)
        self._is_drawn = False

    def run(self) -> None:
        from rich.text import Text

        while not self.done.wait(_REFRESH_SECONDS):
            if _progress_lines[-1:] != [self]:
                continue
            with self._console:  # One write, so that it does not flicker.
                self.clear()
                if text := self._text():
                    line = Text(visible(str(text)))
                    line.truncate((_columns() or 80) - 1, overflow="ellipsis")
                    self._console.print(line, end="\r")
                    self._is_drawn = True
        self.clear()

    def clear(self) -> None:
        from rich.control import Control
        from rich.segment import ControlType

        if self._is_drawn:
            self._is_drawn = False
            self._console.control(Control((ControlType.ERASE_IN_LINE, 0)))


@contextmanager
def progress(text: Callable[[], object]) -> Iterator[bool]:
    """On a terminal, show `text()` on one line until the block ends. Yields whether it is one.

    When blocks are nested, the innermost has the line.
    """
    if not sys.stderr.isatty():
        yield False
        return
    _progress_lines.append(line := _ProgressLine(text))
    line.start()
    try:
        yield True
    finally:
        _progress_lines.remove(line)
        line.done.set()
        line.join()


def clear_progress() -> None:
    """Call it before printing. The next refresh draws the line again."""
    for line in _progress_lines:
        line.clear()
