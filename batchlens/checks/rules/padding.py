"""Padding."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, Evidence, Rule, Verdict
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role
from batchlens.core.ragged import among, leading
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

DOUBLED_EOS = "padding-supervised/one"
_RUN_OF_PADDING = 3


class AttentionHole(Rule):
    """A 0 between 1s in the attention mask.

    Why: The model cannot see that token. It is often an end of turn, hidden because the mask was
    made from `ids != pad_token_id` and the pad token is the EOS.

    Fix: Take the mask from the tokenizer, or from the lengths.

    Quiet: Padding on both sides, and loss masks.
    """

    name = "attention-hole"
    severity = "warning"
    message = "The attention mask hides a token inside the text."
    mendable = True

    def _paths(self, setting: Setting) -> list[str]:
        roles = setting.convention.roles
        return [p for r, p in roles.items() if r is Role.ATTENTION_MASK or "attention_mask" in p]

    def lacks(self, setting: Setting) -> str | None:
        return None if self._paths(setting) else "needs an attention mask"

    def look(self, block: Inspection) -> None:
        known = {t.mask_path: t for t in block.reading.tracks if t.name == "input" and not t.shift}
        for path in self._paths(block.setting):
            if (mask := block.reading.block.columns.get(path)) is not None and mask.is_vector:
                runs = known[path].real if path in known else mask.layout.runs(mask.values != 0)
                before = np.flatnonzero(~leading(runs.rows)) - 1
                rows = runs.rows[before]
                block.flag_rows(
                    self.name, rows, path, runs.stops[before] - mask.layout.starts[rows]
                )


class PaddingSupervised(Rule):
    """Labels that are trained under an attention mask of 0, or labels padded with the pad id.

    Why: Padding is trivial to predict, so the loss looks fine while the text counts for little.

    Fix: Set those labels to the ignore value, -100. `DataCollatorForSeq2Seq` pads labels with it.

    Quiet: One closing EOS, when the pad token is the EOS.
    """

    name = "padding-supervised"
    severity = "error"
    message = "Padding is trained."
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.has_loss else NEEDS_LOSS

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            runs = track.trained_padding
            starts, stops = runs.starts, runs.stops
            wanted, follows = track.wanted(starts), starts == track.end[runs.rows]
            if track.shift:  # The last real token's label stands on the first of the padding.
                starts = starts + ~track.padding[starts - 1]
                guilty = stops > starts
            elif track.mask_path is not None:
                closes = among(wanted, block.setting.stops) | (block.setting.tokenizer is None)
                guilty = ~(follows & (stops - starts == 1) & closes)
            else:
                doubled = follows & (stops - starts == 1) & among(wanted, block.setting.stops)
                block.flag_places(DOUBLED_EOS, track, starts[doubled], label=True)
                guilty = ~doubled
            guilty &= wanted >= 0  # A wrong ignore value is another rule's finding.
            block.flag_places(self.name, track, starts[guilty], label=True)
            if block.setting.generates:
                block.flag_places(self.name, track, _unmasked_padding(block, track), label=True)

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        # With no mask, one EOS too many is padding only if other rows have more of it.
        hits = evidence.found.hits(self.name) + evidence.found.hits(DOUBLED_EOS)
        if hits and evidence.whole.hits(self.name):
            yield Verdict(self.message, hits)


def _unmasked_padding(block: Inspection, track: BlockTrack) -> Array:
    """Where a trained run of padding starts that no mask owns up to."""
    assert track.trained is not None
    specials, stops = block.setting.specials, block.setting.stops
    rows = np.flatnonzero(track.end - track.first > 1)
    last = track.end[rows] - 1
    token = track.ids[last]
    run = (track.at(last[:, None] - np.arange(1, _RUN_OF_PADDING)) == token[:, None]).all(axis=1)
    if block.setting.tokenizer is None:  # A target's padding is then known by its shape alone.
        padded = run & (track.name == "target")
    else:
        is_stop = among(token, stops)
        padded = (run & is_stop) | ((token == specials.pad) & ~is_stop)
    places = []
    for row in rows[padded & track.trained[last] & (track.wanted(last) >= 0)].tolist():
        ids = track.ids[track.first[row] : track.end[row]]
        text = np.flatnonzero(ids != ids[-1])[-1:]
        places += (track.first[row] + text + 1 + (ids[-1] in stops)).tolist()
    return np.array(places, np.int64)
