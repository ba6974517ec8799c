"""Find where ordinary tokens spell out a word, without decoding the rows."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from batchlens.core.ragged import NOWHERE, Layout
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

# The marks that vocabularies use for spaces and for the inside of a word.
_NO_LETTER = re.compile(r"[\sĠĊĉč▁]|^##(?=\w)|</w>$")
_BYTE = re.compile(r"<0x([0-7][0-9A-F])>")
_MAX_TOKENS = 64
_AT_ONCE = 1 << 15
_DEAD = -1


class Spelled(NamedTuple):
    starts: Array
    stops: Array
    words: Array
    """Each one's number in `Speller.words`."""


def _bare(piece: str) -> str:
    if byte := _BYTE.fullmatch(piece):
        piece = chr(int(byte.group(1), 16))
    return _NO_LETTER.sub("", piece).lower()


class Speller:
    """Spaces and case are passed over, and the pieces at either edge may hold other text too.

    Only ASCII is spelled alike in every vocabulary, so other words are left out.
    """

    def __init__(self, tokenizer: Tokenizer, words: Iterable[str], added: bool = False) -> None:
        """`added`: special and other added tokens count as text too."""
        self.words = [word for word in words if word.isascii() and _bare(word)]
        self._tokenizer = tokenizer
        self._silent = frozenset() if added else tokenizer.specials.ids
        self._bare = [_bare(word) for word in self.words]
        prefixes = {word[:size] for word in self._bare for size in range(1, len(word))}
        # A state is the text matched so far, or a whole word.
        self._states = [*self._bare, *sorted(prefixes - set(self._bare))]
        self._numbers = {text: n for n, text in reversed(list(enumerate(self._states)))}
        self._steps: dict[int, int] = {}
        self._firsts = {word[0] for word in self._bare}
        self._openings: dict[int, list[int]] = {}
        # By token, filled in as the data shows them: going through a whole vocabulary is slow.
        # The last place stands for all higher ids, and stays open.
        self._met = np.zeros(tokenizer.size + 1, np.bool_)
        self._opens, self._is_whole = ~self._met, ~self._met
        self._met[-1] = True
        self._ends = {word[at:] for word in self._bare for at in range(1, len(word))}
        self._middles = {end[:size] for end in self._ends for size in range(len(end) + 1)}
        self._follows = np.full(tokenizer.size + 1, _DEAD, np.int8)

    def _states_from(self, token: int) -> list[int]:
        """The states that a token can start."""
        if token not in self._openings:
            text = "" if token in self._silent else _bare(self._tokenizer.piece(token) or "")
            if self._firsts.isdisjoint(text):
                return []
            tails = (text[at:] for at, letter in enumerate(text) if letter in self._firsts)
            self._openings[token] = sorted({self._after("", tail) for tail in tails} - {_DEAD})
        return self._openings[token]

    def _meet(self, tokens: Array) -> None:
        new = np.zeros_like(self._met)
        np.put(new, tokens, True, mode="clip")
        for token in np.flatnonzero(new > self._met).tolist():
            states = self._states_from(token)
            self._is_whole[token] = bool(states) and states[0] < len(self.words)
            self._opens[token], self._met[token] = bool(states), True

    def _after(self, matched: str, text: str) -> int:
        text = matched + text
        if text in self._numbers:
            return self._numbers[text]
        ends = (self._numbers.get(text[:size], _DEAD) for size in range(len(matched), len(text)))
        return next((state for state in ends if 0 <= state < len(self.words)), _DEAD)

    def _step(self, key: int) -> int:
        if key not in self._steps:
            state, token = divmod(key, 1 << 32)
            piece = None if token in self._silent else self._tokenizer.piece(token)
            after = _DEAD if piece is None else self._after(self._states[state], _bare(piece))
            self._steps[key] = after
        return self._steps[key]

    def _may_follow(self, tokens: Array) -> Array:
        """Whether each could be the second piece of any word. Most cannot, which ends it early."""
        for token in set(tokens[self._follows.take(tokens, mode="clip") == _DEAD].tolist()):
            text = _bare(self._tokenizer.piece(token) or "")
            fits = text in self._middles or any(text[:n] in self._ends for n in range(len(text)))
            self._follows[min(max(token, 0), len(self._follows) - 1)] = (
                fits or not 0 <= token < len(self._follows) - 1
            )
        return np.asarray(self._follows.take(tokens, mode="clip") > 0)

    def find(self, ids: Array, layout: Layout) -> Spelled:
        opens = np.empty(len(ids), np.bool_)
        for at in range(0, len(ids), _AT_ONCE):  # `take` widens them first, best inside the cache.
            self._opens.take(ids[at : at + _AT_ONCE], out=opens[at : at + _AT_ONCE], mode="clip")
        starts = np.flatnonzero(opens)
        if not self._met.take(tokens := ids[starts], mode="clip").all():
            self._meet(tokens)
            starts = starts[self._opens.take(tokens, mode="clip")]
        starts = starts[ids[starts] >= 0]
        is_whole = self._is_whole.take(ids[starts], mode="clip")
        starts = starts[is_whole | self._may_follow(ids.take(starts + 1, mode="clip"))]
        distinct, inverse = np.unique(ids[starts], return_inverse=True)
        begun = list(map(self._states_from, distinct.tolist()))
        most = max(map(len, begun), default=0)
        table = np.array([own + [_DEAD] * (most - len(own)) for own in begun], np.int64)
        table = table.reshape(len(begun), most)[inverse]
        which, column = np.nonzero(table != _DEAD)
        starts, states = starts[which], table[which, column]
        limits, found = layout.stops[layout.rows_of(starts)], [(NOWHERE, NOWHERE, NOWHERE)]
        for size in range(1, _MAX_TOKENS):
            done = (states != _DEAD) & (states < len(self.words))
            found.append((starts[done], starts[done] + size, states[done]))
            going = (states >= len(self.words)) & (starts + size < limits)
            if not going.any():
                break
            starts, limits = starts[going], limits[going]
            keys = states[going] << 32 | ids[starts + size].astype(np.uint32)
            distinct, inverse = np.unique(keys, return_inverse=True)
            states = np.array(list(map(self._step, distinct.tolist())), np.int64)[inverse]
        starts, stops, words = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(starts, kind="stable")
        return Spelled(starts[order], stops[order], words[order])
