"""One background thread that does all the reading, so that the screen never waits for a disk."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from enum import IntEnum, auto
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from batchlens.core.errors import BatchlensError, explained

T = TypeVar("T")
Failed = Callable[[BatchlensError], None]

_FRAME_SECONDS = 0.05


class Slot(IntEnum):
    """In order of urgency. A new job takes the place of one that is waiting in its slot."""

    EXPORT = auto()  # The exception: exports queue up, and none is dropped.
    OPEN = auto()
    TOKENIZER = auto()
    SAMPLE = auto()
    ROWS = auto()
    CHECK = auto()  # From here on, no frame waits for the answer.
    LEAK = auto()
    POLL = auto()
    BATCH = auto()
    AHEAD = auto()
    ROWS_AHEAD = auto()
    MARKS = auto()
    FIND = auto()
    SMALL_SCAN = auto()
    COUNT = auto()
    SCAN = auto()
    SURVEY = auto()


class _Job(NamedTuple):
    work: Callable[[], Any]
    done: Callable[[Any], None]
    failed: Failed


class Worker:
    """`done` and `failed` run on the thread that calls `deliver`, which `wake` is to prompt."""

    def __init__(self) -> None:
        self.wake: Callable[[], object] = lambda: None
        self._waiting: dict[Slot, deque[_Job]] = {slot: deque() for slot in Slot}
        self._answers: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._change = threading.Condition()
        self._running: Slot | None = None
        self._unanswered = 0
        self._closed = False
        self._held_until = 0.0
        threading.Thread(target=self._serve, name="batchlens reader", daemon=True).start()

    @property
    def idle(self) -> bool:
        return not self._unanswered

    def submit(
        self, slot: Slot, work: Callable[[], T], done: Callable[[T], None], failed: Failed
    ) -> None:
        with self._change:
            if slot is not Slot.EXPORT:
                self._unanswered -= len(self._waiting[slot])
                self._waiting[slot].clear()
            self._waiting[slot].append(_Job(work, done, failed))
            self._unanswered += 1
            self._change.notify_all()

    def hold(self) -> None:
        """A frame is being made. What it does not need would take the GIL from it, and waits."""
        self._held_until = time.monotonic() + _FRAME_SECONDS

    def release(self) -> None:
        with self._change:
            self._held_until = 0
            self._change.notify_all()

    def aside(self, work: Callable[[], T], done: Callable[[T], None], failed: Failed) -> None:
        """On a thread of its own: for work that may wait on a network, and reads no sample."""
        self._unanswered += 1
        threading.Thread(target=self._run, args=[_Job(work, done, failed)], daemon=True).start()

    def deliver(self, timeout: float = 0) -> None:
        """Run the answers that are ready, waiting up to `timeout` for one if there is none."""
        # Only those that are here now: a job that asks for another must not starve the screen.
        for _ in range(max(self._answers.qsize(), 1)):
            try:
                answer = self._answers.get(timeout > 0, timeout)
            except Empty:
                return
            self._unanswered -= 1
            answer()

    @property
    def exporting(self) -> bool:
        return bool(self._waiting[Slot.EXPORT]) or self._running is Slot.EXPORT

    def wait_for_exports(self, timeout: float | None = None) -> None:
        with self._change:
            self._change.wait_for(lambda: not self.exporting, timeout)

    def close(self) -> None:
        """Finish the exports, and drop everything else."""
        self.wake = lambda: None
        with self._change:
            self._closed = True
            self._change.notify_all()
            self.wait_for_exports()
            # A thread that is inside a C library as Python shuts down can abort the process.
            self._change.wait_for(lambda: self._running is None, timeout=0.2)
        self.deliver()

    def _serve(self) -> None:
        while job := self._next():
            self._run(job)

    def _next(self) -> _Job | None:
        with self._change:
            self._running = None
            self._change.notify_all()
            while True:
                slots = [Slot.EXPORT] if self._closed else Slot
                slot = next((slot for slot in slots if self._waiting[slot]), None)
                held = self._held_until - time.monotonic()
                if self._closed or (slot is not None and (slot <= Slot.ROWS or held <= 0)):
                    break
                self._change.wait(None if slot is None else held)
            self._running = slot
            return None if self._running is None else self._waiting[self._running].popleft()

    def _run(self, job: _Job) -> None:
        try:
            self._answers.put(partial(job.done, job.work()))
        except Exception as error:
            self._answers.put(partial(job.failed, explained(error)))
        self.wake()
