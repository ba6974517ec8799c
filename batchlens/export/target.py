"""Which paths an export may be written to."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.export_format import HEAD_BYTES, starts_an_export
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.source_files import files_below, source_files

SUFFIXES = (".json", ".jsonl", ".parquet", ".pt", ".png")


def format_of(path: Path) -> str:
    """One of `SUFFIXES`. A pipe or a device, such as /dev/stdout, takes JSON by default."""
    if path.is_dir():
        raise BatchlensError(f"{path} is a folder.", "Name a file, such as batch.json.")
    if (suffix := path.suffix.lower()) in SUFFIXES:
        return suffix
    if (path.exists() and not path.is_file()) or str(path.parent) in ("/dev", "/dev/fd"):
        return ".json"
    raise BatchlensError(
        f"batchlens does not write {path.suffix} files." if suffix else f"{path} has no suffix.",
        f"It writes {', '.join(SUFFIXES)}.",
    )


def require_replaceable(dataset: Dataset, path: Path, force: bool) -> None:
    """Raise unless `path` is new, empty or an export. `force` allows any but a source file."""
    if not path.is_file():
        return
    with path.open("rb") as stream:
        is_export = path.suffix.lower() == ".json" and starts_an_export(stream.read(HEAD_BYTES))
    if _is_source_file(dataset, path, is_export):
        raise BatchlensError(f"{path} is part of the data being read.", "Name another file.")
    if not (force or is_export or path.stat().st_size == 0):
        raise BatchlensError(
            f"{path} exists, and is not a batchlens JSON export.",
            "Name another file, or replace it with --force (force=True in Python).",
        )


def _is_source_file(dataset: Dataset, path: Path, is_export: bool) -> bool:
    """Compares files, not names: the hub's cache, for example, links to its shards."""
    # An export in a folder of other data is skipped, so it is not source unless it was named.
    if is_export and dataset.source.format != "export" and not dataset.request.selected_paths:
        return False
    folder = dataset.folder if dataset.request.is_code else None
    for file in chain(source_files(dataset.request), files_below(folder) if folder else ()):
        with suppress(OSError):  # A link may be broken.
            if file.samefile(path):
                return True
    return False
