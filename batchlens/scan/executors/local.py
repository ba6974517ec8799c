"""The engine `local`: this process, and for large files a few forked workers of low priority.

Threads would gain nothing: a block takes hundreds of short NumPy calls, which hold the GIL.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from batchlens.core.errors import BatchlensError
from batchlens.scan.block_scan import StageTallies, merge_stage_tallies
from batchlens.scan.executors.base import Executor
from batchlens.scan.walk import R, Results, Walk, WalkStep

_MAX_DEFAULT_WORKERS = 4  # The other cores are left to the training job.
_ROW_BYTES_OF_ALL_WORKERS = 32 << 20
NICENESS = 10
_MIN_STEPS_TO_FORK = 4
_COUNTING_SECONDS = 0.2
_Gather: TypeAlias = Callable[[Results[R]], list[tuple[int, R]]]
"""What a worker does with the results of a task, before it sends them."""
_worker_job: tuple[Walk, Callable[[WalkStep], Any], _Gather[Any]]


def default_workers() -> int:
    return min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_WORKERS) if sys.platform == "linux" else 1


@dataclass(frozen=True, eq=False, repr=False)
class LocalExecutor(Executor):
    workers: int

    def map(self, function: Callable[[WalkStep], R], walk: Walk) -> Results[R]:
        return self._map(function, walk, list)

    def tally(
        self, function: Callable[[WalkStep], StageTallies], walk: Walk
    ) -> Results[StageTallies]:
        return self._map(function, walk, _merged)

    def _map(self, function: Callable[[WalkStep], R], walk: Walk, gather: _Gather[R]) -> Results[R]:
        """It starts on the caller's thread, and stays there for small data and the user's code."""
        dataset, start = walk.dataset, walk.start
        can_fork = self.workers > 1 and walk.collated is None and dataset.request.path is not None
        for stop, (result, row_bytes) in walk.map(lambda step: (function(step), _row_bytes(step))):
            yield stop, result
            # Workers divide a range between them, so its end must be known before they start.
            if can_fork and walk.count(stop, time.monotonic() + _COUNTING_SECONDS):
                rest = replace(walk, start=stop, stop=min(walk.stop, dataset.split.known))
                task_rows = stop - start  # With short tasks, the workers finish together.
                if rest.stop - rest.start > _MIN_STEPS_TO_FORK * task_rows:
                    workers = _affordable(self.workers, row_bytes)
                    yield from _forked(function, gather, rest, task_rows, workers)
                    return
            start = stop


def _row_bytes(step: WalkStep) -> int:
    columns = (column for block in step.stored.blocks for column in block.columns.values())
    size = sum(int(column.layout.total) * column.dtype.itemsize for column in columns)
    return size // max(step.stored.stop - step.stored.start, 1)


def _affordable(workers: int, row_bytes: int) -> int:
    """A worker holds several times a row, however long. More than the default were asked for."""
    if workers > _MAX_DEFAULT_WORKERS:
        return workers
    return min(workers, max(_ROW_BYTES_OF_ALL_WORKERS // (row_bytes + 1), 2))


def _merged(results: Results[StageTallies]) -> list[tuple[int, StageTallies]]:
    """One tally for a whole task is quicker to send than one for each of its steps."""
    total: StageTallies = {}
    reached = 0
    for stop, tallies in results:
        merge_stage_tallies(total, tallies)
        reached = stop
    return [(reached, total)]


def _forked(
    function: Callable[[WalkStep], R], gather: _Gather[R], walk: Walk, task_rows: int, workers: int
) -> Results[R]:
    from concurrent.futures import Future
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(
        workers, get_context("fork"), _start_worker, (walk, function, gather)
    )
    pending: deque[Future[list[tuple[int, R]]]] = deque()
    try:
        for start, stop in walk.ranges(task_rows, slack=16):
            with warnings.catch_warnings():  # Forking is safe: other threads only draw progress.
                warnings.simplefilter("ignore", DeprecationWarning)
                pending.append(pool.submit(_task, start, stop))
            while len(pending) >= 2 * workers or (pending and stop == walk.stop):
                results = pending[0].result()
                pending.popleft()
                yield from results
                walk.dataset.split.release(results[-1][0])
    except BrokenProcessPool:
        raise BatchlensError(
            "A worker of the scan was killed.", "It may have run out of memory: try --workers 1."
        ) from None
    finally:
        if pending:  # `shutdown` waits for running tasks, and `kill_workers` needs Python 3.14.
            for process in pool._processes.values():
                process.kill()
        pool.shutdown(wait=bool(pending), cancel_futures=True)  # Idle workers end by themselves.


def _start_worker(walk: Walk, function: Callable[[WalkStep], Any], gather: _Gather[Any]) -> None:
    global _worker_job
    _worker_job = walk, function, gather
    os.nice(NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _task(start: int, stop: int) -> list[tuple[int, Any]]:
    walk, function, gather = _worker_job
    return gather(replace(walk, start=start, stop=stop).map(function))
