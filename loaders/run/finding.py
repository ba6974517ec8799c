"""Whether a folder holds an RL trainer's step logs. Other folders cost only a look at names."""

from __future__ import annotations

import time
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from batchlens.loaders.formats.registry import RUN
from batchlens.loaders.request import Request
from batchlens.loaders.run.step_files import logs_folder, step_files
from batchlens.runs.format.folder import RunFolder

if TYPE_CHECKING:
    from batchlens.loaders.run.step_logs import StepLogs

_MAX_FOLDERS = 500


def step_logs_of(request: Request) -> StepLogs | None:
    path = request.path
    if path is None or request.selected_paths or request.format not in (None, RUN):
        return None
    if request.code.collate:  # It must get the rows as they are stored.
        return None
    if RunFolder(path).exists or not (files := step_files(path := logs_folder(path))):
        return None
    from batchlens.loaders.run.step_logs import WRITING_SECONDS, StepLogs, holds_rollouts

    if (is_run := holds_rollouts(path, files)) is None:  # The first step may be half written.
        is_first = files[0].step == files[-1].step
        is_new = is_first and time.time() - files[-1].modified < WRITING_SECONDS
        is_run = is_new and request.format == RUN
    return StepLogs(path, request.stage) if is_run else None


def newest_step_logs(root: Path) -> StepLogs | None:
    """Those in or below a folder that were written to last."""
    from batchlens.files.nearby import nearby_folders

    listed = {}

    def has_logs(folder: Path) -> bool:
        if files := step_files(folder):
            listed[folder] = max(file.modified for file in files)
        return bool(files)

    for _ in islice(nearby_folders([root], is_leaf=has_logs), _MAX_FOLDERS):
        pass
    newest_first = sorted(listed, key=listed.__getitem__, reverse=True)
    return next(filter(None, (step_logs_of(Request(f, format=RUN)) for f in newest_first)), None)
