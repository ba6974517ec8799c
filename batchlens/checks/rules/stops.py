"""Stop tokens and truncation."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, NEEDS_TOKENIZER, Evidence, Rule, Verdict
from batchlens.checks.rules.padding import DOUBLED_EOS
from batchlens.checks.rules.tokens import SPELLED_STOP, is_misspelled, spells
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Bounds, Hits, counter_of
from batchlens.core.conventions.convention import Task
from batchlens.core.printable import percent
from batchlens.core.ragged import among, trailing
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import HEADERS
from batchlens.core.values import Array

_UNCLOSED = "unclosed"
_ENDS_IN_PROMPT = "ends in a prompt"
_STREAM_TOKENS = 1_000_000
_BROKEN_LABELS = ("dtype-too-narrow", "bad-label", "label-shift", "padding-supervised")


def _lacks_stops(setting: Setting) -> str | None:
    if not setting.generates:
        return "needs data for a model that generates"
    return None if setting.stops else "needs a stop token" if setting.tokenizer else NEEDS_TOKENIZER


class _Ends(NamedTuple):
    places: Array
    """The place after each trained span. A document's end ends a span too."""
    closed: Array


def _ends(block: Inspection, track: BlockTrack) -> _Ends:
    assert track.trained is not None and block.setting.tokenizer is not None
    places = track.spans.stops
    if len(track.documents):
        places = np.union1d(places, track.documents[track.trained[track.documents - 1]])
    closed = among(track.wanted(places - 1), block.setting.stops)
    for back in (2, 3):  # Templates put a line break or a space after the stop.
        stop = places - back
        near = np.flatnonzero(~closed & among(track.wanted(stop), block.setting.stops))
        near = near[track.layout.rows_of(stop[near]) == track.layout.rows_of(places[near] - 1)]
        after = stop[near, None] + np.arange(back)
        tokens = track.wanted(after[:, 1:])
        blank = among(tokens, list(filter(block.setting.is_blank, set(tokens.ravel().tolist()))))
        closed[near] = blank.all(axis=1) & track.trained[after].all(axis=1)
    return _Ends(places, closed)


class _StopRule(Rule):
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        return _lacks_stops(setting) or (None if setting.has_loss else NEEDS_LOSS)


class EosMasked(_StopRule):
    """A stop token that follows a trained span and is attended, but whose label is ignored.

    Why: The model never learns to stop, and generates until it is cut off.

    Fix: The pad token is probably the EOS, and the collator masks every pad id. Mask by the
    attention mask, or give the tokenizer a pad token of its own.

    Quiet: Padding, the end of a turn that is not trained, and masked LM.
    """

    name = "eos-masked"
    severity = "error"
    message = "The stop token after a trained span is not trained."
    unless = _BROKEN_LABELS

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            places, closed = block.once(_ends, track)
            places = places[~closed & (places < track.end[track.layout.rows_of(places - 1)])]
            places = places[among(track.ids[places], block.setting.stops) & ~track.padding[places]]
            places = np.setdiff1d(places, track.documents) if len(track.documents) else places
            block.flag_places(self.name, track, places, label=True)


class EosMissing(_StopRule):
    """A last trained span that ends without a stop token.

    Why: The model never learns to stop. Many tokenizers add no EOS unless they are told to.

    Fix: Append the EOS, or the template's end of turn, and train on it.

    Quiet: Fixed-length chunks of a stream, and a stop token that a line break follows. One that is
    spelled out is left to `special-token-as-text`.
    """

    name = "eos-missing"
    severity = "warning"
    unless = (*_BROKEN_LABELS, "eos-masked", "attention-hole", "pair-without-signal")

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            places, closed = block.once(_ends, track)
            owners = track.document_of(places - 1)
            block.tally.add("closed", np.count_nonzero(trailing(owners) & closed))
            places = _without_spelled_stops(block, track, places[trailing(owners) & ~closed])
            rows = track.layout.rows_of(places - 1)
            at_the_end = places >= track.end[rows]
            if block.convention.packed:  # A pack may be full in the middle of its last document.
                later = np.append(track.documents, track.layout.total + 1)
                inner = later[np.searchsorted(later, places)] < track.layout.stops[rows]
                places, rows, at_the_end = places[inner], rows[inner], at_the_end[inner]
            widths = np.where(at_the_end, block.widths[rows], 0)
            hidden = at_the_end & (places < track.layout.stops[rows])
            hidden &= among(track.at(places), block.setting.stops)
            block.flag_places(_UNCLOSED, track, places - 1, partial(_hidden, hidden), True, widths)
            _tally_edges(block, track)

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        if hits := unclosed(evidence)[1]:
            yield Verdict("The last trained span has no stop token.", hits)


