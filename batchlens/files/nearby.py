"""Search for folders, within limits: the tree may be on NFS, beside a job that needs the disk."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_DEPTH = 4
_MAX_ENTRIES = 2000
_SKIPPED = {"node_modules", "site-packages", "__pycache__", "wandb", "venv", "conda-meta"}


def nearby_folders(roots: Iterable[Path], is_leaf: Callable[[Path], bool]) -> Iterator[Path]:
    """The roots and the folders below them, nearest first. A leaf is yielded, but not entered."""
    queue, seen = [(root, 0) for root in roots], set()
    for folder, depth in queue:
        if folder in seen:
            continue
        seen.add(folder)
        yield folder
        if depth < _DEPTH and not is_leaf(folder):
            with suppress(OSError), os.scandir(folder) as entries:
                first = islice(entries, _MAX_ENTRIES)
                names = sorted(e.name for e in first if e.is_dir() and not e.name.startswith("."))
                queue += [(folder / name, depth + 1) for name in names if name not in _SKIPPED]
