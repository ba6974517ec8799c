"""Answer requests, one at a time, until the connection closes."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from . import runtime, wire
from .naming import UsageError
from .pipeline import Pipeline
from .scorer import Scorer


class _RequestServer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._roots = [Path.cwd()]
        self._pipeline: Pipeline | Scorer

    def send(self, *message: Any) -> None:
        # The user's own threads and forks import too, and must not write into a reply.
        if os.getpid() == self._pid and threading.current_thread() is threading.main_thread():
            self._connection.send_bytes(wire.dumps(message))

    def answer(self, raw: bytes) -> None:
        """Replies with the outcome, its value, and the user's files, which --watch follows."""
        files = []
        try:
            name, *arguments = wire.loads(raw, wire.STORED_BUILDERS)
            if name == "open":
                self._open(arguments.pop())
            reply = getattr(self._pipeline, name)(*arguments)
            if name != "dataset":
                files = list(runtime.user_modules(self._roots).values())
            self.send("done", reply, files)
        except BaseException as error:  # sys.exit() is a failure of that request like any other.
            frames = runtime.frames_of(error)
            files = [*runtime.user_modules(self._roots).values(), *(f.filename for f in frames)]
            places = [(f.filename, f.lineno, f.name, f.line) for f in frames]
            if isinstance(error, UsageError):
                self.send("refused", (*error.args, places), files)
            else:
                traceback.print_exc()
                self.send("raised", (type(error).__name__, str(error), places), files)

    def _open(self, setup: dict[str, Any]) -> None:
        os.chdir(self._roots[0])
        specs = filter(None, map(setup.get, ("source", "collate", "event_names", "model")))
        places = (spec.rpartition(":")[0] for spec in specs)
        files = (Path(place).expanduser() for place in places if place.endswith(".py"))
        self._roots[1:] = [file.absolute().parent for file in files]
        runtime.unload(runtime.user_modules(self._roots))
        self._pipeline = Scorer(setup) if "checkpoint" in setup else Pipeline(setup)


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    os.nice(5)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)  # Cancelling prints the stack.
    connection = Connection(descriptor)
    server = _RequestServer(connection)
    sys.meta_path.insert(0, runtime.ImportWatch(lambda name: server.send("importing", name, [])))
    while True:
        try:
            raw = connection.recv_bytes()
        except EOFError:
            os._exit(0)  # Without waiting for the user's threads.
        server.answer(raw)
