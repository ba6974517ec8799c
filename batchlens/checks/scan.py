"""A scan: a map over the stretches of each split, merged as it goes, and judged at any moment."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from batchlens.checks import memory
from batchlens.checks.excerpt import Excerpt, excerpt
from batchlens.checks.judging import both_stages, findings_of, gravest_first
from batchlens.checks.looking import Looker
from batchlens.checks.overview import Overview
from batchlens.checks.parallel import mapped
from batchlens.checks.registry import rules
from batchlens.checks.report import Finding, Report
from batchlens.checks.rule import Evidence
from batchlens.checks.rules.model import sizes
from batchlens.checks.setting import Setting
from batchlens.checks.tally import LISTED, Place, Tally
from batchlens.checks.walk import Headway, Step, Walk, collated_convention
from batchlens.core.convention import Convention, Task
from batchlens.core.errors import BatchlensError
from batchlens.core.model import Model
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import DEFAULT_SPLIT

if TYPE_CHECKING:
    from batchlens.loaders.database.context import Databases

_HASHING = frozenset({"duplicate-samples", "split-overlap"})
_SAVE_SECONDS = 2.0


@dataclass(frozen=True)
class Options:
    rules: frozenset[str] | None = None
    """Those to report, if not all. The others still run, since one may excuse another."""
    split: str | None = None
    limit: int | None = None
    """Samples of each split."""
    workers: int = 1
    cache: bool = True
    collate: bool = True
    context: bool | None = None
    """Whether to ask the databases. By default only the user's own queries are run."""
    measures: bool = False
    """Whether it also tallies what `stats` draws."""
    most: int = LISTED
    block_rows: int = Walk.rows

    def walk(self, dataset: Dataset, start: int, collated: Convention | None) -> Walk:
        return Walk(dataset, start, self.limit or sys.maxsize, self.block_rows, collated)


@dataclass
class Progress:
    """How far a split has been scanned, and what was found: by whether it was collated."""

    reached: int = 0
    viewed: int = 0
    """Samples past `reached` that the screen has added."""
    done: bool = False
    complete: bool = False
    tallies: dict[bool, Tally] = field(default_factory=lambda: {False: Tally()})
    excerpts: dict[tuple[Place, bool], Excerpt | None] = field(default_factory=dict)


