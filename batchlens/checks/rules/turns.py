"""Prompts and chat turns."""

from __future__ import annotations

from functools import partial

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, NEEDS_TOKENIZER, NeedsOption, Rule
from batchlens.checks.setting import Setting
from batchlens.core.chat_format import ChatFormat
from batchlens.core.conventions.convention import Task
from batchlens.core.reading.sample import Reading, read
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import BlockTurns, find_turns
from batchlens.views.collator_changes import compare

_PROMPT_SPEAKERS = ("user", "system", "human", "developer")
_CLOSING_TOKENS = 2  # A turn's stop and line break, which templates mask either way.


def turns_of(block: Inspection, track: BlockTrack) -> BlockTurns:
    """For `block.cached`."""
    return find_turns(track, block.tokenizer, partial(block.find_spelled, track))


class PromptSupervised(Rule):
    """A row that masks some of its turns, and yet trains on a user or system turn.

    Why: The model learns to write the user's side too, and goes on with it after its answer.

    Fix: Mask every prompt turn and not only the first. Check the template's `{% generation %}`
    marks, or the offsets that the mask is made from.

    Quiet: Training on the whole sequence.
    """

    name = "prompt-supervised"
    severity = "warning"
    message = "A user or system turn is trained, although other turns are masked."
    unless = (
        *("bad-label", "label-shift", "mask-misaligned", "prompt-repeated"),
        *("template-mismatch/new chat", "tool-supervised"),
    )
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        if setting.convention.task is not Task.CAUSAL:
            return "needs causal data"
        if not setting.has_loss:
            return NEEDS_LOSS
        return None if setting.tokenizer else NEEDS_TOKENIZER

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            turns = block.cached(turns_of, track)
            if len(turns.starts) < 2:
                continue
            runs, bodies = track.trained_runs, turns.bodies
            ends = np.maximum(turns.stops - _CLOSING_TOKENS, np.minimum(bodies + 1, turns.stops))
            sizes, trained = ends - bodies, runs.overlap(bodies, np.maximum(ends, bodies))
            documents = track.document_of(turns.starts)
            masks_a_turn = np.isin(documents, documents[(trained == 0) & (sizes > 0)])
            is_prompt = turns.spoken_by(*_prompt_speakers(block.tokenizer.chat_format))
            bodies = bodies[is_prompt & masks_a_turn & (2 * trained > sizes) & (sizes > 0)]
            run_starts = runs.starts[np.searchsorted(runs.stops, bodies, side="right")]
            block.flag_tokens(self.name, track, np.maximum(bodies, run_starts), label=True)


def _prompt_speakers(chat_format: ChatFormat) -> tuple[str, ...]:
    """Qwen writes a tool's result inside a user turn."""
    marks = {header.speaker: header.mark for header in chat_format.headers}
    wraps_tools = "user" in marks and marks.get("tool", "").startswith(marks["user"])
    return (*_PROMPT_SPEAKERS, "tool") if wraps_tools else _PROMPT_SPEAKERS


class PromptMaskLost(Rule):
    """A sample that masks its prompt, and a collated row that trains on it.

    Why: The masking that you stored is thrown away, and the model is trained on the prompts too.

    Fix: `DataCollatorForLanguageModeling` overwrites labels with the input. Use
    `DataCollatorForSeq2Seq`, which pads them, or a collator that reads your mask.
    """

    name = "prompt-mask-lost"
    severity = "error"
    message = "The collator trains tokens that the sample masks."

    def lacks(self, setting: Setting) -> str | None:
        if not setting.generates:
            return "needs data for a model that generates"
        if not setting.collated:
            return NeedsOption("needs a collator")
        return None if setting.has_loss else NEEDS_LOSS

    def look(self, block: Inspection) -> None:
        for sample in block.reading.block.samples():
            if sample.batch is None or not (sources := sample.batch.sources.get(sample.row)):
                continue
            after = read(sample, block.convention, block.setting.tokenizer)
            for before in sources:
                if unmasked := _unmasked(before, after, packed=len(sources) > 1):
                    number, position = after.locate(min(unmasked))
                    path = block.reading.scored[0].labels_path or after.tracks[number].path
                    position = max(position - block.convention.shifted, 0)
                    note = f"{len(unmasked):,} masked tokens are trained"
                    block.flag_samples(self.name, [before.sample.index], path, [position], note)


def _unmasked(before: Reading, after: Reading, packed: bool) -> list[int]:
    """The positions that the collated row trains and the sample masks, if there are several."""
    if not after.trained or before.trained is None or before.tokens - before.trained < 2:
        return []
    if before.convention.task is Task.COMPLETION and len(after.tracks) == 1 and not packed:
        excess = after.trained - before.trained  # The prompt and the completion were joined.
        trains_prompt = excess > 1 and excess >= before.tokens - before.trained - 2
        return np.flatnonzero(after.tracks[0].trained)[:excess].tolist() if trains_prompt else []
    positions = compare(before, after, packed).unmasked
    return list(positions) if len(positions) > 1 else []
