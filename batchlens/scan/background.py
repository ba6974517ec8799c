"""Runs a whole scan or search in a child process, where it can neither slow nor hang the app."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Generic, TypeVar

from batchlens.core.errors import BatchlensError, as_batchlens_error
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_dataset, process_for
from batchlens.scan.executors.local import NICENESS

T = TypeVar("T")
Work = Callable[[Dataset], Generator[T, None, None]]

_GRACE_SECONDS = 0.5


def can_run_in_background(dataset: Dataset) -> bool:
    """Whether another process can open the same data. A live object cannot be sent to it."""
    if dataset.source.changing or dataset.request.code.is_live:
        return False
    request = dataset.request
    return request.cache_key is not None and isinstance(request.model, str | os.PathLike | None)


class BackgroundJob(Generic[T]):
    """Yields what `work` yields for the dataset, which the child opens for itself."""

    def __init__(self, dataset: Dataset, work: Work[T]) -> None:
        request = replace(dataset.request, split=dataset.split_name)
        if request.tokenizer is not None:
            request = replace(request, tokenizer=dataset.tokenizer)
        self._job: Any = request, dataset.tokenizer is not None, work
        launch = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve()"
        self._child = subprocess.Popen(
            [sys.executable, "-c", launch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", **os.environ},
        )

    def __iter__(self) -> BackgroundJob[T]:
        return self

    def __next__(self) -> T:
        assert self._child.stdin is not None and self._child.stdout is not None
        try:
            if self._job is not None:
                job, self._job = self._job, None
                self._child.stdin.write(pickle.dumps(job))
                self._child.stdin.flush()
            message = pickle.load(self._child.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            message = BatchlensError("The scan's process was killed.", "It may be out of memory.")
        if isinstance(message, Exception):
            self.close()
            self._child.stdout.close()
            raise message
        return message  # type: ignore[no-any-return]

    def close(self) -> None:
        """The child gets a moment to cache what it has found."""
        self._child.terminate()
        try:
            self._child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):  # It has no process group yet.
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.kill()
            self._child.wait()
        assert self._child.stdin is not None
        with suppress(OSError):
            self._child.stdin.close()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def serve() -> None:
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.setpgrp()  # Not setsid: Linux may give each session an equal CPU share, whatever its nice.
    os.nice(NICENESS)
    request, has_tokenizer, work = pickle.load(sys.stdin.buffer)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def send(message: object) -> None:
        out.write(pickle.dumps(message))
        out.flush()

    process = process_for(request)
    try:
        dataset = open_dataset(request, process, empty=True)
        dataset = dataset.with_tokenizer(dataset.wanted_tokenizer() if has_tokenizer else None)
        with closing(work(dataset)) as updates:
            for update in updates:
                send(update)
        send(StopIteration())
    except Exception as error:
        failure = as_batchlens_error(error)
        send(BatchlensError(failure.cause, failure.hint, failure.detail))
    finally:
        if process is not None:
            process.close()
        os._exit(0)
