"""The map of a scan: every rule's look at one stretch of samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.registry import rules
from batchlens.checks.rule import Rule
from batchlens.checks.rules.data import UnreadableSample
from batchlens.checks.setting import Setting
from batchlens.checks.tally import LISTED, Hits, Tally, counter_of
from batchlens.core.block import Block, Stretch
from batchlens.core.errors import BatchlensError, SampleError, reason
from batchlens.scan import statistics, unchecked


@dataclass(frozen=True, eq=False)
class Looker:
    setting: Setting
    most: int = LISTED
    not_run: frozenset[str] = frozenset()
    measures: bool = False

    @cached_property
    def rules(self) -> Sequence[Rule]:
        """Those that can run here."""
        return [
            rule
            for rule in rules().values()
            if (rule.after_collator or not self.setting.collator)
            and rule.name not in self.not_run
            and rule.lacks(self.setting) is None
        ]

    def __call__(self, stretch: Stretch) -> Tally:
        tally = unchecked.failed_rows(stretch, self.most)
        with np.errstate(all="ignore"):
            for block in stretch.blocks:
                tally.absorb(self._block(block))
        if indices := sorted(stretch.failures):
            note = _cause(stretch.failures[indices[0]])
            tally.add(
                UnreadableSample.name, Hits.of(np.array(indices), None, None, note, self.most)
            )
        return tally

    def _block(self, block: Block) -> Tally:
        inspection = Inspection(block, self.setting, self.most)
        for rule in self.rules:
            inspection.excused = rule.unless
            rule.look(inspection)
        tally, lengths = inspection.tally, inspection.reading.lengths
        tally.update(rows=len(lengths), tokens=int(lengths.sum()))
        tally.add("widths", counter_of(inspection.widths))
        tally.absorb(unchecked.unjudged_rows(inspection.reading, self.most))
        tally.absorb(unchecked.fields_without_role(inspection.reading, self.setting, self.most))
        if self.measures:
            statistics.measure(inspection)
        return tally


def _cause(error: BatchlensError) -> str:
    """With the last frame of the user's own code, if it was theirs that raised."""
    cause = error.problem if isinstance(error, SampleError) else reason(error)
    return f"{cause} ({error.user_frame})" if error.user_frame else cause
