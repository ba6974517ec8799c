"""Every local file that a source is made of, or that lies in its folder."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from batchlens.loaders.request import Request

_DEPTH = 6
_PAIR_SUFFIXES = (".bin", ".idx", ".BIN", ".IDX")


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
    if path.exists():
        named = [path.absolute() / name for name in request.selected_paths or [""]]
    else:
        named = [Path(name).absolute() for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    for each in named:
        yield from files_below(each)
        if each.suffix in _PAIR_SUFFIXES:  # Megatron reads both, whichever one is named.
            halves = map(each.with_suffix, _PAIR_SUFFIXES)
            yield from (half for half in halves if half != each and half.exists())
