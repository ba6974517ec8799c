"""The writer thread and its bounded queue. It also writes the heartbeat."""

from __future__ import annotations

import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from batchlens.core.errors import reason
from batchlens.runs.format import journal
from batchlens.runs.format.journal import HEARTBEAT_SECONDS, JobState, RankStatus, this_host
from batchlens.runs.recorder.attempt import AttemptWriter
from batchlens.runs.recorder.copying import BatchCopy, Spares
from batchlens.runs.recorder.metrics import LoggedMetrics
from batchlens.runs.recorder.rollout_steps import take_row_fields
from batchlens.runs.recorder.settings import TapSettings, warn

QUEUE_BYTES = 256 << 20
"""Batches are dropped while this much is waiting."""
_LOG_BYTES = 64 << 20  # A separate budget, so that large batches leave no gap in the curve.
_BATCHES, _LOGS = 0, 1
STALL_SECONDS = 10.0
"""How long the end of a job waits for a disk that makes no progress."""
# While steps come quickly, the writer polls instead of blocking on the queue. Woken by the training
# thread, it would take that thread's core and the GIL in the middle of its next copy.
_POLL_SECONDS = 0.01

_writers: dict[tuple[Path, int, int], WriterThread] = {}


class WriterThread:
    """It shares no lock with the training thread: each counter is written by only one of them."""

    def __init__(self, settings: TapSettings, rank: int, shared: bool) -> None:
        self.pid = os.getpid()
        self.overflowed = 0
        self.spares: Spares = {}
        self._settings, self._rank, self._shared = settings, rank, shared
        self._queue: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._bytes_in, self._bytes_out = [0, 0], [0, 0]  # Indexed by _BATCHES and _LOGS.
        self._refused = self._failed = 0
        self._warned: dict[str, str] = {}
        self._stepped = time.time()
        self._attempt: AttemptWriter | None = None
        self._ending: tuple[JobState, str | None] | None = None
        self._stopped = self._ended = False
        self._done = threading.Event()
        # Replace an earlier tap on this folder, as when a notebook cell is run again.
        self._key = settings.folder, rank, self.pid
        earlier, _writers[self._key] = _writers.get(self._key), self
        if earlier is not None:
            earlier.end()
        self._thread = threading.Thread(
            target=self._serve, args=[earlier], name="batchlens tap", daemon=True
        )
        self._thread.start()
        # Unlike `atexit`, this also runs in a child of multiprocessing, and not after a fork.
        self._at_exit = Finalize(None, self._exit, exitpriority=0)

    # On the training thread

    def is_open(self) -> bool:
        if self._ended and _writers[self._key] is not self:
            self.warn_once("tap", f"A newer tap writes to {self._key[0]}, so this one has stopped.")
        return not (self._ended or self._stopped)

    def put_batch(self, batch: Any, serial: int, step: int | None) -> None:
        if copy := self._copy(batch, _BATCHES, QUEUE_BYTES, self.spares):
            self._queue.put((self._write_batch, copy, serial, step))

    def put_log(self, values: Mapping[str, Any], serial: int, whole_step: bool) -> None:
        if copy := self._copy(values, _LOGS, _LOG_BYTES, None):
            self._queue.put((self._write_log, copy, serial, whole_step, time.time()))

    def put_epoch(self, serial: int) -> None:
        self._queue.put((partial(self._guarded, AttemptWriter.epoch, serial), None))

    def _copy(self, value: Any, kind: int, budget: int, spares: Spares | None) -> BatchCopy | None:
        """None if the queue has no room for it, or it cannot be copied."""
        if self._bytes_in[kind] - self._bytes_out[kind] >= budget:
            self.overflowed += 1
            return None
        try:
            copy = BatchCopy(value, spares)
        except Exception as error:
            self._refused += 1
            self._not_written(error)
            return None
        self._bytes_in[kind] += copy.bytes
        return copy

    def warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned and self._warned.setdefault(kind, text) is text:
            warn(text)

    def flush(self) -> None:
        done = threading.Event()
        self._queue.put((done.set, None))
        self._wait(done)

    def end(self, error: BaseException | None = None) -> None:
        """Ask the thread to finish. Unlike `close`, this does not wait."""
        if self._ended:
            return
        self._ended = True
        is_clean = error is None or (isinstance(error, SystemExit) and not error.code)
        ending = ("finished", None) if is_clean else ("failed", type(error).__name__)
        self._queue.put((partial(setattr, self, "_ending", ending), None))

    def close(self, error: BaseException | None = None) -> None:
        self.end(error)
        self._wait(self._done)
        self._at_exit.cancel()

    def _exit(self) -> None:
        # In an interactive session, the last exception may have nothing to do with training.
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.close(sys.exc_info()[1] or uncaught)

    def _wait(self, done: threading.Event) -> None:
        progress, since = sum(self._bytes_out), time.monotonic()
        while self._thread.is_alive() and not done.wait(_POLL_SECONDS):
            if progress != sum(self._bytes_out):
                progress, since = sum(self._bytes_out), time.monotonic()
            elif time.monotonic() - since > STALL_SECONDS:
                self.warn_once("disk", f"Writing to {self._settings.folder} has stalled.")
                return

    # On the writer thread

    def _serve(self, earlier: WriterThread | None) -> None:
        if earlier is not None:
            earlier.close()
            del earlier
        due = 0.0
        with np.errstate(all="ignore"):
            while self._ending is None:
                if time.monotonic() >= due:
                    self._guarded(self._heartbeat, "running", None)
                    due = time.monotonic() + HEARTBEAT_SECONDS
                if self._queue.empty() and 0 <= time.time() - self._stepped < HEARTBEAT_SECONDS:
                    time.sleep(_POLL_SECONDS)
                    continue
                with suppress(Empty):
                    self._handle(*self._queue.get(timeout=HEARTBEAT_SECONDS))
            self._guarded(self._heartbeat, *self._ending)
        if self._attempt is not None:
            self._attempt.close()
        self.spares = {}
        self._done.set()

    def _handle(self, work: Callable[..., None], copy: BatchCopy | None, *arguments: Any) -> None:
        if copy is None:
            work()
            return
        self._stepped = time.time()
        if not self._guarded(work, copy, *arguments):
            self._failed += 1
        self._bytes_out[_LOGS if work == self._write_log else _BATCHES] += copy.bytes

    def _guarded(self, work: Callable[..., None], *arguments: Any) -> bool:
        """Turns failures into warnings. A full disk is retried; a deleted folder stops the tap."""
        folder = self._settings.folder
        try:
            if self._attempt is not None and not self._attempt.run.exists:
                self._stop(f"{folder} was deleted, so nothing more is recorded.")
            if self._stopped:
                return False
            if self._attempt is None:
                self._attempt = AttemptWriter(
                    self._settings, self._rank, self._shared, self.warn_once
                )
            work(self._attempt, *arguments)
        except OSError as error:
            self.warn_once("disk", f"Cannot write to {folder}: {reason(error)}.")
            if self._attempt is not None and error.errno in (errno.ENOSPC, errno.EDQUOT):
                with suppress(OSError):
                    self._attempt.ring.halve()
        except Exception as error:
            if self._attempt is None:
                self._stop(f"Nothing is recorded: {reason(error)}.")
            else:
                self._not_written(error)
        else:
            return True
        return False

    def _not_written(self, error: Exception) -> None:
        self.warn_once("value", f"A batch or a log cannot be recorded: {reason(error)}.")

    def _stop(self, why: str) -> None:
        self._stopped = True
        self.warn_once("disk", why)

    def _write_batch(
        self, attempt: AttemptWriter, copy: BatchCopy, serial: int, step: int | None
    ) -> None:
        attempt.batch(serial, step, copy.wait())
        self.spares = copy.spares()
        if copy.skipped_type is not None:
            self.warn_once("value", f"A batch holds a {copy.skipped_type}, which is not recorded.")

    def _write_log(
        self, attempt: AttemptWriter, copy: BatchCopy, serial: int, whole_step: bool, when: float
    ) -> None:
        values = copy.wait()
        # Lightning passes on all that a step returns, and any model may return `scores`.
        if (whole_step or "reward" in values) and (fields := take_row_fields(values)):
            self._guarded(AttemptWriter.add_fields, serial, fields)
        metrics = LoggedMetrics.of(values, whole_step)
        step = metrics.numbers.pop("step", None)
        attempt.log(serial, None if step is None else int(step), when, metrics)
        if metrics.not_numbers and whole_step:
            name = metrics.not_numbers[0]
            self.warn_once("metric", f"{name} is not a number, and is not logged.")

    def _heartbeat(self, attempt: AttemptWriter, state: JobState, error: str | None) -> None:
        if self.overflowed:
            self.warn_once("queue", f"{attempt.run.path} is too slow, so batches are dropped.")
        attempt.poll_pin_requests()
        trouble = next(reversed(self._warned.copy().values()), None)
        dropped = self.overflowed + self._refused + self._failed
        status = RankStatus(
            state, time.time(), self._stepped, this_host(), self.pid, dropped, error, trouble
        )
        journal.write_status(attempt.run, self._rank, status)
