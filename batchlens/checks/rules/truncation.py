"""Truncation, and rows without a stop token."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rollouts.cuts import (
    completion_lengths,
    cut_rollouts,
    cut_share,
    flag_cuts,
    needs_no_stop,
)
from batchlens.checks.rule import (
    NeedsOption,
    Rule,
    SplitTallies,
    Violation,
)
from batchlens.checks.rules.stops import (
    BROKEN_LABELS,
    BY_PAD_ID,
    CLOSING_TOKENS,
    StopRule,
    lacks_stops,
    span_ends,
)
from batchlens.checks.rules.template import ENDS_OTHERWISE
from batchlens.checks.rules.tokens import SPELLED_STOP, specials_are_spelled_out, spells_exactly
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Bounds, ByWidth, Hits, counter_of
from batchlens.core.chat_format import ASSISTANT
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.printable import percent
from batchlens.core.ragged import is_in, last_of_group
from batchlens.core.reading.headers import header_reader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.truncation import cuts_at
from batchlens.core.values import Array

_UNCLOSED = "unclosed"
_ENDS_IN_PROMPT = "ends in a prompt"
_CUT_IN_PROMPT = "cut in a prompt"
_OPEN_ROLLOUTS = "open rollouts"
_STOP_IS_PADDING, _STOP_IS_LATER = "a stop follows as padding", "a stop comes later"
_LAST_TRAINED = "last trained token"
_MIN_STREAM_TOKENS = 1_000_000
_MIN_CUT_ROWS, _MIN_CUT_LENGTH = 4, 8
_MANY_CUT_ROLLOUTS = 0.5  # Nearly every RL run cuts off some.


class EosMissing(StopRule):
    """A last trained span that ends without a stop token.

    Why: The model never learns to stop. Many tokenizers add no EOS unless they are told to.

    Fix: Append the EOS, or the template's end of turn, and train on it.

    Quiet: Fixed-length chunks of a stream, and a stop token that a line break follows. One that is
    spelled out is left to `special-token-as-text`. Rollouts that were aborted, or that end on a
    closing tag, as at a stop string.
    """

    name = "eos-missing"
    severity = "warning"
    unless = (
        *(*BROKEN_LABELS, "eos-masked", "stop-mismatch", "attention-hole", "pair-without-signal"),
        *ENDS_OTHERWISE,
    )

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            self._flag_last_spans(block, track)
            _flag_cuts_in_prompts(block, track)
            _count_row_shapes(block, track)

    def _flag_last_spans(self, block: Inspection, track: BlockTrack) -> None:
        ends, has_stop = block.cached(span_ends, track)
        is_last = last_of_group(track.document_of(ends - 1))
        block.tally.add("closed", np.count_nonzero(is_last & has_stop))
        ends = _without_spelled_stops(block, track, ends[is_last & ~has_stop])
        if block.convention.rollouts:
            ends = ends[~needs_no_stop(block, track, ends - 1)]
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
        if len(last := track.ids[ends - 1]):
            block.tally.add(_LAST_TRAINED, Bounds(int(last.min()), int(last.max())))
        block.flag_rows(_STOP_IS_PADDING, rows[stop_follows])
        ends_on_stop = is_in(track.ids_at(track.end[rows, None] - [1, 2]), block.setting.stops)
        block.flag_rows(_STOP_IS_LATER, rows[(ends < track.end[rows] - 1) & ends_on_stop.any(1)])
        if block.convention.rollouts:
            widths = np.where(ends_row, block.cached(completion_lengths)[rows], 0)
            block.flag_tokens(_OPEN_ROLLOUTS, track, ends - 1, note, label=True, widths=widths)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if not (hits := rows_without_stop(tallies)[1]):
            return
        message, found = "The last trained span has no stop token.", tallies.found
        if found.hits(_STOP_IS_LATER).count >= hits.count:
            fix = "Make the trained span reach the stop token. Check where your mask ends."
            yield Violation(f"{message} The row has one, after more text.", hits, fix=fix)
        elif 2 * found.hits(_STOP_IS_PADDING).count > hits.count:
            fix = f"{BY_PAD_ID} If the text has no EOS of its own, append one, and train on it."
            yield Violation(message, hits, fix=fix)
        elif token := _common_ending(tallies):
            fix = (
                "If another tokenizer has that id as its stop token, tokenize again with this one. "
                "If not, append the EOS, and train on it."
            )
            yield Violation(f"{message} Every target ends on {token}.", hits, fix=fix)
        else:
            yield Violation(message, hits, fix=_fix_for_template(tallies.setting))


def _common_ending(tallies: SplitTallies) -> str:
    """The one token that all targets end on, if text would not end so."""
    last = tallies.whole.get(_LAST_TRAINED, Bounds(0, 1))
    if last.low < last.high or tallies.share(_UNCLOSED) < 1 or tallies.rows < _MIN_CUT_ROWS:
        return ""
    text = tallies.setting.token_text(int(last.low))
    return "" if text.rstrip()[-1:] in ".?!。}]`" else f'"{text}" (id {int(last.low)})'


def _fix_for_template(setting: Setting) -> str | None:
    """GLM's answers end only on the header of the next turn, so the last one has no end."""
    headers = setting.tokenizer.chat_format.headers if setting.tokenizer else ()
    ends = {header.speaker: header for header in reversed(headers)}
    if ASSISTANT not in ends or ends[ASSISTANT].end or "user" not in ends:
        return None
    if setting.specials.added.get(marker := ends["user"].parts[0]) not in setting.stops:
        return None
    return (
        f"The chat template writes no end after the last answer. Append {marker}, and train on it."
    )


