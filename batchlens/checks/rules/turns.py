"""Prompts and chat turns."""

from __future__ import annotations

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, NEEDS_TOKENIZER, Rule
from batchlens.checks.setting import SPEAKERS, Setting
from batchlens.core.conventions.convention import Task
from batchlens.core.ragged import NOWHERE
from batchlens.core.reading.sample import Reading, read
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import HEADERS, SPEAKER_OF
from batchlens.core.values import Array
from batchlens.views.collator_changes import compare

_PROMPTERS = ("user", "system", "human", "developer")
_CLOSING_TOKENS = 2  # A turn's stop and line break, which templates mask either way.


def _turns(block: Inspection, track: BlockTrack) -> tuple[Array, Array, Array]:
    """Where each turn's marker starts, where its words start, and whether it is a prompt."""
    tokenizer, added = block.setting.tokenizer, block.setting.specials.added
    assert tokenizer is not None
    found = [(NOWHERE, NOWHERE, np.empty(0, np.bool_))]
    for marker in added.keys() & {*HEADERS, *SPEAKER_OF}:
        starts = block.places_of(track, frozenset([added[marker]]))
        if marker in SPEAKER_OF:
            found.append(
                (starts, starts + 1, np.full(len(starts), SPEAKER_OF[marker] in _PROMPTERS))
            )
        else:
            names, which = np.unique(track.at(starts + 1), return_inverse=True)
            prompts = [tokenizer.decode([name]).strip() in _PROMPTERS for name in names.tolist()]
            found.append((starts, starts + 3, np.array(prompts, np.bool_)[which]))
    spelled = block.spelled(track)
    if len(spelled.starts):
        speakers = np.array([SPEAKERS.get(word, "") for word in block.setting.speller.words])
        own = speakers[spelled.words] != ""
        prompts = np.isin(speakers[spelled.words[own]], _PROMPTERS)  # type: ignore[assignment]
        found.append((spelled.starts[own], spelled.stops[own], np.asarray(prompts)))
    starts, bodies, is_prompt = map(np.concatenate, zip(*found, strict=True))
    starts, order = np.unique(starts, return_index=True)
    return starts, bodies[order], is_prompt[order]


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
    unless = ("bad-label", "label-shift")
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        if setting.convention.task is not Task.CAUSAL:
            return "needs causal data"
        return (
            NEEDS_LOSS if not setting.has_loss else None if setting.tokenizer else NEEDS_TOKENIZER
        )

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            starts, bodies, is_prompt = _turns(block, track)
            if len(starts) < 2:
                continue
            rows = track.layout.rows_of(starts)
            limits = np.sort(np.concatenate([starts, track.documents, [track.layout.total]]))
            ends = np.minimum(
                limits[np.searchsorted(limits, starts, side="right")], track.end[rows]
            )
            ends = np.maximum(ends - _CLOSING_TOKENS, np.minimum(bodies + 1, ends))
            trained, sizes = track.spans.covered(bodies, np.maximum(ends, bodies)), ends - bodies
            owners = track.document_of(starts)
            masks_some = np.isin(owners, owners[(trained == 0) & (sizes > 0)])
            guilty = is_prompt & masks_some & (2 * trained > sizes) & (sizes > 0)
            spans = np.searchsorted(track.spans.stops, bodies[guilty], side="right")
            firsts = np.maximum(bodies[guilty], track.spans.starts[spans])
            block.flag_places(self.name, track, firsts, label=True)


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
        return (
            "needs a collator" if not setting.collator else None if setting.has_loss else NEEDS_LOSS
        )

    def look(self, block: Inspection) -> None:
        for row in range(len(block.reading.block)):
            sample = block.reading.block.sample(row)
            if sample.batch is None or not (sources := sample.batch.sources.get(sample.row)):
                continue
            after = read(sample, block.convention, block.setting.tokenizer)
            for before in sources:
                if places := _unmasked(before, after, packed=len(sources) > 1):
                    track = after.tracks[(found := after.locate(min(places)))[0]]
                    path = block.reading.scored[0].labels_path or track.path
                    position = max(found[1] - block.convention.shifted, 0)
                    note = f"{len(places):,} masked tokens are trained"
                    block.flag_samples(self.name, [before.sample.index], path, [position], note)


def _unmasked(before: Reading, after: Reading, packed: bool) -> frozenset[int]:
    if not after.trained or before.trained is None or before.tokens - before.trained < 2:
        return frozenset()
    if before.convention.task is Task.COMPLETION and len(after.tracks) == 1 and not packed:
        surplus = after.trained - before.trained  # The prompt and the completion were joined.
        joined = surplus > 1 and surplus >= before.tokens - before.trained - 2
        return frozenset(np.flatnonzero(after.tracks[0].trained)[: surplus * joined].tolist())
    places = compare(before, after, packed).unmasked
    return places if len(places) > 1 else frozenset()
