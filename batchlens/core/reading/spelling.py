"""Find where ordinary tokens spell out a word, without decoding the rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from batchlens.core.ragged import NO_OFFSETS, RowLayout
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

# The marks that vocabularies use for spaces and for the inside of a word.
_SPACE_MARKS = re.compile(r"[\sĠĊĉč▁]|^##(?=\w)|</w>$")
_BYTE_PIECE = re.compile(r"<0x([0-7][0-9A-F])>")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]|<0x[89A-F][0-9A-F]>")
_MAX_TOKENS = 64
_CHUNK_TOKENS = 1 << 15
_NO_MATCH = -1
_UNTESTED = -1


class Spelled(NamedTuple):
    """The matches, in order."""

    starts: Array
    stops: Array
    numbers: Array
    """For each match, the index of its word in `words`."""
    words: Sequence[str]

    def select(self, which: Array) -> Iterator[tuple[int, int, str]]:
        words = (self.words[number] for number in self.numbers[which].tolist())
        return zip(self.starts[which].tolist(), self.stops[which].tolist(), words, strict=True)


def _normalized(piece: str) -> str:
    if byte := _BYTE_PIECE.fullmatch(piece):
        piece = chr(int(byte.group(1), 16))
    return _SPACE_MARKS.sub("", piece).lower()


def _normalized_ascii(piece: str) -> str:
    return _normalized(_NOT_ASCII.sub("", piece))


class Speller:
    """An automaton over token ids, whose transitions are worked out as the data shows them.

    Spaces and case are ignored, and the first and last piece of a match may hold other text too.
    Only ASCII is spelled alike in every vocabulary, so if a word has other characters, all such
    characters are ignored too.
    """

    def __init__(self, tokenizer: Tokenizer, words: Iterable[str], added: bool = False) -> None:
        """`added`: special and other added tokens count as text too."""
        words = list(words)
        self._normalized = _normalized if all(map(str.isascii, words)) else _normalized_ascii
        self.words = list(filter(self._normalized, words))
        self._tokenizer = tokenizer
        self._skipped = frozenset() if added else tokenizer.specials.ids
        texts = [self._normalized(word) for word in self.words]
        prefixes = {text[:size] for text in texts for size in range(1, len(text))}
        # A state is the text matched so far. The first states are the whole words.
        self._states = [*texts, *sorted(prefixes - set(texts))]
        self._state_of = {text: n for n, text in reversed(list(enumerate(self._states)))}
        self._transitions: dict[int, int] = {}
        self._start_states: dict[int, list[int]] = {}
        self._first_letters = {text[0] for text in texts}
        self._suffixes = {text[at:] for text in texts for at in range(1, len(text))}
        self._infixes = {end[:size] for end in self._suffixes for size in range(len(end) + 1)}
        # Tables by token id, filled lazily, since going through a whole vocabulary is slow.
        # The last entry stands for all higher ids, and always allows a match.
        self._seen = np.zeros(tokenizer.size + 1, np.bool_)
        self._can_start, self._is_whole_word = ~self._seen, ~self._seen
        self._seen[-1] = True
        self._can_be_second = np.full(tokenizer.size + 1, _UNTESTED, np.int8)
        self._can_be_second[-1] = True

    def find(self, ids: Array, layout: RowLayout) -> Spelled:
        starts, states = self._first_states(ids, self._candidates(ids))
        limits, found = layout.stops[layout.rows_of(starts)], [(NO_OFFSETS, NO_OFFSETS, NO_OFFSETS)]
        for size in range(1, _MAX_TOKENS):
            done = (states != _NO_MATCH) & (states < len(self.words))
            found.append((starts[done], starts[done] + size, states[done]))
            partial = (states >= len(self.words)) & (starts + size < limits)
            if not partial.any():
                break
            starts, limits = starts[partial], limits[partial]
            keys = states[partial] << 32 | ids[starts + size].astype(np.uint32)
            distinct, inverse = np.unique(keys, return_inverse=True)
            states = np.array(list(map(self._transition, distinct.tolist())), np.int64)[inverse]
        starts, stops, numbers = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(starts, kind="stable")
        return Spelled(starts[order], stops[order], numbers[order], self.words)

    def _candidates(self, ids: Array) -> Array:
        """The offsets at which the first two tokens allow a match."""
        can_start = np.empty(len(ids), np.bool_)
        if len(ids) > _CHUNK_TOKENS and not self._seen[:-1].any():
            self._fill_tables(ids[:_CHUNK_TOKENS])  # Else every token would be a candidate.
        # `take` widens the ids first, which is fastest in chunks that fit the CPU cache.
        for at in range(0, len(ids), _CHUNK_TOKENS):
            chunk = slice(at, at + _CHUNK_TOKENS)
            self._can_start.take(ids[chunk], out=can_start[chunk], mode="clip")
        starts = np.flatnonzero(can_start)
        if not self._seen.take(tokens := ids[starts], mode="clip").all():
            self._fill_tables(tokens)
            starts = starts[self._can_start.take(tokens, mode="clip")]
        starts = starts[ids[starts] >= 0]
        is_whole = self._is_whole_word.take(ids[starts], mode="clip")
        return starts[is_whole | self._may_be_second(ids.take(starts + 1, mode="clip"))]

    def _first_states(self, ids: Array, starts: Array) -> tuple[Array, Array]:
        """Each start with each state that its token leads to."""
        distinct, inverse = np.unique(ids[starts], return_inverse=True)
        states = list(map(self._states_started_by, distinct.tolist()))
        width = max(map(len, states), default=0)
        table = np.array([row + [_NO_MATCH] * (width - len(row)) for row in states], np.int64)
        table = table.reshape(len(states), width)[inverse]
        which, column = np.nonzero(table != _NO_MATCH)
        return starts[which], table[which, column]

    def _states_started_by(self, token: int) -> list[int]:
        if token not in self._start_states:
            text = (
                ""
                if token in self._skipped
                else self._normalized(self._tokenizer.piece(token) or "")
            )
            if self._first_letters.isdisjoint(text):
                return []
            tails = (text[at:] for at, letter in enumerate(text) if letter in self._first_letters)
            self._start_states[token] = sorted({self._advance("", t) for t in tails} - {_NO_MATCH})
        return self._start_states[token]

    def _fill_tables(self, tokens: Array) -> None:
        present = np.zeros_like(self._seen)
        np.put(present, tokens, True, mode="clip")
        new = np.flatnonzero(present & ~self._seen)
        letters = self._first_letters | {"<"}  # `<0x41>` may stand for any letter.
        # Most pieces have none of these, and need not be normalized.
        pieces = ((token, self._tokenizer.piece(token) or "") for token in new.tolist())
        possible = [token for token, piece in pieces if not letters.isdisjoint(piece.lower())]
        for token in possible:
            states = self._states_started_by(token)
            self._is_whole_word[token] = bool(states) and states[0] < len(self.words)
            self._can_start[token] = bool(states)
        others = np.setdiff1d(new, possible, assume_unique=True)
        self._can_start[others] = self._is_whole_word[others] = False
        self._seen[new] = True

    def _advance(self, matched: str, piece: str) -> int:
        text = matched + piece
        if text in self._state_of:
            return self._state_of[text]
        # A word may end inside the piece.
        ends = (self._state_of.get(text[:n], _NO_MATCH) for n in range(len(matched), len(text)))
        return next((state for state in ends if 0 <= state < len(self.words)), _NO_MATCH)

    def _transition(self, key: int) -> int:
        if key not in self._transitions:
            matched, token = self._states[key >> 32], key & 0xFFFFFFFF
            piece = None if token in self._skipped else self._tokenizer.piece(token)
            after = _NO_MATCH if piece is None else self._advance(matched, self._normalized(piece))
            self._transitions[key] = after
        return self._transitions[key]

    def _may_be_second(self, tokens: Array) -> Array:
        """Whether each could be the second piece of a word. Most cannot, which saves the search."""
        untested = self._can_be_second.take(tokens, mode="clip") == _UNTESTED
        for token in set(tokens[untested & (tokens >= 0)].tolist()):
            text = self._normalized(self._tokenizer.piece(token) or "")
            ends_word = any(text[:size] in self._suffixes for size in range(len(text)))
            self._can_be_second[token] = ends_word or text in self._infixes
        return self._can_be_second.take(tokens, mode="clip") > 0
