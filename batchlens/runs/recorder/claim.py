"""A rank's place in the tap's folder, taken without touching a user's file or another job's run."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import DRAFTS, replacing
from batchlens.runs.format.folder import JOB, LOCK, OWN_FILE, RunFolder, names
from batchlens.runs.format.status import BEAT_SECONDS, read_status
from batchlens.runs.recorder.settings import Settings

_WATCHED_BEATS = 2.5
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Claim:
    run: RunFolder
    lock: BinaryIO
    """Locked while it is open. The end of the process frees it, and a fork does not inherit it."""

    def release(self) -> None:
        self.lock.close()


def claim(settings: Settings, rank: int) -> Claim:
    """In the tap's folder or, while another job records there, in its `job-2`, `job-3` and on."""
    run, number = RunFolder(settings.folder), 1
    while True:
        _require_no_namesakes(run)
        run.describe({})
        if not _is_another_jobs(run) and (lock := _locked(run, rank)) is not None:
            break
        number += 1
        run = RunFolder(settings.folder / f"job-{number}")
    about = dict(settings.about)
    if settings.files:
        about["tokenizer"] = _saved_tokenizer(run, about["tokenizer"], settings.files)
    run.describe(about)
    return Claim(run, lock)


def _require_no_namesakes(run: RunFolder) -> None:
    """Listed before the marker is looked for, since another rank may be making the run."""
    paths = [f"rank-{n}/{name}" for n in run.ranks() for name in names(run.of_rank(n))]
    if (taken := next(filter(OWN_FILE.fullmatch, paths), None)) and not run.exists:
        raise BatchlensError(f"{run.path / taken} is not the tap's, and would be overwritten")


def _job_name() -> bytes:
    """What the ranks of one job have in common, and two jobs on a machine do not."""
    return f"{os.environ.get('MASTER_PORT', '')} {os.environ.get('WORLD_SIZE', '')}".encode()


def _is_another_jobs(run: RunFolder) -> bool:
    """The first rank tells, also to the ranks that the other job does not have."""
    first = next(iter(run.ranks()), 0)

    def is_ours() -> bool:
        with suppress(OSError):
            return (run.of_rank(first) / JOB).read_bytes() == _job_name()
        return False

    # Asked twice, since our own first rank may take the folder while the heartbeat is watched.
    return not is_ours() and _is_beating(run, first) and not is_ours()


def _is_beating(run: RunFolder, rank: int) -> bool:
    """A job that was killed on another machine still says "running". Its heartbeat has stopped."""
    before = read_status(run, rank)
    if before is None or before.judged(time.time()) != "running":
        return False
    deadline = time.monotonic() + _WATCHED_BEATS * BEAT_SECONDS
    while (now := read_status(run, rank)) == before and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return now is not None and now != before and now.state == "running"


def _locked(run: RunFolder, rank: int) -> BinaryIO | None:
    run.of_rank(rank).mkdir(exist_ok=True)
    lock = (run.of_rank(rank) / LOCK).open("ab")
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_held = False
    except OSError as error:
        is_held = error.errno in (errno.EACCES, errno.EAGAIN)
    # Some shared file systems have no locks, or keep them to each machine.
    if is_held or _is_beating(run, rank):
        lock.close()
        return None
    with replacing(run.of_rank(rank) / JOB) as stream:
        stream.write(_job_name())
    return lock


def _saved_tokenizer(run: RunFolder, folder: str, files: Mapping[str, str]) -> str:
    """In `folder`, unless that holds something else. Every rank comes to the same place."""
    contents = {name: text.encode() for name, text in files.items()}
    if not _holds_only(run.path / folder, contents):
        digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:12]
        folder = f"batchlens-tokenizers/{digest}/{Path(folder).name}"
    for name, content in contents.items():
        if not (path := run.path / folder / name).exists():
            with replacing(path) as stream:
                stream.write(content)
    return folder


def _holds_only(folder: Path, contents: Mapping[str, bytes]) -> bool:
    if folder.is_symlink() or folder.is_file() or folder.parent.is_file():
        return False
    found = (folder / name for name in names(folder) if not Path(name).match(DRAFTS))
    return all(f.name in contents and f.read_bytes() == contents[f.name] for f in found)
