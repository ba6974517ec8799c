"""Stop tokens and truncation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, NEEDS_TOKENIZER, Rule, SplitTallies, Violation
from batchlens.checks.rules.padding import DOUBLED_EOS
from batchlens.checks.rules.tokens import SPELLED_STOP, specials_are_spelled_out, spells_exactly
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Bounds, Hits, counter_of
from batchlens.core.conventions.convention import Task
from batchlens.core.printable import percent
from batchlens.core.ragged import is_in, last_of_group
from batchlens.core.reading.headers import header_reader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_UNCLOSED = "unclosed"
_ENDS_IN_PROMPT = "ends in a prompt"
_MIN_STREAM_TOKENS = 1_000_000
_BROKEN_LABELS = ("dtype-too-narrow", "bad-label", "label-shift", "padding-supervised")


def _lacks_stops(setting: Setting) -> str | None:
    if not setting.generates:
        return "needs data for a model that generates"
    if setting.tokenizer is None:
        return NEEDS_TOKENIZER
    return None if setting.stops else "needs a stop token"


def _span_ends(block: Inspection, track: BlockTrack) -> tuple[Array, Array]:
    """The offset after each trained span, and whether the span ends with a stop token.

    The end of a document ends a span too.
    """
    ends, stops = track.trained_runs.stops, block.setting.stops
    if len(track.boundaries):
        ends = np.union1d(ends, track.boundaries[track.is_trained[track.boundaries - 1]])
    has_stop = is_in(track.targets_at(ends - 1), stops)
    for back in (2, 3):  # Templates put a line break or a space after the stop.
        stop = ends - back
        if not len(near := np.flatnonzero(~has_stop & is_in(track.targets_at(stop), stops))):
            continue
        near = near[track.layout.rows_of(stop[near]) == track.layout.rows_of(ends[near] - 1)]
        from_stop = stop[near, None] + np.arange(back)
        tokens = track.targets_at(from_stop[:, 1:])
        blank = is_in(tokens, list(filter(block.setting.is_blank, set(tokens.ravel().tolist()))))
        has_stop[near] = blank.all(axis=1) & track.is_trained[from_stop].all(axis=1)
    return ends, has_stop


class _StopRule(Rule):
    collator_can_fix = True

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
            ends, has_stop = block.cached(_span_ends, track)
            ends = ends[~has_stop & (ends < track.end[track.layout.rows_of(ends - 1)])]
            ends = _past_a_closing_token(block, track, ends)
            ends = ends[is_in(track.ids[ends], block.setting.stops) & ~track.padding[ends]]
            ends = np.setdiff1d(ends, track.boundaries, assume_unique=True)
            block.flag_tokens(self.name, track, ends, label=True)


def _past_a_closing_token(block: Inspection, track: BlockTrack, ends: Array) -> Array:
    """Some templates put a line break or a marker such as `<|END_RESPONSE|>` before the stop."""
    setting, tokens, after = block.setting, track.ids[ends], ends + 1
    near = is_in(track.ids_at(after), setting.stops) & ~is_in(tokens, setting.stops)
    near &= after < track.end[track.layout.rows_of(ends)]
    near[near] = ~track.is_trained[after[near]] & ~np.isin(ends[near], track.boundaries)
    distinct = set(tokens[near].tolist())
    closing = [
        token for token in distinct if token in setting.specials.ids or setting.is_blank(token)
    ]
    return np.asarray(ends + (near & is_in(tokens, closing)))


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
            self._flag_last_spans(block, track)
            _count_row_shapes(block, track)

    def _flag_last_spans(self, block: Inspection, track: BlockTrack) -> None:
        ends, has_stop = block.cached(_span_ends, track)
        is_last = last_of_group(track.document_of(ends - 1))
        block.tally.add("closed", np.count_nonzero(is_last & has_stop))
        ends = _without_spelled_stops(block, track, ends[is_last & ~has_stop])
        rows = track.layout.rows_of(ends - 1)
        if block.convention.packed:  # A pack may be full in the middle of its last document.
            boundaries = np.append(track.boundaries, track.layout.total + 1)
            has_next = boundaries[np.searchsorted(boundaries, ends)] < track.layout.stops[rows]
            ends, rows = ends[has_next], rows[has_next]
        ends_row = ends >= track.end[rows]
        # With pad = EOS, an EOS that was never added looks just like one that was masked by its id.
        stop_follows = is_in(track.ids_at(ends), block.setting.stops)
        stop_follows &= ends_row & (ends < track.layout.stops[rows])
        masked = "a stop token follows as padding, so it may have been masked by its id"

        def note(number: int) -> str:
            return masked if stop_follows[number] else ""

        widths = np.where(ends_row, block.widths[rows], 0)
        block.flag_tokens(_UNCLOSED, track, ends - 1, note, label=True, widths=widths)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := rows_without_stop(tallies)[1]:
            yield Violation("The last trained span has no stop token.", hits)


def _without_spelled_stops(block: Inspection, track: BlockTrack, ends: Array) -> Array:
    """A span that ends in a stop token's text is left to `special-token-as-text`."""
    if not len(ends) or not len((spelled := block.find_spelled(track)).stops):
        return ends
    setting, closed = block.setting, []
    near_an_end = np.isin(spelled.stops, ends) | np.isin(spelled.stops + 1, ends)
    for start, stop, word in spelled.select(near_an_end):
        is_stop = setting.specials.added.get(word) in setting.stops
        if is_stop and spells_exactly(block, track.ids[start:stop], word):
            end = int(ends[np.searchsorted(ends, stop)])
            if end == stop or setting.is_blank(int(track.ids[stop])):
                closed.append(end)
    block.tally.add(SPELLED_STOP, len(closed))
    return ends[~np.isin(ends, closed)]


