"""Find the newest recorded run, for `attach` without a folder."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from batchlens.runs.format.folder import MARKER, RunFolder

_SEARCH_DEPTH = 4
_MAX_FOLDERS = 2000
_SKIPPED = ("node_modules", "site-packages", "__pycache__", "wandb", "venv")


def newest_run(root: Path) -> RunFolder | None:
    """The run in or below a folder that was written to last."""

    def last_write(run: RunFolder) -> float:
        with suppress(OSError):
            return max(p.stat().st_mtime for p in (run.path / MARKER, *run.path.glob("rank-*")))
        return 0

    return max(_runs_below(root), key=last_write, default=None)


def _runs_below(root: Path) -> Iterator[RunFolder]:
    queue, budget = deque([(root, 0)]), _MAX_FOLDERS  # It may be a large tree on NFS.
    while queue and (budget := budget - 1):
        folder, depth = queue.popleft()
        if (run := RunFolder(folder)).exists:
            yield run
        elif depth < _SEARCH_DEPTH:
            with suppress(OSError), os.scandir(folder) as entries:
                inner = sorted(e.name for e in islice(entries, _MAX_FOLDERS) if e.is_dir())
                queue += (
                    (folder / n, depth + 1) for n in inner if n[0] != "." and n not in _SKIPPED
                )
