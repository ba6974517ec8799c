"""The current state of a run, from polling its folder. Each poll reads only what is new."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import Array
from batchlens.runs.format import journal
from batchlens.runs.format.folder import KeptBatch, RunFolder, StepId
from batchlens.runs.format.journal import JobState, JournalReader, RankStatus, Spike, read_status
from batchlens.runs.metric_lines import MetricLines, Points
from batchlens.runs.ranking import loss_sort_key
from batchlens.runs.shifts import REWARD, WATCHED

_WORST_FIRST: tuple[JobState, ...] = ("failed", "dead", "running", "finished")


class Series(NamedTuple):
    """One metric, by rising step. A step that was logged several times has their mean."""

    steps: Array
    values: Array

    def at(self, step: int) -> float | None:
        place = int(np.searchsorted(self.steps, step))
        found = place < len(self.steps) and self.steps[place] == step
        return float(self.values[place]) if found else None


@dataclass(frozen=True, eq=False)
class RunState:
    rank: int = 0
    """The rank that `kept` and `metrics` belong to."""
    ranks: Sequence[int] = ()
    statuses: Mapping[int, RankStatus] = field(default_factory=dict)
    spikes: Sequence[Spike] = ()
    """The spikes of all ranks, in order."""
    kept: Sequence[KeptBatch] = ()
    metrics: Mapping[str, Series] = field(default_factory=dict)
    starts: Mapping[int, int] = field(default_factory=dict)
    """By attempt, the first step that it logged."""
    attempt: int = 1
    has_more: bool = False
    """The metrics still lack some steps before their newest."""
    time: float = 0
    # The rest is for a folder of step logs.
    last_write: float | None = None
    sizes: Mapping[StepId, int] = field(default_factory=dict)
    """The bytes of each step so far."""
    unmeasured: int = 0
    """How many steps have no metrics yet."""

    @cached_property
    def states(self) -> dict[int, JobState]:
        return {rank: status.state_at(self.time) for rank, status in self.statuses.items()}

    @property
    def state(self) -> JobState | None:
        """The worst of the ranks: one dead rank ends the job, though the others may wait for it."""
        return next((state for state in _WORST_FIRST if state in self.states.values()), None)

    def is_replaced(self, step_id: StepId) -> bool:
        """Whether `metrics` has a later attempt's values for its step."""
        return any(n > step_id.attempt and step <= step_id.step for n, step in self.starts.items())

    @cached_property
    def step_ids(self) -> list[StepId]:
        return sorted({kept.step_id for kept in self.kept})

    @cached_property
    def first_spikes(self) -> list[Spike]:
        """The first spike of each series of consecutive steps, on the rank where it was worst."""
        marked = {(*spike.step_id[:2], spike.metric) for spike in self.spikes}
        firsts = (
            spike
            for spike in self.spikes
            if (spike.step_id.attempt, spike.step_id.step - 1, spike.metric) not in marked
        )
        steps = groupby(firsts, lambda spike: spike.step_id[:2])
        return [max(spikes, key=_gravity) for _, spikes in steps]

    def spike_at(self, step_id: StepId) -> Spike | None:
        """The one that says most, if several metrics are marked there."""
        return max((s for s in self.spikes if s.step_id == step_id), key=_gravity, default=None)

    @property
    def main_metric(self) -> str:
        """The loss of RL is near 0 by construction."""
        return REWARD if REWARD in self.metrics else "loss"


def metric_priority(spike: Spike) -> int:
    """A loss goes first: in RL it is marked only if it is not finite."""
    return -["loss", *WATCHED].index(spike.metric)


def _gravity(spike: Spike) -> tuple[int, float]:
    value = -spike.value if spike.metric == REWARD else loss_sort_key(spike.value)
    return metric_priority(spike), value