def _flag_cuts_in_prompts(block: Inspection, track: BlockTrack) -> None:
    """Rows that go on after a whole answer, and end before the next one."""
    if block.convention.packed:
        return
    ends, has_stop = block.cached(span_ends, track)
    rows = track.layout.rows_of(ends - 1)
    rows = rows[last_of_group(rows) & has_stop & (track.end[rows] - ends > CLOSING_TOKENS)]
    last = track.end[rows] - 1
    is_text = track.ids[last] != track.ids[last - 1]  # Else it is padding that no mask marks.
    block.flag_tokens(_CUT_IN_PROMPT, track, last[is_text], widths=block.widths[rows[is_text]])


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
    for key, values in (
        ("last token", track.ids[last]),
        ("prompt length", (block.reading.lengths - block.reading.trained_tokens)[rows]),
    ):
        block.tally.add(key, Bounds(int(values.min()), int(values.max())))
    block.tally.add("prompted", np.count_nonzero(has_prompt))
    block.tally.add("packs", _count_packs(block, track, rows[has_prompt & lacks_stop], headers))
    block.tally.add("stops", np.count_nonzero(block.cached(span_ends, track)[1]))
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


class Truncated(StopRule):
    """Rows that are cut at the maximum length: in the middle of a target, or in a later prompt or
    tool result, so that the answer to it is lost. In raw data, rows that `--max-seq-len`
    would cut so. RL rollouts that the sampler cut off, trained or not.

    Why: They teach answers that do not end, and the longest answers are the ones that are lost.

    Fix: Raise the maximum length, or drop or split these rows.

    Quiet: Packed rows, and fixed-length chunks of a stream. A pack that marks no boundaries is told
    from one long chat by its second BOS or system turn. Under half of the rollouts are a note.
    """

    name = "truncated"
    severity = "warning"
    on_rendering = True
    silences = ("duplicate-samples",)  # Rows that are cut inside a shared prompt are all equal.
    whole_answer, answer_end = f"{name}/whole answer", f"{name}/end"

    def lacks(self, setting: Setting) -> str | None:
        convention = setting.convention
        if convention.rollouts and (setting.has_loss or Role.FINISH_REASON in convention.roles):
            return None
        if setting.rendered is None or not setting.has_loss:
            return super().lacks(setting)
        return None if setting.max_length else NeedsOption("needs --max-seq-len")

    def look(self, block: Inspection) -> None:
        """Stored rows are cut already, and `eos-missing` counts those. Rendered ones are whole."""
        if block.convention.rollouts:
            flag_cuts(block)
        elif block.setting.rendered is not None and (limit := block.setting.max_length):
            self._flag_rendered(block, limit)

    def _flag_rendered(self, block: Inspection, limit: int) -> None:
        reading, cuts = block.reading, cuts_at(limit, block.reading)
        block.skip_flagged("pair-without-signal")
        for key, is_cut in (
            (self.whole_answer, cuts.loses_answer),
            (self.answer_end, cuts.loses_end),
        ):
            for track in reading.scored:
                rows = np.flatnonzero(is_cut & (track.tokens > limit))
                notes = [f"it has {length:,} tokens" for length in track.tokens[rows]]
                block.flag_tokens(key, track, track.first[rows] + limit, notes.__getitem__)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if tallies.setting.convention.rollouts:
            yield from self._judge_rollouts(tallies)
        elif tallies.setting.rendered is None:
            yield from self._judge_stored(tallies)
        losses = {self.whole_answer: "its whole answer", self.answer_end: "the end of an answer"}
        for key, lost in losses.items():
            if hits := tallies.found.hits(key):
                cut = f"Cut at {tallies.setting.max_length:,} tokens"
                yield Violation(f"{cut}, the row would lose {lost}.", hits)

    def spoils(self, tallies: SplitTallies) -> bool:
        last = tallies.whole.get("last token", Bounds(0, 1))
        return last.low == last.high and rows_without_stop(tallies)[0].count == tallies.rows

    def _judge_rollouts(self, tallies: SplitTallies) -> Iterator[Violation]:
        if not (hits := rows_without_stop(tallies)[0]):
            return
        share = rows_without_stop(replace(tallies, found=tallies.whole))[0].count / tallies.rows
        how = f"cut at {limit:,} tokens" if (limit := cut_rollouts(tallies).limit) else "cut off"
        yield Violation(
            f"The answer is unfinished: {percent(share)} of the rollouts are {how}.",
            hits,
            None if share >= _MANY_CUT_ROLLOUTS else "info",
            "Raise the most tokens that the sampler may generate. If they are few, mask them.",
        )

    def _judge_stored(self, tallies: SplitTallies) -> Iterator[Violation]:
        if not (hits := rows_without_stop(tallies)[0]):
            return
        whole = replace(tallies, found=tallies.whole)
        count = rows_without_stop(whole)[0].count
        where = f"{percent(count / tallies.rows)} of the rows are cut at {tallies.longest:,} tokens"
        if tallies.rows == 1:
            where = f"it is cut at {tallies.longest:,} tokens"
        in_prompt = tallies.by_width(_CUT_IN_PROMPT)[0].count
        if not in_prompt:
            what = "The target is truncated, and loses its stop token"
        elif in_prompt >= hits.count:
            what = "The row is truncated in a turn that is not trained, and loses its last answer"
        else:
            what = "The row is truncated, and loses its last answer or the end of it"
        yield Violation(f"{what}: {where}.", hits)