def _without_spelled_stops(block: Inspection, track: BlockTrack, ends: Array) -> Array:
    """A span that ends in a stop token's text is left to `special-token-as-text`."""
    if not len(ends) or not len((spelled := block.spelled(track)).stops):
        return ends
    setting, closed = block.setting, []
    near = np.isin(spelled.stops, ends) | np.isin(spelled.stops + 1, ends)
    for start, stop, number in zip(*(each[near].tolist() for each in spelled), strict=True):
        word = setting.speller.words[number]
        is_stop = setting.specials.added.get(word) in setting.stops
        if is_stop and spells(block, track.ids[start:stop], word):
            end = int(ends[np.searchsorted(ends, stop)])
            closed += [end] * (end == stop or setting.is_blank(int(track.ids[stop])))
    block.tally.add(SPELLED_STOP, len(closed))
    return ends[~np.isin(ends, closed)]


def _hidden(hidden: Array, number: int) -> str:
    """With pad = EOS, an EOS that was never added looks just like one that was masked by its id."""
    return "a stop token follows as padding, so the masks may go by its id" * bool(hidden[number])


def _tally_edges(block: Inspection, track: BlockTrack) -> None:
    """How rows begin and end tells samples that were cut off from chunks of a stream."""
    assert track.trained is not None
    if not len(rows := np.flatnonzero(track.end - track.first > 2)):
        return
    firsts, ends, added = track.first[rows], track.end[rows], block.setting.specials.added
    tokens = track.ids[firsts]
    is_chat = among(tokens, [added[text] for text in HEADERS if text in added])
    block.tally.add("first token", Bounds(int(tokens.min()), int(tokens.max())))
    is_masked = ~track.trained[firsts + 1] & ~track.trained[firsts + 2]
    block.tally.add("prompted", np.count_nonzero(is_chat | is_masked))
    block.tally.add("packs", _packs(block, track, rows[is_chat | is_masked]))
    block.tally.add("stops", np.count_nonzero(block.once(_ends, track).closed))
    rows, ends = rows[untrained := ~track.trained[ends - 1]], ends[untrained]
    stopped = among(track.ids[ends[:, None] - [1, 2]], block.setting.stops).any(axis=1)
    block.tally.add(_ENDS_IN_PROMPT, counter_of(block.widths[rows[~stopped]]))


def _packs(block: Inspection, track: BlockTrack, rows: Array) -> int:
    """How many of these rows end with no stop, and open again with their BOS or system turn."""
    setting = block.setting
    added, bos = setting.specials.added, setting.specials.bos
    headers = frozenset(added[text] for text in HEADERS if text in added)
    places = block.places_of(track, headers if bos is None else headers | {bos})
    if not len(places) or setting.tokenizer is None:
        return 0
    rows = rows[~among(track.ids[track.end[rows, None] - [1, 2]], setting.stops).any(axis=1)]
    owners = track.layout.rows_of(places)
    firsts = track.first[owners]
    again = np.isin(owners, rows) & (places > firsts + 1) & (track.ids[places] == track.ids[firsts])
    # Each turn has a header, so only that of a system turn says that another chat starts.
    speakers = track.at(places + 1)
    named = np.unique(speakers[(is_header := among(track.ids[places], headers)) & again]).tolist()
    system = [token for token in named if setting.tokenizer.decode([token]) == "system"]
    return len(np.unique(owners[again & (~is_header | among(speakers, system))]))


class Truncated(_StopRule):
    """Rows that are cut at the maximum length in the middle of a target.

    Why: They teach answers that do not end, and the longest answers are the ones that are lost.

    Fix: Raise the maximum length, or drop or split these rows.

    Quiet: Packed rows, and fixed-length chunks of a stream. A pack that marks no boundaries is told
    from one long chat by its second BOS or system turn.
    """

    name = "truncated"
    severity = "warning"

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        if hits := unclosed(evidence)[0]:
            share = percent(evidence.parted(_UNCLOSED, whole=True)[0].count / evidence.rows)
            where = f"{share} of the rows are cut at {evidence.longest:,} tokens"
            yield Verdict(f"The target is truncated, and loses its stop token: {where}.", hits)


