"""Preference pairs."""

from __future__ import annotations

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Rule
from batchlens.checks.rules.chats import MALFORMED, MAYBE_MALFORMED, flag_raw_pairs
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Task
from batchlens.core.ragged import is_in
from batchlens.core.reading.sample import read
from batchlens.core.values import Array


class PairWithoutSignal(Rule):
    """A preference pair whose chosen and rejected answers are the same, or one of them is empty.

    Why: Its loss is ln 2 whatever the model does, and its gradient is 0.

    Fix: Drop such pairs. If truncation made them so, raise the maximum length. `--max-seq-len`
    checks stored pairs against that length. Raw pairs need a tokenizer only for that.

    Quiet: Answers that only start alike.
    """

    name = "pair-without-signal"
    severity = "error"
    message = "The pair teaches no preference."
    unless = ("empty-data", MALFORMED, MAYBE_MALFORMED)
    on_rendering = True

    def lacks(self, setting: Setting) -> str | None:
        if setting.convention.task is Task.UNKNOWN and setting.raw and setting.raw.is_pair:
            return None
        return None if setting.convention.task is Task.PREFERENCE else "needs preference pairs"

    def look(self, block: Inspection) -> None:
        if block.convention.task is Task.UNKNOWN:
            flag_raw_pairs(block, self.name)
            return
        reading, limit = block.reading, block.setting.max_length
        rows = np.arange(len(reading.block))
        if len(reading.scored) == 2 and (not limit or block.setting.rendered):
            chosen, rejected = (track.trained_tokens for track in reading.scored)
            is_cut = block.widths > limit if limit else False
            rows = rows[(chosen == rejected) | (chosen == 0) | (rejected == 0) | is_cut]
        for row in rows.tolist():
            pair = read(reading.block.sample(row), block.convention, block.setting.tokenizer)
            sides = [track for track in pair.tracks if track.weights is not None]
            if len(sides) != 2:
                continue
            fault = _no_signal([side.ids[side.trained] for side in sides], block.setting.stops)
            if not fault and limit is not None:
                room, prompt = limit, pair.track("prompt")
                if prompt is not None and sides[0].labels is None:  # Else each side holds it.
                    room = max(limit - len(prompt.unpadded), 0)
                cut = [side.unpadded[:room][side.trained[~side.padding][:room]] for side in sides]
                fault = _no_signal(cut, block.setting.stops, f" in {limit} tokens")
            if fault:
                block.flag_rows(self.name, [row], sides[0].path, note=fault)


def _no_signal(answers: list[Array], stops: frozenset[int], within: str = "") -> str:
    chosen, rejected = answers
    if np.array_equal(chosen, rejected) and len(chosen):
        return f"chosen equals rejected{within}"
    sides = {"chosen": chosen, "rejected": rejected}
    empty = [name for name, ids in sides.items() if len(ids) < 2 and is_in(ids, stops).all()]
    return f"{' and '.join(empty)} {'are' if empty[1:] else 'is'} empty{within}" if empty else ""
