"""The map step of a scan: run every rule on some blocks, and tally what they find."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.registry import rules
from batchlens.checks.rule import Rule
from batchlens.checks.rules.chats import MALFORMED
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Tally, counter_of
from batchlens.core.block import Block, BlockRange
from batchlens.core.conventions.convention import Convention
from batchlens.scan import statistics, unchecked
from batchlens.scan.options import Options

STORED, COLLATED = False, True
StageTallies: TypeAlias = dict[bool, Tally]
"""The tally of the `STORED` samples and, with a collator, that of its `COLLATED` rows."""


def merge_stage_tallies(total: StageTallies, more: StageTallies) -> None:
    for stage, tally in more.items():
        total.setdefault(stage, Tally()).merge(tally)


@dataclass(frozen=True, eq=False, repr=False)
class BlockScanner:
    setting: Setting
    options: Options

    @cached_property
    def rule_names(self) -> list[str]:
        """The rules that can run here. Only names are kept, since Ray pickles the scanner."""
        return [
            name
            for name, rule in rules().items()
            if (rule.after_collator or not self.setting.collated)
            and self.options.runs(name)
            and self.lacks(rule) is None
        ]

    def lacks(self, rule: Rule) -> str | None:
        """Why the rule can run neither on the samples nor on our rendering of them."""
        why, rendered = rule.lacks(self.setting), self.setting.rendered
        if why is not None and rule.on_rendering and rendered is not None:
            return rule.lacks(self._setting_for(rendered))
        return why

    @cached_property
    def _rendered_settings(self) -> dict[object, Setting]:
        return {}

    def _setting_for(self, rendered: Convention) -> Setting:
        """A split may mix forms of rows, such as chats and documents."""
        if (key := tuple(rendered.roles.items())) not in self._rendered_settings:
            self._rendered_settings[key] = replace(self.setting, convention=rendered)
        return self._rendered_settings[key]

    @property
    def rules(self) -> list[Rule]:
        return [rules()[name] for name in self.rule_names]

    def __call__(self, block_range: BlockRange) -> Tally:
        tally = unchecked.failed_rows(block_range.failures, self.options.max_listed)
        with np.errstate(all="ignore"):
            for block in block_range.blocks:
                tally.merge(self._scan(block))
        return tally

    def _scan(self, block: Block) -> Tally:
        max_listed = self.options.max_listed
        inspection = Inspection(block, self.setting, max_listed)
        for rule in self.rules:
            if self.setting.rendered is None or rule.lacks(self.setting) is None:
                inspection.explained_by = rule.unless
                rule.look(inspection)
        tally, reading = inspection.tally, inspection.reading
        tally.update(rows=len(reading.lengths))
        if (rendering := inspection.rendering) is None:
            self._count_tokens(inspection)
        else:
            tally.merge(unchecked.unrendered_rows(inspection, rendering.failures, max_listed))
            for rows in rendering.readings:
                self._scan_rendered(
                    inspection.of_rendering(rows, self._setting_for(rows.convention))
                )
        tally.merge(unchecked.unjudged_rows(reading, max_listed))
        tally.merge(unchecked.fields_without_role(reading, self.setting, max_listed))
        if self.options.with_stats:
            statistics.measure_values(inspection)
        return tally

    def _scan_rendered(self, inspection: Inspection) -> None:
        for rule in self.rules:
            if rule.on_rendering and rule.lacks(inspection.setting) is None:
                inspection.explained_by = (*rule.unless, MALFORMED)
                rule.look(inspection)
        self._count_tokens(inspection)

    def _count_tokens(self, inspection: Inspection) -> None:
        inspection.tally.add("tokens", int(inspection.reading.lengths.sum()))
        inspection.tally.add("widths", counter_of(inspection.widths))
        if self.options.with_stats:
            statistics.measure_tokens(inspection)
