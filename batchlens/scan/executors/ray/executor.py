"""The driver's side: it cuts a split into tasks, and has the cluster merge their results."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from batchlens.checks.tally import Tally
from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.splits import Shards
from batchlens.scan.block_scan import STORED, StageTallies
from batchlens.scan.executors.base import Executor
from batchlens.scan.executors.ray import worker
from batchlens.scan.executors.ray.cluster import Cluster, Ref, connected
from batchlens.scan.executors.ray.duplicates import find_duplicates
from batchlens.scan.options import Options
from batchlens.scan.walk import R, Results, Walk, WalkStep

_STEPS_PER_TASK = 64
_MAX_TASKS = 4096  # The driver keeps a record of each, to run it again if its result is lost.
_TALLIES_PER_MERGE = 8


def require_supported(dataset: Dataset, uses_databases: bool) -> None:
    request = dataset.request
    unsupported = {
        "a source that is your own code": request.is_code,
        "a database table": request.is_table,
        "an object in this process": not isinstance(request.source, str | os.PathLike),
        "a collator": request.code.collate,
        "a recorded run, which may change": dataset.source.changing,
    }
    if what := next((name for name, applies in unsupported.items() if applies), None):
        raise BatchlensError(
            f"--engine ray cannot scan with {what}.",
            "Its workers open stored data by themselves. Name the files, or use --engine local.",
        )
    if uses_databases:
        raise BatchlensError(
            "--engine ray cannot query the databases.", "Use --no-context, or --engine local."
        )


class RayExecutor(Executor):
    resumable = False  # A split's tally reaches the driver only at its end, and its hashes never.

    def __init__(self, options: Options) -> None:
        self._options = options
        self._hashes: dict[str, list[Ref]] = {}
        self._rows: dict[str, int] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        with connected() as self._cluster:
            yield

    def map(self, function: Callable[[WalkStep], R], walk: Walk) -> Results[R]:
        for (results,) in self._cluster.map(
            worker.map_range, _tasks(self._cluster, function, walk)
        ):
            yield from results

    def tally(
        self, function: Callable[[WalkStep], StageTallies], walk: Walk
    ) -> Results[StageTallies]:
        cluster, name = self._cluster, walk.dataset.split_name
        tree, tasks = _MergeTree(cluster), _tasks(cluster, function, walk)
        for stop, tally, hashes in cluster.map(worker.tally_range, tasks, returns=3):
            tree.add(tally)
            self._rows[name] = stop
            if self._options.finds_duplicates:
                self._hashes.setdefault(name, []).append(hashes)
            yield stop, {}
        yield self._rows.get(name, 0), {STORED: tree.root()}

    def duplicates(self) -> dict[str, Tally]:
        return find_duplicates(self._cluster, self._hashes, self._rows, self._options.max_listed)


def _tasks(
    cluster: Cluster, function: Callable[[WalkStep], Any], walk: Walk
) -> Iterator[tuple[Ref, int, int]]:
    """The arguments of each task, in index order: the job, a start and a stop."""
    split = walk.dataset.split
    if not split.reaches(0):
        return
    job = worker.SplitJob.of(walk, function)
    if walk.stop == sys.maxsize:  # With --limit, the later shards need not be counted.
        job = replace(job, shard_rows=_count_shards(cluster, job, Shards(split)))
    sent, step_rows = cluster.put(job), next(iter(walk)).stored.stop
    walk.count(0)
    total = min(split.known, walk.stop)
    task_rows = min(total // cluster.capacity, _STEPS_PER_TASK * step_rows)
    task_rows = max(task_rows, step_rows, -(-total // _MAX_TASKS))
    for start, stop in replace(walk, stop=total).ranges(task_rows):
        yield sent, start, stop


def _count_shards(cluster: Cluster, job: worker.SplitJob, shards: Shards) -> list[int] | None:
    """Counting a shard may mean reading it, so the workers do that too."""
    if len(shards) < 2:
        return None
    sent, size = cluster.put(job), -(-len(shards) // cluster.capacity)
    numbers = range(len(shards))
    calls = ((sent, numbers[first : first + size]) for first in numbers[::size])
    rows = [count for (counts,) in cluster.map(worker.count_rows, calls) for count in counts]
    shards.assume(rows)
    return rows


class _MergeTree:
    """Merges tallies by a tree of tasks, so that the driver receives only the root."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._levels: list[list[Ref]] = []
        """The tallies that wait to be merged, from the leaves up."""

    def add(self, tally: Ref, level: int = 0) -> None:
        if level == len(self._levels):
            self._levels.append([])
        self._levels[level].append(tally)
        if len(siblings := self._levels[level]) == _TALLIES_PER_MERGE:
            self._levels[level] = []
            self.add(self._cluster.submit(worker.merge, *siblings)[0], level + 1)

    def root(self) -> Tally:
        waiting = [tally for level in reversed(self._levels) for tally in level]
        root: Tally = self._cluster.get(self._cluster.submit(worker.merge, *waiting)[0])
        return root
