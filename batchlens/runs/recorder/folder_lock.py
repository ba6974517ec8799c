"""Lock a rank's part of the run folder, without touching a user's file or another job's run."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import DRAFTS, write_bytes
from batchlens.runs.format.folder import JOB, LOCK, OWN_FILE, RunFolder, list_folder
from batchlens.runs.format.journal import HEARTBEAT_SECONDS, read_status
from batchlens.runs.recorder.settings import TapSettings

_HEARTBEATS_TO_WAIT = 2.5
_POLL_SECONDS = 0.1


def lock_folder(settings: TapSettings, rank: int) -> tuple[RunFolder, BinaryIO]:
    """The tap's folder or, while another job records there, its `job-2`, `job-3` and so on.

    The lock lasts until its file is closed or the process ends. A fork does not inherit it.
    """
    run, number = RunFolder(settings.folder), 1
    while True:
        _refuse_to_overwrite(run)
        run.update_metadata({})
        if not _is_another_jobs(run) and (lock := _try_lock(run, rank)) is not None:
            break
        number += 1
        run = RunFolder(settings.folder / f"job-{number}")
    metadata = dict(settings.metadata)
    if settings.files:
        metadata["tokenizer"] = _saved_tokenizer(run, metadata["tokenizer"], settings.files)
    run.update_metadata(metadata)
    return run, lock


def _refuse_to_overwrite(run: RunFolder) -> None:
    """Files are listed before the marker is checked, since another rank may be creating the run."""
    paths = [f"rank-{n}/{name}" for n in run.ranks() for name in list_folder(run.rank_folder(n))]
    if (taken := next(filter(OWN_FILE.fullmatch, paths), None)) and not run.exists:
        raise BatchlensError(f"{run.path / taken} is not part of a run, and would be overwritten")


def _job_name() -> bytes:
    """What the ranks of one job have in common, and two jobs on a machine do not."""
    return f"{os.environ.get('MASTER_PORT', '')} {os.environ.get('WORLD_SIZE', '')}".encode()


def _is_another_jobs(run: RunFolder) -> bool:
    """Checks the first rank's folder, since the other job may not have this rank."""
    first = next(iter(run.ranks()), 0)

    def is_ours() -> bool:
        with suppress(OSError):
            return (run.rank_folder(first) / JOB).read_bytes() == _job_name()
        return False

    # Checked twice: this job's first rank may take the folder while we wait for a heartbeat.
    return not is_ours() and _is_beating(run, first) and not is_ours()


def _is_beating(run: RunFolder, rank: int) -> bool:
    """A job that was killed on another machine still says "running". Its heartbeat has stopped."""
    before = read_status(run, rank)
    if before is None or before.state_at(time.time()) != "running":
        return False
    deadline = time.monotonic() + _HEARTBEATS_TO_WAIT * HEARTBEAT_SECONDS
    while (now := read_status(run, rank)) == before and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return now is not None and now != before and now.state == "running"


def _try_lock(run: RunFolder, rank: int) -> BinaryIO | None:
    run.rank_folder(rank).mkdir(exist_ok=True)
    lock = (run.rank_folder(rank) / LOCK).open("ab")
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_held = False
    except OSError as error:
        is_held = error.errno in (errno.EACCES, errno.EAGAIN)
    # Some shared file systems have no locks, or keep them to each machine.
    if is_held or _is_beating(run, rank):
        lock.close()
        return None
    write_bytes(run.rank_folder(rank) / JOB, _job_name())
    return lock


def _saved_tokenizer(run: RunFolder, folder: str, files: Mapping[str, str]) -> str:
    """Save it in `folder`, unless that holds other files. Every rank picks the same place."""
    contents = {name: text.encode() for name, text in files.items()}
    if not _holds_only(run.path / folder, contents):
        digest = hashlib.sha256(b"".join(contents.values())).hexdigest()[:12]
        folder = f"batchlens-tokenizers/{digest}/{Path(folder).name}"
    for name, content in contents.items():
        if not (path := run.path / folder / name).exists():
            write_bytes(path, content)
    return folder


def _holds_only(folder: Path, contents: Mapping[str, bytes]) -> bool:
    if folder.is_symlink() or folder.is_file() or folder.parent.is_file():
        return False
    found = (folder / name for name in list_folder(folder) if not Path(name).match(DRAFTS))
    return all(f.name in contents and f.read_bytes() == contents[f.name] for f in found)
