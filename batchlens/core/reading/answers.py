"""Which tokens of a rendered chat the assistant wrote."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.chats.preparation import ANSWERING_ROLES, Chat, PreparedText
from batchlens.core.ragged import RowLayout, is_in
from batchlens.core.reading.headers import header_reader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import find_spelled_markers, find_turns
from batchlens.core.tokenizer import SpecialTokens, Tokenizer
from batchlens.core.values import Array

_MAX_CLOSING_TOKENS = 3  # A marker such as `<|END_RESPONSE|>` or a line break, and the stop.


def assistant_turns(
    chats: list[PreparedText], rows: list[Array], tokenizer: Tokenizer
) -> Iterator[Array]:
    """For each chat, which of its ids lie between the header of an answer and the next header.

    Where the headers do not fit the messages, as when one is quoted, the template is asked instead.
    """
    assert isinstance(tokenizer, TextEncoder)
    layout, ids = RowLayout.of(list(map(len, rows))), np.concatenate(rows)
    track = BlockTrack("input", "", layout, ids, np.zeros(len(ids), np.bool_))
    spelled = partial(find_spelled_markers, track, tokenizer)
    turns = find_turns(track, tokenizer, spelled if header_reader(tokenizer).own_words else None)
    has_body = turns.bodies < turns.stops
    is_answer = turns.by_model & has_body
    edges = np.zeros(len(ids) + 1, np.int8)
    starts, stops = turns.starts[is_answer], turns.stops[is_answer]
    # The model itself writes the header between its reasoning and its answer.
    goes_on = np.isin(starts, stops) & ~np.isin(starts, layout.starts)
    goes_on &= ~_follows_stop(track, starts, tokenizer.specials)
    edges[np.where(goes_on, starts, turns.bodies[is_answer])] += 1
    edges[_answer_ends(track, stops, tokenizer.specials)] -= 1
    trained = np.cumsum(edges[:-1], dtype=np.int8) > 0
    answers = layout.count(starts)
    questions = layout.count(turns.starts[turns.spoken_by("user") & has_body])
    for row, prepared in enumerate(chats):
        assert prepared.chat is not None
        if tokenizer.chat_templates and _fits(prepared.chat.messages, questions[row], answers[row]):
            yield trained[layout.span(row)]
        else:
            yield _trained_by_spans(prepared, rows[row], tokenizer)


def _follows_stop(track: BlockTrack, offsets: Array, specials: SpecialTokens) -> Array:
    """Directly, or after a line break."""
    return np.asarray(is_in(track.ids_at(offsets[:, None] - [1, 2]), specials.stops).any(axis=1))


def _answer_ends(track: BlockTrack, ends: Array, specials: SpecialTokens) -> Array:
    if specials.bos not in (None, *specials.stops):  # Llama 2 starts each exchange with it.
        ends = ends - (track.ids_at(ends - 1) == specials.bos)
    # A turn without an end of its own stops on the next speaker's marker.
    has_stop = _follows_stop(track, ends, specials)
    has_next = ends < track.end[track.layout.rows_of(ends - 1)]
    return np.asarray(ends + (~has_stop & has_next & is_in(track.ids_at(ends), specials.stops)))


def _fits(chat: Chat, questions: int, answers: int) -> bool:
    """A template may give reasoning and each tool call a header of their own."""
    spoken = [message for message in chat if message["role"] in ANSWERING_ROLES]
    most = sum(len(message) - 1 for message in spoken)
    asked = sum(message["role"] == "user" for message in chat)
    return questions == asked and len(spoken) <= answers <= most


def _trained_by_spans(prepared: PreparedText, ids: Array, encoder: TextEncoder) -> Array:
    """The tokens that hold any of an answer, and on to the stop token that ends it."""
    assert prepared.chat is not None
    ends = np.maximum.accumulate(encoder.token_ends(prepared.text, prepared.add_special))
    trained, stops = np.zeros(len(ids), np.bool_), encoder.specials.stops
    for start, stop in prepared.chat.answer_spans(prepared.text):
        first = int(np.searchsorted(ends, start, "right"))
        # The tokens of one character share its end.
        last = ends[min(int(np.searchsorted(ends, stop)), len(ends) - 1)]
        end = first + int(np.count_nonzero((ends[first:] <= last) & (start < stop)))
        closing = ids[max(end - 1, first) : end + _MAX_CLOSING_TOKENS].tolist()
        at = next((at for at, token in enumerate(closing) if token in stops), None)
        trained[first : end if at is None else max(end - 1, first) + at + 1] = True
    return trained