def _count_row_shapes(block: Inspection, track: BlockTrack) -> None:
    """Count how rows begin and end. That tells truncated samples from chunks of a stream."""
    if not len(rows := np.flatnonzero(track.end - track.first > 2)):
        return
    firsts, trained = track.first[rows], track.is_trained
    first_tokens = track.ids[firsts]
    headers = header_reader(block.tokenizer).openers
    has_prompt = is_in(first_tokens, headers) | (~trained[firsts + 1] & ~trained[firsts + 2])
    last, stops = track.end[rows] - 1, block.setting.stops
    lacks_stop = ~(is_in(track.ids[last], stops) | is_in(track.ids[last - 1], stops))
    ends_in_prompt = lacks_stop & ~trained[last]
    block.tally.add("first token", Bounds(int(first_tokens.min()), int(first_tokens.max())))
    block.tally.add("prompted", np.count_nonzero(has_prompt))
    block.tally.add("packs", _count_packs(block, track, rows[has_prompt & lacks_stop], headers))
    block.tally.add("stops", np.count_nonzero(block.cached(_span_ends, track)[1]))
    block.tally.add(_ENDS_IN_PROMPT, counter_of(block.widths[rows[ends_in_prompt]]))


def _count_packs(block: Inspection, track: BlockTrack, rows: Array, headers: frozenset[int]) -> int:
    """How many of these rows start a second time, with another BOS or system turn."""
    bos = block.setting.specials.bos
    if not len(offsets := block.find_tokens(track, headers if bos is None else headers | {bos})):
        return 0
    owners = track.layout.rows_of(offsets)
    firsts, tokens = track.first[owners], track.ids[offsets]
    again = np.isin(owners, rows) & (offsets > firsts + 1) & (tokens == track.ids[firsts])
    # Each turn has a header, so only that of a system turn says that another chat starts.
    is_header, speakers = is_in(tokens, headers), track.ids_at(offsets + 1)
    candidates = np.unique(speakers[is_header & again]).tolist()
    system = [token for token in candidates if block.tokenizer.decode([token]) == "system"]
    return len(np.unique(owners[again & (~is_header | is_in(speakers, system))]))


class Truncated(_StopRule):
    """Rows that are cut at the maximum length in the middle of a target.

    Why: They teach answers that do not end, and the longest answers are the ones that are lost.

    Fix: Raise the maximum length, or drop or split these rows.

    Quiet: Packed rows, and fixed-length chunks of a stream. A pack that marks no boundaries is told
    from one long chat by its second BOS or system turn.
    """

    name = "truncated"
    severity = "warning"

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := rows_without_stop(tallies)[0]:
            share = percent(tallies.by_width(_UNCLOSED, whole=True)[0].count / tallies.rows)
            where = f"{share} of the rows are cut at {tallies.longest:,} tokens"
            yield Violation(f"The target is truncated, and loses its stop token: {where}.", hits)


