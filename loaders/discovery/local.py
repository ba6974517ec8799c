"""From a path to a source: a file, a folder or a glob."""

from __future__ import annotations

import difflib
import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.files.remote.path import Location
from batchlens.files.text import decode
from batchlens.loaders.discovery.file_names import CARD, split_name, with_split_name
from batchlens.loaders.discovery.folder import FolderReader
from batchlens.loaders.discovery.saved_dataset import is_datasets_folder
from batchlens.loaders.discovery.several_datasets import require_one_dataset
from batchlens.loaders.file import data_file
from batchlens.loaders.formats.registry import TokenWindow, format_named
from batchlens.loaders.formats.sniffing import open_file
from batchlens.loaders.source import Source, Stage


def folder_of(path: Path) -> Path:
    """The folder that holds the data. For a glob, the part before its first wildcard."""
    if os.path.lexists(path):
        return path if path.is_dir() else path.parent
    return Path(*takewhile(lambda part: not glob.has_magic(part), path.parts[:-1]))


def file_format(format: str | None) -> str | None:
    """The `--format` as that of single files, which `datasets` is not. Raises if it is unknown."""
    if format is None or format == "datasets":
        return None
    format_named(format)
    return format


def not_saved_error(path: object) -> BatchlensError:
    return BatchlensError(f"{path} is not a folder that save_to_disk wrote.", "Leave out --format.")


def open_path(
    path: Path,
    format: str | None = None,
    stage: Stage | None = None,
    only: Sequence[str] = (),
    window: TokenWindow | None = None,
    split: str | None = None,
) -> Source:
    """`only` picks entries of a folder, as a glob would."""
    try:
        files = FolderReader(folder_of(path), file_format(format), stage, window)
        if format == "datasets" and not (path.is_dir() and is_datasets_folder(path)):
            raise not_saved_error(path)
        if path.is_dir():
            return open_entries(only, files) if only else open_tree(files, split)
        if path.exists():
            return with_split_name(open_file(path, format, stage, window), split_name(path.name))
        return open_config(files, path.name) or _open_glob(path, files)
    except OSError as error:
        raise BatchlensError(
            f"Cannot read {error.filename or path}: {reason(error)}.", "Check the path."
        ) from error


def open_tree(files: FolderReader, split: str | None) -> Source:
    """A whole folder, unless it holds several datasets."""
    if is_datasets_folder(root := files.root):
        return files.open_folder()
    if source := open_config(files, None) or open_config(
        replace(files, root=root.parent), root.name
    ):
        return source
    require_one_dataset(files, split)
    try:
        found = files.listing()
    except OSError as error:
        raise BatchlensError(
            f"Cannot list {root}: {reason(error)}.", "Check its permissions."
        ) from error
    if not found.saved and any(name.endswith(".arrow") for name in found.files):
        from batchlens.loaders.discovery.datasets_cache import one_table

        found = found._replace(files=one_table(root, found.files))
    return files.open_listed(found)


def has_card(folder: Location) -> bool:
    """Whether its README has front matter. Most have none, and then nothing more is imported."""
    if not (folder / CARD).is_file():
        return False
    try:
        return decode(data_file(folder / CARD).read(0, 256), "replace").lstrip().startswith("---")
    except StoreError:
        raise
    except BatchlensError:
        return False


def open_config(files: FolderReader, name: str | None) -> Source | None:
    """A config of the folder's dataset card, or the default one. None if it has no such config."""
    if name == "" or not has_card(files.root):
        return None
    from batchlens.loaders.discovery import dataset_card

    return dataset_card.open_config(files, name)


def _open_glob(path: Path, files: FolderReader) -> Source:
    if not glob.has_magic(str(path)):
        raise BatchlensError(f"{path} does not exist.", _suggestion(path))
    pattern = str(path.relative_to(root := folder_of(path)))
    matches = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    if not matches:
        raise BatchlensError(f"No file matches {path}.", "Check the pattern.")
    return open_entries(matches, files)


def open_entries(entries: Sequence[str], files: FolderReader) -> Source:
    names = [name for name in entries if not Path(name).name.startswith("_")]
    folders = [name for name in names if not Path(name).suffix and (files.root / name).is_dir()]
    if saved := [name for name in folders if is_datasets_folder(files.root / name)]:
        source = files.saved.open_several(saved)
    else:
        source = files.open_files(set(names).difference(folders))
    return source.with_left_out(partial(files.left_out, source.format, set(entries)))


def _suggestion(path: Path) -> str:
    if ":/" in str(path):
        return "A URL starts as in s3://bucket/key, and is given as a string."
    with suppress(OSError):
        nearby = [entry.name for entry in islice(path.parent.iterdir(), 2000)]
        if close := difflib.get_close_matches(path.name, nearby, n=1):
            return f"Did you mean {path.parent / close[0]}?"
    return "Check the path, or try `batchlens demo`."
