"""The prompts of held-out data, indexed so that a sample is compared with few of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from xxhash import xxh3_64

from batchlens.checks.leaks.passages import Passage
from batchlens.checks.leaks.prompts import DISTINCT, LONG, SHORT, Prompt, asked_in
from batchlens.checks.leaks.words import Words, WordText, joined, size_of, words_of
from batchlens.core.coverage import LeftOut

_ANCHOR_WIDTHS = (6, 3, 1)
_TRIED_ANCHORS = 32


class Candidate(NamedTuple):
    source: str
    prompt: Prompt


class HeldOut:
    """Each prompt is filed under a run of its words that few others have, its anchor."""

    def __init__(self, splits: Sequence[str], by_ids: bool) -> None:
        self.splits = splits
        """Those of the checked source that must not have the prompts."""
        self.by_ids = by_ids
        """There is no tokenizer, so token ids stand in for words."""
        self.notes: list[str] = []
        self.left_out: list[LeftOut] = []
        self.by_media: dict[int, list[Candidate]] = {}
        """The prompts that have a picture or a clip."""
        self._anchors: dict[int, dict[Words, list[Candidate]]] = {}
        self._digest = 0

    def __repr__(self) -> str:
        """It keys the cache of scans."""
        return f"HeldOut({self.splits}, {self.by_ids}, {self._digest})"

    def add(self, source: str, prompt: Prompt) -> None:
        candidate = Candidate(source, prompt)
        self._digest = xxh3_64(ascii(candidate).encode(), self._digest).intdigest()
        if prompt.media:
            self.by_media.setdefault(min(prompt.media), []).append(candidate)
            return
        anchor = min(_possible_anchors(prompt), key=self._cost)
        self._anchors.setdefault(len(anchor), {}).setdefault(anchor, []).append(candidate)

    def _cost(self, anchor: Words) -> int:
        """A narrow anchor is in many samples, and a shared one leads to many prompts."""
        shared = len(self._anchors.get(len(anchor), {}).get(anchor, ()))
        return shared + 4 * _ANCHOR_WIDTHS.index(len(anchor))

    def candidates(self, text: str, media: frozenset[int]) -> list[Candidate]:
        """The prompts whose words are all in the text. This runs for every sample."""
        words = words_of(text)
        found = [each for key in media for each in self.by_media.get(key, ())]
        for width, anchors in self._anchors.items():
            runs = zip(*(words[start:] for start in range(width)), strict=False)
            found += (each for run in sorted(anchors.keys() & runs) for each in anchors[run])
        whole = joined(words) if found else ""
        return [
            each
            for each in found
            if each.prompt.media <= media
            and all(joined(part) in whole for part in each.prompt.parts)
        ]


def _possible_anchors(prompt: Prompt) -> Iterator[Words]:
    for part in prompt.parts:
        width = next(width for width in _ANCHOR_WIDTHS if width <= len(part))
        starts = range(len(part) - width + 1)
        # The middle of a text is more its own than the start, which may be `What is the value of`.
        middle = len(starts) // 2
        spread = (*starts[middle :: middle // _TRIED_ANCHORS + 1], *starts[:middle])
        yield from (part[start : start + width] for start in islice(spread, 2 * _TRIED_ANCHORS))


class SampleText:
    """A training sample, for the closer look at a candidate."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._all = [WordText(passage.text) for passage in passages]
        self._asked = [
            WordText(asked_in(passage))
            for passage in passages
            if passage.kind not in ("answer", "system")
        ]
        self._prompts = {
            words_of(text)
            for passage in passages
            if passage.kind in ("turn", "prompt", "document")
            for text in (passage.text, asked_in(passage))
        }

    def has(self, prompt: Prompt) -> bool:
        """Its parts may be in separate fields, or follow each other in one text."""
        if len(prompt.parts) == 1:
            return self._has_whole(prompt.parts[0], prompt)
        in_a_row = tuple(word for part in prompt.parts for word in part)
        if not in_a_row or self._has_whole(in_a_row, prompt, may_run_on=False):
            return True
        return all(self._has_part(part) for part in prompt.parts)

    def _has_whole(self, words: Words, prompt: Prompt, may_run_on: bool = True) -> bool:
        if (size := size_of(words)) >= LONG and may_run_on:
            return any(span for text in self._all for span in text.find(words))
        if size >= DISTINCT:
            return any(text.is_sentences(span) for text in self._all for span in text.find(words))
        if size < SHORT and not prompt.media:
            return words in self._prompts
        fits = WordText.is_line if prompt.is_trimmed else WordText.is_sentences
        return any(fits(text, span) for text in self._asked for span in text.find(words))

    def _has_part(self, words: Words) -> bool:
        texts = self._all if size_of(words) >= SHORT else self._asked
        return any(text.is_sentences(span) for text in texts for span in text.find(words))
