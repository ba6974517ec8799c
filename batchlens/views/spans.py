"""Named spans of a text: its tags over whole words, or the answer to its question."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import role_value
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.tokenizer import is_word_character
from batchlens.core.values import real_array
from batchlens.views.passage import Piece, PieceKind

ANSWER = "answer"
_PREFIXED = re.compile(r"([BIESLU])[-_](.+)")
_GO_ON, _END = ("I", "E", "L"), ("E", "L", "S", "U")


class NamedSpan(NamedTuple):
    start: int
    stop: int
    name: str
    """`PER`, for the tags `B-PER` and `I-PER`."""
    label: str
    """What is drawn. It is the whole tag if the span starts with one that should go on another."""
    number: int = 0
    """The same for this name in every sample, and so fit to choose a colour by."""


class _Tag(NamedTuple):
    prefix: str
    name: str
    number: int


@lru_cache(8)
def _scheme(classes: tuple[str, ...]) -> list[_Tag | None]:
    """Each class taken apart. None for the one that stands outside all spans."""
    is_bare = {"B", "I", "O"} <= set(classes)
    numbers: dict[str, int] = {}
    tags: list[_Tag | None] = []
    for tag in classes:
        match = _PREFIXED.fullmatch(f"{tag}-span" if is_bare else tag)
        prefix, name = match.groups() if match else ("", tag)
        tags.append(
            None if tag == "O" else _Tag(prefix, name, numbers.setdefault(name, len(numbers)))
        )
    return tags


def tag_spans(
    tags: Sequence[int], classes: tuple[str, ...], in_word: Sequence[bool] = ()
) -> list[NamedSpan]:
    """A negative tag is none. `in_word`: which positions go on with the word before them."""
    scheme, spans, last = _scheme(classes), list[NamedSpan](), None
    has_prefixes = any(tag and tag.prefix for tag in scheme)
    for at, number in enumerate(tags):
        if 0 <= number < len(scheme):
            tag = scheme[number]
        else:  # Without names, 0 is taken for O, as nearly every dataset has it.
            tag = _Tag("", str(number), number) if number > 0 else None
        goes_on = bool(in_word) and in_word[at]
        if tag is not None and goes_on and has_prefixes and tag.name == "X":
            tag = last
        if tag is not None:
            if tag.prefix:
                goes_on |= tag.prefix in _GO_ON and last is not None and last.prefix not in _END
            else:  # Parts of speech have no O, and each word is a span of its own.
                goes_on |= "O" in classes
            if goes_on and last is not None and last.name == tag.name:
                spans[-1] = spans[-1]._replace(stop=at + 1)
            else:
                label = f"{tag.prefix}-{tag.name}" if tag.prefix in _GO_ON else tag.name
                spans.append(NamedSpan(at, at + 1, tag.name, label, tag.number))
        last = tag
    return spans


class _TaggedWords(NamedTuple):
    is_text: list[bool]
    tags: list[int]
    """The tag of each token or else of its word, and -1 if neither has one."""
    spans: list[NamedSpan]


@lru_cache(8)
def _tagged_words(reading: Reading, track: Track) -> _TaggedWords:
    tokenizer, count = reading.tokenizer, len(track)
    special = tokenizer.specials.ids - {tokenizer.specials.unk} if tokenizer else ()
    is_text = (~track.padding & ~np.isin(track.ids, list(special))).tolist()
    if track.targets is None:
        return _TaggedWords(is_text, [-1] * count, [])
    tags = np.where(track.trained & is_text, track.targets.astype(np.int64), -1).tolist()
    texts = tokenizer.texts(track.ids) if tokenizer else [" "] * count
    last_tagged = max((at for at, tag in enumerate(tags) if tag >= 0), default=0)
    in_word, is_own = [False] * count, [tag >= 0 for tag in tags]
    for at in range(1, count):
        if not (is_text[at] and is_text[at - 1]):
            continue
        before, text = texts[at - 1], texts[at]
        if is_own[at]:
            in_word[at] = not before or (
                is_word_character(before[-1]) and is_word_character(text[:1])
            )
            continue
        # A decoder puts spaces into `U.S.` and `1996-08-22`, which had one tag each.
        follows_mark = not is_own[at - 1] and in_word[at - 1] and not before[-1:].isalnum()
        is_joined = not text[:1].isspace() or not text.strip()[:1].isalnum() or follows_mark
        in_word[at] = is_joined if tokenizer else at < last_tagged
        tags[at] = tags[at - 1] if in_word[at] else -1
    for at in range(count - 1, 0, -1):  # The tag may be on a word's last piece.
        if in_word[at] and tags[at - 1] < 0:
            tags[at - 1] = tags[at]
    return _TaggedWords(is_text, tags, tag_spans(tags, reading.convention.classes, in_word))


def _answer_positions(reading: Reading) -> tuple[int, int] | None:
    roles = (Role.SPAN_START, Role.SPAN_END)
    start, end = (real_array(role_value(reading.sample, reading.convention, r)) for r in roles)
    if start is None or end is None or (start.size, end.size) != (1, 1):
        return None
    return (int(start.item()), int(end.item())) if np.isfinite(start + end).all() else None


def has_spans(reading: Reading) -> bool:
    convention = reading.convention
    is_labelled = convention.task is Task.TAGGING or convention.has_answer_spans
    return is_labelled and len(reading.tracks) == 1


def spans_of(reading: Reading) -> list[NamedSpan]:
    """In order. They do not overlap."""
    if not has_spans(reading):
        return []
    if reading.convention.task is Task.TAGGING:
        return _tagged_words(reading, reading.tracks[0]).spans
    start, end = _answer_positions(reading) or (0, 0)
    is_span = 0 <= start <= end < reading.length and end > 0
    return [NamedSpan(start, end + 1, ANSWER, ANSWER, 2)] if is_span else []


def span_text(reading: Reading, span: NamedSpan) -> str:
    ids = reading.tracks[0].ids[span.start : span.stop]
    if reading.tokenizer is None:
        return " ".join(map(str, ids.tolist()))
    return reading.tokenizer.decode(ids).strip()


def answer_text(reading: Reading) -> str | None:
    """The answer to a question, or why there is none. None for any other sample."""
    if reading.convention.task is Task.TAGGING or not has_spans(reading):
        return None
    if spans := spans_of(reading):
        return span_text(reading, spans[0])
    if (positions := _answer_positions(reading)) is None:
        return "(its positions are missing)"
    if positions[0] == positions[1] <= 0:
        return "(none in this window)"
    return f"({positions[0]:,} to {positions[1]:,} is no span of this text)"


def marked(reading: Reading, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, NamedSpan | None]]:
    """The pieces with `[` and ` NAME]` around each span, and the span that each is part of.

    Of tagged text, only words that have no tag are set apart: nearly all of it is trained.
    """
    if not has_spans(reading):
        yield from ((piece, None) for piece in pieces)
        return
    is_tagged = reading.convention.task is Task.TAGGING
    words = _tagged_words(reading, reading.tracks[0]) if is_tagged else None
    span_at = {at: span for span in spans_of(reading) for at in range(span.start, span.stop)}
    for piece in pieces:
        at = piece.position
        if words is not None and words.is_text[at]:
            if piece.kind is PieceKind.LABEL:
                continue
            is_ignored = words.tags[at] < 0 and piece.kind is PieceKind.TEXT
            piece = piece._replace(weight=0, kind=PieceKind.PADDING if is_ignored else piece.kind)
        if (span := span_at.get(at)) is None or piece.kind is PieceKind.LABEL:
            yield piece, None
            continue
        if at == span.start:
            word = piece.text.lstrip()
            if space := piece.text.removesuffix(word):
                yield Piece(at, space, PieceKind.TEXT, 0), None
            yield Piece(at, "[", PieceKind.SPECIAL, 0), span
            piece = piece._replace(text=word)
        yield piece, span
        if at == span.stop - 1:
            yield Piece(at, f" {span.label}]", PieceKind.SPECIAL, 0), span
