"""The trained spans."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, NEEDS_TOKENIZER, Rule, SplitTallies, Violation
from batchlens.checks.rules.turns import turns_of
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Tally, counter_of
from batchlens.core.conventions.convention import Task
from batchlens.core.printable import counted
from batchlens.core.ragged import NO_OFFSETS, Runs, first_of_group, is_in
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import BlockTurns
from batchlens.core.values import Array

_DECODER_TASKS = (Task.CAUSAL, Task.PREFERENCE, Task.COMPLETION)
_CLOSING_TOKENS = 3  # A marker such as `<|END_RESPONSE|>`, the stop, and a line break.
_MIN_SENTENCE_TOKENS = 8
_MOST = 0.7
_MIN_PROMPT_TOKENS = 4


def _lacks_spans(setting: Setting) -> str | None:
    if setting.convention.task not in _DECODER_TASKS:
        return "needs causal data"
    return None if setting.has_loss else NEEDS_LOSS


class _Misses(NamedTuple):
    """One entry for each trained span that misses its answer."""

    offsets: Array
    """Where the edge that misses is."""
    distances: Array
    """How many tokens late it is. Negative if it is early."""
    is_start: Array
    by_padding: Array
    """The distance is the length of the row's padding."""
    is_shift: Array
    """Both edges miss by that distance."""
    is_certain: Array
    """Else only the padding points at it, which may be chance."""

    def where(self, which: Array) -> _Misses:
        return _Misses(*(each[which] for each in self))

    def note(self, number: int) -> str:
        distance, edge = int(self.distances[number]), "starts" if self.is_start[number] else "ends"
        side = "after" if distance > 0 else "before"
        return f"it {edge} {counted(abs(distance), 'token')} {side} the answer does"


class MaskMisaligned(Rule):
    """A trained span whose edges miss those of its answer, as when a mask is shifted.

    Why: The model learns to write a piece of the prompt, or not how an answer starts or ends.

    Fix: Make the mask from the same ids that are stored. A prompt that is tokenized apart, or with
    other special tokens, has another length.

    Quiet: Training on the header, on the line break after the stop, or on the whole sequence.
    Masked reasoning, a masked opening that ends with a colon, and tool results inside an answer.
    """

    name = "mask-misaligned"
    severity = "error"
    unless = ("dtype-too-narrow", "id-out-of-range")
    silences = ("eos-masked", "eos-missing", "prompt-supervised")
    collator_can_fix = True
    distances, by_padding, shifts = f"{name}/distances", f"{name}/padding", f"{name}/shifts"
    likely = f"{name}/likely"

    def lacks(self, setting: Setting) -> str | None:
        return _lacks_spans(setting) or (None if setting.tokenizer else NEEDS_TOKENIZER)

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            turns = block.cached(turns_of, track)
            if not turns.by_model.any() or not len(track.trained_runs):
                continue
            misses = _Edges(block, track, turns).misses()
            misses, others = misses.where(misses.is_certain), misses.where(~misses.is_certain)
            block.flag_tokens(self.name, track, misses.offsets, misses.note, label=True)
            block.skip_flagged(self.name)
            block.flag_tokens(self.likely, track, others.offsets, others.note, label=True)
            block.tally.add(self.distances, counter_of(misses.distances))
            block.tally.add(self.by_padding, np.count_nonzero(misses.by_padding))
            block.tally.add(self.shifts, np.count_nonzero(misses.is_shift))

    def spoils(self, tallies: SplitTallies) -> bool:
        return tallies.share(self.name) > 0.5 or self._is_by_padding(tallies.whole)

    def _is_by_padding(self, whole: Tally) -> bool:
        distances = whole.counter(self.distances)
        is_telling = max(map(abs, distances), default=0) > 1  # Else it is a shift, by chance.
        return is_telling and whole.number(self.by_padding) >= _MOST * distances.total()

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        hits, is_by_padding = tallies.found.hits(self.name), self._is_by_padding(tallies.whole)
        if not (hits := hits + tallies.found.hits(self.likely) if is_by_padding else hits):
            return
        whole, distances = tallies.whole, tallies.whole.counter(self.distances)
        distance, count = max(distances.items(), key=lambda item: item[::-1], default=(0, 0))
        most, fix = _MOST * distances.total(), None
        offset = f"{counted(abs(distance), 'token')} {'late' if distance > 0 else 'early'}"
        message = "The trained span misses the edges of its answer."
        if is_by_padding:
            message = "The trained span is off by the length of the row's padding."
            fix = "Make the mask before the row is padded, and pad both on the same side."
        elif count >= most and whole.number(self.shifts) >= most:
            message = f"The mask is shifted: the trained spans are {offset}."
            if abs(distance) == 1:
                fix = (
                    "Shift the mask as often as the tokens that it is about, and no more. If your "
                    "loss reads it at another position, say which with `--mask-on`."
                )
        elif count >= most and hits.count > 1:
            message = f"An edge of the trained spans is {offset}."
        yield Violation(message, hits, fix=fix)


