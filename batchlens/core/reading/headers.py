"""Read the header of a chat turn: who speaks, and where the body starts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from batchlens.core.chat_format import ASSISTANT, Header
from batchlens.core.ragged import first_of_group
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

# The common formats, for data that is not in the format of the tokenizer's template.
# In these, any speaker's name stands between an opening marker and the closing parts.
_AROUND_NAMES = (
    ("<|im_start|>", ("\n",)),
    ("<|im_start|>", ("<|im_sep|>",)),
    ("<|start_header_id|>", ("<|end_header_id|>", "\n", "\n")),
    ("<start_of_turn>", ("\n",)),
    ("<|turn>", ("\n",)),
    ("<|start_of_role|>", ("<|end_of_role|>",)),
    ("<|start|>", ("<|message|>",)),
)
_MARKS = {
    "system": ("<|system|>", "[SYSTEM_PROMPT]", "### System:"),
    "user": ("<|user|>", "<｜User｜>", "[INST]", "### Instruction:", "### Human:", "### User:"),
    ASSISTANT: ("<|assistant|>", "<｜Assistant｜>", "[/INST]", "### Response:", "### Assistant:"),
}
_SPEAKERS = {"model": ASSISTANT, "gpt": ASSISTANT}
# After an opening marker: a usual speaker, or any word that a line break or another marker ends.
_NAME = re.compile(
    r"\s*(?:(system|developer|user|human|assistant)(?![A-Za-z_])|([A-Za-z_]{1,16})(?:\s*\n|<\|))"
)
_UNFINISHED_NAME = re.compile(r"\s*[A-Za-z_]{0,16}\s*<?")
_MAX_HEADER_TOKENS = 96
_CACHED_PREFIXES = 1 << 16


class _Match(NamedTuple):
    speaker: str
    """It is "" if the text is no header, or not yet."""
    length: int
    next_letters: str
    """More text can change the match if it is blank or starts with one of these, if any."""


class HeaderReader:
    """Knows the headers of a tokenizer's chat template, and those of the common formats."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._own = own = tokenizer.chat_format.headers
        own_marks = {header.mark for header in own}
        self._common = [header for header in _common_headers() if header.mark not in own_marks]
        named = [h.parts for h in own if h.speaker == "user" and h.parts[1:2] == ("user",)]
        self._around_names = [(parts[0], parts[2:]) for parts in named]
        self._around_names += [
            pair for pair in _AROUND_NAMES if pair[0] not in dict(self._around_names)
        ]
        self._read = lru_cache(_CACHED_PREFIXES)(self._read_prefix)
        self._first_letter = cache(lambda token: tokenizer.decode([token]).lstrip()[:1])

        added, openers = tokenizer.specials.added, {opener for opener, _ in self._around_names}
        firsts = openers | {header.parts[0] for header in (*own, *self._common)}
        self.markers = frozenset(added[text] for text in firsts if text in added)
        """The tokens that a header starts with."""
        self.openers = frozenset(added[text] for text in openers if text in added)
        """Those of them that a speaker's name follows."""
        self.own_words = {_word(header) for header in own if header.parts[0] not in added}
        """How the template's headers start, where the vocabulary has no token for that."""
        self.common_words = set(filter(str.isascii, [*openers, *map(_word, _common_headers())]))

    def read(
        self, track: BlockTrack, starts: Array, limits: Array
    ) -> tuple[Array, Array, list[str]]:
        """For each start, the speaker's index in the names and the offset of the body.

        Headers that begin alike are read together, and split by the token that comes next.
        """
        numbers = {"": 0}
        speakers, bodies = np.zeros(len(starts), np.int64), starts + 1
        groups: list[tuple[tuple[int, ...], Array]] = [((), np.arange(len(starts)))]
        while groups:
            prefix, which = groups.pop()
            offsets = starts[which] + len(prefix)
            following = np.where(
                offsets < limits[which], track.ids_at(offsets).astype(np.int64), -1
            )
            ordered = np.sort(following)  # Faster than `np.unique` for a few distinct tokens.
            tokens = [token for token in ordered[first_of_group(ordered)].tolist() if token >= 0]
            if prefix:  # Most tokens cannot go on with the header, and so start the body.
                letters = self._read(prefix).next_letters
                tokens = [token for token in tokens if self._first_letter(token) in letters]
            for token in tokens:
                match = self._read((*prefix, token))
                own = which if ordered[0] == ordered[-1] else which[following == token]
                if match.speaker or (prefix and self._read(prefix).speaker):
                    speakers[own] = numbers.setdefault(match.speaker, len(numbers))
                    bodies[own] = starts[own] + match.length
                if match.next_letters and len(prefix) < _MAX_HEADER_TOKENS:
                    groups.append(((*prefix, token), own))
        return speakers, bodies, list(numbers)

    def _read_prefix(self, tokens: tuple[int, ...]) -> _Match:
        """The longest header that these tokens start with. Its length is in tokens."""
        decode = self._tokenizer.decode
        text = decode(tokens).rstrip("\ufffd")  # The last character may be unfinished.
        # In ordinary pieces, the first one may also hold the end of the text before.
        leads = range(1 if tokens[0] in self.markers else len(decode(tokens[:1])))
        matches = [(lead, match) for lead in leads for match in self._matches(text[lead:])]
        letters = "".join(match.next_letters for _, match in matches)
        whole = [(lead + match.length, match.speaker) for lead, match in matches if match.speaker]
        end, speaker = max(whole, key=lambda found: found[0], default=(0, ""))
        size = len(tokens)
        while size > 1 and len(decode(tokens[:size])) > end:  # Such a token holds some of the body.
            size -= 1
        if not letters.isascii():
            letters += "\ufffd"
        return _Match(speaker, size, letters + letters.upper())

    def _matches(self, text: str) -> Iterator[_Match]:
        for header in self._own:
            yield _follow(header, text)
        for header in self._common:
            if text[:1] == header.parts[0][0]:
                yield _follow(
                    header._replace(parts=tuple(map(str.lower, header.parts))), text.lower()
                )
        for opener, closing in self._around_names:
            if not text.startswith(opener):
                yield _Match("", 0, opener[len(text)] if opener.startswith(text) else "")
            elif found := _NAME.match(text, len(opener)):
                name = found[1] or found[2]
                yield _follow(Header(_SPEAKERS.get(name, name), (opener, name, *closing), 2), text)
            elif _UNFINISHED_NAME.fullmatch(text, len(opener)):
                yield _Match("", 0, f"{ascii_letters}_<|")


