"""The child process that runs the user's code: starting it, asking it, and making sure it ends."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import CONTAINERS, Opaque, dtype_named
from batchlens.loaders.pipeline import failure
from batchlens.loaders.pipeline.child import wire
from batchlens.loaders.pipeline.child.runtime import GPU_LISTS
from batchlens.loaders.pipeline.code import interpreter

_THREADS = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "RAYON")
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    # Python dates cached bytecode to the second, so a quick edit and reload could run old code.
    "PYTHONDONTWRITEBYTECODE": "1",
}
_LOG_CHUNKS = 256
_POLL_SECONDS = 0.05
_MAX_SCRIPT_WEIGHTS = 4e9  # In bytes.


def _array(container: str, dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    try:
        return np.frombuffer(data, dtype_named(dtype)).reshape(shape).view(CONTAINERS[container])
    except BatchlensError:
        return Opaque("Tensor", {"dtype": dtype, "shape": shape})


BUILDERS: dict[str, Any] = {"array": _array, "foreign": lambda name, text: Opaque(text or name)}


class Activity(NamedTuple):
    what: str
    since: float

    def __str__(self) -> str:
        return f"{self.what}… {time.monotonic() - self.since:.0f} s"


class Allowance(NamedTuple):
    """What a child may use."""

    threads: int = 2
    gpus: bool = False
    own_modules: bool = True
    """Whether it imports from the working directory."""

    @property
    def environment(self) -> dict[str, str]:
        variables = {f"{library}_NUM_THREADS": str(self.threads) for library in _THREADS}
        variables["_BATCHLENS_OWN_MODULES"] = "1" if self.own_modules else ""
        return variables if self.gpus else variables | dict.fromkeys(GPU_LISTS, "")


class _RunAgain(Exception):
    """The user's code needs the weights that were skipped, so a new process is to load them."""


