"""Tokenizing many texts quickly: each distinct word is tokenized once.

A byte-level tokenizer cuts a text with a regular expression first, and that takes most of its time.
Where it always cuts before a space that follows a word, a text's ids are those of its words.
"""

from __future__ import annotations

import json
import re
import string
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeAlias

Encode: TypeAlias = Callable[[Sequence[str]], list[list[int]]]

# Only after ASCII, since engines disagree on which other characters are white space.
_CUT = re.compile(r" (?<=[!-~] )")
_MAX_CHARACTERS = 1 << 21  # Some 60 MB of words and ids.
_MIN_TEXTS = 5  # More than one sample has, so the screen never waits for the probes.
_AFTER_A_SPACE = ("a", "The", "1", "000", ".", "'s", "\n", "\r\n", " a", "é", "日", "")


class WordCache:
    def __init__(self, encode: Encode) -> None:
        self._encode = encode
        self._ids: dict[str, list[int]] = {}
        """By each word, without the space before it."""
        self._characters = 0

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        if self._characters > _MAX_CHARACTERS:
            self._ids, self._characters = {}, 0
        known, split = self._ids, list(map(_CUT.split, texts))
        firsts = self._encode([words.pop(0) for words in split])
        new = list(set().union(*split).difference(known))
        known.update(zip(new, self._encode([f" {word}" for word in new]), strict=True))
        for ids, words in zip(firsts, split, strict=True):
            ids += chain.from_iterable(map(known.__getitem__, words))
        self._characters += sum(map(len, new))
        return firsts


def encode_batch(backend: Any, texts: Sequence[str], add_special: bool) -> list[list[int]]:
    """The ids that a `tokenizers.Tokenizer` gives each text. Its settings must never change."""
    adds_none = not (add_special and backend.num_special_tokens_to_add(False))
    if len(texts) >= _MIN_TEXTS and adds_none and (cache := _cache_for(backend)):
        return cache.encode_batch(texts)
    return _encode_whole(backend, texts, add_special)


def _encode_whole(backend: Any, texts: Sequence[str], add_special: bool = False) -> list[list[int]]:
    return [each.ids for each in backend.encode_batch_fast(texts, add_special_tokens=add_special)]


@lru_cache(2)
def _cache_for(backend: Any) -> WordCache | None:
    """Not kept on our tokenizer, which is pickled for other processes."""
    return WordCache(partial(_encode_whole, backend)) if splits_at_spaces(backend) else None


def splits_at_spaces(backend: Any) -> bool:
    """Whether a `tokenizers.Tokenizer` never looks across a space that follows a word."""
    if "ByteLevel" not in _steps(backend.pre_tokenizer) or _steps(backend.normalizer) - {"NFC"}:
        return False
    for token in backend.get_added_tokens_decoder().values():
        if token.rstrip or token.single_word or _CUT.search(token.content):
            return False

    def pieces(text: str) -> list[str]:
        return [piece for piece, _ in backend.pre_tokenizer.pre_tokenize_str(text)]

    ends = ("a", "of", "A", "1", "000", "'s", *string.punctuation)
    probes = ((end, f" {rest}") for end in ends for rest in _AFTER_A_SPACE)
    return all(pieces(end + rest) == pieces(end) + pieces(rest) for end, rest in probes)


def _steps(component: Any) -> set[str]:
    """The types of a normalizer or a pre-tokenizer, or of its parts if it is a sequence."""
    if component is None:
        return set()
    state = json.loads(component.__getstate__())
    return {step["type"] for step in state.get("normalizers", state.get("pretokenizers", [state]))}