class Scan:
    def __init__(self, dataset: Dataset, options: Options, model: Model | None) -> None:
        self.dataset, self.options, self.model = dataset, options, model
        names = sorted(dataset.source.splits, key=lambda name: name != DEFAULT_SPLIT)
        self._datasets = {
            name: dataset if name == dataset.split_name else replace(dataset, split_name=name)
            for name in names
            if options.split in (None, name)
        }
        self.progress = {name: Progress() for name in self._datasets}
        self._lookers: dict[tuple[str, bool], Looker] = {}
        self._left_out = frozenset() if (options.rules or _HASHING) & _HASHING else _HASHING
        self._key: object = None

    # What is known

    def looker(self, name: str, collated: bool, convention: Convention | None = None) -> Looker:
        """`convention`: that of the collated rows, if some are at hand."""
        if (name, collated) not in self._lookers:
            dataset = self._datasets[name]
            setting = Setting(
                (convention or collated_convention(dataset)) if collated else dataset.convention,
                "batch" if collated else dataset.source.stage,
                dataset.tokenizer,
                self.model,
                name,
                len(self._datasets),
                dataset.request.max_seq_len,
                stated=dataset.request.overrides.convention is not None,
                collator=collated,
                databases=None if collated else self._databases,
                compares=bool(self.options.context),
            )
            self._lookers[name, collated] = Looker(
                setting, self.options.most, self._left_out, self.options.measures
            )
        return self._lookers[name, collated]

    @cached_property
    def _databases(self) -> Databases | None:
        settings, context = self.dataset.request.databases, self.options.context
        if not (
            context or (context is None and (settings.clickhouse.query or settings.neo4j.query))
        ):
            return None
        from batchlens.loaders.database.context import Databases

        databases = Databases(self.dataset)
        databases.require()
        return databases

    @property
    def _failures(self) -> list[BatchlensError]:
        return list(self._databases.down.values()) if self._databases else []

    def _collates(self, dataset: Dataset) -> bool:
        return self.options.collate and bool(dataset.collator) and dataset.request.stage != "sample"

    @property
    def scanned(self) -> int:
        return sum(progress.reached for progress in self.progress.values())

    @property
    def headway(self) -> Headway:
        name = next(
            (n for n, each in self.progress.items() if not each.done), self.dataset.split_name
        )
        return Headway.of(self._datasets[name], self.progress[name].reached, self.options.limit)

    # Scanning

    def recall(self, unasked: bool = False) -> bool:
        """Take up what the cache holds, if that is quick or was asked for. True if it is all."""
        if (
            self.options.cache
            and not self._databases
            and not any(map(self._collates, self._datasets.values()))
        ):
            options = self.options
            settings = list(self._datasets), options.limit, options.most, sorted(self._left_out)
            if key := memory.key_for(self.dataset, (settings, self.model), unasked):
                self._key = [key, options.measures]
                fuller = memory.recall([key, True], unasked)
                serves = options.measures or (fuller and all(p.done for p in fuller.values()))
                self.progress = (
                    fuller if serves else memory.recall(self._key, unasked)
                ) or self.progress
        return all(progress.done for progress in self.progress.values())

    def _save(self) -> None:
        if self._key is not None:
            memory.remember(self._key, self.progress)

    def steps(self) -> Generator[None, None, None]:
        """Each step is short. What was done is kept in the cache, however they come to an end."""
        if self.recall():
            return
        due, merging = time.monotonic() + _SAVE_SECONDS, False
        try:
            for name, progress in self.progress.items():
                for stop, tallies in self._looked_at(name, progress):
                    merging = True
                    self.absorb(name, tallies)
                    progress.reached, merging = stop, False
                    self._release(name, stop)
                    if self.options.context and self._failures:
                        raise self._failures[0]
                    if (now := time.monotonic()) > due:
                        self._save()
                        due = now + max(_SAVE_SECONDS, 20 * (time.monotonic() - now))
                    yield
                split = self._datasets[name].split
                if not progress.done:
                    progress.complete = not split.reaches(progress.reached)
                    progress.tallies[False]["no samples"] = not split.reaches(0)
                    progress.done = True
            if self._key is not None:
                self.report()  # For its excerpts.
        finally:
            if self._databases is not None:
                self._databases.close()
            if not merging:
                self._save()

    def finish(self) -> Scan:
        with closing(self.steps()) as steps:
            deque(steps, maxlen=0)
        return self

    def _looked_at(self, name: str, progress: Progress) -> Iterator[tuple[int, dict[bool, Tally]]]:
        dataset, options = self._datasets[name], self.options
        if progress.done or not dataset.split.reaches(0):
            return iter(())
        stored = self.looker(name, False)
        collated = self.looker(name, True) if self._collates(dataset) else None

        def look(step: Step) -> tuple[int, dict[bool, Tally]]:
            after = {True: collated(step.collated)} if collated and step.collated else {}
            return step.stored.stop, {False: stored(step.stored), **after}

        convention = collated.setting.convention if collated else None
        workers = 1 if self._databases else options.workers
        return mapped(look, options.walk(dataset, progress.reached, convention), workers)

    def absorb(self, name: str, tallies: Mapping[bool, Tally]) -> None:
        for collated, tally in tallies.items():
            self.progress[name].tallies.setdefault(collated, Tally()).absorb(tally)

    def _release(self, name: str, before: int) -> None:
        dataset = self._datasets[name]
        if dataset.split.on_demand:  # Its samples cannot be read a second time.
            for collated, tally in self.progress[name].tallies.items():
                for hits in filter(None, tally.every_hits()):
                    self._excerpt(name, hits.place(0), collated)
        dataset.split.release(before)

    # Judging

    def evidence(self, name: str, collated: bool) -> Evidence:
        whole, setting = self.progress[name].tallies[collated], self.looker(name, collated).setting
        before = list(self.progress)[: list(self.progress).index(name)]
        earlier = {other: self.progress[other].tallies[False] for other in before}
        return Evidence(setting, whole, whole, earlier, self.options.most)

    def _findings(self, name: str) -> list[Finding]:
        tallies = self.progress[name].tallies
        stored, *after = (
            findings_of(self.looker(name, collated).rules, self.evidence(name, collated))
            for collated in sorted(tallies)
        )
        if not after:
            return stored
        looker, rows = self.looker(name, True), tallies[True].number("rows")
        packs = looker.setting.convention.packed and rows < tallies[False].number("rows")
        saw_all = rows and not packs and not tallies[True].hits("unreadable-sample")
        return both_stages(stored, after[0], [r.name for r in looker.rules if saw_all], packs)

    def _excerpt(self, name: str, place: Place, collated: bool) -> Excerpt | None:
        dataset, known = self._datasets[name], self.progress[name].excerpts
        if (place, collated) not in known:
            known[place, collated] = None
            with suppress(BatchlensError):
                if collated and dataset.reads_freely:
                    reading = dataset.collated_reading(place.index, dataset.batch_at(place.index))[
                        0
                    ]
                    known[place, collated] = excerpt(reading, place)
                elif not collated:
                    known[place, collated] = excerpt(dataset.reading(place.index), place)
        return known[place, collated]

    def _illustrated(self, finding: Finding) -> Finding:
        if not finding.hits or finding.rule == "unreadable-sample":
            return finding
        found = self._excerpt(finding.split, finding.hits.place(0), finding.collated)
        return replace(finding, excerpt=found)

    @property
    def _begun(self) -> list[str]:
        return [name for name, progress in self.progress.items() if any(progress.tallies.values())]

    def report(self) -> Report:
        wanted = [
            name for name in rules() if self.options.rules is None or name in self.options.rules
        ]
        findings = [f for name in self._begun for f in self._findings(name) if f.rule in wanted]
        main = self.dataset.split_name
        stages = [(n, c) for n in self._begun or [main] for c in self.progress[n].tallies]
        ran = {rule.name for stage in stages for rule in self.looker(*stage).rules}
        told = self.looker(main, max(self.progress[main].tallies)).setting
        return Report(
            self.dataset.request.title or self.dataset.request.name,
            str(
                told.convention
                if self.dataset.convention.task is Task.UNKNOWN
                else self.dataset.convention
            ),
            {name: each.reached + each.viewed for name, each in self.progress.items()},
            gravest_first(map(self._illustrated, findings)),
            [name for name in wanted if name in ran],
            {name: rules()[name].lacks(told) or "" for name in wanted if name not in ran},
            all(progress.complete for progress in self.progress.values()),
            self.dataset.tokenizer.name if self.dataset.tokenizer else None,
            self.dataset.collator if told.collator else None,
            sizes(told) if self.model else None,
            [f"Fetched rows were not all checked. {error}" for error in self._failures],
        )

    def overviews(self) -> Sequence[Overview]:
        return [
            Overview.of(
                self.evidence(name, collated),
                self.progress[name].reached + self.progress[name].viewed,
            )
            for name in self._begun
            for collated, tally in sorted(self.progress[name].tallies.items())
            if "lengths" in tally or (self.options.measures and not tally.number("rows"))
        ]


def scan_of(dataset: Dataset, options: Options) -> Scan:
    """A collator or a model that cannot be loaded fails here, and not as a finding in each row."""
    if dataset.request.code.collate:
        dataset.unused_settings()
    return Scan(dataset, options, dataset.model())
