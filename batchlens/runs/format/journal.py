"""What a rank writes as it runs: JSON Lines of metrics, spikes and epochs, and its heartbeat."""

from __future__ import annotations

import json
import math
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

from batchlens.files.atomic import write_bytes
from batchlens.runs.format.folder import RunFolder, StepId, numbers_in_names
from batchlens.runs.shifts import REWARD, WATCHED

TIME = "_time"
_TAIL_BYTES = 1 << 16
_SLICE_BYTES = 1 << 20
JobState: TypeAlias = Literal["running", "finished", "failed", "dead"]
HEARTBEAT_SECONDS = 2.0
# Long enough for clocks that differ, and for the minute that NFS may cache a folder.
_DEAD_AFTER_SECONDS = 90.0


@dataclass(frozen=True, order=True)
class Spike:
    """A loss that is far above its baseline or not finite, or a shift in a metric of RL."""

    step_id: StepId
    value: float
    baseline: float
    """NaN if no finite loss came before it."""
    metric: str = "loss"

    @property
    def kind(self) -> str:
        if self.metric != "loss":
            return "collapse" if self.metric == REWARD else "jump"
        return "spike" if math.isfinite(self.value) else "non-finite"

    def as_line(self) -> dict[str, float]:
        """A reader that knows only of losses skips a line that has none."""
        return {**self.step_id._asdict(), self.metric: self.value, "baseline": self.baseline}

    @classmethod
    def from_line(cls, line: Mapping[str, float]) -> Spike:
        step_id = StepId(int(line["attempt"]), int(line["step"]), int(line["rank"]))
        metric = next((name for name in WATCHED if name in line), "loss")
        return cls(step_id, line[metric], line["baseline"], metric)


def metrics_file(run: RunFolder, rank: int, attempt: int) -> Path:
    return run.rank_folder(rank) / f"metrics-{attempt}.jsonl"


def spikes_file(run: RunFolder, rank: int) -> Path:
    return run.rank_folder(rank) / "spikes.jsonl"


def epochs_file(run: RunFolder, rank: int, attempt: int) -> Path:
    return run.rank_folder(rank) / f"epochs-{attempt}.jsonl"


def epoch_starts(run: RunFolder, rank: int, attempt: int) -> list[float]:
    """The serial number of the first batch of each epoch but the first."""
    with suppress(OSError):
        lines = parse_lines(epochs_file(run, rank, attempt).read_bytes())
        return sorted(line.get("serial", 0) for line in lines)
    return []


def attempts(run: RunFolder, rank: int) -> list[int]:
    return numbers_in_names(run.rank_folder(rank), r"metrics-(\d+)\.jsonl")


def has_logged(run: RunFolder, step_id: StepId) -> bool:
    """Whether its rank logged anything in its attempt."""
    with suppress(OSError):
        return metrics_file(run, step_id.rank, step_id.attempt).stat().st_size > 0
    return False


def append(path: Path, line: Mapping[str, float]) -> None:
    """In one write. If a full disk takes only part of the line, that part is removed."""
    strict = {name: v if math.isfinite(v) else json.dumps(v) for name, v in line.items()}
    raw = json.dumps(strict, separators=(",", ":")).encode() + b"\n"
    with path.open("ab", buffering=0) as stream:
        if (written := stream.write(raw)) < len(raw):
            stream.truncate(stream.tell() - written)
            raise OSError("no space left for a whole line")


def parse_lines(raw: bytes) -> list[dict[str, Any]]:
    """Skips damaged lines, such as a crash leaves."""
    lines = []
    for text in raw.split(b"\n")[:-1]:
        with suppress(AttributeError, KeyError, OverflowError, TypeError, ValueError):
            line = json.loads(text)
            if abs(step := int(line["step"])) < 2**63:
                lines.append({**{k: float(v) for k, v in line.items()}, "step": step})
    return lines


def last_lines(path: Path) -> list[dict[str, Any]]:
    with suppress(FileNotFoundError), path.open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return parse_lines(stream.read())
    return []


class JournalReader:
    """Reads a growing file a slice at a time. An unfinished last line is left for the next call."""

    def __init__(self, path: Path) -> None:
        self.has_more = True
        self._path, self._offset = path, 0

    def read(self) -> bytes:
        """Whole lines."""
        raw = b""
        with suppress(FileNotFoundError), self._path.open("rb") as stream:
            stream.seek(self._offset)
            raw = stream.read(_SLICE_BYTES)
        self.has_more = len(raw) == _SLICE_BYTES
        lines = raw[: raw.rfind(b"\n") + 1]
        # A full slice without a line break is damage.
        self._offset += len(lines or raw) if self.has_more else len(lines)
        return lines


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
    write_bytes(run.rank_folder(rank) / "status.json", json.dumps(vars(status)).encode() + b"\n")


def read_status(run: RunFolder, rank: int) -> RankStatus | None:
    with suppress(OSError, TypeError, ValueError):
        return RankStatus(**json.loads((run.rank_folder(rank) / "status.json").read_bytes()))
    return None
