"""Padding."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, Rule, SplitTallies, Violation
from batchlens.checks.rules.data import BAD_MASKS
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import MaskOn, Role, Task
from batchlens.core.ragged import first_of_group, is_in, last_of_group
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

DOUBLED_EOS = "padding-supervised/one"
_MIN_PADDING_RUN = 3
_PART_MASKS = {Role.PROMPT_MASK, Role.COMPLETION_MASK, Role.CHOSEN_MASK, Role.REJECTED_MASK}


class AttentionHole(Rule):
    """A 0 between 1s in the attention mask. A prompt and its answer count as one sequence, also
    where each has a mask of its own.

    Why: The model cannot see that token. It is often an end of turn, hidden because the mask was
    made from `ids != pad_token_id` and the pad token is the EOS. After padding that follows a
    prompt, the answer's first token is predicted from a pad token.

    Fix: Take the mask from the tokenizer, or from the lengths. Pad prompts on the left, and answers
    on the right.

    Quiet: Padding on both sides, and loss masks.
    """

    name = "attention-hole"
    severity = "warning"
    message = "The attention mask hides a token inside the text."
    unless = BAD_MASKS
    collator_can_fix = True
    gap = f"{name}/gap"

    def _paths(self, setting: Setting) -> list[str]:
        roles, is_known = setting.convention.roles, setting.convention.task is not Task.UNKNOWN
        own = roles.get(Role.ATTENTION_MASK) if is_known else None  # Else `mask` may be any mask.
        return [path for path in roles.values() if path == own or "attention_mask" in path]

    def lacks(self, setting: Setting) -> str | None:
        has_mask = self._paths(setting) or setting.convention.roles.keys() & _PART_MASKS
        return None if has_mask else "needs an attention mask"

    def look(self, block: Inspection) -> None:
        if (parts := block.reading.tracks)[1:] and parts[0].name == "prompt":
            for answer in parts[1:]:
                if answer.labels_path is None:  # A side with labels of its own holds its prompt.
                    self._look_at_joined(block, parts[0], answer)
        block.skip_flagged(self.gap)
        # The input's runs are already computed, and lie as its mask does unless it was shifted.
        tracks = {t.mask_path: t for t in block.reading.tracks if t.name == "input" and not t.shift}
        for path in self._paths(block.setting):
            if (mask := block.reading.block.columns.get(path)) is not None and mask.is_vector:
                track = tracks.get(path)
                runs = track.unpadded_runs if track else mask.layout.runs(mask.values != 0)
                holes = runs.stops[~last_of_group(runs.rows)]
                if track and block.convention.rollouts:
                    holes = self._without_gaps(block, track, holes)
                block.flag_values(self.name, path, mask.layout, holes)

    def _without_gaps(self, block: Inspection, track: BlockTrack, holes: Array) -> Array:
        """Flag the holes that end where a rollout's first trained token stands."""
        runs, trained = track.unpadded_runs, track.trained_runs
        ends = runs.starts[~first_of_group(runs.rows)]
        is_gap = np.isin(ends, trained.starts[first_of_group(trained.rows)])
        block.flag_tokens(self.gap, track, holes[is_gap], "the prompt is padded on the right")
        return np.asarray(holes[~is_gap])

    def _look_at_joined(self, block: Inspection, prompt: BlockTrack, answer: BlockTrack) -> None:
        # Masks that hide the whole prompt are loss masks, whatever their names.
        is_joined = (prompt.tokens > 0) & (answer.tokens > 0)
        whole_mask = block.convention.roles.get(Role.ATTENTION_MASK)
        for track, edges, gaps in (
            (prompt, prompt.end, prompt.layout.stops - prompt.end),
            (answer, answer.layout.starts, answer.first - answer.layout.starts),
        ):
            if track.mask_path or whole_mask:
                rows = np.flatnonzero(is_joined & (gaps > 0))
                side = "right" if track is prompt else "left"
                note = f"{track.path} is padded on the {side}"
                block.flag_tokens(self.gap, track, edges[rows], note)
            if track.mask_path:
                runs = track.unpadded_runs
                holes = runs.stops[~last_of_group(runs.rows) & is_joined[runs.rows]]
                block.flag_values(self.name, track.mask_path, track.layout, holes)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        yield from super().judge(tallies)
        if hits := tallies.found.hits(self.gap):
            fix = 'Pad prompts on the left, with `padding_side="left"`, and answers on the right.'
            yield Violation("There is padding between the prompt and its answer.", hits, fix=fix)


class PaddingSupervised(Rule):
    """Labels that are trained under an attention mask of 0, or labels padded with the pad id.

    Why: Padding is trivial to predict, so the loss looks fine while the text counts for little.

    Fix: Set those labels to the ignore value, -100. `DataCollatorForSeq2Seq` pads labels with it.

    Quiet: One closing EOS, when the pad token is the EOS.
    """

    name = "padding-supervised"
    severity = "error"
    message = "Padding is trained."
    unless = ("mask-misaligned", *BAD_MASKS)
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.has_loss else NEEDS_LOSS

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            runs = track.trained_padding
            starts, labels = runs.starts, track.targets_at(runs.starts)
            is_one_after_text = (starts == track.end[runs.rows]) & (runs.stops - starts == 1)
            is_stop = is_in(labels, block.setting.stops)
            if track.shift or block.convention.mask_on is MaskOn.PREDICTING:
                # The last real token's label lands on the first padding token.
                starts = starts + ~track.padding[starts - 1]
                bad = runs.stops > starts
            elif track.mask_path is not None:
                bad = ~(is_one_after_text & (is_stop | (block.setting.tokenizer is None)))
            else:
                bad = ~(is_one_after_text & is_stop)
                block.flag_tokens(DOUBLED_EOS, track, starts[~bad], label=True)
            bad &= labels >= 0  # bad-label reports a wrong ignore value.
            block.flag_tokens(self.name, track, starts[bad], label=True)
            if block.setting.generates:
                block.flag_tokens(self.name, track, _unmasked_padding(block, track), label=True)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        # With no mask, one EOS too many is padding only if other rows have more of it.
        hits = tallies.found.hits(self.name) + tallies.found.hits(DOUBLED_EOS)
        if hits and tallies.whole.hits(self.name):
            yield Violation(self.message, hits)


def _unmasked_padding(block: Inspection, track: BlockTrack) -> Array:
    """Where a trained run of padding starts that the attention mask does not mark."""
    specials, stops = block.setting.specials, block.setting.stops
    rows = np.flatnonzero(track.end - track.first > 1)
    last = track.end[rows] - 1
    token = track.ids[last]
    before = track.ids_at(last - np.arange(1, _MIN_PADDING_RUN)[:, None])
    is_run = (before == token).all(axis=0)
    if block.setting.tokenizer is None:  # Then only a target's padding can be recognised.
        padded = is_run & (track.name == "target")
    else:
        padded = np.where(is_in(token, stops), is_run, token == specials.pad)
        if block.convention.rollouts:  # A model may sample the pad token.
            padded &= is_run
    offsets, rows, last = [], rows[padded], last[padded]
    for row in rows[track.is_trained[last] & (track.targets_at(last) >= 0)].tolist():
        ids = track.ids[track.first[row] : track.end[row]]
        last_text = track.first[row] + np.flatnonzero(ids != ids[-1])[-1:]
        offsets += (last_text + (2 if ids[-1] in stops else 1)).tolist()  # One stop is text.
    return np.array(offsets, np.int64)
