"""Answer requests, one at a time, until the connection closes."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from traceback import FrameSummary
from typing import Any, NoReturn

from . import runtime, wire
from .dry_run.guard import DryRun, WeightsNeeded
from .dry_run.script import ScriptEnded
from .naming import UsageError
from .pipeline import Pipeline
from .scorer import Scorer
from .trainers import TrainingData


class _RequestServer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid, self._thread = os.getpid(), threading.current_thread()
        self._roots = [Path.cwd()]
        self._pipeline: Any
        self._lists_files = True
        self._dry_run: DryRun | None = None

    def send(self, *message: Any) -> None:
        # The user's own threads and forks import too, and must not write into a reply.
        if os.getpid() == self._pid and threading.current_thread() is self._thread:
            self._connection.send_bytes(wire.dumps(message))

    def serve(self) -> NoReturn:
        while True:
            try:
                raw = self._connection.recv_bytes()
            except EOFError:
                os._exit(0)  # Without waiting for the user's threads.
            self._reply(partial(self._answer, raw))

    def _answer(self, raw: bytes) -> Any:
        name, *arguments = wire.loads(raw, wire.STORED_BUILDERS)
        self._lists_files = name != "dataset"  # Listing them would slow each sample.
        if name == "open":
            self._open(arguments.pop())
        return getattr(self._pipeline, name)(*arguments)

    def _reply(self, work: Callable[[], Any], stack: Sequence[FrameSummary] = ()) -> None:
        """Sends the outcome, its value, and the user's files, which --watch follows."""
        try:
            reply = work()
            self.send("done", reply, self._files(stack) if self._lists_files else [])
        except BaseException as raised:  # sys.exit() is a failure of that request like any other.
            error = self._dry_run.explain(raised) if self._dry_run else raised
            frames = [*stack, *runtime.frames_of(error)]
            frames = error.place if isinstance(error, ScriptEnded) else frames
            places = [(f.filename, f.lineno, f.name, f.line) for f in frames]
            if isinstance(error, UsageError | WeightsNeeded):
                outcome = "refused" if isinstance(error, UsageError) else "needs weights"
                self.send(outcome, (*error.args, places), self._files(frames))
            else:
                traceback.print_exc()
                self.send("raised", (type(error).__name__, str(error), places), self._files(frames))

    def _files(self, frames: Sequence[FrameSummary]) -> list[str]:
        return [*runtime.user_modules(self._roots).values(), *(frame.filename for frame in frames)]

    def _finish(self, find: Callable[[], TrainingData]) -> NoReturn:
        """Called from inside the user's code, which goes no further."""
        self._thread = threading.current_thread()
        stack = list(map(runtime.summary_of, runtime.user_frames()))[::-1]
        place = {"stopped_at": (stack[-1].filename, stack[-1].lineno) if stack else None}
        self._reply(lambda: self._pipeline.adopt(find()) | place, stack)
        self.serve()

    def _open(self, setup: dict[str, Any]) -> None:
        os.chdir(self._roots[0])
        specs = filter(None, map(setup.get, ("source", "collate", "event_names", "model")))
        places = [spec.rpartition(":")[0] for spec in specs]
        places += [script["name"]] if (script := setup.get("script")) else []
        files = (Path(place).expanduser() for place in places if place.endswith(".py"))
        self._roots[1:] = [file.absolute().parent for file in files]
        runtime.unload(runtime.user_modules(self._roots))
        if "checkpoint" in setup:
            self._pipeline = Scorer(setup)
            return
        if self._dry_run is None:
            self._dry_run = DryRun(self._finish, setup["skips_weights"], self._pid)
        self._pipeline = Pipeline(setup, self._dry_run)


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    os.nice(5)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # Cancelling prints the stack.
    server = _RequestServer(Connection(descriptor))
    runtime.prepare_libraries()
    sys.meta_path.insert(0, runtime.ImportWatch(lambda name: server.send("importing", name, [])))
    server.serve()
