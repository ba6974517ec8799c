"""The files that an RL trainer writes for each step, told by their names."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchlens.loaders.discovery.file_names import data_files, is_side_file
from batchlens.loaders.discovery.folder import FolderReader
from batchlens.loaders.formats.registry import format_by_suffix
from batchlens.loaders.source import DEFAULT_SPLIT

_FILE = re.compile(
    r"(?P<stem>(completions|rollouts?|debug|(\w+_)?step)[_-]?)?(?P<eval>eval_)?(?P<step>\d{1,12})"
    r"\.(jsonl(\.gz|\.zst)?|parquet|pt|pkl)"
)
_FOLDER = re.compile(r"step_(\d{1,12})")
_RANK_FILE = re.compile(r"rank_(\d{1,9})\.jsonl")
_USUAL_FOLDERS = ("completions", "token_exports", "rollout_data")
_MAX_OTHER_FILES = 8


class StepFile(NamedTuple):
    step: int
    rank: int
    name: str
    """Its path below the folder that was listed."""
    split: str
    size: int
    modified: float


def step_files(folder: Path) -> list[StepFile]:
    """By step and rank. None at all if the folder is mostly something else, which shows quickly."""
    found: list[StepFile] = []
    others = 0
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError, NotADirectoryError):  # The job may have removed it.
                if step := _FOLDER.fullmatch(entry.name):
                    found += _rank_files(folder, entry.name, int(step[1]))
                elif (match := _FILE.fullmatch(entry.name)) and not _is_shard(match):
                    split = "eval" if match["eval"] else DEFAULT_SPLIT
                    found.append(_file(folder, entry.name, int(match["step"]), 0, split))
                elif format_by_suffix(entry.name) and not is_side_file(entry.name):
                    others += not entry.name.startswith((".", "batch-step-"))  # The app's exports.
            if others > _MAX_OTHER_FILES:
                return []
    return sorted(found) if others <= len(found) else []


def _is_shard(match: re.Match[str]) -> bool:
    """Shards may have a bare number too, but it is padded."""
    return not match["stem"] and match["step"] != str(int(match["step"]))


def _rank_files(folder: Path, name: str, step: int) -> list[StepFile]:
    ranks = filter(None, (_RANK_FILE.fullmatch(path.name) for path in (folder / name).iterdir()))
    return [_file(folder, f"{name}/{rank[0]}", step, int(rank[1]), DEFAULT_SPLIT) for rank in ranks]


def _file(folder: Path, name: str, step: int, rank: int, split: str) -> StepFile:
    status = (folder / name).stat()
    return StepFile(step, rank, name, split, status.st_size, status.st_mtime)


def logs_folder(folder: Path) -> Path:
    """The logs in a trainer's output folder if they are its only data, else the folder itself."""
    with suppress(OSError):
        for name in (name for name in _USUAL_FOLDERS if (folder / name).is_dir()):
            listing = FolderReader(folder).listing()
            data = data_files(listing.files, None, lambda _: False)
            if not listing.saved and all(each.startswith(f"{name}/") for each in data):
                return folder / name
    return folder
