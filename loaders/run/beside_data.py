"""A folder that holds both a recorded run and a dataset opens as whichever was written first."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchlens.core.coverage import LeftOut, first_names
from batchlens.core.errors import BatchlensError
from batchlens.loaders.discovery.file_names import is_side_file
from batchlens.loaders.discovery.folder import Files
from batchlens.loaders.discovery.saved_dataset import is_datasets_folder
from batchlens.loaders.discovery.skipped_files import first_record, holds_samples
from batchlens.loaders.formats.registry import format_by_suffix
from batchlens.loaders.source import Source
from batchlens.runs.format.folder import MARKER

_MIN_RECORDS = 4
_TRL_LOG = "completions/"
_TRAINING_FIELD = re.compile(r"loss|step|epoch|iter|^lr$|model|state_dict|optimizer|weight$|bias$")


class DataInRun(NamedTuple):
    came_first: bool
    left_out: LeftOut
    """What to report as not read if the run is opened."""


def data_in_run(folder: Path) -> DataInRun | None:
    """None if its other files are only what training leaves behind, such as logs and weights."""
    with suppress(OSError):
        listing = Files(folder).listing()
        if listing.saved or is_datasets_folder(folder):
            return _data_in(folder, None, None)
        formats = {format_by_suffix(name) for name in listing.files if not is_side_file(name)}
        for format in [None, *sorted(filter(None, formats))]:
            if data := _data_in(folder, format, listing.files):
                return data
    return None


def _data_in(folder: Path, format: str | None, listed: list[str] | None) -> DataInRun | None:
    """`listed` is None for a dataset that `save_to_disk` wrote, which names its own files."""
    with suppress(BatchlensError):
        files = Files(folder, format)
        source = files.open_folder() if listed is None else files.open_files(listed)
        names = sorted(name for name in files.read if not name.startswith(_TRL_LOG))
        if names and (holds_samples(source) or _is_a_table(source)):
            came_first = (folder / names[0]).stat().st_mtime <= (folder / MARKER).stat().st_mtime
            why = "the folder was opened as the run that is recorded in it"
            hint = f"--format {source.format} opens them, and --format run the run alone."
            left_out = LeftOut("file", first_names(names), why, len(names), hint=hint)
            return DataInRun(came_first, left_out)
    return None


def _is_a_table(source: Source) -> bool:
    """Many records, which are neither a log nor checkpoints nor settings."""
    has_rows = any(split.reaches(_MIN_RECORDS) for split in source.splits.values())
    names = map(str, first_record(source))
    return has_rows and not any(_TRAINING_FIELD.search(name.lower()) for name in names)
