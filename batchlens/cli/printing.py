"""Styled lines and JSON, on standard output."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable

from batchlens.cli.stderr import clear_progress
from batchlens.files import strict_json

_MAX_WIDTH = 120
# By colour role. These are the terminal's own sixteen colours, which suit any background.
_STYLES = {
    "heading": "bold",
    "focus": "bold magenta",
    "muted": "dim",
    "error": "bold red",
    "warning": "yellow",
    "share": "green",
    "type": "cyan",
    "masked": "bold reverse yellow",
    "lane-0": "blue",
    "lane-1": "magenta",
    "lane-2": "yellow",
}


def width() -> int:
    return min(shutil.get_terminal_size((100, 24)).columns, _MAX_WIDTH)


def print_lines(lines: Iterable[Iterable[tuple[str, str]]]) -> None:
    """Each line is a list of (text, colour role)."""
    clear_progress()
    if not sys.stdout.isatty() or "NO_COLOR" in os.environ:  # No styles, so Rich is not imported.
        for line in lines:
            print("".join(text for text, _ in line).rstrip())
        return
    from rich.text import Text

    from batchlens.export.console import LiteralConsole

    console = LiteralConsole()
    for line in lines:
        styled = Text.assemble(*((text, _STYLES.get(role, "")) for text, role in line))
        styled.rstrip()
        console.print(styled)


def print_json(value: object) -> None:
    print_bytes(strict_json.dumps(value))


def print_bytes(line: bytes) -> None:
    clear_progress()
    sys.stdout.buffer.write(line)
    # Under PYTHONUNBUFFERED a disk that fills up cuts a write short, and only the next one raises.
    sys.stdout.buffer.write(b"\n")