@lru_cache(2)
def header_reader(tokenizer: Tokenizer) -> HeaderReader:
    return HeaderReader(tokenizer)


def _common_headers() -> Iterator[Header]:
    for speaker, marks in _MARKS.items():
        for mark in marks:
            parts = re.split("( )", mark)
            yield Header(speaker, (*parts, "\n"), len(parts))


def _word(header: Header) -> str:
    """Enough of a header's start to search for."""
    return header.parts[0] if header.parts[0][0] in "<[" else header.mark


def _follow(header: Header, text: str) -> _Match:
    """Follow `text` through the header. Tokenizers add and drop white space near markers."""
    at, count, letters = 0, 0, ""
    for part in header.parts:
        rest = text[at:] if part == " " or not count else text[at:].lstrip(" ")
        if not part.isspace() and 0 < count < header.required:
            rest = rest.lstrip()
        is_word, after = part[-1].isalpha(), rest[len(part) : len(part) + 1]
        if rest.startswith(part) and not (is_word and after.isalpha()):
            at = len(text) - len(rest) + len(part)
            letters = ascii_letters if is_word and not after else ""  # It may be a longer word.
        elif part.startswith(rest):
            letters += "".join(header.parts[count:])[len(rest) :].lstrip()[:1] or " "
            break
        elif not part.isspace():
            break
        count += 1
    return _Match(header.speaker if count >= header.required else "", at, letters)
