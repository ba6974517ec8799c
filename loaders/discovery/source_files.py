"""Every local file that a source is made of, or that lies in its folder."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from batchlens.loaders.discovery.file_names import companions, is_shard_index
from batchlens.loaders.discovery.local import has_card
from batchlens.loaders.formats.registry import LITDATA_CHUNK, MDS_SHARD, SHARD_INDEX, olmo_pair
from batchlens.loaders.request import Request

_DEPTH = 6


def files_below(path: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """The path itself if it is not a folder. Symlinks are followed, and hidden entries skipped."""
    if not path.is_dir():
        yield path
    elif depth and os.access(path, os.R_OK):
        for name in sorted(os.listdir(path)):  # noqa: PTH208 (Paths take three times the memory.)
            if not name.startswith(".") and name != "__pycache__":
                yield from files_below(path / name, depth - 1)


def source_files(request: Request) -> Iterator[Path]:
    """Nothing for code, a table, a URL or a live object."""
    if (path := request.path) is None:
        return
    if _may_be_config(path):
        named = [path.absolute().parent]
    elif path.exists():
        named = [path.absolute() / name for name in request.selected_paths or [""]]
    else:
        named = [Path(name).absolute() for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    for each in named:
        yield from files_below(each.parent if is_shard_index(each.name) else each)
        yield from filter(Path.exists, map(each.parent.joinpath, _read_with(each)))


def _may_be_config(path: Path) -> bool:
    """A dataset card can take a config's files from anywhere in its folder."""
    if path.is_file() or not has_card(path.parent):
        return False
    from batchlens.loaders.discovery.dataset_card import configs_beside

    return path.name in configs_beside(path.parent)


def _read_with(path: Path) -> list[str]:
    """Either half of a pair opens both, and a shard needs its index."""
    if pair := olmo_pair(path.name):
        return [name for name in (pair[0], *companions(pair[0])) if name != path.name]
    if re.fullmatch(f"{MDS_SHARD}|{LITDATA_CHUNK}", path.name):
        return [SHARD_INDEX, *companions(path.name)]
    if path.suffix.lower() == ".bin":
        return [path.stem + (".IDX" if path.suffix.isupper() else ".idx")]
    return companions(path.name)
