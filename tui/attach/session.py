"""Where the user is in a run, and the polls that keep up with the job. It knows no widget."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from batchlens.checks.rule import Severity
from batchlens.checks.tally import Place
from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.request import Request, RunPart
from batchlens.loaders.run.source import chosen, not_kept, require_rank
from batchlens.runs.format.folder import Moment, RunFolder
from batchlens.runs.format.journal import Spike
from batchlens.runs.history import History, Standing
from batchlens.runs.suspects import NOTABLE, Suspect
from batchlens.runs.trail import Trail
from batchlens.scan.recorded_step import Visit, gravest, likeliest
from batchlens.scan.run_summary import figure
from batchlens.search.find import Match
from batchlens.tui.keymap import Keymap
from batchlens.tui.state.matches import Matches
from batchlens.tui.state.navigator import Notice
from batchlens.tui.state.opening import Opened, open_for_screen
from batchlens.tui.state.session import Session
from batchlens.tui.state.snapshot import some_rows
from batchlens.tui.state.worker import Slot
from batchlens.views.summary import Row

Choice = Callable[[Standing], Moment | None]

_SURVEYED_STEPS = 256
_SURVEY_SECONDS = 0.1  # Of each poll, while the job runs: the cores are its own.


class _Arrival(NamedTuple):
    standing: Standing
    moment: Moment | None = None
    dataset: Dataset | BatchlensError | None = None
    opened: Opened | None = None
    suspects: tuple[Suspect, ...] = ()
    rows: dict[int, Row] | None = None


def newest(standing: Standing) -> Moment | None:
    """While the job runs, the newest step that has its loss: the one after it is under way."""
    last, loss = standing.moments[-2:], standing.metrics.get("loss")
    if standing.state == "running" and loss and last and loss.at(last[-1].step) is None:
        return last[0] if loss.at(last[0].step) is not None else last[-1]
    return last[-1] if last else None


class RunSession(Session):
    def __init__(
        self,
        request: Request,
        start: int = 0,
        export_folder: Path = Path(),
        scan: bool = False,
        keys: Keymap | None = None,
    ) -> None:
        assert request.path is not None
        self.standing = Standing()
        self.moment: Moment | None = None
        self.following = request.part.step is None
        self.verdicts: dict[Moment, Severity | None] = {}
        """The gravest finding of each step that has been checked. They outlast the ring."""
        self.trouble: BatchlensError | None = None
        """Why the last poll failed."""
        self._history = History(RunFolder(request.path))
        self._rank = request.part.rank
        self._like: Dataset | None = None
        self._suspects: dict[int, Suspect] = {}
        self._errand: object = None
        self._survey_until = 0.0
        self._told: set[str] = set()
        super().__init__(request, start, export_folder, scan, keys)

    @property
    def in_transit(self) -> bool:
        return super().in_transit or (self._errand is not None and not self.following)

    def remarks(self, index: int) -> list[tuple[str, str]]:
        if (suspect := self._suspects.get(index)) is None:
            return []
        way_back = suspect.trail.name or f"Press {self.keys['trail']} to find it in your data."
        reasons = [(" · ".join(suspect.reasons), "warning")] * bool(suspect.reasons)
        return [(way_back, "accent" if suspect.trail.field else "muted"), *reasons]

    def with_trail(self, then: Callable[[int, Trail], None]) -> None:
        """Of the row in view. It pauses, since rows are compared with others only then."""
        index, moment = self.index, self.moment

        def tell() -> None:
            if self.moment == moment and (suspect := self._suspects.get(index)):
                self.go_to(index)
                then(index, suspect.trail)
            else:
                self.notify(Notice("There is no row to find.", "warning"))

        if self.following and moment is not None:
            self.following = False
            self._go(lambda _: moment, tell)
        else:
            tell()

    # Polling

    def poll(self, hold: bool = False) -> None:
        """`hold`: stay at this step for now, as when a dialog is about it."""

        def done(standing: Standing) -> None:
            self.trouble = None
            if self._errand is not None or self._rank not in (None, standing.rank):
                return
            self.standing = standing
            if self.following and (self.selection or self.matches is not None):
                self.following = False  # The user is at work on these rows.
            if self.following and not hold and newest(standing) != self.moment:
                self._go(newest)
            elif self.moment is None:
                self._not_opened(BatchlensError("No batch has been recorded yet."))
            self._carry_on()

        def failed(error: BatchlensError) -> None:
            self.trouble = error

        self.worker.submit(Slot.POLL, lambda: self._history.poll(self._rank), done, failed)

    def _carry_on(self) -> None:
        troubles = {status.trouble for status in self.standing.statuses.values() if status.trouble}
        self._warn([f"The tap warned: {text}" for text in sorted(troubles - self._told)[:1]])
        self._told |= troubles
        running = self.standing.state == "running"
        self._survey_until = time.monotonic() + (_SURVEY_SECONDS if running else math.inf)
        if self.standing.behind:
            self.poll()
        self._survey()

    def _survey(self) -> None:
        """Run the rules over one more kept step: the pinned first, then from the newest back."""
        kept, like = self.standing.kept, self._like
        first = sorted({(k.pinned, k.moment) for k in kept})[-_SURVEYED_STEPS:]
        waiting = [each for each in first if each[1] not in self.verdicts]
        if self.standing.state == "running":  # The last step may have more batches to come.
            waiting = [each for each in waiting if each[1] != kept[-1].moment]
        if not waiting or like is None or not self._painted:
            return
        moment = max(waiting)[1]

        def work() -> Severity | None:
            return next((f.severity for f in Visit.to(moment, like, kept).findings()), None)

        def done(severity: Severity | None) -> None:
            self.verdicts[moment] = severity
            if time.monotonic() < self._survey_until:
                self._survey()

        self.worker.submit(Slot.SURVEY, work, done, lambda _: done(None))

    def painted(self) -> None:
        super().painted()
        self._carry_on()

    # Moving

    def reload(self) -> None:
        self._like, self.verdicts = None, {}
        moment, part, run = self.moment, self.request.part, self._history.run
        if self.following:
            self._go(newest)
        else:
            self._go(lambda _: moment or chosen(run, part)[0][0].moment)

    def follow(self) -> None:
        """Or pause, which ranks the rows that are on screen."""
        self.following, moment = not self.following, self.moment
        self.selection = {}
        self.narrow(None)
        self._go(newest if self.following else lambda standing: moment or newest(standing))

    def pause_at(self, choose: Choice) -> None:
        self.following = False
        self._go(choose)

    def next_spike(self, direction: int) -> None:
        """It wraps around. From following, the first step back may be onto the step in view."""
        if not (spikes := self.standing.outbreaks):
            self.notify(Notice("There is no spike."))
            return
        if (here := self.moment) is not None and not self.following:
            at = here.attempt, here.step
            later = [s for s in spikes if (s.moment.attempt, s.moment.step) > at]
            earlier = [s for s in spikes if (s.moment.attempt, s.moment.step) < at]
            spikes = (later if direction > 0 else earlier) or spikes
        self.go_to_spike(spikes[0 if direction > 0 else -1])

    def go_to_gravest(self) -> None:
        if (spike := gravest(self.standing)) is None:
            self.notify(Notice("There is no spike."))
        else:
            self.go_to_spike(spike)

    def go_to_spike(self, spike: Spike) -> None:
        self.pause_at(partial(likeliest, spike, like=self._like))

    def step_batch(self, step: int) -> None:
        if (here := self.moment) is not None:
            self.pause_at(
                lambda standing: (
                    min((m for m in standing.moments if m > here), default=here)
                    if step > 0
                    else max((m for m in standing.moments if m < here), default=here)
                )
            )

    def go_to_step(self, step: int, exactly: bool = True) -> None:
        """To the nearest step that is kept."""
        if not (kept := self.standing.kept):
            return
        near = min(kept, key=lambda k: (abs(k.moment.step - step), not k.pinned, -k.moment.attempt))
        if exactly and near.moment.step != step:
            self.notify(Notice(str(not_kept(step, self.standing.moments)), "warning"))
        self.pause_at(lambda _: near.moment)

    def next_rank(self) -> None:
        ranks, here = list(self.standing.ranks), self.moment
        if len(ranks) < 2:
            self.notify(Notice("The run has one rank."))
            return
        self._rank = rank = next((r for r in ranks if r > self.standing.rank), ranks[0])
        self._go(newest if self.following or here is None else lambda _: replace(here, rank=rank))

    def _go(self, choose: Choice, then: Callable[[], None] = lambda: None) -> None:
        self._errand = errand = object()
        like, rank, ranks_rows, request = self._like, self._rank, not self.following, self.request

        def work() -> _Arrival:
            standing = self._history.poll(rank)
            require_rank(self._history.run, rank)
            if (moment := choose(standing)) is None:
                return _Arrival(standing)
            standing = standing if moment.rank == standing.rank else self._history.poll(moment.rank)
            try:
                whole = replace(request, part=RunPart(rank=moment.rank))
                opened = None if like else open_for_screen(whole, self.process)
                lender = opened.dataset if opened else like
                assert lender is not None
                visit = Visit.to(moment, lender, standing.kept)
            except BatchlensError as error:
                return _Arrival(standing, moment, error)
            suspects = visit.suspects({s.moment for s in standing.spikes}) if ranks_rows else []
            # Read now, or the list would be blank for a frame at every step that is followed.
            rows = some_rows(visit.dataset, range(visit.dataset.split.known))
            return _Arrival(standing, moment, visit.dataset, opened, tuple(suspects), rows)

        def ended(result: _Arrival | BatchlensError) -> None:
            if self._errand is errand:
                self._errand = None
                if not isinstance(result, BatchlensError):
                    self._arrive(result)
                    then()
                elif self.dataset is None:
                    self._not_opened(result)
                else:
                    self.fail(result)

        self.worker.submit(Slot.OPEN, work, ended, ended)

    def _arrive(self, arrival: _Arrival) -> None:
        self.standing, self.moment, dataset = arrival.standing, arrival.moment, arrival.dataset
        self._rank = self.standing.rank if self.standing.ranks else self._rank
        self._suspects = {suspect.index: suspect for suspect in arrival.suspects}
        self.selection, self.position = {}, 0
        self.narrow(None)
        if isinstance(dataset, BatchlensError):
            self._not_opened(dataset)
        elif dataset is not None:
            self.index = arrival.suspects[0].index if arrival.suspects else self.index
            self.failure = None
            if arrival.opened is None:
                self._adopt(dataset)
            else:
                self._opened(arrival.opened._replace(dataset=dataset))
            self.rows.update(arrival.rows or {})
            if arrival.suspects:
                self.narrow(_listed(arrival.suspects))
                self.move_to_match(0)
        self._carry_on()

    def _adopt(self, dataset: Dataset) -> None:
        self._like = dataset
        super()._adopt(dataset)


def _listed(suspects: tuple[Suspect, ...]) -> Matches:
    by_loss = suspects[0].loss is not None
    matches = Matches("by loss" if by_loss else "by oddity", ranked_by="loss" if by_loss else "odd")
    matches.extend([Match(Place(s.index, *s.peak), math.nan, math.nan) for s in suspects])
    for suspect in suspects:
        text = f"{suspect.oddity:.1f}" if suspect.loss is None else figure(suspect.loss, 3)
        matches.scores[suspect.index] = text, "warning" if suspect.oddity >= NOTABLE else "type"
    return matches
