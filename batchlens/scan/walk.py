"""Reading a whole split in steps: the stored samples and, if wanted, the collated rows."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from batchlens.core.block import BlockRange, BlockSpec, blocks_of
from batchlens.core.conventions.convention import Convention
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.sample import Sample
from batchlens.loaders.dataset import Dataset

R = TypeVar("R")
Results: TypeAlias = Generator[tuple[int, R], None, None]
"""Each result comes with the index that has been reached."""

_BAR_CELLS = 10
_STEP_SECONDS = 0.2
_STEP_ROWS = 256
_TOLERATED_CRASHES = 10


class WalkStep(NamedTuple):
    stored: BlockRange
    collated: BlockRange | None = None


class ScanProgress(NamedTuple):
    split: str
    done: int
    total: int | None
    """None while the samples have not all been counted."""

    @classmethod
    def of(cls, dataset: Dataset, done: int, limit: int | None) -> ScanProgress:
        split, stop = dataset.split, limit or sys.maxsize
        is_counted = split.complete or split.known >= stop
        return cls(dataset.split_name, done, min(split.known, stop) if is_counted else None)

    @property
    def brief(self) -> str:
        return f"{self.done * 100 // self.total}%" if self.total else f"{self.done:,}"

    def __str__(self) -> str:
        if not self.total:
            return f"{self.split} {self.brief}"
        bar = "━" * (_BAR_CELLS * self.done // self.total)
        return f"{self.split} {bar:─<{_BAR_CELLS}} {self.brief}"


@dataclass(frozen=True, eq=False, repr=False)
class Walk:
    dataset: Dataset
    start: int = 0
    stop: int = sys.maxsize
    rows: int = BlockSpec([]).rows
    """The most samples in one step."""
    collated: Convention | None = None
    """The convention of the collator's rows, or None if the samples are not to be collated."""

    def __iter__(self) -> Iterator[WalkStep]:
        """It ends early if the user's code keeps crashing, since each crash costs a restart."""
        dataset, start, process = self.dataset, self.start, self.dataset.process
        spec = BlockSpec(set(dataset.convention.roles.values()), self.rows)
        crashes = process.crashes if process else 0
        while start < self.stop and dataset.split.reaches(start):
            if process is not None and process.crashes - crashes > _TOLERATED_CRASHES:
                return
            if self.collated is None:
                step = WalkStep(dataset.split.read_range(start, self.stop, spec))
            else:
                step = _collated_step(dataset, start, self.stop, spec, self.collated)
            yield step
            start = step.stored.stop

    def map(self, function: Callable[[WalkStep], R]) -> Results[R]:
        """A step's samples are released once the caller asks for the next result."""
        for step in self:
            yield step.stored.stop, function(step)
            self.dataset.split.release(step.stored.stop)

    def count(self, reached: int, deadline: float = math.inf) -> bool:
        """Count the samples up to `stop`. False if the deadline came first."""
        split = self.dataset.split
        while not split.complete and split.known < self.stop:
            if time.monotonic() > deadline:
                return False
            split.advance()
            split.release(reached)
        return True

    def ranges(self, rows: int, slack: int = 8) -> Iterator[tuple[int, int]]:
        """Cut a counted walk into ranges of about so many rows, where the format cuts cheaply.

        For that, a range may be longer by `slack` times its rows.
        """
        start = self.start
        while start < self.stop:
            stop = start + rows
            if stop < self.stop:
                stop = self.dataset.split.boundary_near(stop, slack * rows)
            yield start, min(stop, self.stop)
            start = stop


def unreached(dataset: Dataset, reached: int, limit: int | None) -> list[LeftOut]:
    """The samples that a finished walk never got to. Of an iterable, only those known to exist."""
    if reached == limit or not dataset.split.reaches(reached):
        return []
    count = min(dataset.split.known, limit or sys.maxsize) - reached
    why = "your code kept crashing, so the scan ended early"
    return [samples_left_out(dataset.split_name, count, why)]


def _collated_step(
    dataset: Dataset, start: int, stop: int, spec: BlockSpec, convention: Convention
) -> WalkStep:
    stored: list[Sample] = []
    rows: list[Sample] = []
    read_errors: dict[int, BatchlensError] = {}
    collate_errors: dict[int, BatchlensError] = {}
    index, deadline = start, time.monotonic() + _STEP_SECONDS
    while index < start + min(spec.rows, _STEP_ROWS):
        window = range(index, min(index + dataset.batch_size, stop))
        if not (window := window[: sum(map(dataset.split.reaches, window))]):
            break
        samples = []
        dataset.split.prefetch(index, stop)
        for number in window:
            try:
                samples.append(dataset.split.sample(number))
            except SampleError as error:
                read_errors[number] = copy(error)
        rows += _collate(dataset, samples, convention, collate_errors)
        stored += samples
        index = window.stop
        if time.monotonic() > deadline:
            break
    return WalkStep(
        BlockRange(start, index, blocks_of(stored, spec.paths), read_errors),
        BlockRange(start, index, blocks_of(rows, set(convention.roles.values())), collate_errors),
    )


def _collate(
    dataset: Dataset,
    samples: Sequence[Sample],
    convention: Convention,
    errors: dict[int, BatchlensError],
) -> list[Sample]:
    """If the collator raises, `errors` gets the samples that make it raise alone, or else all."""
    if not samples:
        return []
    try:
        return _batch_rows(dataset, samples, convention)
    except BatchlensError as error:
        batch_error = SampleError.wrapping("Collating its batch failed", error)
    good = []
    for sample in samples if len(samples) > 1 else ():
        try:
            dataset.collate([sample], convention)
            good.append(sample)
        except BatchlensError as error:
            errors[sample.index] = SampleError.wrapping("Collating it failed", error)
    if len(samples) in (1, len(good)):
        errors.update({sample.index: batch_error for sample in samples})
        return []
    return _collate(dataset, good, convention, errors)


def _batch_rows(
    dataset: Dataset, samples: Sequence[Sample], convention: Convention
) -> list[Sample]:
    """The rows of their batch, each under the index of the first sample that went into it."""
    batch = dataset.collate(samples, convention).batch
    firsts = {row: sources[0].sample.index for row, sources in batch.sources.items()}
    return [batch.row(n, firsts.get(n, samples[n % len(samples)].index)) for n in range(batch.size)]
