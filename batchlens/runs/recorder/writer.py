"""The writer's thread, and the bounded queue that leads to it."""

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
from batchlens.runs.format.status import BEAT_SECONDS, State, Status, this_host, write_status
from batchlens.runs.recorder.copying import Copy, Spares
from batchlens.runs.recorder.metrics import Metrics
from batchlens.runs.recorder.recording import Recording
from batchlens.runs.recorder.settings import Settings, warn

QUEUE_BYTES = 256 << 20
"""Batches are dropped while this much is waiting."""
_LOG_BYTES = 64 << 20  # Logs have their own, so that large batches leave no gap in the curve.
PATIENCE_SECONDS = 10.0
"""How long the end of a job waits for a disk that does nothing."""
# While steps come quickly, the writer naps rather than wait on the queue. Woken by the training
# thread, it would take that thread's core and the GIL in the middle of its next copy.
_NAP_SECONDS = 0.01

_writers: dict[tuple[Path, int, int], Writer] = {}


class Writer:
    """The two threads share no lock: each counter has one of them that writes it."""

    def __init__(self, settings: Settings, rank: int, shared: bool) -> None:
        self.pid = os.getpid()
        self.overflowed = 0
        self.spares: Spares = {}
        self._settings, self._rank, self._shared = settings, rank, shared
        self._queue: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._bytes_in, self._bytes_out = [0, 0], [0, 0]  # Of batches, and of logs.
        self._refused = self._failed = 0
        self._warned: dict[str, str] = {}
        self._stepped = time.time()
        self._recording: Recording | None = None
        self._ending: tuple[State, str | None] | None = None
        self._stopped = self._ended = False
        self._done = threading.Event()
        # As when a notebook's cell is run again, or each epoch makes its own tap.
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
        if self._bytes_in[0] - self._bytes_out[0] >= QUEUE_BYTES:
            self.overflowed += 1
            return
        try:
            copy = Copy(batch, self.spares)
        except Exception as error:
            self._refuse(error)
        else:
            self._bytes_in[0] += copy.bytes
            self._queue.put((self._batch, copy, serial, step))

    def put_log(self, values: Mapping[str, Any], serial: int, whole_step: bool) -> None:
        if self._bytes_in[1] - self._bytes_out[1] >= _LOG_BYTES:
            self.overflowed += 1
            return
        try:
            copy = Copy(values)
        except Exception as error:
            self._refuse(error)
        else:
            self._bytes_in[1] += copy.bytes
            self._queue.put((self._log, copy, serial, whole_step, time.time()))

    def put_epoch(self, serial: int) -> None:
        self._queue.put((partial(self._attempt, Recording.epoch, serial), None))

    def _refuse(self, error: Exception) -> None:
        self._refused += 1
        self._not_written(error)

    def warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned and self._warned.setdefault(kind, text) is text:
            warn(text)

    def flush(self) -> None:
        done = threading.Event()
        self._queue.put((done.set, None))
        self._wait(done)

    def end(self, error: BaseException | None = None) -> None:
        """It does not wait."""
        if self._ended:
            return
        self._ended = True
        meant = error is None or (isinstance(error, SystemExit) and not error.code)
        ending = ("finished", None) if meant else ("failed", type(error).__name__)
        self._queue.put((partial(setattr, self, "_ending", ending), None))

    def close(self, error: BaseException | None = None) -> None:
        self.end(error)
        self._wait(self._done)
        self._at_exit.cancel()

    def _exit(self) -> None:
        # At a prompt, the last exception may be a slip from long ago.
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.close(sys.exc_info()[1] or uncaught)

    def _wait(self, done: threading.Event) -> None:
        progress, since = sum(self._bytes_out), time.monotonic()
        while self._thread.is_alive() and not done.wait(_NAP_SECONDS):
            if progress != sum(self._bytes_out):
                progress, since = sum(self._bytes_out), time.monotonic()
            elif time.monotonic() - since > PATIENCE_SECONDS:
                self.warn_once("disk", f"{self._settings.folder} does not answer.")
                return

    # On the writer's thread

    def _serve(self, earlier: Writer | None) -> None:
        if earlier is not None:
            earlier.close()
            del earlier
        due = 0.0
        with np.errstate(all="ignore"):
            while self._ending is None:
                if time.monotonic() >= due:
                    self._attempt(self._beat, "running", None)
                    due = time.monotonic() + BEAT_SECONDS
                if self._queue.empty() and 0 <= time.time() - self._stepped < BEAT_SECONDS:
                    time.sleep(_NAP_SECONDS)
                    continue
                try:
                    self._handle(*self._queue.get(timeout=BEAT_SECONDS))
                except Empty:
                    continue
            self._attempt(self._beat, *self._ending)
        if self._recording is not None:
            self._recording.close()
        self.spares = {}
        self._done.set()

    def _handle(self, work: Callable[..., None], copy: Copy | None, *arguments: Any) -> None:
        if copy is None:
            work()
            return
        self._stepped = time.time()
        self._failed += not self._attempt(work, copy, *arguments)
        self._bytes_out[work == self._log] += copy.bytes

    def _attempt(self, work: Callable[..., None], *arguments: Any) -> bool:
        """A disk that is full is tried again each time. A folder that was deleted stays so."""
        folder = self._settings.folder
        try:
            if self._recording is not None and not self._recording.run.exists:
                self._stop(f"{folder} was deleted, so nothing more is recorded.")
            if self._stopped:
                return False
            if self._recording is None:
                self._recording = Recording(
                    self._settings, self._rank, self._shared, self.warn_once
                )
            work(self._recording, *arguments)
        except OSError as error:
            self.warn_once("disk", f"Cannot write to {folder}: {reason(error)}.")
            if self._recording is not None and error.errno in (errno.ENOSPC, errno.EDQUOT):
                with suppress(OSError):
                    self._recording.ring.halve()
        except Exception as error:
            if self._recording is None:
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

    def _batch(self, recording: Recording, copy: Copy, serial: int, step: int | None) -> None:
        recording.batch(serial, step, copy.wait())
        self.spares = copy.spares()
        if copy.left_out is not None:
            self.warn_once("value", f"A batch holds a {copy.left_out}, which is not recorded.")

    def _log(self, recording: Recording, copy: Copy, serial: int, whole: bool, when: float) -> None:
        metrics = Metrics.of(copy.wait(), whole)
        step = metrics.numbers.pop("step", None)
        recording.log(serial, None if step is None else int(step), when, metrics)
        if metrics.refused and whole:
            self.warn_once("metric", f"{metrics.refused[0]} is not a number, and is not logged.")

    def _beat(self, recording: Recording, state: State, error: str | None) -> None:
        if self.overflowed:
            self.warn_once("queue", f"{recording.run.path} is too slow, so batches are dropped.")
        recording.listen()
        trouble = next(reversed(self._warned.copy().values()), None)
        dropped = self.overflowed + self._refused + self._failed
        facts = time.time(), self._stepped, this_host(), self.pid, dropped, error, trouble
        write_status(recording.run, self._rank, Status(state, *facts))
