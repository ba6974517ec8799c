"""A folder that holds several datasets, which must not be read as one."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.remote.path import Location
from batchlens.loaders.discovery.file_names import (
    SPLIT_WORD,
    hub_split,
    is_side_file,
    natural_key,
    split_name,
    without_companions,
)
from batchlens.loaders.discovery.folder import FolderReader
from batchlens.loaders.discovery.saved_dataset import is_datasets_folder
from batchlens.loaders.formats.registry import MDS_SHARD, SHARD_INDEX, format_by_suffix
from batchlens.loaders.source import SPLIT_WORDS

_MAX_ENTRIES = 500  # A folder with more entries holds shards or samples.
_DEPTH = 3
_MAX_NAMED = 12
_PROBED_FOLDERS = 3
# The pieces in which the folder names of one dataset differ: `train`, `rank3`, `lang=en`.
_PART = rf"(?a){SPLIT_WORD.pattern}|=.*|[\d\W_]"
_HASH_PREFIX = r"[\da-f]{1,2}"
_COUNTED = r"\D*\d+([-_]\d+)*\D*"


class SeveralDatasetsError(BatchlensError):
    choices: Sequence[str] = ()
    """Each opens one dataset, if it is joined to the folder's path."""
    about: Mapping[str, str] = {}
    """What tells the choices apart, where their names do not."""


def several_datasets(
    folder: Location, choices: Sequence[str], about: Mapping[str, str] = {}
) -> SeveralDatasetsError:
    named = [
        f"{name} ({about[name]})" if about.get(name) else name for name in choices[:_MAX_NAMED]
    ]
    more = f" and {len(choices) - _MAX_NAMED:,} more" if len(choices) > _MAX_NAMED else ""
    error = SeveralDatasetsError(
        f"{folder} holds several datasets: {', '.join(named)}{more}.",
        f"Name one, as in {folder}/{choices[0]}. To read several as one, use a glob.",
    )
    error.choices, error.about = choices, about
    return error


def _entries(tree: FolderReader, folder: str) -> tuple[list[str], list[str]]:
    """The first data files and subfolders of a folder, whose name is "" or ends in a slash."""
    files, folders, own_name = [], [], (tree.root / folder[:-1]).name
    with suppress(OSError):
        for name in islice(tree.children(folder[:-1]), _MAX_ENTRIES):
            if name.startswith("_"):
                continue
            is_data = format_by_suffix(name) or re.fullmatch(MDS_SHARD, name)
            if name.endswith("/"):
                folders.append(name[:-1])
            elif is_data and not is_side_file(f"{own_name}/{name}"):
                files.append(name)
    return files, folders


def _first_files(tree: FolderReader, folder: str, depth: int = _DEPTH) -> list[str]:
    """The data files of the folder, or else of the first below it that has any."""
    files, folders = _entries(tree, folder)
    if files or not depth:
        return files
    below = (
        [f"{name}/{f}" for f in _first_files(tree, f"{folder}{name}/", depth - 1)]
        for name in folders
    )
    return next(filter(None, below), [])


def _are_configs(tree: FolderReader, prefix: str, folders: Sequence[str], is_counted: bool) -> bool:
    """Whether each has splits of its own. For `rank0` and its like, only the hub's shards count."""

    def starts_a_split(name: str) -> bool:
        return bool("-00000-of-" in name and hub_split(name) if is_counted else split_name(name))

    found = (_first_files(tree, f"{prefix}{name}/") for name in folders[:_PROBED_FOLDERS])
    return sum(any(map(starts_a_split, files)) for files in found) > 1


def require_one_dataset(tree: FolderReader, split: str | None, prefix: str = "") -> None:
    """Subfolders with data are datasets of their own, unless their names make them parts of one.

    `save_to_disk` folders are splits if one has the name of a split, or `split` picks one.
    """
    files, folders = _entries(tree, prefix)
    if len(folders) == 1 and not files and prefix.count("/") < _DEPTH:
        require_one_dataset(tree, split, f"{prefix}{folders[0]}/")  # Such as the hub's `data/de`.
    if len(folders) < 2:
        return
    # Each costs a store two requests, and a folder of very many holds parts.
    probed = folders if isinstance(tree.root, Path) else folders[:_MAX_NAMED]
    saved = [name for name in probed if is_datasets_folder(tree.root / (prefix + name))]
    if saved and (split is not None or any(name.lower() in SPLIT_WORDS for name in saved)):
        return
    # `de` and `af` are languages, unless they stand beside `0f`.
    is_hashed = any(re.fullmatch(_HASH_PREFIX, name) and not name.isalpha() for name in folders)

    def dataset_name(name: str) -> str:
        if name in saved and not any(word in name.lower() for word in SPLIT_WORDS):
            return name
        is_prefix = is_hashed and re.fullmatch(_HASH_PREFIX, name.lower())
        return "" if is_prefix else re.sub(_PART, "", name.lower())

    if len(set(map(dataset_name, folders))) > 1:
        folders = [n for n in folders if n in saved or _first_files(tree, f"{prefix}{n}/")]
        if len(folders) == 1 and not files and not saved and prefix.count("/") < _DEPTH:
            require_one_dataset(tree, split, f"{prefix}{folders[0]}/")
    folders.sort(key=natural_key)
    are_apart = len(set(map(dataset_name, folders))) > 1
    if prefix or not are_apart:
        plain = [
            name for name in folders if "=" not in name and not SPLIT_WORD.search(name.lower())
        ]
        is_counted = not are_apart and all(re.fullmatch(_COUNTED, name) for name in plain)
        are_apart = not saved and _are_configs(tree, prefix, plain, is_counted or is_hashed)
    if are_apart and not _is_merged(tree, prefix):
        choices = sorted(folders + without_companions(files), key=natural_key)
        raise several_datasets(tree.root, [prefix + name for name in choices])


def _is_merged(tree: FolderReader, prefix: str) -> bool:
    """Whether an index of MosaicML makes one dataset of the subfolders."""
    if not (tree.root / (index := prefix + SHARD_INDEX)).is_file():
        return False
    from batchlens.loaders.discovery.shard_indexes import listed_files

    return any("/" in name.removeprefix(prefix) for name in listed_files(tree.root, [index]))
