"""A folder that holds several datasets, which must not be read as one."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.loaders.discovery.file_names import is_side_file, natural_key, without_paired_bins
from batchlens.loaders.discovery.saved_dataset import is_datasets_folder
from batchlens.loaders.formats.registry import format_by_suffix
from batchlens.loaders.source import SPLIT_WORDS

_MAX_ENTRIES = 500  # A folder with more entries holds shards or samples.
_DEPTH = 3
_MAX_NAMED = 12
# The pieces in which the folder names of one dataset differ: `train`, `rank3`, `lang=en`, `0f`.
_PART = rf"(?a)(?<![a-z])({'|'.join(SPLIT_WORDS)})(?![a-z])|=.*|^[\da-f]{{1,2}}$|[\d\W_]"


class SeveralDatasetsError(BatchlensError):
    choices: Sequence[str] = ()


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """Its first data files and subfolders."""
    files, folders = [], []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            is_data = format_by_suffix(entry.name) is not None
            if entry.name.startswith((".", "_")):
                continue
            if entry.is_dir(follow_symlinks=not is_data):
                folders.append(entry.name)
            elif is_data and not is_side_file(f"{folder.name}/{entry.name}"):
                files.append(entry.name)
    return files, folders


def _holds_data(folder: Path, depth: int = _DEPTH) -> bool:
    files, folders = _entries(folder)
    return bool(files) or (depth > 0 and any(_holds_data(folder / f, depth - 1) for f in folders))


def require_one_dataset(folder: Path, split: str | None) -> None:
    """Subfolders with data are datasets of their own, unless their names make them parts of one.

    `save_to_disk` folders are splits if one has the name of a split, or `split` picks one.
    """
    files, folders = _entries(folder)
    if len(folders) < 2:
        return
    saved = [name for name in folders if is_datasets_folder(folder / name)]
    if saved and (split is not None or any(name.lower() in SPLIT_WORDS for name in saved)):
        return

    def dataset_name(name: str) -> str:
        is_own_dataset = name in saved and not any(word in name.lower() for word in SPLIT_WORDS)
        return name if is_own_dataset else re.sub(_PART, "", name.lower())

    if len(set(map(dataset_name, folders))) < 2:
        return
    folders = [name for name in folders if name in saved or _holds_data(folder / name)]
    if len(set(map(dataset_name, folders))) > 1:
        choices = sorted(folders + without_paired_bins(files), key=natural_key)
        more = f" and {len(choices) - _MAX_NAMED:,} more" if len(choices) > _MAX_NAMED else ""
        error = SeveralDatasetsError(
            f"{folder} holds several datasets: {', '.join(choices[:_MAX_NAMED])}{more}.",
            f"Name one, as in {folder / choices[0]}. To read several as one, use a glob.",
        )
        error.choices = choices
        raise error
