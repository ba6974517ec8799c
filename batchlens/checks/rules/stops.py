"""Stop tokens."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import (
    NEEDS_LOSS,
    NEEDS_MODEL,
    NEEDS_TOKENIZER,
    NeedsOption,
    Rule,
    SplitTallies,
    Violation,
)
from batchlens.checks.rules.padding import DOUBLED_EOS
from batchlens.checks.rules.turns import turns_of
from batchlens.checks.setting import Setting
from batchlens.checks.tally import counter_of
from batchlens.core.chat_format import ASSISTANT
from batchlens.core.conventions.convention import Task
from batchlens.core.ragged import NO_OFFSETS, is_in
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import COMMON_TURN_ENDS
from batchlens.core.values import Array

CLOSING_TOKENS = 3  # An end of turn, a line break, and an end of text.
BROKEN_LABELS = (
    *("dtype-too-narrow", "bad-label", "label-shift", "padding-supervised", "mask-misaligned"),
)
BY_PAD_ID = (
    "If the labels are masked by the pad token's id, mask by the attention mask instead, or give "
    "the tokenizer a pad token of its own."
)


def lacks_stops(setting: Setting) -> str | None:
    if not setting.generates:
        return "needs data for a model that generates"
    if setting.tokenizer is None:
        return NEEDS_TOKENIZER
    return None if setting.stops else "needs a stop token"


def span_ends(block: Inspection, track: BlockTrack) -> tuple[Array, Array]:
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


class StopRule(Rule):
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        return lacks_stops(setting) or (None if setting.has_loss else NEEDS_LOSS)


class EosMasked(StopRule):
    """A stop token that follows a trained span and is attended, but whose label is ignored.

    Why: The model never learns to stop, and generates until it is cut off.

    Fix: Make the trained span include the stop token. Check where your mask ends, or the template's
    `{% endgeneration %}`.

    Quiet: Padding, the end of a turn that is not trained, and masked LM.
    """

    name = "eos-masked"
    severity = "error"
    message = "The stop token after a trained span is not trained."
    unless = BROKEN_LABELS
    masked, trained, pads = f"{name}/masked", f"{name}/trained", f"{name}/pads"

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            ends, has_stop = block.cached(span_ends, track)
            stops = block.find_tokens(track, block.setting.stops)
            block.tally.add(self.trained, counter_of(track.ids[stops[track.is_trained[stops]]]))
            is_padded = (track.end < track.layout.stops) & (track.end > track.first)
            pads = track.ids[track.end[is_padded]]
            block.tally.add(self.pads, counter_of(pads[is_in(pads, block.setting.stops)]))
            ends = ends[~has_stop & (ends < track.end[track.layout.rows_of(ends - 1)])]
            ends = _past_a_closing_token(block, track, ends)
            ends = ends[is_in(track.ids[ends], block.setting.stops) & ~track.padding[ends]]
            ends = np.setdiff1d(ends, track.boundaries, assume_unique=True)
            block.flag_tokens(self.name, track, ends, label=True)
            block.tally.add(self.masked, counter_of(track.ids[ends]))

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if not (hits := tallies.found.hits(self.name)):
            return
        whole, setting = tallies.whole, tallies.setting
        pads = {setting.specials.pad, *whole.counter(self.pads)} - set(whole.counter(self.trained))
        if (masked := set(whole.counter(self.masked))) and masked <= pads:
            cause = f"{setting.token_text(min(masked))} is also the pad token, and never is."
            yield Violation(f"{self.message} {cause}", hits, fix=BY_PAD_ID)
        else:
            yield Violation(self.message, hits)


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


class StopMismatch(StopRule):
    """A target that ends on a token on which generation does not stop.

    Why: The model ends its answer, and generation goes on until it is cut off.

    Fix: End the targets on a token that generation stops on, or add theirs to `eos_token_id` in the
    generation config.

    Quiet: An end of turn and then an end of text, earlier turns, and documents without a prompt. If
    the token is the tokenizer's EOS it is a note, since `Trainer` adds that to the config.
    """

    name = "stop-mismatch"
    severity = "error"
    unless = (*BROKEN_LABELS, "eos-masked")
    on_rendering = True
    on_eos = f"{name}/eos"

    def lacks(self, setting: Setting) -> str | None:
        if why := super().lacks(setting):
            return why
        unknown = NeedsOption("found no generation config") if setting.model else NEEDS_MODEL
        return None if _generation_stops(setting) else unknown

    def look(self, block: Inspection) -> None:
        setting, wanted = block.setting, _generation_stops(block.setting)
        added = setting.specials.added
        others = setting.stops | {added[text] for text in COMMON_TURN_ENDS if text in added}
        for track in block.reading.scored if others - wanted else ():
            at = _last_stops(block, track, others - wanted, wanted)
            is_eos = is_in(track.ids[at], setting.specials.eos)
            for key, offsets in ((self.name, at[~is_eos]), (self.on_eos, at[is_eos])):
                widths = block.widths[track.layout.rows_of(offsets)]
                note = partial(_stop_note, setting, track.ids[offsets])
                block.flag_tokens(key, track, offsets, note, label=True, widths=widths)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        setting = tallies.setting
        wanted = " or ".join(map(setting.token_text, sorted(_generation_stops(setting))))
        message = f"Generation stops on {wanted}, and the target ends on another token."
        # A few rows may be cut right after an earlier turn, which some templates end differently.
        is_meant = tallies.by_width(self.name, whole=True)[1] or tallies.share(self.name) > 0.5
        hits = tallies.found.hits(self.name)
        if hits and (is_meant or not tallies.is_limit(tallies.longest)):
            yield Violation(message, hits)
        if hits := tallies.found.hits(self.on_eos):
            trainer = "That is the tokenizer's EOS, which Trainer adds to the generation config."
            yield Violation(f"{message} {trainer} With another loop, add it.", hits, "info")


def _generation_stops(setting: Setting) -> frozenset[int]:
    """A config may keep its class's default id, which is ordinary text in another vocabulary."""
    specials, model = setting.specials, setting.model
    listed = model.stops if model and model.stops else specials.generation_stops
    return frozenset(listed) & {*specials.added.values(), *specials.eos}


