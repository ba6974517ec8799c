"""Several files as one source: the shards or samples of a folder or a glob."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.core.frozen import frozen_value
from batchlens.core.printable import counted
from batchlens.core.sample import Sample
from batchlens.loaders.file_names import data_files, named_after, split_name
from batchlens.loaders.formats import FORMATS, Window, format_by_suffix
from batchlens.loaders.saved_dataset import SavedDatasets, is_datasets_folder
from batchlens.loaders.sniffing import open_file
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Split, Stage
from batchlens.loaders.splits import Chain
from batchlens.storage.url import Location

MAX_DEPTH = 4
_TRIED_FILES = 8
# Up to this many files are each opened to be counted. Past it, three stand for all.
_COUNTED_FILES = 3


@frozen_value
class Files:
    """Opens files by their names under `root`. No file is touched before it is needed."""

    root: Location
    format: str | None = None
    stage: Stage | None = None
    window: Window | None = None

    @property
    def saved(self) -> SavedDatasets:
        return SavedDatasets(self.root, self._part, self.uses)

    def uses(self, names: Iterable[str]) -> None:
        """The source is made of these. Only a remote store needs them to tell a change."""

    def open_folder(self) -> Source:
        if is_datasets_folder(self.root):
            return self.saved.open_root()
        try:
            names, saved, unread = self.listing()
        except OSError as error:
            raise BatchlensError(
                f"Cannot list {self.root}: {reason(error)}.", "Check its permissions."
            ) from error
        source = self.saved.open_several(saved) if saved else self.open_files(names)
        why = "Not read, being too deep or unreadable"
        notes = [f"{why}: {counted(len(unread), 'folder')}, such as {name}." for name in unread[:1]]
        return replace(source, notes=(*source.notes, *notes))

    def listing(self) -> tuple[list[str], list[str], list[str]]:
        """The files under the root, its `datasets` folders, and the folders left unread."""
        assert isinstance(self.root, Path)
        names, saved, unread, queue = [], [], [], [""]
        for prefix in queue:
            with os.scandir(self.root / prefix) as entries:
                for entry in entries:
                    if entry.name.startswith((".", "_")):
                        continue
                    # Asking where a symlink leads costs a stat, so a data suffix is believed.
                    if not entry.is_dir(follow_symlinks=not format_by_suffix(entry.name)):
                        names.append(prefix + entry.name)
                    elif is_datasets_folder(Path(entry.path)):
                        saved.append(prefix + entry.name)
                    elif prefix.count("/") < MAX_DEPTH and os.access(entry.path, os.R_OK):
                        queue.append(f"{prefix}{entry.name}/")
                    else:
                        unread.append(prefix + entry.name)
        return names, saved, unread

    def open_files(self, names: Collection[str]) -> Source:
        self.uses(names)  # Side files count too: a format may keep its index in one.
        data, notes = data_files(names, self.format)
        if not data:
            raise BatchlensError(
                f"{self.root} holds no data files.", "Name a file, or the folder that has them."
            )
        groups: dict[str, list[str]] = {}
        for name in data:
            groups.setdefault(split_name(name), []).append(name)
        unnamed = DEFAULT_SPLIT if len(groups) == 1 else "other"
        if len(data) == 1:
            source = self._open(data[0])
            return named_after(replace(source, notes=source.notes + notes), data[0])
        first_name, first = self._first_usable(data)
        splits = {
            key or unnamed: self._joined(files, first_name, first) for key, files in groups.items()
        }
        return replace(first, splits=splits, notes=first.notes + notes, origin="")

    def _open(self, name: str) -> Source:
        return open_file(self.root / name, self.format, self.stage, self.window)

    def _first_usable(self, names: Sequence[str]) -> tuple[str, Source]:
        errors = []
        for name in names[:_TRIED_FILES]:
            try:
                return name, self._open(name)
            except StoreError:
                raise
            except BatchlensError as error:
                errors.append(error)
        raise errors[0]

    def _part(self, name: str) -> Split:
        path = self.root / name
        if path.is_file() and not path.stat().st_size and format_by_suffix(name) == "jsonl":
            return Chain([])  # Jobs that write a file for each worker leave empty ones.
        return _only_split(self._open(name), name)

    def _joined(self, names: list[str], first_name: str, first: Source) -> Split:
        def part(name: str) -> Split:
            return _only_split(first, name) if name == first_name else self._part(name)

        def holds_one(name: str) -> bool:
            try:
                split = part(name)
            except StoreError:
                raise
            except BatchlensError:
                return True
            return split.reaches(0) and not split.reaches(1)

        whole = first.format in FORMATS and FORMATS[first.format].whole
        probes = (first_name, names[len(names) // 2], names[-1])
        if whole and len(names) > _COUNTED_FILES and all(map(holds_one, probes)):
            return _OneEach(names, self._part)
        return Chain([partial(part, name) for name in names])


class _OneEach(Split):
    """One sample a file, so the count is known without opening any."""

    def __init__(self, names: Sequence[str], open_part: Callable[[str], Split]) -> None:
        self._names, self._open_part = names, open_part
        self.known = len(names)

    def read(self, index: int) -> Sample:
        part = self._open_part(self._names[index])
        if part.count() != 1:
            raise BatchlensError(
                f"{self._names[index]} holds {part.count():,} samples where other files hold one.",
                "Open that file by itself.",
            )
        return replace(part.read(0), index=index)


def _only_split(source: Source, name: str) -> Split:
    if len(source.splits) != 1:
        raise BatchlensError(f"{name} holds several splits.", "Open that file by itself.")
    return next(iter(source.splits.values()))
