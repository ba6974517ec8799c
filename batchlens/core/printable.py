"""Text that is safe to send to a terminal."""

from __future__ import annotations

import re
from typing import SupportsInt

# C0, DEL, C1, line separators, bidi controls, invisible spaces and lone surrogates. The
# zero-width joiners stay, since emoji and several scripts are written with them.
_HIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)
_SIGNS = {"\n": "↵", "\t": "⇥", "\r": "⟨CR⟩", "\0": "⟨NUL⟩", "\x1b": "⟨ESC⟩", "\x7f": "⟨DEL⟩"}


def _sign(match: re.Match[str]) -> str:
    return _SIGNS.get(match.group()) or f"⟨U+{ord(match.group()):04X}⟩"


def visible(text: str) -> str:
    """One line in which every control character is a sign that can be seen."""
    return text if text.isprintable() else _HIDDEN.sub(_sign, text)


def visible_lines(text: str) -> str:
    """As `visible`, but a line break also breaks the line."""
    return text if text.isprintable() else "↵\n".join(map(visible, text.split("\n")))


def counted(number: SupportsInt, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{int(number):,} {noun}{'' if int(number) == 1 else 's'}"


def percent(share: float) -> str:
    """A share in whole percent. Only zero is 0%: one trained token must not look like none."""
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
