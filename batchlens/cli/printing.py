"""Lines of text and colour roles, on standard output."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from batchlens.files import strict_json

if TYPE_CHECKING:
    from batchlens.checks.report_text import Spans

_WIDEST = 120
# The terminal's own sixteen colours, which suit its background whatever that is.
_CODES = {
    "heading": "1",
    "focus": "1;35",
    "muted": "2",
    "error": "1;31",
    "warning": "33",
    "share": "32",
    "type": "36",
    "masked": "1;7;33",
    "lane-0": "34",
    "lane-1": "35",
    "lane-2": "33",
}


def width() -> int:
    return min(shutil.get_terminal_size((100, 24)).columns, _WIDEST)


def print_lines(lines: Iterable[Spans]) -> None:
    plain = not sys.stdout.isatty() or "NO_COLOR" in os.environ or os.environ.get("TERM") == "dumb"
    for line in lines:
        parts = (t if plain or r not in _CODES else f"\x1b[{_CODES[r]}m{t}\x1b[m" for t, r in line)
        print("".join(parts).rstrip())


def print_json(value: object) -> None:
    print_bytes(strict_json.dumps(value))


def print_bytes(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    # Under PYTHONUNBUFFERED a disk that fills up cuts a write short, and only the next one raises.
    sys.stdout.buffer.write(b"\n")
