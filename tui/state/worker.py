"""One background thread that does all the reading, so that the screen never waits for a disk."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from enum import IntEnum, auto
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

from batchlens.core.errors import BatchlensError, as_batchlens_error

T = TypeVar("T")
OnError = Callable[[BatchlensError], None]

_Task = Callable[[], None]

_FRAME_SECONDS = 0.05


class Slot(IntEnum):
    """Kinds of work, the most urgent first. New work replaces what is waiting in its slot."""

    EXPORT = auto()  # The exception: exports queue up, and none is dropped.
    OPEN = auto()
    TOKENIZER = auto()
    SAMPLE = auto()
    SCORES = auto()
    COMPARE = auto()
    ROWS = auto()
    CHECK_SAMPLE = auto()  # From here on, no frame waits for the result.
    RECORD_LEAK = auto()
    POLL_RUN = auto()
    BATCH_STATS = auto()
    PREFETCH_SAMPLE = auto()
    PREFETCH_ROWS = auto()
    CHECK_ROWS = auto()
    FIND = auto()
    SORT = auto()
    GROUP = auto()
    MEASURE_STEPS = auto()
    QUICK_SCAN = auto()
    COUNT = auto()
    FULL_SCAN = auto()
    CHECK_STEP = auto()


class Worker:
    """`work` runs in the background. `done` and `failed` run on the thread that calls `deliver`."""

    def __init__(self) -> None:
        self.on_wake: Callable[[], object] = lambda: None
        self._waiting: dict[Slot, deque[_Task]] = {slot: deque() for slot in Slot}
        self._callbacks: SimpleQueue[_Task] = SimpleQueue()
        self._change = threading.Condition()
        self._running: Slot | None = None
        self._undelivered = 0
        self._closed = False
        self._paused_until = 0.0
        threading.Thread(target=self._serve, name="batchlens reader", daemon=True).start()

    @property
    def idle(self) -> bool:
        return not self._undelivered

    @property
    def exporting(self) -> bool:
        return bool(self._waiting[Slot.EXPORT]) or self._running is Slot.EXPORT

    def wake(self) -> None:
        """Ask the app to call `deliver` and redraw. Any thread may."""
        self.on_wake()

    def submit(
        self, slot: Slot, work: Callable[[], T], done: Callable[[T], None], failed: OnError
    ) -> None:
        with self._change:
            if slot is not Slot.EXPORT:
                self._undelivered -= len(self._waiting[slot])
                self._waiting[slot].clear()
            self._waiting[slot].append(partial(self._run, work, done, failed))
            self._undelivered += 1
            self._change.notify_all()

    def spawn(self, work: Callable[[], T], done: Callable[[T], None], failed: OnError) -> None:
        """Run on a new thread. For work that may wait on a network, and reads no sample."""
        self._undelivered += 1
        threading.Thread(target=self._run, args=(work, done, failed), daemon=True).start()

    def pause_for_frame(self) -> None:
        """Delay work that the next frame does not need, since it would compete for the GIL."""
        self._paused_until = time.monotonic() + _FRAME_SECONDS

    def resume(self) -> None:
        with self._change:
            self._paused_until = 0
            self._change.notify_all()

    def deliver(self, timeout: float = 0) -> None:
        """Run the callbacks that are ready, waiting up to `timeout` for one if there is none."""
        # Only those that are ready now: work that submits more work must not starve the screen.
        for _ in range(max(self._callbacks.qsize(), 1)):
            try:
                callback = self._callbacks.get(timeout > 0, timeout)
            except Empty:
                return
            self._undelivered -= 1
            callback()

    def wait_for_exports(self, timeout: float | None = None) -> None:
        with self._change:
            self._change.wait_for(lambda: not self.exporting, timeout)

    def close(self) -> None:
        """Finish the exports, and drop everything else."""
        self.on_wake = lambda: None
        with self._change:
            self._closed = True
            self._change.notify_all()
            self.wait_for_exports()
            # A thread that is inside a C library as Python shuts down can abort the process.
            self._change.wait_for(lambda: self._running is None, timeout=0.2)
        self.deliver()

    def _serve(self) -> None:
        while task := self._next():
            task()

    def _next(self) -> _Task | None:
        with self._change:
            self._running = None
            self._change.notify_all()
            while True:
                slots = [Slot.EXPORT] if self._closed else Slot
                slot = next((slot for slot in slots if self._waiting[slot]), None)
                pause = self._paused_until - time.monotonic()
                if self._closed or (slot is not None and (slot <= Slot.ROWS or pause <= 0)):
                    break
                self._change.wait(None if slot is None else pause)
            self._running = slot
            return None if slot is None else self._waiting[slot].popleft()

    def _run(self, work: Callable[[], T], done: Callable[[T], None], failed: OnError) -> None:
        try:
            self._callbacks.put(partial(done, work()))
        except Exception as error:
            self._callbacks.put(partial(failed, as_batchlens_error(error)))
        self.wake()
