"""What the rules have found so far: in a small scan, in the samples viewed, or in a full scan."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from batchlens.checks.report import SIGNS, Contents, Finding
from batchlens.checks.report_text import severity_counts
from batchlens.checks.rule import SEVERITIES, Severity
from batchlens.checks.rules.databases import FETCHED, leak_in
from batchlens.checks.tally import LISTED, Hits, Tally
from batchlens.core.block import weight
from batchlens.core.errors import BatchlensError
from batchlens.core.model import Model
from batchlens.core.printable import visible
from batchlens.core.reading.sample import Reading
from batchlens.loaders.dataset import Dataset
from batchlens.scan.options import Options
from batchlens.scan.snapshot import Glance, Outcome, scanning, severities_of
from batchlens.scan.source_scan import Scan
from batchlens.scan.walk import Headway
from batchlens.tui.state.job import Job, options_for
from batchlens.tui.state.navigator import Navigator, Notice
from batchlens.tui.state.snapshot import Snapshot
from batchlens.tui.state.worker import Slot

if TYPE_CHECKING:
    from batchlens.loaders.database.context import Context

_SMALL_SAMPLES = 1000
_SMALL_BYTES = 64 << 20
_SMALL_STEPS = 8
_HELD_MARKS = 4096
_MARKED_AT_ONCE = 16
_CLEAN = {
    Contents.TOKENS: "tokens ok, no labels to check",
    Contents.VALUES: "no tokens or labels to check",
}


def _small_limit(dataset: Dataset) -> int:
    """The user's code and a database are asked only for what is viewed."""
    if not dataset.split.is_stored or not dataset.split.reaches(0):
        return 0
    with suppress(BatchlensError):
        return min(_SMALL_BYTES // (weight(dataset.split.sample(0)) + 1) + 1, _SMALL_SAMPLES)
    return _SMALL_SAMPLES // 100


class Triage:
    def __init__(self, session: Navigator, model: Model | None) -> None:
        self.headway: Headway | None = None
        """Of the full scan, while it runs."""
        self._session, self._model = session, model
        self._dataset: Dataset | None = None
        self._small: Outcome | None = None
        self._full: Outcome | None = None
        self._small_job: Job[Outcome | Headway] | None = None
        self._full_job: Job[Outcome | Headway] | None = None
        self._scan: Scan | None = None
        self._viewed: set[tuple[int, bool]] = set()
        self._leaky: set[int] = set()
        self._glances: dict[Snapshot, Glance] = {}
        self._unlisted: dict[int, set[Severity]] = {}
        self._verdicts: dict[Snapshot, tuple[object, list[Finding]]] = {}

    @property
    def outcome(self) -> Outcome | None:
        return self._full or self._small

    @property
    def measured(self) -> Outcome | None:
        """A scan that the cache had from `check` measured nothing."""
        return next((o for o in (self._full, self._small) if o and o.overviews), None)

    def adopt(self, dataset: Dataset) -> None:
        """A full scan covers every split, so it outlasts a change of split."""
        old, self._dataset = self._dataset, dataset
        if (
            old is None
            or old.source is not dataset.source
            or old.tokenizer is not dataset.tokenizer
        ):
            self.stop()
            self._full = None
        if self._small_job is not None:
            self._small_job.cancel()
        self._small, self._scan, self._glances, self._viewed = None, None, {}, set()
        self._unlisted, self._leaky = {}, set()
        worker, work = self._session.worker, self._small_scan
        self._small_job = Job(
            worker, Slot.SMALL_SCAN, dataset, work, self._noted, self._ended, here=True
        )

    def _small_scan(self, dataset: Dataset) -> Generator[Outcome | Headway, None, None]:
        limit = _small_limit(dataset)
        options = Options(
            split=dataset.split_name,
            limit=limit,
            cache=False,
            collate=False,
            context=False,
            measures=True,
        )
        scan = Scan(dataset, replace(options, block_rows=limit // _SMALL_STEPS + 1), self._model)
        if dataset is self._dataset:
            self._scan = scan
        yield scan.headway
        for _ in scan.steps() if limit else ():
            yield scan.headway
        yield Outcome.of(scan)
        if (earlier := Scan(dataset, Options(context=False), self._model)).recall(unasked=True):
            yield Outcome.of(earlier)

    def _noted(self, update: Outcome | Headway) -> None:
        if isinstance(update, Outcome) and self._small is not None and update.report.finished:
            self._full = self._full or update
        elif isinstance(update, Outcome):
            self._small = update
        self._session.changed()

    def _ended(self, error: BatchlensError | None) -> None:
        if error is not None:
            self._session.fail(error, "The scan stopped. ")

    # The full scan

    def start(self) -> None:
        if (dataset := self._dataset) is None or self.headway is not None:
            return

        def update(news: Outcome | Headway) -> None:
            if isinstance(news, Headway):
                self.headway = news
            elif self.outcome is None or news.report.scanned >= self.outcome.report.scanned:
                self._full = news

        def ended(error: BatchlensError | None) -> None:
            self.headway = None
            self._ended(error)

        self.headway = Headway(dataset.split_name, 0, None)
        work = partial(scanning, options=options_for(dataset))
        self._full_job = Job(self._session.worker, Slot.SCAN, dataset, work, update, ended)
        self._session.changed()

    def stop(self) -> None:
        if self._full_job is not None:
            self._full_job.cancel()
        self.headway = None
        self._session.changed()

    def toggle(self) -> None:
        if self.headway is None:
            self.start()
        else:
            self.stop()
            key = self._session.keys["scan"]
            self._session.notify(Notice(f"The scan is cancelled. {key} starts it again."))

    # The sample on screen

    def look(self, shown: Snapshot, held: Iterable[Snapshot]) -> None:
        """Those that were read ahead are looked at too, so that they appear with their findings."""
        if (scan := self._scan) is None:
            return
        self._glances = {s: self._glances[s] for s in (shown, *held) if s in self._glances}
        if (
            waiting := next((s for s in (shown, *held) if s not in self._glances), None)
        ) is not None:
            seen = waiting.reading or waiting.error
            assert seen is not None

            def done(glance: Glance) -> None:
                self._glances[waiting] = glance

            index, collated = waiting.wanted[:2]
            self._session.ask(
                Slot.CHECK, waiting, lambda _: Glance.at(scan.main, index, collated, seen), done
            )
        elif self._small is not None and (key := shown.wanted[:2]) not in self._viewed:
            self._count_viewed(scan, key, self._glances[shown])

    def _count_viewed(self, scan: Scan, key: tuple[int, bool], glance: Glance) -> None:
        collated = glance.looker.setting.collator

        def work(_: Dataset) -> Outcome | None:
            if key in self._viewed:
                return None
            self._viewed.add(key)
            if not collated and key[0] < scan.main.progress.reached:
                return None
            scan.main.absorb({collated: deepcopy(glance.found)})
            scan.main.viewed += not collated
            return Outcome.of(scan)

        def done(outcome: Outcome | None) -> None:
            self._small = outcome or self._small

        self._session.ask(Slot.CHECK, key, work, done)

    def note_leaks(self, reading: Reading, context: Context) -> None:
        """What the context screen has fetched counts as found."""
        index, scan = reading.sample.index, self._scan
        if scan is None or index in self._leaky or not (note := leak_in(context)):
            return
        self._leaky.add(index)

        def work(_: Dataset) -> Outcome:
            hits = Hits.of(np.array([index]), None, None, note, LISTED)
            scan.main.absorb({False: Tally({FETCHED: hits})})
            return Outcome.of(scan)

        self._session.ask(Slot.LEAK, index, work, partial(setattr, self, "_small"))

    def findings_in(self, shown: Snapshot) -> list[Finding]:
        """The gravest first, one for each rule."""
        glance, outcome = self._glances.get(shown), self.outcome
        if shown not in self._verdicts or self._verdicts[shown][0] != (glance, outcome):
            found = [f for f in self._listed(shown.index) if f.collated == shown.wanted.collated]
            by_rule = {f.rule: f for f in (*(glance.findings(outcome) if glance else ()), *found)}
            ordered = sorted(by_rule.values(), key=lambda f: SEVERITIES.index(f.severity))
            self._verdicts = {s: v for s, v in self._verdicts.items() if s in self._glances}
            self._verdicts[shown] = (glance, outcome), ordered
        return self._verdicts[shown][1]

    def _findings(self) -> list[Finding]:
        """Those of the split on screen."""
        findings = self.outcome.report.findings if self.outcome else ()
        return [f for f in findings if self._dataset and f.split == self._dataset.split_name]

    def _listed(self, index: int) -> list[Finding]:
        return [f for f in self._findings() if f.hits and f.hits.at(index)]

    def need_marks(self, indices: Sequence[int]) -> None:
        """A finding lists only its first samples, so rows in view past those are looked at."""
        outcome, scan = self.outcome, self._scan
        cut = [f.hits for f in self._findings() if f.hits and f.count > len(f.hits.indices)]
        if outcome is None or scan is None or not cut or not scan.main.dataset.split.is_stored:
            return
        listed = min(hits.indices[-1] for hits in cut)
        if len(self._unlisted) > _HELD_MARKS:
            self._unlisted = {}
        if missing := [i for i in indices if i > listed and i not in self._unlisted][
            :_MARKED_AT_ONCE
        ]:
            work = partial(severities_of, scan.main, missing, outcome)
            self._session.ask(
                Slot.MARKS, missing, lambda _: work(), lambda found: self._unlisted.update(found)
            )

    def marks(self, indices: Sequence[int]) -> dict[int, tuple[str, str]]:
        """The sign of the gravest finding, for those that have one."""
        found = [(index, s) for index in indices for s in self._unlisted.get(index, ())]
        if (shown := self._session.shown) is not None:
            found += [(shown.index, finding.severity) for finding in self.findings_in(shown)]
        for finding in self._findings():
            if finding.hits:
                listed = np.intersect1d(indices, finding.hits.indices, assume_unique=True)
                found += [(index, finding.severity) for index in listed.tolist()]
        found.sort(key=lambda entry: -SEVERITIES.index(entry[1]))
        return {index: SIGNS[severity] for index, severity in found}

    def badge(self, brief: bool) -> list[tuple[str, str]]:
        """For the header: the counts, and how much they cover."""
        shown = self._session.reading  # "No faults found" must not stand over a failed parity run.
        if (outcome := self.outcome) is None or (shown and shown.convention.is_parity):
            return []
        report = outcome.report
        if brief:
            counts = [
                (f"{s}{n}", r)
                for k, (s, r) in SIGNS.items()
                if k != "info" and (n := report.number_of(k))
            ]
        else:
            marked = any(severities - {"info"} for severities in self._unlisted.values())
            counts = severity_counts(report, notes=False)
            if not (counts or marked) and report.scanned:
                counts = [(_CLEAN.get(report.most_read, "no faults found"), "muted")]
        if left_out := report.left_out:
            named = left_out[0].brief if len(left_out) == 1 and not brief else "data"
            counts.append((visible(f"{named} left out"), "warning"))
        if (headway := self.headway) is not None:
            counts.append((f"scan {headway.brief}" if brief else f"scanning {headway}", "accent"))
        elif not self.is_complete and (counts or not brief):
            counts.append(("partial", "muted"))
        return counts

    @property
    def is_complete(self) -> bool:
        if self.outcome is None or self._dataset is None:
            return False
        report, collates = self.outcome.report, bool(self._dataset.collator)
        whole = report.finished and len(report.splits) == len(self._dataset.source.splits)
        return whole and (self._full is not None or not collates)