class _Edges:
    """The trained spans of a track, against its turns."""

    def __init__(self, block: Inspection, track: BlockTrack, turns: BlockTurns) -> None:
        self._setting, self._track, self._turns = block.setting, track, turns
        self._runs = _judged_runs(track, turns)
        stops = np.append(block.find_tokens(track, block.setting.stops), track.layout.total)
        self._closes = np.minimum(stops[np.searchsorted(stops, turns.bodies)], turns.stops)
        """For each turn, the offset of its first stop token, or else of its end."""
        self._answers = answers = np.flatnonzero(turns.by_model)
        self._answer_rows = track.layout.rows_of(turns.starts[answers])

    def misses(self) -> _Misses:
        runs, bodies = self._runs, self._turns.bodies
        answer = self._nearest_answer(runs.starts)
        distances = runs.starts - bodies[answer]
        is_shift = self._is_moved(answer, distances)
        bad_start = is_shift & self._loses_its_end(answer)
        # Templates that put `<think>` in the generation prompt may train on it all the same.
        bad_start[bad_start] = self._texts(self._track.ids[runs.starts[bad_start]]) != "<think>"
        bad_end = np.zeros_like(is_shift)
        if not self._setting.convention.rollouts:  # A sampler may go on from any prefix.
            bad_start, bad_end = bad_start | self._starts_inside_text(), self._ends_inside_text()
        # Where a row ends with its answer, a late mask has lost its end.
        is_shift |= (distances > 0) & (runs.stops >= self._track.end[runs.rows])
        if (by_padding := (paddings := self._paddings_between(bad_start)) != 0).any():
            distances = np.where(by_padding, paddings, distances)
            bad_start |= by_padding & self._track.padding[runs.starts]
        is_start = bad_start | by_padding
        own = self._answers[self._answer_before(runs.stops)]
        misses = _Misses(
            np.where(is_start, runs.starts, runs.stops - 1),
            np.where(is_start, distances, runs.stops - self._closes[own] - 1),
            is_start,
            by_padding,
            is_shift & is_start,
            bad_start | bad_end,
        )
        return misses.where(is_start | bad_end)

    def _paddings_between(self, bad_start: Array) -> Array:
        """The row's padding, signed, where a span starts just so far from an answer. Else 0."""
        runs, track = self._runs, self._track
        found = np.zeros_like(runs.starts)
        if not track.is_padded:
            return found
        is_odd = bad_start | track.padding[runs.starts] | self._turn_at(runs.starts)[2]
        is_odd &= bad_start | (abs(runs.starts - track.first[runs.rows]) > 1)  # Not trained whole.
        for padding in (track.layout.starts - track.first, track.layout.stops - track.end):
            at = runs.starts - padding[runs.rows]
            fits = (
                is_odd & (at != runs.starts) & (self._turns.bodies[self._nearest_answer(at)] == at)
            )
            fits &= (at > runs.starts) | ~track.is_trained.take(at, mode="clip")
            found[fits] = (runs.starts - at)[fits]
        return found

    def _answer_before(self, offsets: Array) -> Array:
        """In each span's row, the last answer that starts before the offset, or else the first."""
        number = np.searchsorted(self._turns.bodies[self._answers], offsets) - 1
        return np.maximum(number, np.searchsorted(self._answer_rows, self._runs.rows))

    def _nearest_answer(self, offsets: Array) -> Array:
        """The turn of each span's row whose answer starts nearest to the offset."""
        last = np.searchsorted(self._answer_rows, self._runs.rows, "right") - 1
        before = np.minimum(self._answer_before(offsets), last)
        one, other = self._answers[before], self._answers[np.minimum(before + 1, last)]
        bodies = self._turns.bodies
        return np.where(abs(offsets - bodies[one]) <= abs(offsets - bodies[other]), one, other)

    def _turn_at(self, offsets: Array) -> tuple[Array, Array, Array]:
        """The turn that holds each offset, whether it is an answer, and whether it is a prompt."""
        turns = self._turns
        turn = np.maximum(np.searchsorted(turns.starts, offsets, "right") - 1, 0)
        is_inside = (turns.starts[turn] <= offsets) & (offsets < turns.stops[turn])
        is_prompt = turns.spoken_by("system", "user", "human", "developer")[turn]
        return turn, is_inside & turns.by_model[turn], is_inside & is_prompt

    def _is_inside_prompt(self, turn: Array, edges: Array) -> Array:
        """Not at either end of its text, where `prompt-supervised` has the better explanation."""
        turns = self._turns
        has_stop = self._closes[turn] < turns.stops[turn]
        close = self._closes[turn] - np.where(has_stop, 0, _CLOSING_TOKENS)
        is_inside = (edges > turns.bodies[turn] + 1) & (edges < close)
        # A row that is trained whole may leave out a picture's placeholders.
        is_inside[is_inside] = ~self._is_marker(edges[is_inside, None] - [0, 1]).any(axis=1)
        return np.asarray(is_inside & self._is_only_span(turn))

    def _is_marker(self, offsets: Array) -> Array:
        return np.isin(self._track.ids[offsets], list(self._setting.specials.added.values()))

    def _is_only_span(self, turn: Array) -> Array:
        """Several spans in one turn leave out a tool's result, or tokens that a method chose."""
        runs, turns = self._runs, self._turns
        first = np.searchsorted(runs.stops, turns.bodies[turn], "right")
        return np.asarray(np.searchsorted(runs.starts, self._closes[turn], "right") - first <= 1)

    def _starts_inside_text(self) -> Array:
        starts, track = self._runs.starts, self._track
        turn, in_answer, in_prompt = self._turn_at(starts)
        bodies = self._turns.bodies[turn]
        late = in_answer & (starts > bodies) & (starts <= self._closes[turn])
        late &= self._is_only_span(turn) & ~track.is_trained.take(bodies, mode="clip")
        late[late] = ~self._ends_a_prefix(bodies[late], starts[late])
        return np.asarray(late | (in_prompt & self._is_inside_prompt(turn, starts)))

    def _ends_a_prefix(self, bodies: Array, starts: Array) -> Array:
        """Whether the masked start of an answer ends as reasoning or a given opening would."""
        ids = self._track.ids
        is_long = starts - bodies >= _MIN_SENTENCE_TOKENS
        last, first = self._texts(ids[starts - 1]), self._texts(ids[starts])
        ends_in = partial(np.char.endswith, np.char.rstrip(last, " "))
        fits = ends_in("\n") | ends_in(":") | ends_in(">") | (is_long & ends_in("."))
        fits |= np.char.startswith(first, "<") | (is_long & np.char.startswith(first, "\n"))
        fits |= self._is_marker(starts - 1)
        is_wordless = ~np.char.isalnum(np.char.strip(self._texts(ids[bodies])))
        return np.asarray(fits | (is_wordless & ~np.char.isalnum(np.char.strip(last)) & ~is_long))

    def _texts(self, tokens: Array) -> Array:
        distinct, inverse = np.unique(tokens, return_inverse=True)
        return np.array(list(map(self._setting.token_text, distinct.tolist())), str)[inverse]

    def _ends_inside_text(self) -> Array:
        runs, turns = self._runs, self._turns
        turn, in_answer, in_prompt = self._turn_at(runs.stops - 1)
        closes = self._closes[turn]
        early = in_answer & (closes < turns.stops[turn]) & (runs.stops > turns.bodies[turn])
        early &= (closes - runs.stops >= _CLOSING_TOKENS - 1) & self._is_only_span(turn)
        early[early] = ~self._is_marker(runs.stops[early])
        spills = in_prompt & self._is_inside_prompt(turn, runs.stops)
        spills &= (runs.stops < self._track.end[runs.rows]) & (runs.starts < turns.starts[turn])
        return np.asarray(early | spills)

    def _is_moved(self, answer: Array, distances: Array) -> Array:
        """Moved back by the distance of its start, the span would end where its answer does."""
        closes, stops = self._closes[answer], self._turns.stops[answer]
        end = self._runs.stops - distances
        fits = (closes < stops) & (end > closes) & (end <= stops) & self._is_only_span(answer)
        return np.asarray(fits & (distances != 0))

    def _loses_its_end(self, answer: Array) -> Array:
        """It leaves out the stop and all after it, or runs on past the turn."""
        closes, stops = self._closes[answer], self._turns.stops[answer]
        loses_stop = self._track.trained_runs.overlap(closes, stops) == 0
        return np.asarray((loses_stop & (self._runs.stops <= closes)) | (self._runs.stops > stops))


