"""Packing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Rule, SplitTallies, Violation
from batchlens.checks.rules.data import BAD_MASKS
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_BOUNDARY_ROLES = {Role.DOC_LENGTHS, Role.DOC_OFFSETS, Role.DOC_IDS}


def _boundaries(block: Inspection) -> Iterator[tuple[BlockTrack, Array]]:
    """The input track, if it is packed, and how the position id changes at each boundary."""
    column = block.reading.column(Role.POSITIONS)
    for track in block.reading.tracks[:1]:
        if column is not None and len(track.boundaries):
            rows, positions = track.layout.locate(track.boundaries)
            at = column.layout.starts[rows] + positions
            yield track, np.subtract(column.values[at], column.values[at - 1], dtype=np.float64)


class PositionsNotReset(Rule):
    """Position ids that keep counting across a boundary that the pack itself records.

    Why: Flash attention finds the documents by their positions, so they attend to each other.

    Fix: Restart `position_ids` at 0 for each document.

    Quiet: Plain streams, chats of several turns, and packs that have no positions yet.
    """

    name = "positions-not-reset"
    severity = "warning"
    message = "The positions keep counting across documents."
    unless = ("length-mismatch",)
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        roles = setting.convention.roles
        known = Role.POSITIONS in roles and not _BOUNDARY_ROLES.isdisjoint(roles)
        return None if known else "needs position ids and document boundaries"

    def look(self, block: Inspection) -> None:
        for track, steps in _boundaries(block):
            offsets = track.boundaries[steps == 1]
            if track.trained is not None:
                # torchtune lists a pack's padding as a last document, and counts on through it.
                last = track.end[track.layout.rows_of(offsets)] - 1
                pad = track.ids[last]
                is_run = (track.ids[offsets] == pad) & (track.ids_at(offsets + 1) == pad)
                offsets = offsets[track.trained[last] | ~(is_run | (offsets == last))]
            path = block.convention.roles[Role.POSITIONS]
            block.flag_values(self.name, path, track.layout, offsets)


class MaskCancelsPacking(Rule):
    """Positions that restart, beside an attention mask of plain 0s and 1s. It is a warning if the
    mask is all 1s and the row is, or may become, a batch of its own.

    Why: Given that mask, transformers does not look for documents, and they attend to each other.
    Only flash attention drops a mask of all 1s, and it then finds the documents by their positions
    only at batch size 1.

    Fix: Leave `attention_mask` out of a packed batch, or pass a block mask.

    Quiet: Restarts inside the padding, block masks, and masks that number the documents.
    """

    name = "mask-cancels-packing"
    severity = "error"
    message = "An attention mask of 0s and 1s undoes the packing."
    unless = BAD_MASKS
    collator_can_fix = True
    all_ones = f"{name}/ones"

    def lacks(self, setting: Setting) -> str | None:
        both = setting.convention.roles.keys() >= {Role.POSITIONS, Role.ATTENTION_MASK}
        return None if both else "needs position ids and an attention mask"

    def look(self, block: Inspection) -> None:
        if (mask := block.reading.column(Role.ATTENTION_MASK)) is None:
            return
        for track, steps in _boundaries(block):
            restarts = track.boundaries[(steps <= 0) & ~track.padding[track.boundaries - 1]]
            is_binary = mask.layout.count(np.flatnonzero(mask.values > 1)) == 0
            offsets = restarts[is_binary[track.layout.rows_of(restarts)]]
            path = block.convention.roles[Role.ATTENTION_MASK]
            rows = track.layout.rows_of(offsets)
            may_be_dropped = (track.tokens + track.overhang == track.layout.lengths)[rows]
            if len(rows) and (rows_block := block.reading.block).from_batches:
                is_alone = [s.batch is not None and s.batch.size == 1 for s in rows_block.samples()]
                may_be_dropped &= np.array(is_alone)[rows]
            block.flag_values(self.name, path, track.layout, offsets[~may_be_dropped])
            block.flag_values(self.all_ones, path, track.layout, offsets[may_be_dropped])

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        hits = tallies.found.hits(self.all_ones)
        if tallies.whole.hits(self.name):
            if hits := hits + tallies.found.hits(self.name):
                yield Violation(self.message, hits)
        elif hits:
            message = (
                "An attention mask of all 1s undoes the packing, except under flash attention at "
                "batch size 1."
            )
            yield Violation(message, hits, "warning")


class LabelCrossesDocuments(Rule):
    """A document's last token that is trained to predict the first token of the next.

    Why: That label cannot be predicted. It adds a little noise, more with short documents.

    Fix: Ignore the label of each document's first token.

    Quiet: Streams, which record no documents.
    """

    name = "label-crosses-documents"
    severity = "info"
    message = "A document's first token is trained from the document before it."
    unless = ("length-mismatch",)

    def lacks(self, setting: Setting) -> str | None:
        convention = setting.convention
        packs = convention.packed or convention.roles.keys() & {*_BOUNDARY_ROLES, Role.POSITIONS}
        causal = convention.task is Task.CAUSAL and setting.has_loss
        return None if packs and causal else "needs packed causal data with labels"

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            offsets = track.boundaries[track.is_trained[track.boundaries]]
            offsets = offsets[track.targets_at(offsets) == track.ids[offsets]]
            block.flag_tokens(self.name, track, offsets, label=True)
