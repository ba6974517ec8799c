"""A map over the stretches of a split, on a few processes of low priority, in index order.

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
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.scan.walk import Step, Walk

R = TypeVar("R")

_MOST_WORKERS = 4  # The cores belong to the training job.
_NICENESS = 10
_STRETCHES_A_TASK = 4
_COUNTING_SECONDS = 0.2
_inherited: tuple[Walk, Callable[[Step], Any]]


def default_workers() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS) if sys.platform == "linux" else 1


def mapped(look: Callable[[Step], R], walk: Walk, workers: int) -> Generator[R, None, None]:
    """It starts on the caller's thread, and stays there for small data and the user's code."""
    split, request = walk.dataset.split, walk.dataset.request
    can_fork = workers > 1 and walk.collated is None and request.path is not None
    # Once glibc has freed this much, it keeps a block's arrays for the next and faults in no more.
    np.empty(30 << 20, np.uint8)
    for step in walk:
        yield look(step)
        rest, size = replace(walk, start=step.stored.stop), step.stored.stop - step.stored.start
        deadline = time.monotonic() + _COUNTING_SECONDS
        while can_fork and not split.complete and split.known < walk.stop:
            split.advance()  # Workers share out a range, so it must be known before they start.
            split.release(rest.start)
            if time.monotonic() > deadline:
                break
        rest = replace(rest, stop=min(walk.stop, split.known))
        is_counted = split.complete or split.known >= walk.stop
        if can_fork and is_counted and rest.stop - rest.start > 2 * _STRETCHES_A_TASK * size:
            yield from _forked(look, rest, _STRETCHES_A_TASK * size, workers)
            return


def _forked(look: Callable[[Step], R], walk: Walk, size: int, workers: int) -> Iterator[R]:
    from concurrent.futures import Future
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(workers, get_context("fork"), _start_worker, (walk, look))
    pending: deque[Future[list[R]]] = deque()
    start = walk.start
    try:
        while pending or start < walk.stop:
            while start < walk.stop and len(pending) < 2 * workers:
                stop = min(walk.dataset.split.seam(start + size, 8 * size), walk.stop)
                with warnings.catch_warnings():  # Our other threads only draw progress.
                    warnings.simplefilter("ignore", DeprecationWarning)
                    pending.append(pool.submit(_task, start, stop))
                start = stop
            yield from pending.popleft().result()
    except BrokenProcessPool:
        raise BatchlensError(
            "A worker of the scan was killed.", "It may have run out of memory: try --workers 1."
        ) from None
    finally:
        for process in pool._processes.values() if pending else ():
            process.kill()  # Or cancelling would wait for their tasks.
        pool.shutdown(cancel_futures=True)


def _start_worker(walk: Walk, look: Callable[[Step], Any]) -> None:
    global _inherited
    _inherited = walk, look
    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _task(start: int, stop: int) -> list[Any]:
    walk, look = _inherited
    results = list(map(look, replace(walk, start=start, stop=stop)))
    walk.dataset.split.release(stop)
    return results