def _judged_runs(track: BlockTrack, turns: BlockTurns) -> Runs:
    """The spans of rows that have an answer. Other rules judge labels that are not their tokens."""
    runs, layout = track.trained_runs, track.layout
    answers = layout.count(turns.starts[turns.by_model])
    is_judged = (answers > 0) & (layout.count(track.label_mismatches) == 0)
    is_judged &= layout.count(runs.starts) <= 2 * layout.count(turns.starts)  # Else it is by token.
    return runs[is_judged[runs.rows]]


class PromptRepeated(Rule):
    """An answer that starts with its whole prompt.

    Why: The model is trained to write the prompt again before it answers.

    Fix: Store only what follows the prompt as the answer. The output of `generate`, and a chat that
    is rendered whole, both start with the prompt.

    Quiet: Pairs that store no separate prompt, or mask it. Under a tenth of the rows are a note.
    """

    name = "prompt-repeated"
    severity = "warning"
    message = "The answer starts with its whole prompt."
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        return _lacks_spans(setting)

    def look(self, block: Inspection) -> None:
        for answer in block.reading.scored:
            prompt = block.reading.tracks[0] if block.reading.tracks[0].trained is None else answer
            block.flag_tokens(self.name, answer, _repeats(block, prompt, answer))

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := tallies.found.hits(self.name):
            yield Violation(self.message, hits, "info" if tallies.share(self.name) < 0.1 else None)


