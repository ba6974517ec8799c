"""Which tokens go on with the word before them, for any kind of tokenizer."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.core.tokenizer import Tokenizer, is_word_character
from batchlens.core.values import Array


class Words(NamedTuple):
    """Flags for each token of a block's input."""

    is_text: Array
    """Neither padding nor a special token."""
    follows_space: Array
    continues: Array
    """Its first letter or digit touches one of the token before."""


class _Edges(NamedTuple):
    is_special: bool
    follows_space: bool
    starts_with_letter: bool
    ends_with_letter: bool


@lru_cache(1 << 18)
def _edges(tokenizer: Tokenizer, token: int) -> _Edges:
    specials = tokenizer.specials
    if token in specials.ids:
        is_word = token == specials.unk
        return _Edges(not is_word, is_word, False, False)
    # A decoder drops the space at the start of a text, and keeps a `##` there.
    alone = tokenizer.decode([token])
    inside = tokenizer.decode([token, token])[len(alone) :]
    first, last = inside[:1], inside[-1:]
    return _Edges(False, first.isspace(), is_word_character(first), is_word_character(last))


def words_of(block: Inspection) -> Words:
    track = block.reading.tracks[0]
    tokens, which = np.unique(track.ids, return_inverse=True)
    table = np.array([_edges(block.tokenizer, token) for token in tokens.tolist()], np.bool_)
    is_special, follows_space, starts, ends = table.reshape(-1, 4)[which].T
    is_text = ~is_special & ~track.padding
    follows_text = np.roll(is_text, 1)
    follows_text[track.layout.starts[track.layout.lengths > 0]] = False
    continues = is_text & follows_text & starts & np.roll(ends, 1)
    return Words(is_text, is_text & (follows_space | ~follows_text), continues)