def rows_without_stop(tallies: SplitTallies) -> tuple[Hits, Hits]:
    """The rows without a stop token: those that were truncated, and those that never had one."""
    whole, rows = tallies.whole, tallies.rows
    longest, shorter = tallies.by_width(_UNCLOSED)
    open_full, open_short = (hits.count for hits in tallies.by_width(_UNCLOSED, whole=True))
    full = whole.counter("widths")[tallies.longest]  # The rows of the longest length.
    in_prompt = whole.counter(_ENDS_IN_PROMPT)[tallies.longest]
    mostly_open = 2 * (open_full + in_prompt) > full
    # A chunk of a stream may start inside a prompt too, but with any token, and it holds stops.
    first_token = whole.get("first token", Bounds(0, 1))
    are_samples = (
        whole.number("prompted") >= 0.9 * rows
        and (first_token.low == first_token.high or 2 * whole.number("stops") < rows)
        and 2 * whole.number("packs") <= open_full + in_prompt
    )
    one_length = rows == 1 or (full > 1 and rows - full <= max(rows // 10, 1))
    is_causal = tallies.setting.convention.task is Task.CAUSAL
    if is_causal and one_length and mostly_open and not are_samples:
        return Hits(), Hits()  # Chunks of a stream.
    piled_up = mostly_open and full > 1 and (full < rows or in_prompt > 0)
    if 2 * open_short <= rows - full and (piled_up or tallies.is_limit(tallies.longest)):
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
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        return _lacks_stops(setting)

    def look(self, block: Inspection) -> None:
        is_seq2seq = block.convention.task is Task.SEQ2SEQ
        for track in block.reading.scored if is_seq2seq else block.reading.tracks:
            offsets = block.find_tokens(track, block.setting.stops)
            again = (np.diff(offsets) == 1) & (track.ids[offsets[1:]] == track.ids[offsets[:-1]])
            if not len(offsets := offsets[1:][again]):
                continue
            rows, token = track.layout.rows_of(offsets), track.ids[offsets]
            first, end = track.first[rows], track.end[rows]
            # A longer run at either end of the row is padding that no mask marks.
            is_longer = (track.ids_at(offsets + 1) == token) & (offsets + 1 < end)
            is_longer |= (track.ids_at(offsets - 2) == token) & (offsets - 2 >= first)
            fine = is_longer & ((track.ids_at(first) == token) | (track.ids_at(end - 1) == token))
            if track.trained is not None:
                fine |= (offsets + 1 == end) & ~track.trained[offsets]
            fine |= np.isin(offsets, track.document_starts) | np.isin(offsets - 1, track.first)
            block.flag_tokens(self.name, track, offsets[~fine])

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        hits = tallies.found.hits(self.name)
        if not tallies.whole.hits("padding-supervised"):
            hits = hits or tallies.found.hits(DOUBLED_EOS)
        if hits:
            yield Violation(self.message, hits)


class NoSeparators(Rule):
    """A stream of a million tokens or more that holds no BOS and no EOS.

    Why: Nothing tells the model where a document ends, so it learns to run one into the next.

    Fix: Append the EOS to each document before joining them. Megatron's flag is `--append-eod`.

    Quiet: Streams that separate documents with a BOS only.
    """

    name = "no-separators"
    severity = "warning"
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        is_causal = setting.convention.task is Task.CAUSAL
        return _lacks_stops(setting) if is_causal else "needs causal data"

    def look(self, block: Inspection) -> None:
        bos = block.setting.specials.bos
        for track in block.reading.tracks:
            count = len(block.find_tokens(track, block.setting.stops))
            if not count and bos is not None:
                count = len(block.find_tokens(track, frozenset([bos])))
            block.tally.add("separators", count)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        tokens = tallies.whole.number("tokens")
        is_stream = tokens >= _MIN_STREAM_TOKENS and not any(rows_without_stop(tallies))
        has_separators = tallies.whole.number("separators") or specials_are_spelled_out(tallies)
        if is_stream and not has_separators:
            yield Violation(f"There is no BOS or EOS in {tokens:,} tokens.")
