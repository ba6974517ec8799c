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

JobState: TypeAlias = Literal["running", "finished", "failed", "dead"]
HEARTBEAT_SECONDS = 2.0
# Long enough for clocks that differ, and for the minute that NFS may cache a folder.
_DEAD_AFTER_SECONDS = 90.0


@dataclass(frozen=True)
class RankStatus:
    """The field names are the keys of status.json."""

    state: JobState
    """Never "dead" on disk: `state_at` infers that when a "running" job has stopped."""
    time: float
    stepped: float
    """When the tap last received a batch or a log."""
    host: str
    pid: int
    dropped: int = 0
    """Batches and logs that the queue had no room for, or that could not be written."""
    error: str | None = None
    """The class of the exception that ended the job."""
    trouble: str | None = None
    """The tap's last warning."""

    def state_at(self, now: float) -> JobState:
        if self.state != "running":
            return self.state
        gone = self.host == this_host() and not _exists(self.pid)
        return "dead" if gone or now - self.time > _DEAD_AFTER_SECONDS else "running"


@cache
def this_host() -> str:
    """The host name and the PID namespace, since containers may share a name but not their PIDs."""
    with suppress(OSError):
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def write_status(run: RunFolder, rank: int, status: RankStatus) -> None:
    write_json(run.rank_folder(rank) / "status.json", vars(status))


def read_status(run: RunFolder, rank: int) -> RankStatus | None:
    with suppress(OSError, TypeError, ValueError):
        return RankStatus(**json.loads((run.rank_folder(rank) / "status.json").read_bytes()))
    return None
