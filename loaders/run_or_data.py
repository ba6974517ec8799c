"""A folder that holds both a recorded run and a dataset. It stays what it was first."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchlens.core.coverage import LeftOut, first_names
from batchlens.core.errors import BatchlensError
from batchlens.loaders.folder import Files
from batchlens.loaders.survey import holds_samples
from batchlens.storage.run_folder import MARKER

_ONLY_FOR_DATA = ("datasets", "arrow", "parquet", "megatron", "webdataset")
_TRL_LOG = "completions/"


class DataInRun(NamedTuple):
    came_first: bool
    left_out: LeftOut
    """For when the run is opened instead."""


def data_in_run(folder: Path) -> DataInRun | None:
    """None if its other files are only what training leaves behind, such as logs and weights."""
    with suppress(BatchlensError, OSError):
        source = (files := Files(folder)).open_folder()
        names = sorted(name for name in files.read if not name.startswith(_TRL_LOG))
        if names and (source.format in _ONLY_FOR_DATA or holds_samples(source)):
            came_first = (folder / names[0]).stat().st_mtime <= (folder / MARKER).stat().st_mtime
            why = "the folder was opened as the run that is recorded in it"
            hint = f"--format {source.format} opens them, and --format run the run alone."
            left_out = LeftOut("file", first_names(names), why, len(names), hint=hint)
            return DataInRun(came_first, left_out)
    return None