def _repeats(block: Inspection, prompt: BlockTrack, answer: BlockTrack) -> Array:
    """The first trained token of each row whose prompt follows from there."""
    runs = answer.trained_runs
    if not len(runs := runs[first_of_group(runs.rows)]):
        return NO_OFFSETS
    # Either may have a BOS. The prompt's last token may be an EOS, or merge with what follows.
    bos = [] if (token := block.setting.specials.bos) is None else [token]
    firsts = prompt.first[runs.rows]
    firsts = firsts + is_in(prompt.ids_at(firsts), bos)
    starts = runs.starts + is_in(answer.ids[runs.starts], bos)
    sizes = (runs.starts if prompt is answer else prompt.end[runs.rows]) - firsts - 1
    which = np.flatnonzero((sizes >= _MIN_PROMPT_TOKENS) & (starts + sizes < runs.stops))
    for at in range(_MIN_PROMPT_TOKENS):
        which = which[prompt.ids[firsts[which] + at] == answer.ids[starts[which] + at]]
    found = []
    for n in which.tolist():
        text = prompt.ids[firsts[n] : firsts[n] + sizes[n]]
        is_same = np.array_equal(text, answer.ids[starts[n] : starts[n] + sizes[n]])
        if is_same and (text != text[0]).any():
            found.append(runs.starts[n])
    return np.array(found, np.int64)
