"""The scan of one split: a map over its stretches, merged as it goes, and judged at any moment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from batchlens.checks.excerpt import Excerpt, excerpt
from batchlens.checks.judging import both_stages, findings_of
from batchlens.checks.report import Finding
from batchlens.checks.rule import Evidence
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Place, Tally
from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.scan.block_scan import Looker
from batchlens.scan.executors.local import mapped
from batchlens.scan.options import Options
from batchlens.scan.statistics import Overview
from batchlens.scan.unchecked import Gap, gaps_in, read_failures
from batchlens.scan.walk import Headway, Step, collated_convention, unreached

_UNREADABLE = "unreadable-sample"


@dataclass
class Progress:
    """All that the cache keeps. Tallies and excerpts are by whether they are of collated rows."""

    reached: int = 0
    done: bool = False
    complete: bool = False
    tallies: dict[bool, Tally] = field(default_factory=lambda: {False: Tally()})
    excerpts: dict[tuple[Place, bool], Excerpt | None] = field(default_factory=dict)


class SplitScan:
    def __init__(self, dataset: Dataset, options: Options, shared: Setting) -> None:
        """`shared` has what all splits have in common."""
        self.dataset, self.progress = dataset, Progress()
        self.viewed = 0
        """Samples past those reached that the screen has added."""
        self.is_torn = False
        """A merge was interrupted, so the progress must not be kept."""
        self._options, self._shared = options, shared
        self._lookers: dict[bool, Looker] = {}

    @property
    def collates(self) -> bool:
        wanted = self._options.collate and self.dataset.request.stage != "sample"
        return wanted and bool(self.dataset.collator)

    @property
    def scanned(self) -> int:
        return self.progress.reached + self.viewed

    @property
    def headway(self) -> Headway:
        return Headway.of(self.dataset, self.progress.reached, self._options.limit)

    def looker(self, collated: bool, convention: Convention | None = None) -> Looker:
        """`convention`: that of the collated rows, if some are at hand."""
        if collated not in self._lookers:
            dataset, options = self.dataset, self._options
            setting = replace(self._shared, split=dataset.split_name, convention=dataset.convention)
            setting = replace(setting, epoch_of=getattr(dataset.split, "epoch_of", None))
            if collated:
                convention = convention or collated_convention(dataset)
                setting = replace(
                    setting, convention=convention, stage="batch", collator=True, databases=None
                )
            self._lookers[collated] = Looker(
                setting, options.most, options.not_run, options.measures
            )
        return self._lookers[collated]

    @property
    def lookers(self) -> list[Looker]:
        """Of the stages that have been seen, the stored one first."""
        return [self.looker(collated) for collated in sorted(self.progress.tallies)]

    def steps(self) -> Iterator[None]:
        progress, split = self.progress, self.dataset.split
        if progress.done:
            return
        for stop, tallies in self._looked_at() if split.reaches(0) else ():
            self.is_torn = True
            self.absorb(tallies)
            progress.reached, self.is_torn = stop, False
            for collated, tally in progress.tallies.items() if split.on_demand else ():
                for hits in filter(None, tally.every_hits()):  # It cannot be read a second time.
                    self._excerpt(hits.place(0), collated)
            split.release(stop)
            yield
        self.conclude()

    def conclude(self) -> None:
        progress, split = self.progress, self.dataset.split
        progress.complete = not split.reaches(progress.reached)
        progress.tallies[False]["no samples"] = not split.reaches(0)
        progress.done = True

    def _looked_at(self) -> Iterator[tuple[int, dict[bool, Tally]]]:
        stored, collated = self.looker(False), self.looker(True) if self.collates else None

        def look(step: Step) -> tuple[int, dict[bool, Tally]]:
            after = {True: collated(step.collated)} if collated and step.collated else {}
            return step.stored.stop, {False: stored(step.stored), **after}

        convention = collated.setting.convention if collated else None
        walk = self._options.walk(self.dataset, self.progress.reached, convention)
        return mapped(look, walk, 1 if self._shared.databases else self._options.workers)

    def absorb(self, tallies: Mapping[bool, Tally]) -> None:
        for collated, tally in tallies.items():
            self.progress.tallies.setdefault(collated, Tally()).absorb(tally)

    def _evidence(self, looker: Looker, earlier: Mapping[str, Tally]) -> Evidence:
        tally = self.progress.tallies[looker.setting.collator]
        return Evidence(looker.setting, tally, tally, earlier, self._options.most)

    def findings(self, earlier: Mapping[str, Tally]) -> list[Finding]:
        """`earlier`: the stored tallies of the splits before this one."""
        found, *after = (
            findings_of(each.rules, self._evidence(each, earlier)) for each in self.lookers
        )
        if after:
            looker, stored, collated = (
                self.looker(True),
                *map(self.progress.tallies.__getitem__, (False, True)),
            )
            rows = collated.number("rows")
            packs = looker.setting.convention.packed and rows < stored.number("rows")
            saw_all = rows and not packs and not collated.hits(_UNREADABLE)
            found = both_stages(found, after[0], [r.name for r in looker.rules if saw_all], packs)
        return list(map(self._illustrated, found))

    def gaps(self) -> list[Gap]:
        """What a collator is given and does not return is its own business."""
        name, tallies = self.dataset.split_name, self.progress.tallies
        if tallies.get(True):
            gaps = [
                *gaps_in(read_failures(tallies[False]), name),
                *gaps_in(tallies[True], name, True),
            ]
        else:
            gaps = list(gaps_in(tallies[False], name))
        if self.progress.done and not self.progress.complete:
            gaps += map(Gap, unreached(self.dataset, self.progress.reached, self._options.limit))
        return gaps

    def _illustrated(self, finding: Finding) -> Finding:
        if not finding.hits:
            return finding
        first, origin_of = finding.hits.place(0), self.dataset.split.origin
        listed = finding.hits if origin_of(first.index) else ()
        return replace(
            finding,
            excerpt=None if finding.rule == _UNREADABLE else self._excerpt(first, finding.collated),
            origins={place.index: origin for place in listed if (origin := origin_of(place.index))},
        )

    def _excerpt(self, place: Place, collated: bool) -> Excerpt | None:
        dataset, known, index = self.dataset, self.progress.excerpts, place.index
        if (place, collated) not in known:
            known[place, collated] = None
            with suppress(BatchlensError):
                if not collated:
                    known[place, collated] = excerpt(dataset.reading(index), place)
                elif dataset.reads_freely:
                    row, _ = dataset.collated_reading(index, dataset.batch_at(index))
                    known[place, collated] = excerpt(row, place)
        return known[place, collated]

    def overviews(self) -> list[Overview]:
        """None for a stage whose rows were checked, but not measured."""
        stages = (self._evidence(looker, {}) for looker in self.lookers)
        return [
            Overview.of(stage, self.scanned)
            for stage in stages
            if "lengths" in stage.whole or (self._options.measures and not stage.rows)
        ]
