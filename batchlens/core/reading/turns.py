"""Chat turns, found by their headers. The timeline and the rules share this parser."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from batchlens.core.chat_format import ASSISTANT
from batchlens.core.ragged import NO_OFFSETS, is_in
from batchlens.core.reading.headers import header_reader
from batchlens.core.reading.spelling import Spelled, Speller
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

# Looking for spelled-out markers in a longer row would hold up the screen.
_MAX_SPELLED_TOKENS = 8192
_TOKENS_BEFORE_HEADER = 3  # The end of a turn, a space and a line break.


class BlockTurns(NamedTuple):
    """The turns of a block, in order. Each runs to the next header or the end of its document."""

    starts: Array
    bodies: Array
    """The first token after the header, which for the model is the generation prompt."""
    stops: Array
    speakers: Array
    """Indices into `names`."""
    names: list[str]
    """The model is always "assistant". It is "" for a header that names nobody."""

    def spoken_by(self, *names: str) -> Array:
        return np.array([name in names for name in self.names], np.bool_)[self.speakers]

    @property
    def by_model(self) -> Array:
        return self.spoken_by(ASSISTANT)


class Turn(NamedTuple):
    speaker: str
    start: int
    stop: int


def find_turns(
    track: BlockTrack, tokenizer: Tokenizer, spelled: Callable[[], Spelled] | None
) -> BlockTurns:
    """`spelled` finds the markers that are written in ordinary pieces, if there is a need."""
    reader = header_reader(tokenizer)
    found = _turns_at(track, tokenizer, track.find(reader.markers))
    counts = track.layout.count(found.starts[found.speakers > 0])
    if spelled is not None and (reader.own_words or not counts.all()):
        more = _spelled_starts(track, tokenizer, spelled(), counts)
        found = _turns_at(track, tokenizer, np.union1d(found.starts, more)) if len(more) else found
    # Where no header follows a tool's result, its end starts an answer, unless more results follow.
    is_empty = found.bodies[:-1] >= found.starts[1:]
    if is_empty.any():
        is_empty &= found.by_model[:-1] & found.spoken_by("tool")[1:]
        found = _turns_at(track, tokenizer, found.starts[np.append(~is_empty, True)])
    return found


def turns(row: BlockTrack, tokenizer: Tokenizer | None) -> list[Turn]:
    """The turns of a single row that have a speaker."""
    if tokenizer is None:
        return []
    spelled = partial(find_spelled_markers, row, tokenizer)
    found = find_turns(row, tokenizer, spelled if row.end[0] <= _MAX_SPELLED_TOKENS else None)
    speakers = (found.names[number] for number in found.speakers.tolist())
    edges = found.starts.tolist(), found.stops.tolist()
    return [turn for turn in map(Turn, speakers, *edges) if turn.speaker]


def marker_words(tokenizer: Tokenizer) -> list[str]:
    """What the `spelled` of `find_turns` must look for."""
    reader = header_reader(tokenizer)
    return sorted(reader.own_words | reader.common_words)


def find_spelled_markers(track: BlockTrack, tokenizer: Tokenizer) -> Spelled:
    return _marker_speller(tokenizer).find(track.ids, track.layout)


@lru_cache(2)
def _marker_speller(tokenizer: Tokenizer) -> Speller:
    return Speller(tokenizer, marker_words(tokenizer))


def _turns_at(track: BlockTrack, tokenizer: Tokenizer, starts: Array) -> BlockTurns:
    limits = np.repeat(track.end, track.layout.count(starts))
    if len(track.boundaries):
        ends = np.append(track.boundaries, track.layout.total)
        limits = np.minimum(limits, ends[np.searchsorted(ends, starts, side="right")])
    speakers, bodies, names = header_reader(tokenizer).read(track, starts, limits)
    stops = np.minimum(np.append(starts, track.layout.total)[1:], limits)
    return BlockTurns(starts, np.minimum(bodies, stops), stops, speakers, names)


def _spelled_starts(
    track: BlockTrack, tokenizer: Tokenizer, found: Spelled, counts: Array
) -> Array:
    """The headers among the words found. `counts`: each row's turns that start with a token."""
    reader = header_reader(tokenizer)

    def starts_of(words: set[str]) -> Array:
        is_wanted = np.array([word in words for word in found.words], np.bool_)[found.numbers]
        starts = np.unique(found.starts[is_wanted & ~track.padding[found.starts]])
        return starts[_turns_at(track, tokenizer, starts).speakers > 0]

    if not len(found.starts):
        return NO_OFFSETS
    plain = {word for word in reader.own_words if word[0] not in "<["}
    own = np.union1d(
        starts_of(reader.own_words - plain), _after_an_end(track, tokenizer, starts_of(plain))
    )
    # Inside a chat, another format's markers are a quotation. So is one marker alone.
    common = starts_of(reader.common_words - reader.own_words)
    is_chat = (counts > 0) | (track.layout.count(own) > 1)
    starts = np.union1d(own, common[~is_chat[track.layout.rows_of(common)]])
    return starts[(counts + track.layout.count(starts))[track.layout.rows_of(starts)] > 1]


def _after_an_end(track: BlockTrack, tokenizer: Tokenizer, starts: Array) -> Array:
    """Any text may say `User:`. If turns end with a token, it is a header only after that one."""
    specials = tokenizer.specials
    ends = {specials.added.get(header.end) for header in tokenizer.chat_format.headers}
    if None in ends or not len(starts):
        return starts
    before = starts[:, None] - np.arange(_TOKENS_BEFORE_HEADER + 1)
    tokens = [token for token in (*ends, specials.bos) if token is not None]
    is_edge = is_in(track.ids_at(before), tokens) | np.isin(before, track.document_starts)
    return starts[is_edge.any(axis=1)]
