"""Packing."""

from __future__ import annotations

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Rule
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_BOUNDARIES = {Role.DOC_LENGTHS, Role.DOC_OFFSETS, Role.DOC_IDS}


def _steps(block: Inspection, track: BlockTrack) -> Array | None:
    """How the position changes at the start of each document."""
    if (column := block.reading.column(Role.POSITIONS)) is None or not len(track.documents):
        return None
    rows = track.layout.rows_of(track.documents)
    places = track.documents - track.layout.starts[rows] + column.layout.starts[rows]
    return np.asarray(
        np.subtract(column.values[places], column.values[places - 1], dtype=np.float64)
    )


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
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        roles = setting.convention.roles
        known = Role.POSITIONS in roles and not _BOUNDARIES.isdisjoint(roles)
        return None if known else "needs position ids and document boundaries"

    def look(self, block: Inspection) -> None:
        for track in block.reading.tracks[:1]:
            if (steps := _steps(block, track)) is not None:
                places = track.documents[steps == 1]
                # torchtune lists a pack's padding as a last document, and counts on through it.
                last = track.end[track.layout.rows_of(places)] - 1
                is_padding = (track.ids[places] == track.ids[last]) & (
                    track.at(places + 1) == track.ids[last]
                )
                is_padding |= places == last
                is_padding &= track.trained is not None and ~track.trained[last]
                places = places[~is_padding]
                rows = track.layout.rows_of(places)
                path = block.convention.roles[Role.POSITIONS]
                block.flag_rows(self.name, rows, path, places - track.layout.starts[rows])


class MaskCancelsPacking(Rule):
    """Positions that restart, beside an attention mask of plain 0s and 1s.

    Why: Given that mask, transformers does not look for documents, and they attend to each other.

    Fix: Leave `attention_mask` out of a packed batch, or pass a block mask.

    Quiet: Restarts inside the padding, block masks, and masks that number the documents.
    """

    name = "mask-cancels-packing"
    severity = "error"
    message = "An attention mask of 0s and 1s undoes the packing."
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        both = setting.convention.roles.keys() >= {Role.POSITIONS, Role.ATTENTION_MASK}
        return None if both else "needs position ids and an attention mask"

    def look(self, block: Inspection) -> None:
        mask = block.reading.column(Role.ATTENTION_MASK)
        for track in block.reading.tracks[:1]:
            if mask is not None and (steps := _steps(block, track)) is not None:
                places = track.documents[(steps <= 0) & ~track.padding[track.documents - 1]]
                rows = track.layout.rows_of(places)
                plain = (mask.layout.count(np.flatnonzero(mask.values > 1)) == 0)[rows]
                path = block.convention.roles[Role.ATTENTION_MASK]
                positions = places - track.layout.starts[rows]
                block.flag_rows(self.name, rows[plain], path, positions[plain])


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
        packs = convention.packed or not {*_BOUNDARIES, Role.POSITIONS}.isdisjoint(convention.roles)
        causal = convention.task is Task.CAUSAL and setting.has_loss
        return None if packs and causal else "needs packed causal data with labels"

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            assert track.trained is not None
            places = track.documents[track.trained[track.documents]]
            block.flag_places(
                self.name, track, places[track.wanted(places) == track.ids[places]], label=True
            )