def rows_without_stop(tallies: SplitTallies) -> tuple[Hits, Hits]:
    """The rows without a last stop token: those that were truncated, and those that had none."""
    if not tallies.setting.convention.rollouts:
        return _by_row_length(tallies)
    cut, limit = cut_rollouts(tallies)
    if limit:
        return cut, tallies.found.get(_OPEN_ROLLOUTS, ByWidth()).by_width(limit)[1]
    if not cut_share(tallies):  # The limit may be on the prompt and the answer together.
        return _by_row_length(tallies)
    return cut, tallies.found.hits(_UNCLOSED)


def _by_row_length(tallies: SplitTallies) -> tuple[Hits, Hits]:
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
    piled_up = mostly_open and full > 1 and (full < rows or in_prompt > 0 or _all_are_cut(tallies))
    if 2 * open_short <= rows - full and (piled_up or tallies.is_limit(tallies.longest)):
        # If every long row ends on a whole turn, the chats may just end with the user's.
        in_prompts = tallies.by_width(_CUT_IN_PROMPT)[0] if open_full + in_prompt else Hits()
        return longest + in_prompts, shorter
    return Hits(), longest + shorter


def _all_are_cut(tallies: SplitTallies) -> bool:
    """For rows of one length. A task of a fixed size has prompts of one length too."""
    bounds = (tallies.whole.get(key, Bounds(0, 0)) for key in ("last token", "prompt length"))
    is_enough = tallies.rows >= _MIN_CUT_ROWS and tallies.longest >= _MIN_CUT_LENGTH
    return is_enough and all(each.low < each.high for each in bounds)


class NoSeparators(Rule):
    """A stream of a million tokens or more that holds no BOS and no EOS.

    Why: Nothing tells the model where a document ends, so it learns to run one into the next.

    Fix: Append the EOS to each document before joining them.

    Quiet: Streams that separate documents with a BOS only.
    """

    name = "no-separators"
    severity = "warning"
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        is_causal = setting.convention.task is Task.CAUSAL
        return lacks_stops(setting) if is_causal else "needs causal data"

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
            yield Violation(f"There is no BOS or EOS in {tokens:,} tokens.", fix=self._fix(tallies))

    def _fix(self, tallies: SplitTallies) -> str | None:
        if tallies.setting.source_format == "megatron":
            return "Run Megatron's `preprocess_data.py` again with `--append-eod`."
        if 2 * max(tallies.whole.counter("widths").values()) < tallies.rows:
            return (
                "The rows differ in length, as documents do before they are joined. Append the EOS "
                "to each, unless the code that joins them does."
            )
        return None