def unclosed(evidence: Evidence) -> tuple[Hits, Hits]:
    """Of the rows with no stop: those that were cut off, and those that never had one."""
    longest, shorter = evidence.parted(_UNCLOSED)
    open_full, open_short = (hits.count for hits in evidence.parted(_UNCLOSED, whole=True))
    rows, full = evidence.rows, evidence.whole.counter("widths")[evidence.longest]
    first = evidence.whole.get("first token", Bounds(0, 1))
    in_prompt = evidence.whole.counter(_ENDS_IN_PROMPT)[evidence.longest]
    mostly_open = 2 * (open_full + in_prompt) > full
    # A chunk of a stream may start inside a prompt too, but with any token, and it holds stops.
    whole_samples = evidence.whole.number("prompted") >= 0.9 * rows and (
        first.low == first.high or 2 * evidence.whole.number("stops") < rows
    )
    whole_samples &= 2 * evidence.whole.number("packs") <= open_full + in_prompt
    one_length = rows == 1 or (full > 1 and rows - full <= max(rows // 10, 1))
    is_causal = evidence.setting.convention.task is Task.CAUSAL
    if is_causal and one_length and not whole_samples and mostly_open:
        return Hits(), Hits()
    piled_up = mostly_open and full > 1 and (full < rows or in_prompt > 0)
    if 2 * open_short <= rows - full and (piled_up or evidence.is_limit(evidence.longest)):
        return longest, shorter
    return Hits(), longest + shorter


class RepeatedStop(Rule):
    """The same stop token twice in a row, inside the text.

    Why: Both the template and the tokenizer added one. The model learns to go on after a stop.

    Fix: Add it in one place only: pass `add_special_tokens=False` for text from a template.

    Quiet: Padding, an end of turn followed by an end of text, and the separators of an encoder.
    """

    name = "repeated-stop"
    severity = "warning"
    message = "A stop token is repeated."
    unless = ("padding-supervised",)
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        return _lacks_stops(setting)

    def look(self, block: Inspection) -> None:
        is_seq2seq = block.convention.task is Task.SEQ2SEQ
        for track in block.reading.scored if is_seq2seq else block.reading.tracks:
            places = block.places_of(track, block.setting.stops)
            again = (np.diff(places) == 1) & (track.ids[places[1:]] == track.ids[places[:-1]])
            if not len(places := places[1:][again]):
                continue
            rows, token = track.layout.rows_of(places), track.ids[places]
            longer = (track.at(places + 1) == token) & (places + 1 < track.end[rows])
            longer |= (track.at(places - 2) == token) & (places - 2 >= track.first[rows])
            # A longer run at either end of the row is padding that no mask owns up to.
            edge = (track.at(track.first[rows]) == token) | (track.at(track.end[rows] - 1) == token)
            ignored = places + 1 == track.end[rows]
            ignored &= track.trained is not None and ~track.trained[places]
            opens = np.isin(places, track.openings) | np.isin(places - 1, track.first)
            block.flag_places(self.name, track, places[~(longer & edge) & ~ignored & ~opens])

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        hits = evidence.found.hits(self.name)
        if not evidence.whole.hits("padding-supervised"):
            hits = hits or evidence.found.hits(DOUBLED_EOS)
        if hits:
            yield Verdict(self.message, hits)


class NoSeparators(Rule):
    """A stream of a million tokens or more that holds no BOS and no EOS.

    Why: Nothing tells the model where a document ends, so it learns to run one into the next.

    Fix: Append the EOS to each document before joining them. Megatron's flag is `--append-eod`.

    Quiet: Streams that separate documents with a BOS only.
    """

    name = "no-separators"
    severity = "warning"
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        return (
            _lacks_stops(setting) if setting.convention.task is Task.CAUSAL else "needs causal data"
        )

    def look(self, block: Inspection) -> None:
        bos = block.setting.specials.bos
        for track in block.reading.tracks:
            found = len(block.places_of(track, block.setting.stops))
            found = found or (bos is not None and len(block.places_of(track, frozenset([bos]))))
            block.tally.add("separators", int(found))

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        tokens = evidence.whole.number("tokens")
        is_stream = tokens >= _STREAM_TOKENS and not any(unclosed(evidence))
        if is_stream and not evidence.whole.number("separators") and not is_misspelled(evidence):
            yield Verdict(f"There is no BOS or EOS in {tokens:,} tokens.")