class _RankMetrics:
    """One rank's metrics. From its first step on, an attempt replaces the earlier attempts.

    A long run takes many reads. Its newest lines are read at once, and the gap before them closes.
    """

    def __init__(self, run: RunFolder, rank: int) -> None:
        self.metrics: dict[str, Series] = {}
        self.starts: dict[int, int] = {}
        self.attempt = 0
        self.has_more = False
        self.newest = MetricLines()
        """The last lines of the last attempt, while `has_more`."""
        self._run, self._rank = run, rank
        self._attempt_read = 0
        self._logged: dict[str, Series] = {}
        self._reader: JournalReader | None = None

    def read_more(self) -> None:
        # Listed before reading: once a later attempt exists, this one gets no more lines.
        later = [n for n in journal.attempts(self._run, self._rank) if n > self._attempt_read]
        before, had_more = self._logged, self.has_more
        while True:
            if self._reader is not None:
                self._add(MetricLines.parse(self._reader.read()))
                self.has_more = self._reader.has_more
            if self.has_more or not later:
                break
            self._attempt_read = later.pop(0)
            self._reader = JournalReader(self._file(self._attempt_read))
        self.attempt, self.newest = max([self._attempt_read, *later]), MetricLines()
        if self.has_more:
            self.newest = MetricLines.of(journal.last_lines(self._file(self.attempt)))
        if self._logged is not before or had_more:
            shown = _joined(_before(self._logged, self.newest.first_step), self.newest.points)
            self.metrics = {name: _step_means(points) for name, points in shown.items()}

    def _file(self, attempt: int) -> Path:
        return journal.metrics_file(self._run, self._rank, attempt)

    def _add(self, lines: MetricLines) -> None:
        if lines.first_step is None:
            return
        if self._attempt_read not in self.starts:
            self.starts = self.starts | {self._attempt_read: lines.first_step}
            self._logged = _before(self._logged, lines.first_step)
        self._logged = _joined(self._logged, lines.points)


def _before(logged: dict[str, Series], step: int | None) -> dict[str, Series]:
    if step is None:
        return logged
    return {name: Series(s[s < step], values[s < step]) for name, (s, values) in logged.items()}


def _joined(logged: dict[str, Series], more: Mapping[str, Points]) -> dict[str, Series]:
    joined = dict(logged)
    for name, points in more.items():
        parts = [logged[name], points] if name in logged else [points]
        joined[name] = Series(*map(np.concatenate, zip(*parts, strict=True)))
    return joined


def _step_means(logged: Series) -> Series:
    if (logged.steps[1:] > logged.steps[:-1]).all():
        return logged
    steps, places, counts = np.unique(logged.steps, return_inverse=True, return_counts=True)
    return Series(steps, np.bincount(places, logged.values) / counts)


class RunReader:
    """One thread at a time may poll it."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._rank_metrics: dict[int, _RankMetrics] = {}
        self._spike_files: dict[int, JournalReader] = {}
        self._spikes: dict[tuple[StepId, str], Spike] = {}

    def poll(self, rank: int | None = None) -> RunState:
        self.run.metadata()  # Raises unless it is a run of a version that we read.
        try:
            return self._poll(rank)
        except OSError as error:
            raise BatchlensError(f"Cannot read {self.run.path}: {reason(error)}.") from error

    def read_all(self, rank: int | None = None) -> RunState:
        while (run_state := self.poll(rank)).has_more:
            pass
        return run_state

    def read_ends(self, rank: int | None = None) -> RunState:
        """Without the middle of a long run's metrics, if its end tells how the loss stands."""
        run_state = self.poll(rank)
        unread = (logged for logged in self._rank_metrics.values() if logged.has_more)
        losses = (logged.newest.points.get("loss") for logged in unread)
        is_enough = all(loss is not None and np.isfinite(loss[1]).any() for loss in losses)
        return run_state if is_enough else self.read_all(rank)

    def _poll(self, rank: int | None) -> RunState:
        if not (ranks := self.run.ranks()):
            return RunState()
        rank = ranks[0] if rank is None else rank
        statuses = {each: s for each in ranks if (s := read_status(self.run, each))}
        for each in ranks:
            self._read_spikes(each)
        logged = self._read_metrics(rank)
        if not logged.metrics and not logged.has_more:  # Many jobs log on their first rank only.
            logged = self._read_metrics(ranks[0])
        return RunState(
            rank=rank,
            ranks=ranks,
            statuses=statuses,
            spikes=sorted(self._spikes.values()),
            kept=self.run.kept(rank),
            metrics=logged.metrics,
            starts=logged.starts,
            attempt=logged.attempt,
            has_more=logged.has_more,
            time=time.time(),
        )

    def _read_spikes(self, rank: int) -> None:
        file = journal.spikes_file(self.run, rank)
        reader = self._spike_files.setdefault(rank, JournalReader(file))
        while (raw := reader.read()) or reader.has_more:
            for line in journal.parse_lines(raw):
                with suppress(KeyError, OverflowError, ValueError):
                    spike = Spike.from_line(line)
                    self._spikes.setdefault((spike.step_id, spike.metric), spike)

    def _read_metrics(self, rank: int) -> _RankMetrics:
        logged = self._rank_metrics.setdefault(rank, _RankMetrics(self.run, rank))
        logged.read_more()
        return logged
