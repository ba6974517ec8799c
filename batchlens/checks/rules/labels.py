"""Labels."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rollouts.cuts import cut_share
from batchlens.checks.rule import NEEDS_LOSS, Rule, SplitTallies, Violation
from batchlens.checks.rules.model import IdOutOfRange, sizes, unknown_to
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.detection.layouts import loss_shifts_nothing
from batchlens.core.printable import counted
from batchlens.core.ragged import NO_OFFSETS, first_of_group, is_in
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_BROKEN_IDS = ("dtype-too-narrow", "id-out-of-range", IdOutOfRange.past_tokenizer)
_MAX_EMPTY_TARGET = 8  # Tokens: the stops and line breaks of a few empty turns.
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}_[A-Z][A-Za-z]+|__[a-z]{2,3}__")  # mBART, NLLB and M2M100.


def _has_labels(setting: Setting) -> bool:
    return setting.has_tokens and Role.LABELS in setting.convention.roles


class BadLabel(Rule):
    """A negative label other than the ignore value, or one past the output head or the classes.

    Why: Cross-entropy raises or, on a GPU, asserts. A -1 that was meant to be ignored is not.

    Fix: Use -100 for ignored labels, or name yours with `--ignore-index`. Count classes from 0.

    Quiet: -1 under nanoGPT's names `x` and `y`, and float labels.
    """

    name = "bad-label"
    severity = "error"
    unless = _BROKEN_IDS
    collator_can_fix = True
    past_tokenizer = f"{name}/tokenizer"

    def lacks(self, setting: Setting) -> str | None:
        labelled = _has_labels(setting) or Role.CHOSEN_LABELS in setting.convention.roles
        return None if labelled else "needs labels"

    def look(self, block: Inspection) -> None:
        if block.convention.task in (Task.CLASSIFICATION, Task.TAGGING):
            self._check_classes(block)
            return
        block.skip_flagged(self.name)
        for track in block.reading.scored:
            if track.labels_path:
                self._check_tokens(block, track)

    def _check_tokens(self, block: Inspection, track: BlockTrack) -> None:
        tokenizer, head = block.setting.tokenizer, sizes(block.setting)["head"]
        # A label that equals its token is fine, unless the tokens themselves are out of range.
        low, high = track.bounds
        check_all = track.targets is None or low < 0 or (head is not None and high >= head)
        offsets = np.flatnonzero(track.is_trained) if check_all else track.label_mismatches
        labels = track.targets_at(offsets)

        def flag(key: str, bad: Array, limit: str) -> None:
            def note(number: int) -> str:
                return f"the label is {labels[bad][number]}{limit}"

            block.flag_tokens(key, track, offsets[bad], note, label=True)

        ignored = f", and {block.convention.ignore} is ignored"
        if head:
            limit = f", the head has {head:,} rows{ignored}"
            flag(self.name, (labels < 0) | (labels >= head), limit)
            return
        flag(self.name, labels < 0, ignored)
        if tokenizer is not None:
            limit = f", and the tokenizer has {tokenizer.size:,} tokens"
            flag(self.past_tokenizer, unknown_to(tokenizer, labels), limit)

    def _check_classes(self, block: Inspection) -> None:
        convention, model = block.convention, block.setting.model
        column = block.field(Role.LABELS)
        if column is None or column.dtype.kind not in "iu":
            return
        labels, classes = column.values, (model and model.classes) or len(convention.classes)
        bad, limit = (labels < 0) & (labels != convention.ignore), ""
        if classes > 1:
            bad, limit = bad | (labels >= classes), f", and there are {classes:,} classes"
        offsets = column.layout.first_in_each_row(bad)
        rows, positions = column.layout.locate(offsets)
        path, at = convention.roles[Role.LABELS], positions if column.is_vector else None
        values = labels[offsets]
        block.flag_rows(self.name, rows, path, at, lambda n: f"the label is {values[n]}{limit}")

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        setting = tallies.setting
        classified = setting.convention.task is Task.CLASSIFICATION
        withheld = classified and "test" in setting.split and tallies.share(self.name) == 1
        if (hits := tallies.found.hits(self.name)) and withheld:
            message = "No label is valid, as in a test set that withholds them."
            yield Violation(message, hits, "info")
        elif hits:
            yield Violation("A label is neither valid nor the ignore value.", hits)
        if hits := tallies.found.hits(self.past_tokenizer):
            yield Violation("A label is outside the tokenizer's vocabulary.", hits, "warning")


class NoTargets(Rule):
    """A sample in which nothing is trained, or only the stop token.

    Why: It costs a forward pass and teaches nothing. A batch of them has a loss of NaN or 0. A
    target that is only the stop token teaches the model to answer with nothing.

    Fix: If the rows were truncated inside the prompt, raise the maximum length or drop them. If
    not, the marker that the masking looks for was not found. If the labels or the answer are
    empty, check the column and the arguments that they are made from, and drop rows that have none.

    Quiet: Masked-LM rows that drew no mask, filler rows that are all padding, rows that a flag
    leaves out of the loss, and Whisper's labels for silence. Among RL rollouts it is a note, or a
    warning if none is trained.
    """

    name = "no-targets"
    severity = "error"
    unless = ("empty-data", "mask-misaligned")
    collator_can_fix = True
    no_stop, empty, only_stop = f"{name}/open", f"{name}/empty", f"{name}/stop"

    def lacks(self, setting: Setting) -> str | None:
        task, roles = setting.convention.task, setting.convention.roles
        if task is Task.EVENTS:
            return None if Role.LABELS in roles else NEEDS_LOSS
        if task is Task.PREFERENCE:
            return "leaves pairs to pair-without-signal"
        return None if setting.has_loss else NEEDS_LOSS

    def look(self, block: Inspection) -> None:
        if (labels := block.field(Role.LABELS)) is not None:
            rows = np.flatnonzero((labels.layout.lengths == 0) & ~block.reading.dropped_rows)
            path = block.convention.roles[Role.LABELS]
            for key in (self.empty, self.name):
                block.flag_rows(key, rows, path, widths=np.zeros_like(rows))
        if block.convention.is_events:
            self._check_events(block)
        elif block.reading.scored:
            self._check_tokens(block, track := block.reading.scored[0])
            if block.setting.generates and block.setting.stops and not block.convention.packed:
                block.flag_tokens(self.only_stop, track, _lone_stops(block, track), label=True)

    def _check_events(self, block: Inspection) -> None:
        if (mask := block.field(Role.LOSS_MASK)) is not None and block.field(Role.LABELS):
            rows = np.flatnonzero(mask.layout.count(np.flatnonzero(mask.values)) == 0)
            path = block.convention.roles[Role.LOSS_MASK]
            block.flag_rows(self.name, rows, path, widths=np.zeros_like(rows))

    def _check_tokens(self, block: Inspection, track: BlockTrack) -> None:
        reading, setting = block.reading, block.setting
        is_filler = (reading.lengths == 0) & (track.layout.lengths > 0)
        if (pad := setting.specials.pad) is not None and track.name == "input":
            is_filler |= (reading.lengths == 1) & (track.ids_at(track.first) == pad)
        rows = np.flatnonzero((reading.trained_tokens == 0) & ~is_filler & ~reading.dropped_rows)
        path = track.labels_path or block.convention.roles.get(Role.LOSS_MASK, track.path)
        block.flag_rows(self.name, rows, path, widths=block.widths[rows])
        if len(rows) and setting.stops and block.convention.task is Task.CAUSAL:
            stops, ends = block.find_tokens(track, setting.stops), track.end[rows]
            last_two = np.maximum(ends - 2, track.first[rows])
            has_stop = np.searchsorted(stops, ends) > np.searchsorted(stops, last_two)
            block.flag_rows(self.no_stop, rows[~has_stop], path)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := tallies.found.hits(self.only_stop):
            is_sampled = tallies.setting.convention.rollouts and tallies.share(self.only_stop) < 1
            message = "The target is empty: only its stop token is trained."
            yield Violation(message, hits, "info" if is_sampled else None)
        never_masked = tallies.share(self.name) == 1 and tallies.rows >= 32
        if tallies.setting.convention.task is Task.MASKED_LM and not never_masked:
            return
        if (hits := tallies.found.hits(self.name)) and tallies.setting.convention.rollouts:
            message = "Nothing is trained. RL trainers mask rollouts that were cut off or aborted."
            if tallies.share(self.name) < 1 or cut_share(tallies) == 1:  # `truncated` warns.
                yield Violation(message, hits, "info", "If that is meant, nothing is wrong.")
            else:
                fix = "Look at how they ended, and at the filter that clears their masks."
                yield Violation(f"{message} Here that is all of them.", hits, "warning", fix)
        elif hits:
            yield Violation(f"Nothing is trained. {self._cause(tallies, hits.count)}", hits)

    def _cause(self, tallies: SplitTallies, count: int) -> str:
        if empty := tallies.found.hits(self.empty).count:
            some = "" if empty == count else f" in {empty:,} of these rows"
            return f"The labels are empty{some}."
        truncated, length = truncated_without_targets(tallies), f"{tallies.longest:,} tokens"
        if truncated == count:
            return f"The row looks truncated: it ends at the longest length, {length}."
        if truncated:
            return f"{counted(truncated, 'row')} of these look truncated, at {length}."
        others_stop = tallies.whole.number("closed") > tallies.rows / 2
        if others_stop and tallies.found.hits(self.no_stop).count == count:
            return "The row looks truncated: unlike the others, it ends without a stop token."
        return "No length limit seems to be the cause, so look at the masking."


def _lone_stops(block: Inspection, track: BlockTrack) -> Array:
    """The offsets of the stop tokens in rows that train no text."""
    runs, setting = track.trained_runs, block.setting
    counts = track.trained_tokens - track.layout.count_in_runs(track.trained_padding)
    if not len(runs := runs[counts[runs.rows] <= _MAX_EMPTY_TARGET]):
        return NO_OFFSETS
    sizes = runs.stops - runs.starts
    offsets = np.arange(sizes.sum()) + np.repeat(runs.stops - np.cumsum(sizes), sizes)
    offsets = offsets[~track.padding[offsets]]
    tokens, rows = track.targets_at(offsets), track.layout.rows_of(offsets)
    frame = [token for token in np.unique(tokens).tolist() if _frames_a_target(setting, token)]
    is_stop = is_in(tokens, setting.stops)
    return np.asarray(offsets[is_stop & ~np.isin(rows, rows[~np.isin(tokens, frame)])])


def _frames_a_target(setting: Setting, token: int) -> bool:
    """Whether tokenizers put it around any text. Other special tokens may be answers."""
    if token in setting.stops or token == setting.specials.bos:
        return True
    if token in setting.specials.ids:
        return _LANGUAGE_CODE.fullmatch(setting.token_text(token)) is not None
    return setting.is_blank(token)


def truncated_without_targets(tallies: SplitTallies) -> int:
    """How many rows have nothing trained because they were cut off."""
    longest = tallies.longest
    at_longest, shorter = (hits.count for hits in tallies.by_width(NoTargets.name, whole=True))
    lengths_differ = tallies.whole.counter("widths")[longest] < tallies.rows
    piled_up = at_longest >= max(shorter, 2) and lengths_differ
    is_truncation = longest > 0 and (tallies.is_limit(longest) or piled_up)
    return tallies.by_width(NoTargets.name)[0].count if is_truncation else 0


class CopyTask(Rule):
    """A target that is identical to the input, where the loss does not shift it.

    Why: The model learns to copy. The loss falls to 0 within a few steps, and nothing is learned.

    Fix: Tokenize the target with `text_target=`, mask the input, or shift the labels by one. If
    your loss does shift them, say `--convention aligned`.

    Quiet: Causal labels that equal `input_ids`, which transformers shifts itself.
    """

    name = "copy-task"
    severity = "warning"
    message = "The target is the input itself."
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        by_token = setting.convention.task in (Task.CAUSAL, Task.SEQ2SEQ, Task.MASKED_LM)
        return None if by_token and _has_labels(setting) else "needs token labels"

    def look(self, block: Inspection) -> None:
        if block.reading.scored:
            block.flag_rows(self.name, self._copies(block), block.reading.tracks[-1].labels_path)

    def _copies(self, block: Inspection) -> Array:
        convention, setting = block.convention, block.setting
        text, target = block.reading.tracks[0], block.reading.tracks[-1]
        if convention.task is Task.SEQ2SEQ:
            return NO_OFFSETS if text is target else _equal_rows(text, target)
        mismatches = text.label_mismatches
        counts = text.layout.count(mismatches)
        if convention.shifted:
            unshifted = mismatches[text.targets_at(mismatches) == text.ids_at(mismatches - 1)]
            return np.flatnonzero((counts > 1) & (counts == text.layout.count(unshifted)))
        if convention.task is Task.MASKED_LM:
            all_trained = (text.trained_tokens >= text.tokens - 2) & (text.trained_tokens > 3)
            return np.flatnonzero(all_trained & (counts == 0))
        is_settled = setting.convention_given or setting.model_shifts
        if not is_settled and loss_shifts_nothing(convention.roles):
            return np.flatnonzero((counts == 0) & (text.trained_tokens > 0))
        return NO_OFFSETS


def _equal_rows(one: BlockTrack, other: BlockTrack) -> Array:
    same_start = one.ids_at(one.first) == other.ids_at(other.first)
    rows = np.flatnonzero((one.tokens == other.tokens) & (one.tokens > 1) & same_start)
    equal = [np.array_equal(one.unpadded_ids(n), other.unpadded_ids(n)) for n in rows.tolist()]
    return rows.compress(equal)


class LabelShift(Rule):
    """Labels that are shifted already although the model shifts them, or that match neither way.

    Why: The model is trained to predict the token after next. The loss falls, and the text that it
    generates is nonsense.

    Fix: Give transformers `labels = input_ids`, unshifted. If your own loss shifts nothing, say
    `--convention pre-shifted`.

    Quiet: Pre-shifted labels under the names of Megatron, torchtune or nanoGPT, and `shift_labels`.
    """

    name = "label-shift"
    severity = "error"
    unless = (*_BROKEN_IDS, "bad-label", BadLabel.past_tokenizer, "copy-task")
    collator_can_fix = True
    twice, stray = f"{name}/twice", f"{name}/stray"

    def lacks(self, setting: Setting) -> str | None:
        task, roles = setting.convention.task, setting.convention.roles
        causal = task is Task.CAUSAL and _has_labels(setting)
        return None if causal or Role.CHOSEN_LABELS in roles else "needs causal labels"

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            offsets = track.label_mismatches[~track.padding[track.label_mismatches]]
            if track.shift:  # A document's last label was made before the next one was packed in.
                offsets = np.setdiff1d(offsets, track.boundaries, assume_unique=True)
                offsets = offsets[~is_in(track.targets_at(offsets), block.setting.stops)]
            many_are_wrong = 5 * track.layout.count(offsets) > track.trained_tokens
            firsts = offsets[first_of_group(track.layout.rows_of(offsets))]
            is_shift = many_are_wrong[track.layout.rows_of(firsts)]
            self._flag(block, self.name, track, firsts[is_shift])
            self._flag(block, self.stray, track, firsts[~is_shift])
            if track.shift and self._model_shifts_again(block):
                firsts = track.trained_runs.starts[first_of_group(track.trained_runs.rows)]
                block.skip_flagged(self.name)
                block.flag_tokens(self.twice, track, firsts, label=True)

    def _model_shifts_again(self, block: Inspection) -> bool:
        roles, setting = block.convention.roles, block.setting
        labels = roles.get(Role.LABELS, "").rpartition(".")[2]
        if labels != "labels" or not roles[Role.INPUT].endswith("input_ids"):
            return False
        is_tuple = block.reading.block.sample(0).form == "tuple"  # Then batchlens gave the names.
        has_own_loss = Role.LOSS_MASK in roles  # transformers reads no such mask.
        return setting.model_shifts or not (is_tuple or has_own_loss or setting.convention_given)

    def _flag(self, block: Inspection, key: str, track: BlockTrack, offsets: Array) -> None:
        def note(number: int) -> str:
            token, next_token = track.ids_at(offsets[number] + np.arange(2)).tolist()
            label, spell = int(track.targets_at(offsets)[number]), block.setting.token_text
            text = f'"{spell(token)}" has the label "{spell(label)}"'
            return f"{text}, the next token" if label == next_token else text

        block.flag_tokens(key, track, offsets, note, label=True)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        found, model = tallies.found, tallies.setting.model
        if hits := found.hits(self.name):
            yield Violation("The labels are not the tokens that they stand for.", hits)
        if (hits := found.hits(self.twice)) and model and model.shifts:
            message = f"The labels are pre-shifted, and {model.name} shifts them again."
            yield Violation(message, hits)
        elif hits:
            message = "The labels are pre-shifted, under names for which transformers shifts again."
            yield Violation(message, hits, "warning")
        if hits := found.hits(self.stray):
            yield Violation("A few labels are not the tokens that they stand for.", hits, "warning")