def _stop_note(setting: Setting, tokens: Array, number: int) -> str:
    return f"it ends on {setting.token_text(int(tokens[number]))}"


def _last_stops(
    block: Inspection, track: BlockTrack, others: frozenset[int], wanted: frozenset[int]
) -> Array:
    """Where an answer ends its document on one of `others`, with none of `wanted` beside it."""
    at = block.find_tokens(track, others)
    at = at[track.is_trained[at]]
    ends = np.append(track.boundaries, track.layout.total)
    ends = np.minimum(ends[np.searchsorted(ends, at, "right")], track.end[track.layout.rows_of(at)])
    at, ends = at[ends - at <= CLOSING_TOKENS], ends[ends - at <= CLOSING_TOKENS]
    if not len(at):
        return NO_OFFSETS
    starts = track.document_starts[np.searchsorted(track.document_starts, at, "right") - 1]
    near = np.clip(at[:, None] + np.arange(-2, CLOSING_TOKENS), starts[:, None], ends[:, None] - 1)
    tokens, is_trained = track.ids[near], track.is_trained[near]
    blanks = list(filter(block.setting.is_blank, np.unique(tokens[:, 3:]).tolist()))
    is_bad = ~(is_in(tokens, wanted) & is_trained).any(axis=1)
    is_bad &= (is_in(tokens, [*others, *wanted, *blanks]) | ~is_trained)[:, 3:].all(axis=1)
    if block.convention.task is Task.CAUSAL:  # Documents for pretraining end as their corpus does.
        turns = block.cached(turns_of, track)
        answers = track.document_of(turns.starts[turns.by_model])
        has_prompt = track.trained_runs.overlap(starts, at) < at - starts - 1
        is_bad &= has_prompt | np.isin(track.document_of(at), answers)
    return np.asarray(at[is_bad])


class RepeatedStop(Rule):
    """The same stop token twice in a row, inside the text. An end of turn counts also with a line
    break between the two. So does a trained end of text that the end of turn follows.

    Why: Both the template and the tokenizer added one. The model learns to go on after a stop.

    Fix: Add it in one place only: pass `add_special_tokens=False` for text from a template.

    Quiet: Padding, an end of turn followed by an end of text, and the separators of an encoder.
    """

    name = "repeated-stop"
    severity = "warning"
    message = "A stop token is repeated."
    on_rendering = True
    unless = ("padding-supervised",)
    collator_can_fix = True
    early = f"{name}/early"

    def lacks(self, setting: Setting) -> str | None:
        return lacks_stops(setting)

    def look(self, block: Inspection) -> None:
        is_seq2seq = block.convention.task is Task.SEQ2SEQ
        for track in block.reading.scored if is_seq2seq else block.reading.tracks:
            offsets = block.find_tokens(track, block.setting.stops)
            block.flag_tokens(self.early, track, _early_stops(block.setting, track, offsets))
            if not len(offsets := _repeats(block.setting, track, offsets)):
                continue
            rows, token = track.layout.rows_of(offsets), track.ids[offsets]
            first, end = track.first[rows], track.end[rows]
            # A longer run at either end of the row is padding that no mask marks.
            is_longer = (track.ids_at(offsets + 1) == token) & (offsets + 1 < end)
            is_third = (track.ids_at(offsets[:, None] - [1, 2]) == token[:, None]).all(axis=1)
            is_longer |= is_third & (offsets - 2 >= first)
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
        if hits := tallies.found.hits(self.early):
            fix = "Do not append an end of text to the answers. The template or trainer ends them."
            yield Violation("An end of text is trained before the end of the turn.", hits, fix=fix)


def _early_stops(setting: Setting, track: BlockTrack, stops: Array) -> Array:
    """The trained stops that the template never writes, right before a trained end of turn."""
    pairs = np.flatnonzero(np.diff(stops) == 1)
    if track.trained is None or setting.tokenizer is None or not len(pairs):
        return NO_OFFSETS
    added, headers = setting.specials.added, setting.tokenizer.chat_format.headers
    ends = [added[h.end] for h in headers if h.speaker == ASSISTANT and h.end in added]
    at = stops[pairs]
    at = at[is_in(track.ids[at + 1], ends) & track.trained[at] & track.trained[at + 1]]
    at = at[~is_in(track.ids[at], [*ends, *setting.specials.turn_ends])]
    return np.asarray(at[~np.isin(at + 1, track.document_starts)])


def _repeats(setting: Setting, track: BlockTrack, stops: Array) -> Array:
    gaps, later = np.diff(stops), stops[1:]
    is_same = track.ids[later] == track.ids[stops[:-1]]
    spaced = later[is_same & (gaps == 2)]
    spaced = spaced[is_in(track.ids[spaced], setting.specials.turn_ends)]
    is_blank = np.array(list(map(setting.is_blank, track.ids[spaced - 1].tolist())), np.bool_)
    return np.union1d(later[is_same & (gaps == 1)], spaced[is_blank])
