"""The recorded side: each document of a row as text, and whether it may have been cut."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from batchlens.core.reading.sample import Reading
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array
from batchlens.runs.losses import token_losses
from batchlens.runs.ranking import ids_before_masking

# Templates rewrite the space around these, so they count as markers even if they are plain text.
REASONING_TAGS = ("<think>", "</think>")
_OPENING_TOKENS = 2
_PARTIAL_CHARACTER = "\ufffd"


def as_text(ids: Array, tokenizer: Tokenizer | None) -> str:
    """Without a tokenizer, the ids themselves are the words."""
    return tokenizer.decode(ids) if tokenizer else "".join(f"{token} " for token in ids.tolist())


def composed(text: str) -> str:
    """Some tokenizers join a letter and its accent, so both sides are compared that way."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True, eq=False)
class RecordedSequence:
    """One document of one track, without its padding."""

    track: str
    positions: Array
    """Where its tokens are in the row, as the cursor counts."""
    ids: Array
    losses: Array | None
    tokenizer: Tokenizer | None

    @cached_property
    def _inner(self) -> slice:
        """A tokenizer may add its special tokens after truncating, so they would hide the cut."""
        markers = self.markers
        ordinary = [at for at, token in enumerate(self.ids.tolist()) if token not in markers]
        while ordinary and self._is_space(ordinary[-1]):
            ordinary.pop()
        return slice(ordinary[0], ordinary[-1] + 1) if ordinary else slice(0, 0)

    @property
    def markers(self) -> set[int]:
        if (tokenizer := self.tokenizer) is None:
            return set()
        specials = tokenizer.specials
        unknown = {specials.unk} - specials.stops  # It stands for text, unless it is also the EOS.
        return (set(self.ids.tolist()) & (specials.ids | specials.stops)) - unknown

    @cached_property
    def _decoded(self) -> str:
        return composed(as_text(self.ids[self._inner], self.tokenizer))

    @cached_property
    def text(self) -> str:
        return self._decoded.strip(_PARTIAL_CHARACTER).strip()

    @property
    def _stops(self) -> frozenset[int]:
        return self.tokenizer.specials.stops if self.tokenizer else frozenset()

    @property
    def ends_on_stop(self) -> bool:
        return not self._stops.isdisjoint(self.ids[self._inner.stop :].tolist())

    @cached_property
    def _token_ends(self) -> list[int]:
        ids = self.ids[self._inner]
        texts = self.tokenizer.texts(ids) if self.tokenizer else [f"{token} " for token in ids]
        return list(accumulate(len(composed(text)) for text in texts))

    def seam(self, stop: int, start: int) -> int:
        """The first token of a sample whose text is at `start`, after one that ends at `stop`."""
        characters = np.array([stop, start]) + self._decoded.find(self.text)
        first, last = self._inner.start + np.searchsorted(self._token_ends, characters, "right")
        seam = next((at + 1 for at in range(first, last) if self.ids[at] in self._stops), int(last))
        while seam < last and self._is_space(seam):
            seam += 1
        return seam

    def _is_space(self, at: int) -> bool:
        return not as_text(self.ids[at : at + 1], self.tokenizer).strip()


def sequences_of(row: Reading) -> list[RecordedSequence]:
    sequences = []
    for track, offset in zip(row.tracks, row.offsets, strict=False):
        ids, losses = ids_before_masking(row, track), token_losses(row, track)
        for part in np.split(np.arange(len(ids)), track.documents):
            if len(part := part[~track.padding[part]]):
                own = None if losses is None else losses[part]
                sequences.append(
                    RecordedSequence(track.name, part + offset, ids[part], own, row.tokenizer)
                )
    return sequences


class RecordedText(NamedTuple):
    """What is searched for. Equal sequences share one."""

    text: str
    may_lack_start: bool
    may_lack_end: bool
    is_at_limit: bool
    """It is as long as the job allows, so even an end that looks natural may be a cut."""


class RecordedTexts(NamedTuple):
    texts: Sequence[RecordedText]
    markers: re.Pattern[str]
    """The special tokens that they hold."""
    is_stream: bool
    """They are windows of samples that were joined, with no record of where each begins."""
    is_by_field: bool
    """A row has several tracks, and one may hold only the prompt or only the answer."""
    has_unknown: bool
    """The tokenizer has replaced some text with its unknown token."""


def recorded_texts(sequences: Sequence[RecordedSequence]) -> tuple[RecordedTexts, list[int]]:
    """The distinct texts, and the number of each sequence's."""
    distinct = {(each.track, each.text): each for each in sequences}.values()
    lengths = Counter((each.track, len(each.ids)) for each in distinct)
    longest = dict(sorted(lengths))
    openings = Counter(map(_opening, distinct))
    usual = {opening for opening, n in openings.items() if n >= max(2, len(distinct) / 4)}
    numbers: dict[RecordedText, int] = {}
    at_limit = sum(lengths[limit] for limit in longest.items())
    is_stream = not usual and at_limit > max(1, len(distinct) * 3 / 4)

    def number_of(sequence: RecordedSequence) -> int:
        is_longest = len(sequence.ids) >= longest[sequence.track]
        text = RecordedText(
            sequence.text,
            may_lack_start=is_longest or _opening(sequence) not in usual,
            may_lack_end=is_longest or not sequence.ends_on_stop,
            is_at_limit=is_longest and lengths[sequence.track, len(sequence.ids)] > 1,
        )
        return numbers.setdefault(text, len(numbers))

    places = list(map(number_of, sequences))
    markers = re.compile("|".join(map(re.escape, {*_marker_texts(distinct), *REASONING_TAGS})))
    is_by_field = not longest.keys().isdisjoint(("prompt", "completion", "target"))
    has_unknown = any(map(_has_unknown, distinct))
    return RecordedTexts(list(numbers), markers, is_stream, is_by_field, has_unknown), places


def _opening(sequence: RecordedSequence) -> tuple[int, ...]:
    return tuple(sequence.ids[:_OPENING_TOKENS].tolist())


def _marker_texts(sequences: Iterable[RecordedSequence]) -> Iterator[str]:
    tokens = {(token, each.tokenizer) for each in sequences for token in each.markers}
    return filter(None, (tokenizer.decode([token]) for token, tokenizer in tokens if tokenizer))


def _has_unknown(sequence: RecordedSequence) -> bool:
    unknown = sequence.tokenizer.specials.unk if sequence.tokenizer else None
    return unknown is not None and unknown in sequence.ids and unknown not in sequence.markers
