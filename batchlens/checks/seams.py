"""Compare the ids around a turn's header with the text that the template writes there."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np

from batchlens.core.chat_format import Seam
from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

Tokens: TypeAlias = "tuple[int, ...]"
Verdict: TypeAlias = "bool | None"
"""None until more tokens have been read."""

_MAX_TOKENS = 64
_CACHED_TEXTS = 1 << 16
_PART_OF_A_CHARACTER = "\ufffd"


class SeamReader:
    """It compares text, since a header's ids depend on the words beside it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._anchor = sorted(tokenizer.specials.ids)[:1]
        self.text = lru_cache(_CACHED_TEXTS)(self._text)
        """`text(tokens)`, as inside a row: some decoders drop the space that a text starts with."""
        self._as_tokenized = lru_cache(16)(self._round_trip)

    def _text(self, tokens: Tokens) -> str:
        decode = self._tokenizer.decode
        return decode([*self._anchor, *tokens])[len(decode(self._anchor)) :]

    def starts_with(self, track: BlockTrack, starts: Array, limits: Array, text: str) -> Array:
        """Where the tokens from each start spell the text, as far as the limit allows."""
        return _walk(track, starts, limits, 1, partial(self._starts_with, text))

    def has_header(self, track: BlockTrack, starts: Array, limits: Array, seam: Seam) -> Array:
        return self._either_way(
            seam, lambda seam, n: self.starts_with(track, starts[n], limits[n], seam.header)
        )

    def has_lead(self, track: BlockTrack, starts: Array, firsts: Array, seam: Seam) -> Array:
        """Where the seam's lead comes before the header that is at each start."""

        def test(seam: Seam, n: Array | slice) -> Array:
            return _walk(track, starts[n], firsts[n] - 1, -1, partial(self._ends_with, seam))

        return self._either_way(seam, test)

    def _either_way(self, seam: Seam, test: Callable[[Seam, Array | slice], Array]) -> Array:
        """The tokenizer is asked only after a miss, since its encoder is slow to load."""
        fits = test(seam, slice(None))
        if not fits.all() and (other := self._as_tokenized(seam)) != seam:
            fits[~fits] = test(other, ~fits)
        return fits

    def _round_trip(self, seam: Seam) -> Seam:
        """Some tokenizers add or drop white space beside a marker, and do so at inference too."""
        with suppress(BatchlensError):
            if isinstance(self._tokenizer, TextEncoder):
                ids = self._tokenizer.encode(f"a{seam.lead}{seam.header}", False)
                text = self.text(tuple(ids)).partition("a")[2]
                solid = [at for at, letter in enumerate(text) if not letter.isspace()]
                for at in solid[len("".join(seam.lead.split())) :][:1]:
                    return seam._replace(lead=text[:at], header=text[at:])
        return seam

    def _before(self, header: str, token: int) -> int:
        """How much of a header's first token is the end of the text before it."""
        text = self.text((token,)).rstrip(_PART_OF_A_CHARACTER)
        fits = (n for n in range(len(text)) if text[n:][: len(header)] == header[: len(text) - n])
        return next(fits, 0)

    def _starts_with(self, expected: str, tokens: Tokens) -> Verdict:
        text = self.text(tokens)[self._before(expected, tokens[0]) :]
        if text.startswith(expected):
            return True
        return None if expected.startswith(text.rstrip(_PART_OF_A_CHARACTER)) else False

    def _ends_with(self, seam: Seam, backwards: Tokens) -> Verdict:
        text, first = self.text(backwards[::-1]), backwards[0]
        text = text[: len(text) - len(self.text((first,))) + self._before(seam.header, first)]
        if text.endswith(seam.lead):
            return True
        return None if seam.lead.endswith(text.lstrip(_PART_OF_A_CHARACTER)) else False


@lru_cache(2)
def seam_reader(tokenizer: Tokenizer) -> SeamReader:
    return SeamReader(tokenizer)


def _walk(
    track: BlockTrack, starts: Array, limits: Array, step: int, judge: Callable[[Tokens], Verdict]
) -> Array:
    """Read on from each start until `judge` decides. Those that reach their limit first are True.

    Starts that are followed by the same tokens are read together.
    """
    fits = np.ones(len(starts), np.bool_)
    groups: list[tuple[Tokens, Array]] = [((), np.arange(len(starts)))]
    while groups:
        read, which = groups.pop()
        which = which[(limits[which] - starts[which]) * step > len(read)]
        if not len(which) or len(read) == _MAX_TOKENS:
            continue
        following = track.ids[starts[which] + step * len(read)]
        is_uniform = bool((following == following[0]).all())
        tokens = (following[:1] if is_uniform else np.unique(following)).tolist()
        verdicts = {token: judge((*read, token)) for token in tokens}
        if wrong := [token for token, verdict in verdicts.items() if verdict is False]:
            fits[which[np.isin(following, wrong)]] = False
        undecided = (token for token, verdict in verdicts.items() if verdict is None)
        groups += (((*read, token), which[following == token]) for token in undecided)
    return fits
