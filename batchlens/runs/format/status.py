"""A rank's heartbeat, from which a reader tells whether the job is alive."""

from __future__ import annotations

import json
import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

from batchlens.runs.format.folder import RunFolder, write_json

State: TypeAlias = Literal["running", "finished", "failed", "dead"]
BEAT_SECONDS = 2.0
# It allows for clocks that differ, and for the minute that NFS may cache a folder.
_SILENT_SECONDS = 90.0


@dataclass(frozen=True)
class Status:
    state: State
    """Nobody writes "dead": it is what a reader makes of a job that says "running" and is not."""
    time: float
    stepped: float
    """When the training last gave the tap something."""
    host: str
    pid: int
    dropped: int = 0
    """Batches and logs that the queue had no room for, or that could not be written."""
    error: str | None = None
    """The class of the exception that ended the job."""
    trouble: str | None = None
    """The tap's last warning."""

    def judged(self, now: float) -> State:
        if self.state != "running":
            return self.state
        gone = self.host == this_host() and not _exists(self.pid)
        return "dead" if gone or now - self.time > _SILENT_SECONDS else "running"


@cache
def this_host() -> str:
    """With the namespace of its process ids: containers may share a name and not their ids."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def write_status(run: RunFolder, rank: int, status: Status) -> None:
    write_json(run.of_rank(rank) / "status.json", vars(status))


def read_status(run: RunFolder, rank: int) -> Status | None:
    with suppress(OSError, TypeError, ValueError):
        return Status(**json.loads((run.of_rank(rank) / "status.json").read_bytes()))
    return None