class _ChildProcess:
    def __init__(self, python: str, log: deque[bytes], variables: Mapping[str, str]) -> None:
        parent_end, child_end = socket.socketpair()
        script = Path(__file__).resolve().parent / "child" / "__main__.py"
        with child_end:
            self.process = subprocess.Popen(
                [python, script, str(child_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[child_end.fileno()],
                env={**os.environ, **variables},
                start_new_session=True,  # No terminal to write to, and one group to end.
            )
        self.connection = Connection(parent_end.detach())
        # A watchdog: when we end, even by SIGKILL, its stdin closes and it kills the child's group.
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; kill -s KILL -- -{self.process.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.output_thread = threading.Thread(
            target=_collect_output, args=(self.process.stdout, log), daemon=True
        )
        self.output_thread.start()
        self.kill = weakref.finalize(self, _kill, self.process, watchdog)


def _collect_output(output: Any, log: deque[bytes]) -> None:
    with output:
        while chunk := output.read1(1 << 14):
            log.append(chunk)
            time.sleep(0.001)  # So that a flood of prints slows the child and not the screen.


def _kill(process: subprocess.Popen[bytes], watchdog: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    watchdog.kill()
    watchdog.communicate()
    process.wait()


class Process:
    """Starts the child at the first request, and again after a crash. Any thread may use it."""

    def __init__(self, python: str | None = None, allowance: Allowance | None = None) -> None:
        self.activity: Activity | None = None
        self.crashes = 0
        self._python, self._allowance = python, allowance or Allowance()
        self._log: deque[bytes] = deque(maxlen=_LOG_CHUNKS)
        self._lock = threading.Lock()
        self._child: _ChildProcess | None = None
        self._setup: Mapping[str, Any] = {}
        self._opened: dict[str, Any] | None = None
        self._mtimes: dict[str, int | None] = {}
        self._skips_weights = True
        self._failed_to_open = self._edited = self._cancelled = self._closed = False

    @property
    def output(self) -> str:
        """The last of what the user's code printed."""
        return failure.without_secrets(b"".join(list(self._log)).decode(errors="replace"))

    def configure(self, setup: Mapping[str, Any]) -> None:
        """The next request runs the user's modules anew, with the libraries still loaded."""
        with self._lock:
            self.code_was_saved()
            if self._failed_to_open and not self._edited:
                self._discard()  # The code is unchanged, so only a clean process could help.
            elif self._opened is not None and "stopped_at" in self._opened:
                self._discard()  # The process is still inside the code that it stopped.
            self._setup, self._opened, self.crashes = setup, None, 0
            self._edited = False

    def code_was_saved(self) -> bool:
        """Whether any of the user's files has changed since the last call."""
        before = self._mtimes
        self._mtimes = now = {file: _mtime(file) for file in before}
        self._edited |= now != before
        return now != before

    def opened(self) -> dict[str, Any]:
        with self._lock:
            return self._open()

    def ask(self, what: str, *request: Any) -> Any:
        """`what` is the progress text. `request` names a `Pipeline` method, then its arguments."""
        with self._lock:
            while True:
                self._open()
                with suppress(_RunAgain):
                    return self._exchange(what, request)

    def cancel(self) -> None:
        """Give up the request in progress, if there is one. It raises `StoppedError`."""
        if self.activity is not None and (child := self._child) is not None:
            self._cancelled = True
            child.process.send_signal(signal.SIGUSR1)

    def close(self) -> None:
        self._closed = self._cancelled = True
        if (child := self._child) is not None:
            child.kill()

    def _discard(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.output_thread.join(0.5)
        self._child = self._opened = None

    def _open(self) -> dict[str, Any]:
        what = "Running your script" if self._runs_script else "Loading your code"
        while self._opened is None:
            self._failed_to_open = True
            setup = {**self._setup, "skips_weights": self._skips_weights}
            with suppress(_RunAgain):
                self._opened = self._exchange(what, ("open", setup))
        self._failed_to_open = False
        return self._opened

    @property
    def _runs_script(self) -> bool:
        """Whether a script is still to reach its trainer. If it fails, it spoils the process."""
        return self._opened is None and self._setup.get("script") is not None

    def _exchange(self, what: str, request: tuple[Any, ...]) -> Any:
        if self._closed:
            raise failure.stopped(None, "")
        python = interpreter(self._python)
        typed = (self._setup.get("script") or {}).get("variables", {})
        variables = typed | _ENVIRONMENT | self._allowance.environment
        try:
            child = self._child = self._child or _ChildProcess(python, self._log, variables)
        except OSError as error:
            raise BatchlensError(
                f"Cannot run {python}: {reason(error)}.", "Check --python."
            ) from error
        self._cancelled, self.activity = False, Activity(what, time.monotonic())
        try:
            child.connection.send_bytes(wire.dumps(request))
            while (message := self._receive(child))[0] == "importing":
                self.activity = self.activity._replace(what=f"{what}: importing {message[1]}")
        except (EOFError, OSError):
            raise self._stopped(child) from None
        except BaseException as error:  # The late reply would be taken for the next request's.
            if isinstance(error, KeyboardInterrupt) and self._runs_script:
                self.cancel()  # So that a script which never reaches a loader shows where it is.
                raise self._stopped(child) from None
            self._discard()
            raise
        finally:
            self.activity = None
        outcome, answer, files = message
        self._mtimes = {file: _mtime(file) for file in files} | self._mtimes
        if outcome == "done":
            return answer
        if outcome == "needs weights":
            self._discard()
            if self._setup.get("script") and answer[0] > _MAX_SCRIPT_WEIGHTS:
                raise failure.weights_needed(*answer)
            self._skips_weights = False
            raise _RunAgain
        output = ""
        if self._runs_script:
            self._discard()
            output = self.output
            self._log.append(failure.END_OF_PROCESS.encode())
        if outcome == "refused":
            cause, hint, frames = answer
            raise failure.refused(cause, hint, frames, output)
        raise failure.raised(python, *answer)

    def _receive(self, child: _ChildProcess) -> Any:
        # A fork of the child may hold the connection open, so also check that the child is alive.
        while not self._cancelled and not child.connection.poll(_POLL_SECONDS):
            if child.process.poll() is not None:
                raise EOFError
        if self._cancelled:
            raise EOFError
        return wire.loads(child.connection.recv_bytes(), BUILDERS)

    def _stopped(self, child: _ChildProcess) -> failure.CodeError:
        with suppress(subprocess.TimeoutExpired):  # Give it time to print its stack.
            child.process.wait(0.1 if self._cancelled else 2)
        self._discard()
        self.crashes += 1
        error = failure.stopped(None if self._cancelled else child.process.returncode, self.output)
        self._log.append(failure.END_OF_PROCESS.encode())
        return error


def _mtime(file: str) -> int | None:
    try:
        return Path(file).stat().st_mtime_ns
    except OSError:
        return None
