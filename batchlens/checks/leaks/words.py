"""Text as a list of words and signs, so that case and spacing do not tell two texts apart."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TypeAlias

Words: TypeAlias = tuple[str, ...]

# In the scripts that are written without spaces, each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# Not compiled here, since such ranges would add 14 ms to every scan.
_WORD, _IS_UNSPACED = rf"[^\W_{_UNSPACED}]+|\S", f"[{_UNSPACED}]"
_QUOTES = (("\u2018", "'"), ("\u2019", "'"), ("\u201c", '"'), ("\u201d", '"'))
_SENTENCE_ENDS = frozenset(".?!:\u3002")
_BEFORE_A_START = frozenset('"]>') | _SENTENCE_ENDS
_AFTER_AN_END = frozenset('"[') | _SENTENCE_ENDS


def words_of(text: str) -> Words:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        for curly, straight in _QUOTES:
            text = text.replace(curly, straight)
    return tuple(re.findall(_WORD, text.casefold()))


def size_of(words: Words) -> float:
    """About how many words a reader would count. Signs are none."""
    return sum(0.5 if re.match(_IS_UNSPACED, word) else word.isalnum() for word in words)


def joined(words: Words) -> str:
    """One is a substring of another exactly if its words stand in a row there."""
    return f" {' '.join(words)} "


class WordText:
    """The words of a text, and where its lines and sentences end. A position is before a word."""

    def __init__(self, text: str) -> None:
        self.text = text
        lines = list(map(words_of, text.splitlines()))
        self.words: Words = tuple(word for line in lines for word in line)
        self._line_ends = {0, *accumulate(map(len, lines))}

    @cached_property
    def _joined(self) -> str:
        return joined(self.words)

    def find(self, part: Words) -> Iterator[range]:
        """Each place where these words stand in a row."""
        wanted, at, position = joined(part), 0, 0
        while (found := self._joined.find(wanted, at)) >= 0:
            position += self._joined.count(" ", at, found)
            yield range(position, position + len(part))
            at, position = found + 1, position + 1

    def is_line(self, span: range) -> bool:
        """It fills a line, or what follows a label such as `Question:`."""
        has_label = span.start > 0 and self.words[span.start - 1] == ":"
        return span.stop in self._line_ends and (span.start in self._line_ends or has_label)

    def is_sentences(self, span: range) -> bool:
        """It is not part of a longer sentence, as `2 + 3` is of `2 + 3 + 4`."""
        start, stop, words = span.start, span.stop, self.words
        starts = start in self._line_ends or (
            words[start - 1] in _BEFORE_A_START and not self._is_in_number(start - 1)
        )
        ends = (
            stop in self._line_ends
            or self._ends_sentence(stop - 1)
            or (words[stop] in _AFTER_AN_END and not self._is_in_number(stop))
            or words[stop : stop + 2] in (("<", "/"), ("<", "|"))
        )
        return starts and ends

    def sentences(self) -> list[Words]:
        ends = (at + 1 for at in range(len(self.words)) if self._ends_sentence(at))
        return [self.words[a:b] for a, b in pairwise(sorted(self._line_ends.union(ends)))]

    def _ends_sentence(self, at: int) -> bool:
        return self.words[at] in _SENTENCE_ENDS and not self._is_in_number(at)

    def _is_in_number(self, at: int) -> bool:
        """The point of 3.5, or the colon of 10:30."""
        if self.words[at] not in ".:" or not 0 < at < len(self.words) - 1:
            return False
        return self.words[at - 1].isdigit() and self.words[at + 1].isdigit()
