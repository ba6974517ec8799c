"""The folders of MosaicML and litdata, whose `index.json` says which files are data."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from batchlens.core.errors import BatchlensError, StoreError
from batchlens.files.remote.path import Location
from batchlens.loaders.discovery.file_names import is_shard_index, is_side_file, natural_key
from batchlens.loaders.file import data_file
from batchlens.loaders.formats.registry import LITDATA_CHUNK, MDS_SHARD, SHARD_INDEX
from batchlens.loaders.formats.shards.index import read_index

_SHARD = re.compile(f"{MDS_SHARD}|(.*/)?{LITDATA_CHUNK}")


def _folder(name: str) -> str:
    return name[: name.rfind("/") + 1]


def _folders(name: str) -> list[str]:
    """For `a/b/c`: "", `a/` and `a/b/`."""
    return ["", *(name[: slash.end()] for slash in re.finditer("/", name))]


def listed_files(root: Location, indexes: Iterable[str]) -> Iterator[str]:
    """A damaged index lists nothing. Opening it reports that."""
    for name in indexes:
        try:
            shards = read_index(data_file(root / name)).shards
        except StoreError:
            raise
        except BatchlensError:
            continue
        yield from (_folder(name) + file for shard in shards for file in shard.names)


def covered_files(root: Location, indexes: Iterable[str]) -> set[str]:
    """Their shards, and the indexes of subfolders that were merged into them."""
    shards = set(listed_files(root, indexes))
    return shards | {folder + SHARD_INDEX for name in shards for folder in _folders(name)[1:]}


def indexes_to_open(root: Location, names: Collection[str]) -> list[str]:
    """`merge_index` leaves the index of each subfolder, and lists their shards in one above."""
    folders = {_folder(name) for name in names if _SHARD.fullmatch(name)}
    indexes = {_folder(name) for name in names if is_shard_index(name)}
    if not folders:  # The shards may all be missing, as in a cache that has not been filled.
        are_alone = all(map(is_side_file, names))
        return (
            [SHARD_INDEX] if are_alone and any(listed_files(root, {SHARD_INDEX} & {*names})) else []
        )
    above = {each for folder in folders for each in _folders(folder)[:-1]}
    chosen, covered = [], set[str]()
    for folder in sorted(indexes & (folders | above), key=natural_key):
        if folder in covered:
            continue
        listed = set(listed_files(root, [folder + SHARD_INDEX])) if folder in above else set()
        if listed or folder in folders:
            chosen.append(folder + SHARD_INDEX)
            covered |= {each for name in listed for each in _folders(name)}
    return chosen
