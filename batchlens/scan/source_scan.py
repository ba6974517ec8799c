"""The scan of a source: its splits in turn, the cache, and the report."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property

from batchlens.checks.finding import NOT_CHECKED, Finding, hidden_cause_notes, worst_first
from batchlens.checks.registry import rules
from batchlens.checks.report import (
    NO_LABELS,
    NO_TOKENS,
    NOT_AS_TRAINED,
    NOT_RENDERED,
    Contents,
    Report,
)
from batchlens.checks.rules.model import sizes
from batchlens.checks.setting import Setting
from batchlens.checks.tally import SAMPLED, Tally
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import TOKEN_ROLES
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.model import ModelInfo
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import DEFAULT_SPLIT
from batchlens.scan import cache
from batchlens.scan.block_scan import STORED
from batchlens.scan.executors import executor_for
from batchlens.scan.options import Options
from batchlens.scan.split_scan import SplitScan
from batchlens.scan.statistics import Overview, convention_title
from batchlens.scan.unchecked import ROW_RULES, CoverageGap
from batchlens.scan.walk import ScanProgress

_SAVE_SECONDS = 2.0
_CLIPS_NOT_OPENED = (
    "The audio files that the rows name were not opened. `show` and the app open those that they "
    "show, and `onnx parity` all of them."
)


def _contents(setting: Setting) -> Contents:
    convention = setting.convention
    if setting.rendered is not None:
        return Contents.RENDERED
    if not convention.has_tokens:
        return Contents.EVENTS if convention.is_events else Contents.VALUES
    if convention.roles.keys().isdisjoint(TOKEN_ROLES):
        return Contents.LABELLED_FEATURES
    is_labelled = setting.has_loss or Role.LABELS in convention.roles
    return Contents.LABELLED_TOKENS if is_labelled else Contents.TOKENS


def has_queries(dataset: Dataset) -> bool:
    """The user has set a query of their own, which a scan runs for each sample."""
    databases = dataset.request.databases
    return bool(databases.clickhouse.query or databases.neo4j.query)


class Scan:
    def __init__(self, dataset: Dataset, options: Options, model: ModelInfo | None) -> None:
        request = dataset.request
        uses_databases = has_queries(dataset) if options.context is None else options.context
        self._executor = executor_for(dataset, options, uses_databases)
        self._databases = None
        if uses_databases:
            from batchlens.loaders.database.context import Databases

            self._databases = Databases(dataset)
            self._databases.require()
        self._options, self._model = options, model
        self._cache_key: object = None
        names = sorted(dataset.source.splits, key=lambda name: name != DEFAULT_SPLIT)
        names = [name for name in names if options.split in (None, name)]
        shared = Setting(
            Convention(),
            dataset.source.stage,
            dataset.tokenizer,
            model,
            split_count=len(names),
            max_length=dataset.max_length,
            convention_given=request.overrides.convention is not None,
            switched_off=request.overrides.switched_off,
            databases=self._databases,
            compare_with_table=bool(options.context),
            held_out=options.held_out,
            source_format=dataset.source.format,
            ignored=options.ignored,
        )
        # A field that the user named for one split may well be missing from another.
        datasets = {name: replace(dataset, split_name=name, strict=False) for name in names}
        datasets[dataset.split_name] = dataset
        self.splits = {name: SplitScan(each, options, shared) for name, each in datasets.items()}
        self.main = self.splits[dataset.split_name]

    @property
    def scanned(self) -> int:
        return sum(split.scanned for split in self.splits.values())

    @property
    def finished(self) -> bool:
        return all(split.state.complete for split in self.splits.values())

    @property
    def progress(self) -> ScanProgress:
        split = next((s for s in self.splits.values() if not s.state.done), self.main)
        return ScanProgress.of(split.dataset, split.state.reached, self._options.limit)

    @property
    def _database_errors(self) -> list[BatchlensError]:
        return list(self._databases.down.values()) if self._databases else []

    def load_cached(self, only_if_quick: bool = False) -> bool:
        """Continue from the cache, and say whether it held the whole scan.

        `only_if_quick`: give up if there are many files to look at, or the cached entry is large.
        """
        options, splits = self._options, self.splits.values()
        is_repeatable = not self._databases and not any(split.collates for split in splits)
        if not (options.cache and self._executor.resumable and is_repeatable):
            return False
        limits = options.limit, options.max_listed, options.finds_duplicates
        settings = [*self.splits], limits, self._model, options.held_out
        if key := cache.key_for(self.main.dataset, settings, only_if_quick):
            self._cache_key = [key, options.with_stats]
            cached = cache.load([key, True], only_if_quick)  # A finished `stats` serves `check`.
            if not options.with_stats and not (cached and all(s.done for s in cached.values())):
                cached = cache.load(self._cache_key, only_if_quick)
            for name, split_state in cached.items():
                self.splits[name].state = split_state
        return all(split.state.done for split in splits)

    def _save(self) -> None:
        if self._cache_key and not any(split.is_merging for split in self.splits.values()):
            cache.save(self._cache_key, {name: s.state for name, s in self.splits.items()})

    def steps(self) -> Generator[None, None, None]:
        """Scan in short steps. However they end, the work done so far is cached."""
        if self.load_cached():
            return
        next_save = time.monotonic() + _SAVE_SECONDS
        try:
            with self._executor.running():
                for split in self.splits.values():
                    for _ in split.steps(self._executor):
                        if self._options.context and self._database_errors:
                            raise self._database_errors[0]
                        if (now := time.monotonic()) > next_save:
                            self._save()  # It gets at most a twentieth of the time.
                            next_save = now + max(_SAVE_SECONDS, 20 * (time.monotonic() - now))
                        yield
                for name, tally in self._executor.duplicates().items():
                    self.splits[name].merge({STORED: tally})
        finally:
            if self._databases is not None:
                self._databases.close()
            self._save()

    def finish(self) -> Scan:
        with closing(self.steps()) as steps:
            for _ in steps:
                pass
        return self

    @property
    def _started(self) -> dict[str, SplitScan]:
        return {name: s for name, s in self.splits.items() if any(s.state.tallies.values())}

    def _findings(self) -> list[Finding]:
        findings: list[Finding] = []
        earlier: dict[str, Tally] = {}
        for name, split in self._started.items():
            findings += split.findings(earlier)
            earlier[name] = split.state.tallies[STORED]
        return findings

    @property
    def _has_no_ids(self) -> bool:
        """Samples were read, and at no stage did they have ids or events."""
        tasks = {scanner.setting.convention.task for scanner in self.main.scanners}
        return tasks == {Task.UNKNOWN} and bool(self.main.state.tallies[STORED].number("rows"))

    @property
    def notes_on_tokens(self) -> list[str]:
        """That there were none to count, or that batchlens made them."""
        notes = [note for split in self._started.values() for note in split.raw.notes]
        if self._has_no_ids and not (raw := self.main.raw).is_rendered and not self._is_table:
            is_text = raw.form is not None and self.main.dataset.tokenizer is None
            notes += [NO_TOKENS, NOT_RENDERED] if is_text else [NO_TOKENS]
        return list(dict.fromkeys(notes))

    def _notes(self, selected: Sequence[str]) -> list[str]:
        if self._has_no_ids:
            notes = [NOT_AS_TRAINED] if self.main.raw.is_rendered else []
            return [*notes, _CLIPS_NOT_OPENED] if self._names_clips() else notes
        stored, rows = self.main.scanner(STORED).setting, self.main.state.tallies[STORED]
        lacks_labels = stored.generates and not stored.has_loss and not self.main.dataset.collator
        is_relevant = rows.number("rows") and "eos-masked" in selected
        return [NO_LABELS] if lacks_labels and is_relevant else []

    @cached_property
    def _is_table(self) -> bool:
        from batchlens.views.table_row import needs_no_tokens

        with suppress(BatchlensError):
            dataset = self.main.dataset
            can_read = dataset.can_read_ahead and not dataset.split.on_demand
            return can_read and needs_no_tokens(dataset.reading(0))
        return False

    def _names_clips(self) -> bool:
        from batchlens.speech.audio_file import named_clip

        with suppress(BatchlensError):
            split = self.main.dataset.split
            return split.is_stored and named_clip(split.sample(0)) is not None
        return False

    def _gaps(self) -> list[CoverageGap]:
        gaps = list(map(CoverageGap, self.main.dataset.source.left_out_of(self.splits)))
        gaps += (gap for split in self.splits.values() for gap in split.gaps())
        if (held_out := self._options.held_out) is not None:
            gaps += map(CoverageGap, held_out.left_out)
        for error in self._database_errors:
            why = f"your query for their rows failed ({reason(error)})"
            left_out = samples_left_out(", ".join(self.splits), self.scanned, why, error.hint)
            gaps.append(CoverageGap(left_out))
        return gaps

    def left_out(self) -> list[LeftOut]:
        return [gap.left_out for gap in self._gaps()]

    def _not_checked(self, gaps: list[CoverageGap], reported: list[Finding]) -> list[Finding]:
        """A finding for each gap, except for rows that another finding reports as broken."""
        if NOT_CHECKED in self._options.ignored:
            return []
        broken_splits = {f.split for f in reported if f.rule in ROW_RULES and f.severity != "info"}
        main = self.main.dataset.split_name
        return [
            Finding(NOT_CHECKED, "warning", gap.left_out.split or main, str(gap.left_out), gap.hits)
            for gap in gaps
            if not (gap.has_rule and gap.left_out.split in broken_splits)
        ]

    def report(self) -> Report:
        dataset, wanted, started = self.main.dataset, self._options.rules, self._started
        selected = [name for name in rules() if wanted is None or name in wanted]
        scanners = [each for split in (self.main, *started.values()) for each in split.scanners]
        ran = {name for scanner in scanners for name in scanner.rule_names}
        stored, last = self.main.scanners[0].setting, self.main.scanners[-1].setting
        found, checked = self._findings(), [name for name in selected if name in ran]
        reported, gaps = [finding for finding in found if finding.rule in selected], self._gaps()
        hidden = hidden_cause_notes(found, checked, self._options.ignored)
        held_out = self._options.held_out
        against = held_out.notes if held_out and "eval-leak" in checked else ()
        return Report(
            dataset.request.title or dataset.request.name,
            convention_title(last if stored.convention.task is Task.UNKNOWN else stored),
            {name: split.scanned for name, split in self.splits.items()},
            worst_first([*reported, *self._not_checked(gaps, reported)]),
            checked=checked,
            skipped={name: self._why_skipped(name) for name in selected if name not in ran},
            finished=self.finished,
            tokenizer=dataset.tokenizer.name if dataset.tokenizer else None,
            collator=dataset.collator if last.collated else None,
            sizes=sizes(stored) if stored.model else None,
            size_arguments=stored.model.size_arguments if stored.model else (),
            notes=[*self.doubts, *self.notes_on_tokens, *self._notes(selected), *hidden, *against],
            left_out=[gap.left_out for gap in gaps],
            contents={
                n: _contents(s.scanners[-1].setting) for n, s in started.items() if s.scanned
            },
            other_splits=[name for name in dataset.source.splits if name not in self.splits],
            sampled=self._sampled(checked),
        )

    def _why_skipped(self, name: str) -> str:
        reasons = (scanner.lacks(rules()[name]) for scanner in reversed(self.main.scanners))
        return next(filter(None, reasons), "")

    def _sampled(self, checked: Sequence[str]) -> dict[str, int]:
        """The rules that left samples out, and how many they ran on, before any collator."""
        ran_on: Counter[str] = Counter()
        rows: Counter[str] = Counter()
        for split in self._started.values():
            stages = sorted(split.state.tallies.items(), reverse=True)
            by_rule = {name: tally for _, tally in stages for name in tally.with_prefix(SAMPLED)}
            for name, tally in by_rule.items():
                ran_on[name] += tally.number(SAMPLED + name)
                rows[name] += tally.number("rows")
        return {name: ran_on[name] for name in checked if ran_on[name] < rows[name]}

    @property
    def doubts(self) -> list[str]:
        """The other readings that fit a scanned split."""
        scanners = (each for split in self._started.values() for each in split.scanners)
        return list(dict.fromkeys(d for each in scanners for d in each.setting.convention.doubts))

    def overviews(self) -> Sequence[Overview]:
        return [overview for split in self._started.values() for overview in split.overviews()]


def new_scan(dataset: Dataset, options: Options) -> Scan:
    """A collator or a model that cannot be loaded fails here, and not as a finding in each row."""
    scan = Scan(dataset, options, dataset.model())
    if dataset.request.code.collate:
        dataset.unused_settings()  # It loads the collator.
    return scan
