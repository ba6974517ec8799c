"""Previews without the opening words that they share, so that they tell the rows apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from os.path import commonprefix

from batchlens.core.printable import shortened

_MIN_ROWS = 3
_MOST_TASKS = 5
_LONG_OPENING = 12
_ROOM_FOR_BOTH = 24
_OPENING_TAG = re.compile(r"<\w+> ?")  # Such as that of reasoning.
_UP_TO_A_BREAK = re.compile(r".*[ /\u3000-\u9fff\uff00-\uffef]", re.DOTALL)


@lru_cache(512)
def _opening(first: str, second: str) -> int:
    """How many characters they share, in whole words."""
    words = _UP_TO_A_BREAK.match(commonprefix([first, second]))  # noqa: RUF071
    return words.end() if words else 0


def distinctive(previews: Sequence[tuple[str, str]], room: int) -> list[str]:
    """Each preview comes with a later part of its sample, for neighbours that start the same."""
    short = _without_openings(frozenset(text for text, _ in previews), room)
    shown: list[str] = []
    for text, run in groupby(previews, itemgetter(0)):
        endings = [ending for _, ending in run]
        if len(set(endings)) == 1:
            shown += [short[text]] * len(endings)
            continue
        head = f"{shortened(short[text], room // 3)} → " if room >= _ROOM_FOR_BOTH else "→ "
        shared = _opening(min(endings), max(endings))
        is_hidden = shared > (room - len(head)) * 2 // 3
        shown += (f"{head}…{end[shared:]}" if is_hidden else head + end for end in endings)
    return shown


def where_they_part(previews: Sequence[tuple[str, str]], room: int) -> list[str]:
    """For a few texts, such as the answers to one prompt. They are cut only if they do not fit."""
    texts = [text for text, _ in previews]
    if len(set(texts)) < 2:
        return distinctive(previews, room)
    shared, longest = _opening(min(texts), max(texts)), max(map(len, texts))
    if longest <= room:
        return texts
    if shared <= room // 2:
        tag = _OPENING_TAG.match(commonprefix(texts))  # noqa: RUF071
        return [f"…{text[tag.end() :]}" for text in texts] if tag else texts
    # A short rest leaves room for the words before it.
    fits = texts[0].find(" ", longest - room) + 1
    return [f"…{text[min(shared, fits or shared) :]}" for text in texts]


def _without_openings(distinct: frozenset[str], room: int) -> dict[str, str]:
    texts = sorted(distinct)  # Those that start alike are then neighbours.
    short = dict(zip(texts, texts, strict=True))
    if len(texts) < _MIN_ROWS:
        return short
    everywhere = _opening(texts[0], texts[-1])
    if everywhere >= _LONG_OPENING or texts[0][:everywhere].endswith(": "):
        short = {text: f"…{text[everywhere:]}" for text in texts}
    else:
        everywhere = 0
    # In a mixture of tasks, each has an opening of its own, and keeps a word of it.
    rows, least = max(len(texts) // _MOST_TASKS, _MIN_ROWS), max(room * 2 // 3, _LONG_OPENING)
    longest: dict[str, int] = {}
    for first, (text, last) in enumerate(zip(texts, texts[rows - 1 :], strict=False)):
        if last.startswith(text[: everywhere + least]):
            shared = _opening(text, last)
            longest |= {t: max(shared, longest.get(t, 0)) for t in texts[first : first + rows]}
    uses = Counter(text[:shared] for text, shared in longest.items())
    for text, shared in longest.items():
        # A sentence that a few rows happen to start with is no task's prefix.
        is_prefix = text[:shared].endswith(": ") or 3 * uses[text[:shared]] >= len(texts)
        if is_prefix and shared - everywhere >= least and len(text) - everywhere > room:
            word = (
                text[everywhere:].partition(" ")[0][: room // 3] if room >= _ROOM_FOR_BOTH else ""
            )
            # A short rest leaves room for the words before it.
            fits = text.find(" ", max(len(text) - room + len(word) + 1, 0)) + 1
            short[text] = f"{word} …{text[min(shared, fits or shared) :]}".lstrip()
    return short
