"""The state of a run of step logs. They hold no metrics, so those are computed from their rows."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from batchlens.core.block import BlockSpec
from batchlens.core.conventions.convention import Task
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.raw_text import chat_of, message_text, sequence_fields
from batchlens.core.rollouts.block import Rollouts
from batchlens.core.rollouts.metrics import StepTotals
from batchlens.core.tokenizer import SpecialTokens
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.request import Request
from batchlens.loaders.run.finding import step_logs_of
from batchlens.loaders.run.step_files import StepFile
from batchlens.loaders.run.step_logs import WRITING_SECONDS, StepLogs, kept_steps
from batchlens.runs.format.folder import RunFolder, StepId
from batchlens.runs.format.journal import JobState, Spike
from batchlens.runs.history import RunReader, RunState, Series
from batchlens.runs.shifts import GAP, LENGTH, REWARD, ShiftDetector

CHARACTERS = "characters"
"""The mean length of the completions in a log of text, which would be slow to tokenize."""
_BLOCK_ROWS = 64
_LISTING_SECONDS = 0.5

_Files = tuple[StepFile, ...]
"""Those of one step. With their sizes and times, they differ once the job has written more."""


@dataclass(frozen=True, eq=False)
class _LogsState(RunState):
    @property
    def state(self) -> JobState | None:
        """Logs do not say whether their job has ended."""
        is_recent = self.last_write is not None and self.time - self.last_write < WRITING_SECONDS
        return "running" if is_recent else None

    @property
    def main_metric(self) -> str:
        """Not every trainer logs rewards."""
        return next((name for name in (REWARD, GAP, LENGTH) if name in self.metrics), REWARD)


class _Measured(NamedTuple):
    step: int
    metrics: dict[str, float]
    groups: int


def run_reader(request: Request) -> RunReader | StepLogReader:
    assert request.path is not None
    logs = step_logs_of(request)
    return RunReader(RunFolder(request.path)) if logs is None else StepLogReader(logs)


class StepLogReader:
    """In place of a `RunReader`. `poll` is quick, and has the steps that `measure` has reached."""

    def __init__(self, logs: StepLogs) -> None:
        self.run = RunFolder(logs.path)
        self._logs = logs
        self._steps: list[_Files] = []
        self._listed = -math.inf
        self._measured: dict[_Files, _Measured] = {}
        self._measuring: tuple[_Files, Iterator[None]] | None = None
        self._reading: object = None
        self._marks = _Marks()

    def poll(self, rank: int | None = None) -> RunState:
        if not self._unmeasured() or time.monotonic() - self._listed > _LISTING_SECONDS:
            self._list()
        return self._state()

    def _state(self) -> RunState:
        steps, measured = self._steps, self._measured
        kept = kept_steps(files[0] for files in steps)
        sizes = (sum(file.size for file in files) for files in steps)
        done = judged = [measured[files] for files in steps if files in measured]
        if done and steps[0] not in measured:
            # An earlier step starts the judging over, so wait until their number has doubled.
            judged = done[-(1 << (len(done).bit_length() - 1)) :]
        return _LogsState(
            ranks=[0],
            spikes=self._marks.of(judged),
            kept=kept,
            metrics=_series(done),
            time=time.time(),
            last_write=max((file.modified for files in steps for file in files), default=None),
            sizes={each.step_id: size for each, size in zip(kept, sizes, strict=True)},
            unmeasured=len(self._unmeasured()),
        )

    def read_all(self, template: Dataset | None) -> RunState:
        self._list()
        if template is not None:
            self.measure(template)
        return self._state()

    def _list(self) -> None:
        """A newest step is left out until it has a row."""
        files, known = self._logs.files(), set(self._steps)
        self._steps = [tuple(group) for _, group in groupby(files, lambda file: file.step)]
        is_new = self._steps and self._steps[-1] not in known
        if is_new and not self._logs.step(files[-1].step, files).reaches(0):
            self._steps.pop()
        unchanged = self._measured.keys() & self._steps
        self._measured = {files: self._measured[files] for files in unchanged}
        self._listed = time.monotonic()

    def _unmeasured(self) -> list[_Files]:
        return [files for files in self._steps if files not in self._measured]

    def measure(self, template: Dataset, seconds: float = math.inf) -> bool:
        """From the newest step back. False if none was left to measure."""
        if self._reading != (reading := (template.tokenizer, template.convention.roles)):
            self._reading, self._measured, self._measuring = reading, {}, None
        deadline, waiting = time.monotonic() + seconds, self._unmeasured()
        for files in reversed(waiting):
            if self._measuring is None or self._measuring[0] != files:
                self._measuring = files, self._measure_step(files, template)
            for _ in self._measuring[1]:
                if time.monotonic() > deadline:
                    return True
            self._measuring = None
        return bool(waiting)

    def _measure_step(self, files: _Files, template: Dataset) -> Iterator[None]:
        """It yields after each block, since a step may have thousands of long rollouts."""
        convention, step, start = template.convention, files[0].step, 0
        specials = template.tokenizer.specials if template.tokenizer else SpecialTokens()
        split = self._logs.step(step, [file for each in self._steps for file in each])
        spec = BlockSpec(set(convention.roles.values()), _BLOCK_ROWS)
        totals, characters, groups = StepTotals(), [], set()
        try:
            while split.reaches(start):
                read = split.read_range(start, start + _BLOCK_ROWS, spec)
                for block in read.blocks:
                    rollouts = Rollouts(
                        BlockReading(block, convention, specials), template.tokenizer
                    )
                    groups |= set(rollouts.group_keys.tolist())
                    characters += _characters(rollouts)
                    totals.add(rollouts)
                start = read.stop
                yield
            metrics = totals.metrics()
        except BatchlensError:  # Opening the step says what is wrong with it.
            metrics = {}
        metrics |= {CHARACTERS: float(np.mean(characters))} if characters else {}
        self._measured[files] = _Measured(step, metrics, len(groups))


def _characters(rollouts: Rollouts) -> list[int]:
    if rollouts.convention.task is not Task.UNKNOWN or not len(rollouts):
        return []
    names = sequence_fields(rollouts.block.sample(0))
    cells = rollouts.block.cells(names[-1]) if names[1:] else ()
    texts = ([c] if isinstance(c, str) else map(message_text, chat_of(c) or ()) for c in cells)
    return [sum(map(len, each)) for each in texts]


def _series(steps: Sequence[_Measured]) -> dict[str, Series]:
    points: dict[str, dict[int, float]] = {}
    for step, metrics, _ in steps:
        for name, value in metrics.items():
            points.setdefault(name, {})[step] = value
    return {name: Series(np.array([*p]), np.array([*p.values()])) for name, p in points.items()}


class _Marks:
    """The shifts in a series of steps. The last step may grow, so it is judged again and again."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._detector = ShiftDetector()
        self._judged: list[_Measured] = []
        self._spikes: list[Spike] = []

    def of(self, steps: list[_Measured]) -> list[Spike]:
        if steps[:-1][: len(self._judged)] != self._judged:  # A resumed job writes steps again.
            self._start()
        for step in steps[len(self._judged) : -1]:
            self._spikes += _spikes(self._detector, step)
            self._judged.append(step)
        latest = _spikes(deepcopy(self._detector), steps[-1]) if steps else []
        return sorted(self._spikes + latest)


def _spikes(detector: ShiftDetector, step: _Measured) -> list[Spike]:
    shifts = detector.add(*step)
    return [Spike(StepId(1, s.step, 0), s.value, s.baseline, s.metric) for s in shifts]
