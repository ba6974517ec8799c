"""Wrapping text by its width on a terminal, which is measured in graphemes and not tokens."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.cells import split_graphemes

from batchlens.core.printable import visible_lines

# Latin, Greek, Cyrillic, common punctuation and our own signs: each is a grapheme of one cell.
_NARROW = re.compile("[ -~\xa0-\xac\xae-\u02ff\u0391-\u0482\u2010-\u2027↵⇥→⟨⟩]*")


class Word(NamedTuple):
    """Text, its role in the palette, and the token that it belongs to (-1 for none)."""

    text: str
    role: str
    position: int = -1


def wrap(words: Sequence[Word], width: int) -> list[list[Word]]:
    """Nothing is dropped, not even the space at a break. A word with no text is left out."""
    texts = [visible_lines(word.text) for word in words]
    text = "".join(texts)
    ends = list(accumulate(map(len, texts)))
    lines, offset = [], 0
    paragraphs = text.split("\n")
    for paragraph in paragraphs if paragraphs[-1] else paragraphs[:-1]:
        edges, widths = _graphemes(paragraph)
        for first, last in _breaks(paragraph, edges, widths, max(width, 2)):
            line, start, stop = [], offset + edges[first], offset + edges[last]
            while start < stop:
                number = bisect_right(ends, start)
                # A grapheme that several tokens spell is drawn whole, with the first of them.
                end = offset + edges[bisect_left(edges, min(ends[number], stop) - offset)]
                line.append(Word(text[start:end], words[number].role, words[number].position))
                start = end
            lines.append(line)
        offset += len(paragraph) + 1
    return lines


def wrap_text(text: str, width: int) -> list[str]:
    return ["".join(word.text for word in line) for line in wrap([Word(text, "text")], width)]


def _graphemes(text: str) -> tuple[Sequence[int], Sequence[int]]:
    """Where each grapheme starts, in characters and in cells, and where the last one ends."""
    if _NARROW.fullmatch(text):
        return range(len(text) + 1), range(len(text) + 1)
    spans, _ = split_graphemes(text)
    return [0, *(end for _, end, _ in spans)], [0, *accumulate(size for _, _, size in spans)]


def _breaks(
    text: str, edges: Sequence[int], widths: Sequence[int], width: int
) -> Iterator[tuple[int, int]]:
    """The graphemes of each line. It breaks after a space, if its second half has one."""
    first, count = 0, len(edges) - 1
    while first < count:
        last = max(bisect_right(widths, widths[first] + width) - 1, first + 1)
        if last < count:
            space = text.rfind(" ", edges[(first + last) // 2], edges[last])
            last = bisect_left(edges, space + 1) if space >= 0 else last
        yield first, last
        first = last
