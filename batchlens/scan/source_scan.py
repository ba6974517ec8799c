"""The scan of a source: its splits in turn, the cache, and the report."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from batchlens.checks.judging import gravest_first, hidden_causes
from batchlens.checks.registry import rules
from batchlens.checks.report import NO_LABELS, NO_TOKENS, NOT_CHECKED, Contents, Finding, Report
from batchlens.checks.rules.model import sizes
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Tally
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import TOKEN_ROLES
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.model import Model
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import DEFAULT_SPLIT
from batchlens.scan import cache
from batchlens.scan.options import Options
from batchlens.scan.split_scan import SplitScan
from batchlens.scan.statistics import Overview
from batchlens.scan.unchecked import ROW_RULES, Gap
from batchlens.scan.walk import Headway

if TYPE_CHECKING:
    from batchlens.loaders.database.context import Databases

_SAVE_SECONDS = 2.0


def _databases(dataset: Dataset, options: Options) -> Databases | None:
    settings = dataset.request.databases
    has_queries = bool(settings.clickhouse.query or settings.neo4j.query)
    if not (has_queries if options.context is None else options.context):
        return None
    if options.engine == "ray":
        raise BatchlensError(
            "--engine ray cannot ask the databases.", "Use --no-context, or --engine local."
        )
    from batchlens.loaders.database.context import Databases

    databases = Databases(dataset)
    databases.require()
    return databases


def _contents(setting: Setting) -> Contents:
    convention = setting.convention
    if not convention.has_tokens:
        return Contents.EVENTS if convention.is_events else Contents.VALUES
    if convention.roles.keys().isdisjoint(TOKEN_ROLES):
        return Contents.LABELLED_FEATURES
    is_labelled = setting.has_loss or Role.LABELS in convention.roles
    return Contents.LABELLED_TOKENS if is_labelled else Contents.TOKENS


class Scan:
    def __init__(self, dataset: Dataset, options: Options, model: Model | None) -> None:
        names = sorted(dataset.source.splits, key=lambda name: name != DEFAULT_SPLIT)
        names = [name for name in names if options.split in (None, name)]
        self._shared = Setting(
            Convention(),
            dataset.source.stage,
            dataset.tokenizer,
            model,
            splits=len(names),
            max_length=dataset.request.max_seq_len,
            stated=dataset.request.overrides.convention is not None,
            switched_off=dataset.request.overrides.switched_off,
            databases=_databases(dataset, options),
            compares=bool(options.context),
        )
        # A field that the user named for one split may well be missing from another.
        others = {name: replace(dataset, split_name=name, strict=False) for name in names}
        self.splits = {
            name: SplitScan(each, options, self._shared)
            for name, each in (others | {dataset.split_name: dataset}).items()
        }
        self.main = self.splits[dataset.split_name]
        self._options = options
        self._key: object = None

    @property
    def scanned(self) -> int:
        return sum(split.scanned for split in self.splits.values())

    @property
    def finished(self) -> bool:
        return all(split.progress.complete for split in self.splits.values())

    @property
    def headway(self) -> Headway:
        return next((s for s in self.splits.values() if not s.progress.done), self.main).headway

    @property
    def _failures(self) -> list[BatchlensError]:
        return list(self._shared.databases.down.values()) if self._shared.databases else []

    def recall(self, unasked: bool = False) -> bool:
        """Take up what the cache holds, if that is quick or was asked for. True if it is all."""
        options, splits = self._options, self.splits.values()
        can_keep = (
            options.cache and not self._shared.databases and not any(s.collates for s in splits)
        )
        settings = (
            [*self.splits],
            options.limit,
            options.most,
            sorted(options.not_run),
            self._shared.model,
        )
        if can_keep and (key := cache.key_for(self.main.dataset, settings, unasked)):
            self._key = [key, options.measures]
            kept = cache.recall([key, True], unasked)  # What `stats` found serves `check` too.
            if not options.measures and not (kept and all(each.done for each in kept.values())):
                kept = cache.recall(self._key, unasked)
            for name, progress in (kept or {}).items():
                self.splits[name].progress = progress
        return all(split.progress.done for split in splits)

    def _save(self) -> None:
        if self._key is not None and not any(split.is_torn for split in self.splits.values()):
            cache.remember(self._key, {name: each.progress for name, each in self.splits.items()})

    def steps(self) -> Generator[None, None, None]:
        if self._options.engine == "local":
            return self._local_steps()
        from batchlens.scan.executors.ray.scanning import steps

        return steps(self.splits, self._options)

    def _local_steps(self) -> Generator[None, None, None]:
        """Each step is short. What was done is kept in the cache, however they come to an end."""
        if self.recall():
            return
        due = time.monotonic() + _SAVE_SECONDS
        try:
            for split in self.splits.values():
                for _ in split.steps():
                    if self._options.context and self._failures:
                        raise self._failures[0]
                    if (now := time.monotonic()) > due:
                        self._save()
                        due = now + max(_SAVE_SECONDS, 20 * (time.monotonic() - now))
                    yield
        finally:
            if self._shared.databases is not None:
                self._shared.databases.close()
            self._save()

    def finish(self) -> Scan:
        with closing(self.steps()) as steps:
            deque(steps, maxlen=0)
        return self

    @property
    def _begun(self) -> dict[str, SplitScan]:
        return {
            name: each for name, each in self.splits.items() if any(each.progress.tallies.values())
        }

    def _findings(self) -> list[Finding]:
        findings: list[Finding] = []
        earlier: dict[str, Tally] = {}
        for name, split in self._begun.items():
            findings += split.findings(earlier)
            earlier[name] = split.progress.tallies[False]
        return findings

    @property
    def sees_no_tokens(self) -> bool:
        """Samples were read, and at no stage did they have ids or events."""
        tasks = {looker.setting.convention.task for looker in self.main.lookers}
        return tasks == {Task.UNKNOWN} and bool(self.main.progress.tallies[False].number("rows"))

    @property
    def _sees_no_labels(self) -> bool:
        """Token ids were read, and nothing said which are trained."""
        stored = self.main.looker(False).setting
        return (
            stored.generates
            and not stored.has_loss
            and not self.main.dataset.collator
            and bool(self.main.progress.tallies[False].number("rows"))
        )

    def _gaps(self) -> list[Gap]:
        gaps = list(map(Gap, self.main.dataset.source.left_out_of(self.splits)))
        gaps += (gap for split in self.splits.values() for gap in split.gaps())
        for error in self._failures:
            why = f"your query for their rows failed ({reason(error)})"
            gaps.append(
                Gap(samples_left_out(", ".join(self.splits), self.scanned, why, error.hint))
            )
        return gaps

    def left_out(self) -> list[LeftOut]:
        return [gap.left_out for gap in self._gaps()]

    def _not_checked(self, gaps: Sequence[Gap], reported: Sequence[Finding]) -> list[Finding]:
        """Rows that another finding calls unreadable are not told of twice."""
        if NOT_CHECKED in self._options.ignored:
            return []
        told = {f.split for f in reported if f.rule in ROW_RULES and f.severity != "info"}
        main = self.main.dataset.split_name
        return [
            Finding(NOT_CHECKED, "warning", gap.left_out.split or main, str(gap.left_out), gap.hits)
            for gap in gaps
            if not (gap.has_rule and gap.left_out.split in told)
        ]

    def report(self) -> Report:
        dataset, chosen = self.main.dataset, self._options.rules
        wanted = [name for name in rules() if chosen is None or name in chosen]
        lookers = (
            looker for split in (self.main, *self._begun.values()) for looker in split.lookers
        )
        ran = {rule.name for looker in lookers for rule in looker.rules}
        stored, last = self.main.lookers[0].setting, self.main.lookers[-1].setting
        found, checked = self._findings(), [name for name in wanted if name in ran]
        reported, gaps = [finding for finding in found if finding.rule in wanted], self._gaps()
        return Report(
            dataset.request.title or dataset.request.name,
            str((last if stored.convention.task is Task.UNKNOWN else stored).convention),
            {name: split.scanned for name, split in self.splits.items()},
            gravest_first([*reported, *self._not_checked(gaps, reported)]),
            checked=checked,
            skipped={
                name: rules()[name].lacks(last) or rules()[name].lacks(stored) or ""
                for name in wanted
                if name not in ran
            },
            finished=self.finished,
            tokenizer=dataset.tokenizer.name if dataset.tokenizer else None,
            collator=dataset.collator if last.collator else None,
            sizes=sizes(stored) if stored.model else None,
            notes=[NO_TOKENS] * self.sees_no_tokens
            + [NO_LABELS] * ("eos-masked" in wanted and self._sees_no_labels)
            + hidden_causes(found, checked),
            left_out=[gap.left_out for gap in gaps],
            contents={
                name: _contents(split.lookers[-1].setting)
                for name, split in self._begun.items()
                if split.scanned
            },
            other_splits=[name for name in dataset.source.splits if name not in self.splits],
        )

    def overviews(self) -> Sequence[Overview]:
        return [overview for split in self._begun.values() for overview in split.overviews()]


def scan_of(dataset: Dataset, options: Options) -> Scan:
    """A collator or a model that cannot be loaded fails here, and not as a finding in each row."""
    if options.engine == "ray":
        from batchlens.scan.executors.ray.shipment import require_openable

        require_openable(dataset)
    if dataset.request.code.collate:
        dataset.unused_settings()
    return Scan(dataset, options, dataset.model())
