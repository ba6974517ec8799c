"""The folder of a recorded run: its file names, its metadata, and the batches that it holds."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.atomic import write_bytes

MARKER = "batchlens-run.json"
VERSION = 1
BATCH, LOSSES = ".batch", ".losses"
LOCK, JOB = "lock", "job"
OWN_FILE = re.compile(
    r"(.*/)?(batchlens-run\.json|calls/step-?\d+-attempt\d+-rank\d+|rank-\d+/"
    r"(status\.json|spikes\.jsonl|(metrics|epochs)-\d+\.jsonl|lock|job|(recent|pinned)/step[^/]*))"
)
"""The path of a file that the tap writes, other than the tokenizer's."""
_BATCH_NAME = re.compile(r"step(-?\d+)-attempt(\d+)-(\d+)\.batch")
_MAX_FOLDERS = 2000


class StepId(NamedTuple):
    """A step of one rank. A restarted job may go through a step again, in its next attempt."""

    attempt: int
    step: int
    rank: int

    def __str__(self) -> str:
        text = f"step {self.step}, rank {self.rank}"
        return f"{text}, attempt {self.attempt}" if self.attempt > 1 else text


class KeptBatch(NamedTuple):
    """One batch on disk. Its path holds all these fields, so listing the folder finds them."""

    step_id: StepId
    serial: int
    """Counts the batches of an attempt."""
    pinned: bool = False


class Origin(NamedTuple):
    """Where a row was recorded. `row` counts across all micro-batches of the step."""

    step_id: StepId
    micro_batch: int
    row: int

    def __str__(self) -> str:
        return f"{self.step_id}, row {self.row}"


def origin_json(origin: Origin | None) -> dict[str, int]:
    if origin is None:
        return {}
    return {**origin.step_id._asdict(), "micro_batch": origin.micro_batch, "row": origin.row}


class RunFolder(NamedTuple):
    path: Path

    @property
    def exists(self) -> bool:
        return os.path.isfile(self.path / MARKER)  # noqa: PTH113 (Path raises on no access.)

    def metadata(self) -> dict[str, Any]:
        """`version`, and the `tokenizer` and `event_names` that the run was given."""
        try:
            metadata: dict[str, Any] = json.loads((self.path / MARKER).read_bytes())
            version = metadata["version"]
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise BatchlensError(
                f"Cannot read {self.path / MARKER}: {reason(error)}.",
                "A run is the folder that was given to batchlens.tap.",
            ) from error
        if version != VERSION:
            raise BatchlensError(
                f"{self.path} is a run of version {version!r}, and this batchlens reads {VERSION}.",
                "Upgrade batchlens.",
            )
        return metadata

    def update_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Keys that an earlier attempt wrote are kept, unless they are given again."""
        earlier = self.metadata() if self.exists else {}
        if (now := {**earlier, **metadata, "version": VERSION}) != earlier:
            write_bytes(self.path / MARKER, json.dumps(now).encode() + b"\n")

    def rank_folder(self, rank: int) -> Path:
        return self.path / f"rank-{rank}"

    def ranks(self) -> list[int]:
        return numbers_in_names(self.path, r"rank-(\d+)")

    def batch_folder(self, rank: int, pinned: bool) -> Path:
        return self.rank_folder(rank) / ("pinned" if pinned else "recent")

    def file(self, kept: KeptBatch, suffix: str = BATCH) -> Path:
        step_id = kept.step_id
        name = f"step{step_id.step}-attempt{step_id.attempt}-{kept.serial}{suffix}"
        return self.batch_folder(step_id.rank, kept.pinned) / name

    def kept(self, rank: int) -> list[KeptBatch]:
        """Oldest first. `recent` is listed first, so a batch moving to `pinned` is not missed."""
        found = {}
        for pinned in (False, True):
            names = list_folder(self.batch_folder(rank, pinned))
            for match in filter(None, map(_BATCH_NAME.fullmatch, names)):
                step, attempt, serial = map(int, match.groups())
                found[attempt, serial] = KeptBatch(StepId(attempt, step, rank), serial, pinned)
        return [found[key] for key in sorted(found)]


def list_folder(folder: Path) -> list[str]:
    """Empty for a folder that has not been made yet or has been deleted."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def numbers_in_names(folder: Path, pattern: str) -> list[int]:
    return sorted(int(m[1]) for name in list_folder(folder) if (m := re.fullmatch(pattern, name)))


def newest_run(root: Path) -> RunFolder | None:
    """The run in or below a folder that was written to last."""
    from batchlens.files.nearby import nearby_folders

    def last_write(run: RunFolder) -> float:
        with suppress(OSError):
            return max(p.stat().st_mtime for p in (run.path / MARKER, *run.path.glob("rank-*")))
        return 0

    folders = nearby_folders([root], is_leaf=lambda folder: RunFolder(folder).exists)
    runs = (run for run in map(RunFolder, islice(folders, _MAX_FOLDERS)) if run.exists)
    return max(runs, key=last_write, default=None)
