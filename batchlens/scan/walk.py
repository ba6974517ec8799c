"""A split from end to end, in stretches: as it is stored and, with a collator, as it is fed."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from batchlens.core.block import Cut, Stretch, blocks_of
from batchlens.core.conventions.convention import Convention
from batchlens.core.conventions.detect import is_undecided
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.sample import Sample
from batchlens.loaders.dataset import Dataset

_BAR_CELLS = 10
_VOTING_BATCHES = 8
_STEP_SECONDS = 0.2
_STEP_ROWS = 256
_TOLERATED_CRASHES = 10


class Step(NamedTuple):
    stored: Stretch
    collated: Stretch | None = None


class Headway(NamedTuple):
    split: str
    done: int
    total: int | None
    """None while the samples have not all been counted."""

    @classmethod
    def of(cls, dataset: Dataset, done: int, limit: int | None) -> Headway:
        split, most = dataset.split, limit or sys.maxsize
        counted = split.complete or split.known >= most
        return cls(dataset.split_name, done, min(split.known, most) if counted else None)

    @property
    def brief(self) -> str:
        return f"{self.done * 100 // self.total}%" if self.total else f"{self.done:,}"

    def __str__(self) -> str:
        bar = (
            f" {'━' * (_BAR_CELLS * self.done // self.total):─<{_BAR_CELLS}}" if self.total else ""
        )
        return f"{self.split}{bar} {self.brief}"


def collated_convention(dataset: Dataset) -> Convention:
    """That of the first batch that tells."""
    found = []
    for start in range(0, _VOTING_BATCHES * dataset.batch_size, dataset.batch_size):
        if dataset.reads_freely and dataset.split.reaches(start):
            with suppress(BatchlensError):
                rows = dataset.collated_rows(dataset.batch_at(start))
                found += [row.convention for row in rows[:1]]
                if rows and not is_undecided([row.sample for row in rows], found[-1]):
                    break
    return found[-1] if found else Convention()


@dataclass(frozen=True)
class Walk:
    dataset: Dataset
    start: int = 0
    stop: int = sys.maxsize
    rows: int = Cut([]).rows
    """The most that one step takes."""
    collated: Convention | None = None
    """That of the collator's rows, if they are wanted."""

    def __iter__(self) -> Iterator[Step]:
        """It ends early if the user's code keeps crashing, since each crash costs a restart."""
        dataset, start, process = self.dataset, self.start, self.dataset.process
        cut = Cut(set(dataset.convention.roles.values()), self.rows)
        crashes = process.crashes if process else 0
        while start < self.stop and dataset.split.reaches(start):
            if process is not None and process.crashes - crashes > _TOLERATED_CRASHES:
                return
            if self.collated is None:
                step = Step(dataset.split.stretch(start, self.stop, cut))
            else:
                step = _batches(dataset, start, self.stop, cut, self.collated)
            yield step
            start = step.stored.stop


def unreached(dataset: Dataset, reached: int, limit: int | None) -> list[LeftOut]:
    """After a walk that has ended. Of an iterable, only those that are known to exist count."""
    if reached == limit or not dataset.split.reaches(reached):
        return []
    count = min(dataset.split.known, limit or sys.maxsize) - reached
    why = "your code kept crashing, so the scan ended early"
    return [samples_left_out(dataset.split_name, count, why)]


def _batches(dataset: Dataset, start: int, stop: int, cut: Cut, convention: Convention) -> Step:
    stored: list[Sample] = []
    rows: list[Sample] = []
    unread: dict[int, BatchlensError] = {}
    refused: dict[int, BatchlensError] = {}
    index, deadline = start, time.monotonic() + _STEP_SECONDS
    while index == start or (
        index < start + min(cut.rows, _STEP_ROWS) and time.monotonic() < deadline
    ):
        window = range(index, min(index + dataset.batch_size, stop))
        if not (window := window[: sum(map(dataset.split.reaches, window))]):
            break
        samples = []
        dataset.split.expect(index, stop)
        for number in window:
            try:
                samples.append(dataset.split.sample(number))
            except SampleError as error:
                unread[number] = copy(error)
        rows += _collated(dataset, samples, convention, refused)
        stored += samples
        index = window.stop
    return Step(
        Stretch(start, index, blocks_of(stored, cut.paths), unread),
        Stretch(start, index, blocks_of(rows, set(convention.roles.values())), refused),
    )


def _collated(
    dataset: Dataset,
    samples: Sequence[Sample],
    convention: Convention,
    refused: dict[int, BatchlensError],
) -> list[Sample]:
    """If the collator raises, the samples that make it raise by themselves are to blame."""
    if not samples:
        return []
    try:
        return _rows(dataset, samples, convention)
    except BatchlensError as error:
        failure = SampleError.wrapping("Collating its batch failed", error)
    rest = []
    for sample in samples if len(samples) > 1 else ():
        try:
            dataset.collate([sample], convention)
            rest.append(sample)
        except BatchlensError as error:
            refused[sample.index] = SampleError.wrapping("Collating it failed", error)
    if len(samples) == 1 or len(rest) == len(samples):
        refused.update(dict.fromkeys((sample.index for sample in samples), failure))
        return []
    return _collated(dataset, rest, convention, refused)


def _rows(dataset: Dataset, samples: Sequence[Sample], convention: Convention) -> list[Sample]:
    """The rows of their batch, each under the index of the first sample that went into it."""
    batch = dataset.collate(samples, convention).batch
    firsts = {row: sources[0].sample.index for row, sources in batch.sources.items()}
    spare = [sample.index for sample in samples]
    return [batch.row(n, firsts.get(n, spare[n % len(spare)])) for n in range(batch.size)]
