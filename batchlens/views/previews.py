"""Previews without the opening words that they share, so that they tell the rows apart."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from os.path import commonprefix

from batchlens.core.printable import shortened

_MIN_ROWS = 3
_LONG_OPENING = 12
_ROOM_FOR_BOTH = 24
_UP_TO_A_BREAK = re.compile(r".*[ /\u3000-\u9fff\uff00-\uffef]", re.DOTALL)


@lru_cache(512)
def _opening(first: str, second: str) -> int:
    """How many characters they share, in whole words."""
    words = _UP_TO_A_BREAK.match(commonprefix([first, second]))  # noqa: RUF071
    return words.end() if words else 0


def distinctive(previews: Sequence[tuple[str, str]], room: int) -> list[str]:
    """Each preview comes with a later part of its sample, for rows that start alike throughout."""
    endings: dict[str, set[str]] = {}
    for text, ending in previews:
        endings.setdefault(text, set()).add(ending)
    short = _without_openings(sorted(endings), room)

    def preview(text: str, ending: str) -> str:
        if len(endings[text]) == 1:
            return short[text]
        head = f"{shortened(short[text], room // 3)} → " if room >= _ROOM_FOR_BOTH else "→ "
        shared = _opening(min(endings[text]), max(endings[text]))
        is_hidden = shared > (room - len(head)) * 2 // 3
        return f"{head}…{ending[shared:]}" if is_hidden else head + ending

    return [preview(*pair) for pair in previews]


def _hint(text: str, room: int) -> str:
    return text[: room // 3].rstrip() if room >= _ROOM_FOR_BOTH else ""


def _without_openings(texts: list[str], room: int) -> dict[str, str]:
    """In sorted texts, those that start alike are neighbours."""
    if len(texts) < _MIN_ROWS:
        return {text: text for text in texts}
    everywhere = _opening(texts[0], texts[-1])
    if everywhere < _LONG_OPENING and not texts[0][:everywhere].endswith(": "):
        everywhere = 0
    in_runs = list(map(_opening, texts, texts[_MIN_ROWS - 1 :]))
    short = {}
    for place, text in enumerate(texts):
        shared = max(in_runs[max(place - _MIN_ROWS + 1, 0) : place + 1])
        rest = text[everywhere:]
        if len(rest) > room and shared - everywhere >= max(room * 2 // 3, _LONG_OPENING):
            short[text] = f"{_hint(rest, room)}…{text[shared:]}"
        else:
            short[text] = f"…{rest}" if everywhere else text
    return short
