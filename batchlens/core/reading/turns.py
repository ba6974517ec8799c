"""Chat turns, found by their markers. The timeline and the rules share this parser."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from batchlens.core.ragged import NO_OFFSETS, first_of_group
from batchlens.core.reading.spelling import Spelled, Speller
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

# Tokens that are followed by the speaker's name: ChatML, Llama 3, Gemma, Granite, Harmony.
HEADERS = (
    "<|im_start|>",
    "<|start_header_id|>",
    "<start_of_turn>",
    "<|start_of_role|>",
    "<|start|>",
)
# Markers that name the speaker themselves. Some vocabularies spell them in ordinary pieces.
_SPEAKERS = {
    "system": ("<|system|>", "[SYSTEM_PROMPT]", "### System:"),
    "user": ("<|user|>", "<｜User｜>", "[INST]", "### Instruction:", "### Human:", "### User:"),
    "assistant": ("<|assistant|>", "<｜Assistant｜>", "[/INST]", "### Response:", "### Assistant:"),
}
SPEAKER_OF = {marker: name for name, markers in _SPEAKERS.items() for marker in markers}
SPEAKER_OF |= {f"<|im_start|>{name}": name for name in ("system", "user", "assistant", "tool")}
# After a header: a usual speaker, or any word that a line break or another marker ends.
_SPEAKER_NAME = re.compile(
    r"\s*(?:(system|developer|user|human|assistant)[^A-Za-z_]|([A-Za-z_]{1,16})(?:\s*\n|<\|))"
)
_UNFINISHED_NAME = re.compile(r"\s*[A-Za-z_]{0,16}\s*<?")
_MAX_NAME_TOKENS = 8
# Looking for spelled-out markers in a longer row would hold up the screen.
_MAX_SPELLED_TOKENS = 8192


class BlockTurns(NamedTuple):
    """The turns of a block, in order. Each runs to the next marker or the end of its document."""

    starts: Array
    bodies: Array
    """Where the text starts, after the marker and the speaker's name."""
    stops: Array
    speakers: Array
    """Indices into `names`."""
    names: list[str]
    """It is "" for a header that no name follows."""


class Turn(NamedTuple):
    speaker: str
    start: int
    stop: int


def find_turns(
    track: BlockTrack, tokenizer: Tokenizer, spelled: Callable[[], Spelled] | None
) -> BlockTurns:
    """`spelled` finds the markers that are written in ordinary pieces. Only rows without marker
    tokens need it: in the others, such text is a quotation.
    """
    groups = list(_marker_tokens(track, tokenizer))
    counts = (track.layout.count(starts) for name, starts, _ in groups if name)
    is_chat = sum(counts, np.zeros(len(track.layout), np.int64)) > 0
    if spelled is not None and not is_chat.all():
        groups += _spelled_markers(track, spelled(), ~is_chat)
    names, starts_of, bodies_of = zip(("", NO_OFFSETS, NO_OFFSETS), *groups, strict=True)
    starts, order = np.unique(np.concatenate(starts_of), return_index=True)
    speakers = np.repeat(np.arange(len(names)), list(map(len, starts_of)))[order]
    stops = np.minimum(np.append(starts, track.layout.total)[1:], _row_ends(track, starts))
    if len(track.boundaries):
        ends = np.append(track.boundaries, track.layout.total)
        stops = np.minimum(stops, ends[np.searchsorted(ends, starts, side="right")])
    return BlockTurns(starts, np.concatenate(bodies_of)[order], stops, speakers, list(names))


def turns(row: BlockTrack, tokenizer: Tokenizer | None) -> list[Turn]:
    """The turns of a single row that have a speaker."""
    if tokenizer is None:
        return []

    def spelled() -> Spelled:
        return _marker_speller(tokenizer).find(row.ids, row.layout)

    found = find_turns(row, tokenizer, spelled if row.end[0] <= _MAX_SPELLED_TOKENS else None)
    speakers = (found.names[number] for number in found.speakers.tolist())
    every_turn = map(Turn, speakers, found.starts.tolist(), found.stops.tolist())
    return [turn for turn in every_turn if turn.speaker]


@lru_cache(2)
def _marker_speller(tokenizer: Tokenizer) -> Speller:
    return Speller(tokenizer, SPEAKER_OF)


_Markers = tuple[str, Array, Array]  # A speaker, with the starts and the bodies of their turns.


def _row_ends(track: BlockTrack, offsets: Array) -> Array:
    return np.repeat(track.end, track.layout.count(offsets))


def _marker_tokens(track: BlockTrack, tokenizer: Tokenizer) -> Iterator[_Markers]:
    added = tokenizer.specials.added
    for marker in added.keys() & {*HEADERS, *SPEAKER_OF}:
        starts = track.find(frozenset([added[marker]]))
        if marker in SPEAKER_OF:
            yield SPEAKER_OF[marker], starts, starts + 1
        elif len(starts):
            yield from _name_headers(track, tokenizer, starts, _row_ends(track, starts), [])


def _name_headers(
    track: BlockTrack, tokenizer: Tokenizer, starts: Array, row_ends: Array, tokens: list[int]
) -> Iterator[_Markers]:
    """All these headers go on with `tokens`. Group them by the next one until the name is whole."""
    text, after = tokenizer.decode(tokens), starts + 1 + len(tokens)
    if match := _SPEAKER_NAME.match(text):
        yield match[1] or match[2], starts, after
    elif len(tokens) == _MAX_NAME_TOKENS or not _UNFINISHED_NAME.fullmatch(text):
        yield "", starts, after
    else:
        following = np.where(after < row_ends, track.ids_at(after).astype(np.int64), -1)
        values = np.sort(following)  # Faster than `np.unique` for a few distinct tokens.
        for token in values[first_of_group(values)].tolist():
            own = np.flatnonzero(following == token)
            yield from _name_headers(track, tokenizer, starts[own], row_ends[own], [*tokens, token])


def _spelled_markers(track: BlockTrack, found: Spelled, searched_rows: Array) -> Iterator[_Markers]:
    is_marker = np.array([word in SPEAKER_OF for word in found.words], np.bool_)[found.numbers]
    rows = track.layout.rows_of(found.starts)
    is_marker &= searched_rows[rows] & ~track.padding[found.starts]
    # One marker alone is a quotation, not a chat.
    is_marker &= np.bincount(rows[is_marker], minlength=len(track.layout))[rows] > 1
    for number in sorted(set(found.numbers[is_marker].tolist())):
        own = is_marker & (found.numbers == number)
        yield SPEAKER_OF[found.words[number]], found.starts[own], found.stops[own]
