"""A track as pieces of text, decoded a window at a time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Task
from batchlens.core.conventions.roles import IMAGE_TOKENS
from batchlens.core.reading.sample import Reading, Track

# Tokens decoded on either side of a window, so that a character or a word across its edge
# comes out as it does in the whole text.
_CONTEXT_TOKENS = 12
# Whisper's timestamps, which its tokenizer does not call special.
TIMESTAMP = re.compile(r"<\|(\d+\.\d\d)\|>")


class PieceKind(Enum):
    TEXT = auto()
    SPECIAL = auto()
    PADDING = auto()
    UNKNOWN = auto()
    LABEL = auto()


class Piece(NamedTuple):
    position: int
    text: str
    kind: PieceKind
    weight: float


class Passage:
    """A run of padding or of image placeholders is folded into one piece.

    So a window is a range of `shown` positions.
    """

    def __init__(
        self,
        reading: Reading,
        track: Track,
        skip_special: bool = False,
        pictures: Sequence[range] = (),
    ) -> None:
        """`pictures`: for each, the positions in this track that its placeholders span."""
        self._reading = reading
        self._track = track
        self._skip_special = skip_special
        self._pictures = pictures
        added = reading.tokenizer.specials.added if reading.tokenizer else {}
        firsts = [span.start for span in pictures if span]
        self._placeholders = {added[text] for text in IMAGE_TOKENS if text in added}
        self._placeholders.update(track.ids[firsts].tolist() if firsts else ())
        # Only a run that is all alike folds: a fold must not hide a token or a label.
        folded = np.zeros(len(track), np.bool_)
        folded[1:] = track.padding[1:] & track.padding[:-1]
        for token in self._placeholders:
            folded[1:] |= (track.ids[1:] == token) & (track.padding[1:] == track.padding[:-1])
        folded[firsts] = False
        for values in (track.ids, track.weights, track.targets):
            if values is not None:
                folded[1:] &= values[1:] == values[:-1]
        self.shown = np.flatnonzero(~folded)
        self._repeats = np.diff(self.shown, append=len(track))

    def __len__(self) -> int:
        return len(self.shown)

    def place_of(self, position: int) -> int:
        """The index in `shown` of a position, or of the fold that holds it."""
        return int(np.searchsorted(self.shown, position, side="right")) - 1

    def pieces(self, start: int, stop: int) -> list[Piece]:
        track, tokenizer = self._track, self._reading.tokenizer
        at = self.shown[start:stop]
        ids = track.ids[at].tolist()
        weights = [0.0] * len(at) if track.weights is None else track.weights[at].tolist()
        targets = ids if track.targets is None else track.targets[at].tolist()
        special = tokenizer.specials.ids if tokenizer else frozenset()
        unknown = tokenizer.unknown(ids) if tokenizer else set()
        tagged = self._reading.convention.task is Task.TAGGING
        pieces = []
        for position, token, text, weight, target, padding, repeats in zip(
            *(at.tolist(), ids, self._texts(start, stop), weights, targets),
            *(track.padding[at].tolist(), self._repeats[start:stop].tolist()),
            strict=True,
        ):
            if padding:
                text, kind = self._padding_text(token, text, repeats), PieceKind.PADDING
            elif token in self._placeholders:
                text, kind = self._placeholder_text(position, text, repeats), PieceKind.SPECIAL
            elif token in unknown:
                kind = PieceKind.UNKNOWN
            elif token in special or (text[-2:] == "|>" and TIMESTAMP.fullmatch(text)):
                kind = PieceKind.SPECIAL
            else:
                kind = PieceKind.TEXT
            pieces.append(Piece(position, text, kind, weight))
            if weight and (tagged or target != token):
                pieces.append(Piece(position, f"→{self._label(target)}", PieceKind.LABEL, weight))
        return pieces

    def _texts(self, start: int, stop: int) -> list[str]:
        tokenizer, ids = self._reading.tokenizer, self._track.ids
        if tokenizer is None:
            return [f"{token} " for token in ids[self.shown[start:stop]].tolist()]
        first = max(start - _CONTEXT_TOKENS, 0)
        texts = tokenizer.texts(ids[self.shown[first : stop + _CONTEXT_TOKENS]], self._skip_special)
        return texts[start - first : stop - first]

    def _placeholder_text(self, position: int, text: str, repeats: int) -> str:
        for number, span in enumerate(self._pictures, 1):
            if position in span:
                return f"⟨picture {number} × {repeats:,}⟩"
        return text if repeats == 1 or not text else f"⟨{text.strip()} × {repeats:,}⟩"

    def _padding_text(self, token: int, text: str, repeats: int) -> str:
        tokenizer = self._reading.tokenizer
        if token == self._reading.convention.ignore:
            name = "ignored"
        elif tokenizer is not None and token == tokenizer.specials.pad:
            name = "pad"
        elif repeats == 1:
            return text
        else:
            name = f"pad {tokenizer.decode([token]) if tokenizer else token}"
        return f"⟨{name} × {repeats:,}⟩"

    def _label(self, target: int) -> str:
        tokenizer, convention = self._reading.tokenizer, self._reading.convention
        if convention.task is Task.TAGGING:
            return convention.class_name(target)
        if tokenizer is None:
            return f"{target} "
        text = tokenizer.spelling(target)
        return text.strip() or text
