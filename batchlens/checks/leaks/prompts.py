"""What makes a held-out sample itself: its prompt, without the template that the others share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from batchlens.checks.leaks.passages import Passage
from batchlens.checks.leaks.words import Words, WordText, joined, size_of, words_of
from batchlens.core.printable import shortened

SHORT, DISTINCT, LONG = 4, 8, 16
"""Sizes in words. The shorter a prompt is, the more exactly a sample must have it."""
# A sentence is part of a template if this share of the prompts has it, or this many.
_TEMPLATE_SHARE, _TEMPLATE_COUNT = 0.05, 30
_QUOTED_CHARACTERS = 60

_ANSWER_HEADER = re.compile(
    r"(?:^|(?<=[.?!]))[ #*]*(?:answer|response|solution|assistant|output)[ *]*:"
    r"|(?:<\|im_start\|>|<\|start_header_id\|>|<\||<start_of_turn>)(?:assistant|model)\b|\[/INST\]",
    re.IGNORECASE | re.MULTILINE,
)
_SHORT_ANSWER_HEADER = re.compile(r"(?<=\s)A:")
_LABEL = re.compile(r"[\s#*]*(question|problem|instruction|human|user|q)[ *]*:", re.IGNORECASE)
_POINTS_ELSEWHERE = frozenset(
    {"following", "passage", "above", "below", "these", "this", "article", "paragraph", "author"}
)


class HeldOutSample(NamedTuple):
    row: int
    passages: Sequence[Passage]
    media: frozenset[int] = frozenset()


class Prompt(NamedTuple):
    row: int
    parts: tuple[Words, ...]
    """A sample must have them all, such as an instruction and its input."""
    media: frozenset[int]
    quote: str
    is_trimmed: bool = False
    """A template was taken off its ends."""


def asked_in(passage: Passage) -> str:
    """A document's text up to its last answer, and without a label such as `Question:`."""
    text = passage.text
    if passage.kind == "document":
        header = _SHORT_ANSWER_HEADER if text.lstrip().startswith("Q:") else _ANSWER_HEADER
        starts = (found.start() for found in header.finditer(text))
        text = text[: max(starts, default=0) or None]
    return text[label.end() :] if (label := _LABEL.match(text)) else text


def prompts_of(samples: Sequence[HeldOutSample]) -> Iterator[Prompt]:
    """One for each sample, and a second one if it stands in a template."""
    asked = [_asked(sample.passages) for sample in samples]
    distinct = {tuple(part.words for part in parts): parts for parts, _ in asked}
    part_counts = Counter(chain.from_iterable(map(set, distinct)))
    chosen = [_opening(parts, part_counts) if is_chat else parts for parts, is_chat in asked]
    repeats = Counter(tuple(part.words for part in parts) for parts in chosen)
    template = _Template(list(distinct.values()))
    for sample, parts in zip(samples, chosen, strict=True):
        whole = tuple(part.words for part in parts)
        rest = _also_needed(sample, whole, repeats[whole], len(samples))
        quote = shortened(" ".join(parts[-1].text.split()), _QUOTED_CHARACTERS) if parts else ""
        if whole or sample.media:
            yield Prompt(sample.row, (*whole, *rest), sample.media, quote)
        if (core := template.without(parts)) != whole and sum(map(size_of, core)) >= SHORT:
            yield Prompt(sample.row, (*core, *rest), sample.media, quote, is_trimmed=True)


def _asked(passages: Sequence[Passage]) -> tuple[list[WordText], bool]:
    """The texts that ask, and whether they are the turns of a chat."""
    for kind in ("turn", "prompt", "document"):
        texts = (WordText(asked_in(each)) for each in passages if each.kind == kind)
        if parts := list({text.words: text for text in texts if text.words}.values()):
            return (_without_wrappers(parts) if kind == "prompt" else parts), kind == "turn"
    return [], False


def _without_wrappers(parts: list[WordText]) -> list[WordText]:
    """A `prompt` column often holds the `question` column in a template."""
    inner = [(part, joined(part.words)) for part in parts if size_of(part.words) >= SHORT]
    return [
        part
        for part in parts
        if not any(other is not part and text in joined(part.words) for other, text in inner)
    ]


def _opening(turns: list[WordText], counts: Counter[Words]) -> list[WordText]:
    """The first turns, until they say more than a greeting or examples that others have too."""
    size = 0.0
    for number, turn in enumerate(turns, 1):
        size += size_of(turn.words) if counts[turn.words] == 1 else 0
        if size >= SHORT + 1:
            return turns[:number]
    return turns


def _also_needed(
    sample: HeldOutSample, asked: Sequence[Words], repeats: int, total: int
) -> tuple[Words, ...]:
    """`Which of these is true?` needs its choices, and `Write a poem.` for all rows its answer."""
    size = sum(map(size_of, asked))
    points_elsewhere = size < LONG and not _POINTS_ELSEWHERE.isdisjoint(chain(*asked))
    if not asked or not (repeats > 1 or points_elsewhere or size < SHORT):
        return ()
    texts = [each.text for each in sample.passages if each.kind == "context"]
    if repeats > max(2, total // 2) and not (texts or sample.media):
        texts = [each.text for each in sample.passages if each.kind in ("answer", "document")]
    parts = list(filter(None, map(words_of, texts)))
    # Beside choices or a passage there may be a column such as `subject`, which no prompt has.
    substantial = [part for part in parts if size_of(part) >= SHORT]
    return tuple(substantial or (parts if len(parts) > 1 or repeats > 1 else ()))


class _Template:
    """The sentences that many of the prompts have."""

    def __init__(self, prompts: Sequence[Sequence[WordText]]) -> None:
        counts = Counter(
            chain.from_iterable(
                {s for part in parts for s in part.sentences()} for parts in prompts
            )
        )
        least = max(min(3, len(prompts)), 2, min(_TEMPLATE_SHARE * len(prompts), _TEMPLATE_COUNT))
        self._shared = {sentence for sentence, count in counts.items() if count >= least}

    def without(self, parts: Sequence[WordText]) -> tuple[Words, ...]:
        return tuple(filter(None, map(self._trimmed, parts)))

    def _trimmed(self, part: WordText) -> Words:
        sentences = part.sentences()
        own = [number for number, each in enumerate(sentences) if each not in self._shared]
        return tuple(chain.from_iterable(sentences[own[0] : own[-1] + 1])) if own else ()
