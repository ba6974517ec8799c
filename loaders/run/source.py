"""Open a recorded run: select its batches, and notice a dataset that shares its folder."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchlens.core.coverage import LeftOut, first_names
from batchlens.core.errors import BatchlensError, reason
from batchlens.core.indices import format_indices
from batchlens.loaders.discovery.file_names import is_side_file
from batchlens.loaders.discovery.folder import FolderReader
from batchlens.loaders.discovery.saved_dataset import is_datasets_folder
from batchlens.loaders.discovery.skipped_files import first_record, holds_samples
from batchlens.loaders.formats.registry import format_by_suffix
from batchlens.loaders.request import Request, RunPart
from batchlens.loaders.run.split import RunSplit, not_kept_error
from batchlens.loaders.source import DEFAULT_SPLIT, Source
from batchlens.pretrained.tokenizer_search import is_available_offline
from batchlens.runs.format.folder import MARKER, KeptBatch, RunFolder
from batchlens.runs.format.journal import read_status

_MIN_RECORDS = 4
_TRL_LOG = "completions/"
_TRAINING_FIELD = re.compile(r"loss|step|epoch|iter|^lr$|model|state_dict|optimizer|weight$|bias$")


def open_run(request: Request) -> Source:
    if request.path is None or not (run := RunFolder(request.path)).exists:
        raise BatchlensError(
            f"{request.name} is not a recorded run.",
            "--step, --rank and --attempt are for a folder of batchlens.tap or of step logs.",
        )
    metadata = run.metadata()
    try:
        kept, notes = select_batches(run, request.part)
        tokenizer, names = metadata.get("tokenizer"), metadata.get("event_names")
        if isinstance(tokenizer, str) and (run.path / tokenizer).exists():
            tokenizer = str((run.path / tokenizer).absolute())
        elif isinstance(tokenizer, str) and not is_available_offline(tokenizer):
            notes.append(
                f"The run's tokenizer is not on this machine. Try --tokenizer {tokenizer}."
            )
    except OSError as error:
        raise BatchlensError(f"Cannot read {run.path}: {reason(error)}.") from error
    status = read_status(run, kept[0].step_id.rank)
    live = status is not None and status.state_at(time.time()) == "running"
    return Source(
        "run",
        {DEFAULT_SPLIT: RunSplit(run, kept, live)},
        "batch",
        tuple(notes),
        tokenizer=tokenizer,
        event_names=names if isinstance(names, dict) else None,  # A string could name code.
        changing=True,
    )


def require_rank(run: RunFolder, rank: int | None) -> None:
    if (ranks := run.ranks()) and rank not in (None, *ranks):
        raise BatchlensError(
            f"{run.path} has no rank {rank}.", f"Its ranks are {format_indices(ranks)}."
        )


def select_batches(run: RunFolder, part: RunPart) -> tuple[list[KeptBatch], list[str]]:
    """The batches that --step, --rank and --attempt select, and notes on any ambiguity."""
    require_rank(run, part.rank)
    notes: list[str] = []
    every = [k for rank in run.ranks() if part.rank in (None, rank) for k in run.kept(rank)]
    if not (kept := [k for k in every if part.attempt in (None, k.step_id.attempt)]):
        of = f" of attempt {part.attempt}" if every else " yet"
        raise BatchlensError(f"{run.path} holds no batch{of}.", "`batchlens attach` shows the job.")
    if part.step is None:
        return kept, notes
    if not (found := [k for k in kept if k.step_id.step == part.step]):
        raise not_kept_error(part.step, [k.step_id for k in kept])
    # A resumed job may have repeated the step. Prefer the pinned attempt: it holds the spike.
    attempt = max((k.pinned, k.step_id.attempt) for k in found)[1]
    if len(attempts := sorted({k.step_id.attempt for k in found})) > 1:
        notes.append(
            f"Attempts {format_indices(attempts)} have step {part.step}. "
            f"This is attempt {attempt}; --attempt picks another."
        )
    found = [k for k in found if k.step_id.attempt == attempt]
    if len(ranks := sorted({k.step_id.rank for k in found})) > 1:
        notes.append(f"Ranks {format_indices(ranks)} have step {part.step}; --rank picks one.")
    return found, notes


class DataInRun(NamedTuple):
    """A folder that holds both a run and a dataset opens as whichever was written first."""

    came_first: bool
    left_out: LeftOut
    """What to report as not read if the run is opened."""


def data_in_run(folder: Path) -> DataInRun | None:
    """None if its other files are only what training leaves behind, such as logs and weights."""
    with suppress(OSError):
        listing = FolderReader(folder).listing()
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
        files = FolderReader(folder, format)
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
