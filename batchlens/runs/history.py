"""A run as it stands, from polling its folder. Each poll reads only what is new."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import Array
from batchlens.runs.format import journal as journal
from batchlens.runs.format.folder import Kept, Moment, RunFolder
from batchlens.runs.format.journal import Follower, Spike
from batchlens.runs.format.status import State, Status, read_status
from batchlens.runs.suspects import badness

_WORST_FIRST: tuple[State, ...] = ("failed", "dead", "running", "finished")


class Series(NamedTuple):
    """One metric, by rising step. A step that was logged several times has their mean."""

    steps: Array
    values: Array

    def at(self, step: int) -> float | None:
        place = int(np.searchsorted(self.steps, step))
        found = place < len(self.steps) and self.steps[place] == step
        return float(self.values[place]) if found else None


@dataclass(frozen=True, eq=False)
class Standing:
    rank: int = 0
    """Whose `kept` and `metrics` these are."""
    ranks: Sequence[int] = ()
    statuses: Mapping[int, Status] = field(default_factory=dict)
    spikes: Sequence[Spike] = ()
    """Of every rank, in order."""
    kept: Sequence[Kept] = ()
    metrics: Mapping[str, Series] = field(default_factory=dict)
    starts: Mapping[int, int] = field(default_factory=dict)
    """By attempt, the first step that it logged."""
    attempt: int = 1
    behind: bool = False
    """There is more to read."""
    time: float = 0

    @cached_property
    def states(self) -> dict[int, State]:
        return {rank: status.judged(self.time) for rank, status in self.statuses.items()}

    @property
    def state(self) -> State | None:
        """One rank that has died is the end of the job, although the others may wait for it."""
        return next((state for state in _WORST_FIRST if state in self.states.values()), None)

    def is_replaced(self, moment: Moment) -> bool:
        """Whether `metrics` has a later attempt's values for its step."""
        return any(n > moment.attempt and step <= moment.step for n, step in self.starts.items())

    @cached_property
    def moments(self) -> list[Moment]:
        return sorted({kept.moment for kept in self.kept})

    @cached_property
    def outbreaks(self) -> list[Spike]:
        """Of spikes in a row the first, on the rank where it was worst. The rest is its wake."""
        steps = groupby(self.spikes, lambda spike: (spike.moment.attempt, spike.moment.step))
        worst = {at: max(group, key=lambda spike: badness(spike.loss)) for at, group in steps}
        return [
            spike for (attempt, step), spike in worst.items() if (attempt, step - 1) not in worst
        ]


class _Curves:
    """One rank's metrics. From the step where it begins, an attempt replaces those before it."""

    def __init__(self, run: RunFolder, rank: int) -> None:
        self.metrics: dict[str, Series] = {}
        self.starts: dict[int, int] = {}
        self.attempt = 0
        self.behind = False
        self._run, self._rank = run, rank
        self._logged: dict[str, Array] = {}
        self._follower: Follower | None = None

    def read_on(self) -> None:
        # Listed first: an attempt that has a successor gets no more lines after this reading.
        later = [n for n in journal.attempts(self._run, self._rank) if n > self.attempt]
        self.behind = False
        if self._follower is not None:
            self._add(self._follower.more())
            self.behind = self._follower.behind
        if later and not self.behind:
            self.attempt = later[0]
            self._follower = Follower(journal.metrics_file(self._run, self._rank, later[0]))
            self.read_on()

    def _add(self, lines: Sequence[Mapping[str, Any]]) -> None:
        if not lines:
            return
        changed = {
            name: None for line in lines for name in line if name not in ("step", journal.TIME)
        }
        if self.attempt not in self.starts:
            self.starts = self.starts | {self.attempt: lines[0]["step"]}
            self._logged = {n: p[p[:, 0] < lines[0]["step"]] for n, p in self._logged.items()}
            changed = dict.fromkeys(self._logged) | changed
        self.metrics = dict(self.metrics)
        for name in changed:
            new = np.reshape(
                [(line["step"], line[name]) for line in lines if name in line], (-1, 2)
            )
            self._logged[name] = pairs = np.vstack([self._logged.get(name, new[:0]), new])
            steps, values = pairs[:, 0].astype(np.int64), pairs[:, 1]
            if (np.diff(steps) <= 0).any():
                steps, places, counts = np.unique(steps, return_inverse=True, return_counts=True)
                values = np.bincount(places, values) / counts
            self.metrics[name] = Series(steps, values)


class History:
    """One thread at a time may poll it."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._curves: dict[int, _Curves] = {}
        self._spike_files: dict[int, Follower] = {}
        self._spikes: dict[Moment, Spike] = {}

    def poll(self, rank: int | None = None) -> Standing:
        self.run.about()
        try:
            return self._poll(rank)
        except OSError as error:
            raise BatchlensError(f"Cannot read {self.run.path}: {reason(error)}.") from error

    def whole(self, rank: int | None = None) -> Standing:
        while (standing := self.poll(rank)).behind:
            pass
        return standing

    def _poll(self, rank: int | None) -> Standing:
        if not (ranks := self.run.ranks()):
            return Standing()
        rank = ranks[0] if rank is None else rank
        statuses = {each: s for each in ranks if (s := read_status(self.run, each))}
        for each in ranks:
            file = journal.spikes_file(self.run, each)
            for line in self._spike_files.setdefault(each, Follower(file)).more():
                with suppress(KeyError, OverflowError, ValueError):
                    spike = Spike.from_line(line)
                    self._spikes.setdefault(spike.moment, spike)
        curves = self._read_on(rank)
        if not curves.metrics and not curves.behind:  # Many jobs log on their first rank only.
            curves = self._read_on(ranks[0])
        spikes = [self._spikes[moment] for moment in sorted(self._spikes)]
        found = statuses, spikes, self.run.kept(rank), curves.metrics, curves.starts
        return Standing(rank, ranks, *found, curves.attempt, curves.behind, time.time())

    def _read_on(self, rank: int) -> _Curves:
        curves = self._curves.setdefault(rank, _Curves(self.run, rank))
        curves.read_on()
        return curves
