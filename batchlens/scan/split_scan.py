"""The scan of one split. It merges tallies as they arrive, and can give findings at any moment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from batchlens.checks.excerpt import Excerpt, excerpt
from batchlens.checks.finding import Finding, findings_of, merge_stages
from batchlens.checks.rule import SplitTallies
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Place, Tally
from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.rendering import rendered
from batchlens.loaders.dataset import Dataset
from batchlens.scan.block_scan import (
    COLLATED,
    STORED,
    BlockScanner,
    StageTallies,
    merge_stage_tallies,
)
from batchlens.scan.executors.base import Executor
from batchlens.scan.options import Options
from batchlens.scan.raw_split import RawSplit
from batchlens.scan.statistics import Overview
from batchlens.scan.unchecked import UNREADABLE, CoverageGap, fetch_gaps, gaps_in, read_failures
from batchlens.scan.walk import WalkStep, unreached


@dataclass
class SplitState:
    """All that the cache keeps."""

    reached: int = 0
    done: bool = False
    complete: bool = False
    """It is done, and stopped at the end of the split rather than at a limit or a crash."""
    tallies: StageTallies = field(default_factory=lambda: {STORED: Tally()})
    excerpts: dict[tuple[Place, bool], Excerpt | None] = field(default_factory=dict)
    """By place, and whether that is in a collated row."""


def _scan_step(stored: BlockScanner, collated: BlockScanner | None, step: WalkStep) -> StageTallies:
    tallies = {STORED: stored(step.stored)}
    if collated and step.collated:
        tallies[COLLATED] = collated(step.collated)
    return tallies


class SplitScan:
    def __init__(self, dataset: Dataset, options: Options, shared: Setting) -> None:
        """`shared` has what all splits have in common."""
        self.dataset, self.state = dataset, SplitState()
        self.viewed = 0
        """How many samples past those reached the app has added, because the user viewed them."""
        self.is_merging = False
        """It stays set if a merge is interrupted. The tallies must then not be cached."""
        self._options, self._shared = options, shared
        self._scanners: dict[bool, BlockScanner] = {}

    @property
    def collates(self) -> bool:
        wanted = self._options.collate and self.dataset.request.stage != "sample"
        return wanted and bool(self.dataset.collator)

    @cached_property
    def raw(self) -> RawSplit:
        """With a collator, its rows are judged in place of our rendering."""
        dataset = self.dataset
        return RawSplit.of(dataset, not dataset.collator or dataset.request.stage == "sample")

    @property
    def scanned(self) -> int:
        return self.state.reached + self.viewed

    def scanner(self, collated: bool, convention: Convention | None = None) -> BlockScanner:
        """`convention` is that of the collated rows, if the caller already knows it."""
        if collated not in self._scanners:
            dataset = self.dataset
            setting = replace(self._shared, split=dataset.split_name, convention=dataset.convention)
            if dataset.source.changing:  # Only a recorded run has epochs.
                split = dataset.split
                setting = replace(setting, epoch_of=split.epoch_of, origin_of=split.origin)
            if collated:
                convention = convention or dataset.collated_convention or Convention()
                setting = replace(
                    setting, convention=convention, stage="batch", collated=True, databases=None
                )
            else:
                setting = self.raw.applied_to(setting)
            self._scanners[collated] = BlockScanner(setting, self._options)
        return self._scanners[collated]

    @property
    def scanners(self) -> list[BlockScanner]:
        """One for each stage that has been seen, the stored one first."""
        return [self.scanner(collated) for collated in sorted(self.state.tallies)]

    def steps(self, executor: Executor) -> Iterator[None]:
        split = self.dataset.split
        if self.state.done:
            return
        if split.reaches(0):
            yield from self._scan_rest(executor)
        self.state.complete = not split.reaches(self.state.reached)
        self.state.tallies[STORED]["no samples"] = not split.reaches(0)
        self.state.done = True

    def _scan_rest(self, executor: Executor) -> Iterator[None]:
        stored, collated = self.scanner(STORED), self.scanner(COLLATED) if self.collates else None
        convention = collated.setting.convention if collated else None
        walk = self._options.walk(self.dataset, self.state.reached, convention)
        walk = replace(walk, rows=min(walk.rows, self.raw.step_rows))
        with closing(executor.tally(partial(_scan_step, stored, collated), walk)) as results:
            for stop, tallies in results:
                self.is_merging = True
                self.merge(tallies)
                self.state.reached, self.is_merging = stop, False
                if self.dataset.split.on_demand:  # An iterable cannot be read again for excerpts.
                    for stage, tally in self.state.tallies.items():
                        for hits in tally.all_hits():
                            self._excerpt(hits.place(0), stage)
                yield

    def merge(self, tallies: StageTallies) -> None:
        merge_stage_tallies(self.state.tallies, tallies)

    def _to_judge(self, scanner: BlockScanner, earlier: Mapping[str, Tally]) -> SplitTallies:
        tally = self.state.tallies[scanner.setting.collated]
        return SplitTallies(scanner.setting, tally, tally, earlier, self._options.max_listed)

    def findings(self, earlier: Mapping[str, Tally]) -> list[Finding]:
        """`earlier` has the stored tallies of the splits before this one."""
        found, *after = (findings_of(s.rules, self._to_judge(s, earlier)) for s in self.scanners)
        if after:
            scanner, tallies = self.scanner(COLLATED), self.state.tallies
            rows = tallies[COLLATED].number("rows")
            packs = scanner.setting.convention.packed and rows < tallies[STORED].number("rows")
            saw_all = rows and not packs and not tallies[COLLATED].hits(UNREADABLE)
            found = merge_stages(found, after[0], scanner.rule_names if saw_all else [], packs)
        return list(map(self._with_context, found))

    def gaps(self) -> list[CoverageGap]:
        """A stored field that the collator does not return is no gap: it may have been used."""
        name, tallies = self.dataset.split_name, self.state.tallies
        if collated := tallies.get(COLLATED):
            gaps = [*gaps_in(read_failures(tallies[STORED]), name), *gaps_in(collated, name, True)]
        else:
            gaps = list(gaps_in(tallies[STORED], name))
        gaps += fetch_gaps(tallies[STORED], name)
        if self.state.done and not self.state.complete:
            missed = unreached(self.dataset, self.state.reached, self._options.limit)
            gaps += map(CoverageGap, missed)
        return gaps

    def _with_context(self, finding: Finding) -> Finding:
        """Add the excerpt and, in a recorded run, the step that each row is from."""
        if not finding.hits:
            return finding
        first, origin_of = finding.hits.place(0), self.dataset.split.origin
        listed = finding.hits if origin_of(first.index) else ()
        return replace(
            finding,
            excerpt=None if finding.rule == UNREADABLE else self._excerpt(first, finding.collated),
            origins={place.index: origin for place in listed if (origin := origin_of(place.index))},
        )

    def _excerpt(self, place: Place, collated: bool) -> Excerpt | None:
        dataset, excerpts, index = self.dataset, self.state.excerpts, place.index
        if (place, collated) not in excerpts:
            excerpts[place, collated] = None
            with suppress(BatchlensError):
                if not collated:
                    reading = dataset.reading(index)
                    if self.raw.is_rendered and place.position is not None:
                        reading = rendered(reading)
                    excerpts[place, collated] = excerpt(reading, place)
                elif dataset.can_read_ahead:
                    row, _ = dataset.collated_reading(index, dataset.batch_at(index))
                    excerpts[place, collated] = excerpt(row, place)
        return excerpts[place, collated]

    def overviews(self) -> list[Overview]:
        """A stage whose rows were checked without gathering statistics has none."""
        return [
            Overview.of(stage, self.scanned)
            for stage in (self._to_judge(scanner, {}) for scanner in self.scanners)
            if "lengths" in stage.whole
            or (self._options.with_stats and (not stage.rows or stage.setting.rendered))
        ]
