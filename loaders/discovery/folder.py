"""Several files as one source: the shards or samples of a folder or a glob."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from batchlens.core.coverage import LeftOut, first_names
from batchlens.core.errors import BatchlensError, StoreError
from batchlens.core.sample import Sample
from batchlens.files.remote.path import Location
from batchlens.loaders.discovery.file_names import (
    data_files,
    files_by_split,
    is_shard_index,
    with_split_name,
)
from batchlens.loaders.discovery.saved_dataset import (
    DICT_FILE,
    STATE_FILE,
    SavedDatasets,
    is_datasets_folder,
)
from batchlens.loaders.file import data_file
from batchlens.loaders.formats.registry import FORMATS, SHARD_INDEX, TokenWindow, format_by_suffix
from batchlens.loaders.formats.sniffing import open_file
from batchlens.loaders.source import Source, Split, SplitFiles, Stage
from batchlens.loaders.splits import ConcatSplit

MAX_DEPTH = 4
_MAX_TRIED_FILES = 8
# Up to this many files are each opened to be counted. Of more, three are probed.
_COUNTED_FILES = 3
_NEVER_DATA = ("__pycache__/", "__MACOSX/", "_delta_log/", "_spark_metadata/")


class FolderListing(NamedTuple):
    files: list[str]
    saved: list[str]
    """The folders that `save_to_disk` wrote."""
    unread: list[str]
    """The folders that are too deep, or that permissions forbid to list."""


@dataclass(frozen=True, eq=False, repr=False)
class FolderReader:
    """Opens files by their names under `root`. No file is touched before it is needed."""

    root: Location
    format: str | None = None
    stage: Stage | None = None
    window: TokenWindow | None = None
    read: set[str] = field(default_factory=set)
    """The files whose samples are in the source that was opened."""

    @property
    def saved(self) -> SavedDatasets:
        return SavedDatasets(self.root, self._open_part, self._mark_read)

    def track(self, names: Iterable[str]) -> None:
        """Called with the files that the source depends on, for a remote folder's cache key."""

    def _mark_read(self, names: Collection[str]) -> None:
        self.track(names)
        self.read.update(names)

    def open_folder(self) -> Source:
        if is_datasets_folder(self.root):
            source = self.saved.open_root()
            return source.with_left_out(partial(self.left_out, source.format))
        return self.open_listed(self.listing())

    def open_listed(self, found: FolderListing) -> Source:
        source = (
            self.saved.open_several(found.saved) if found.saved else self.open_files(found.files)
        )
        return source.with_left_out(partial(self.left_out, source.format))

    def children(self, folder: str) -> Iterator[str]:
        """The names in a folder, except hidden ones. A subfolder's name ends in a slash."""
        assert isinstance(self.root, Path)
        with os.scandir(self.root / folder) as entries:
            for entry in entries:
                if not entry.name.startswith("."):
                    # Following a symlink costs a stat, so trust a data suffix to mean a file.
                    is_dir = entry.is_dir(follow_symlinks=not format_by_suffix(entry.name))
                    yield f"{entry.name}/" if is_dir else entry.name

    def matches(self, parts: Sequence[str], folder: str = "") -> Iterator[str]:
        """The names that match a glob's parts. Unlike fsspec's glob, it lists no other folders."""
        part, *rest = parts
        if part == "**" and rest:
            yield from self.matches(rest, folder)
        for child in self.children(folder.rstrip("/")):
            name, is_folder = child.rstrip("/"), child.endswith("/")
            if not fnmatchcase(name, part):
                continue
            if is_folder and (below := parts if part == "**" else rest):
                if folder.count("/") < 2 * MAX_DEPTH:
                    yield from self.matches(below, folder + child)
            elif not rest:
                yield folder + name

    def listing(self, below: str = "", everything: bool = False) -> FolderListing:
        """With `everything`, also what starts with `_` and what is inside a `datasets` folder."""
        found, queue = FolderListing([], [], []), [below]
        for prefix in queue:
            try:
                children = list(self.children(prefix.rstrip("/")))
            except (FileNotFoundError, PermissionError) as error:
                if not prefix:
                    raise
                if isinstance(error, PermissionError):  # Else a job has just removed it.
                    found.unread.append(prefix[:-1])
                continue
            has_state = prefix and not everything and {STATE_FILE, DICT_FILE}.intersection(children)
            if has_state and is_datasets_folder(self.root / prefix[:-1]):
                found.saved.append(prefix[:-1])
                continue
            for name in children:
                if name in _NEVER_DATA or (name.startswith("_") and not everything):
                    continue
                if not name.endswith("/"):
                    found.files.append(prefix + name)
                elif prefix.count("/") < MAX_DEPTH:
                    queue.append(prefix + name)
                else:
                    found.unread.append(prefix + name[:-1])
        return found

    def left_out(
        self, format: str, entries: Collection[str] | None = None, cause: str = ""
    ) -> list[LeftOut]:
        """What was skipped in the whole folder, or among these entries of it."""
        from batchlens.loaders.discovery import skipped_files

        indexes = list(filter(is_shard_index, self.read))
        if indexes:
            from batchlens.loaders.discovery.shard_indexes import covered_files

            self.read.update(covered_files(self.root, indexes))
        names: list[str] = []
        unread: list[str] = []
        for entry in [""] if entries is None else set(entries) - self.read:
            if entry and not (self.root / entry).is_dir():
                names.append(entry)
                continue
            found = self.listing(f"{entry.rstrip('/')}/" if entry else "", everything=True)
            names += found.files
            unread += found.unread

        def why(name: str) -> str:
            if cause:
                return cause
            if indexes and format_by_suffix(name) in ("mds", "tokens"):
                return f"no {SHARD_INDEX} lists it"
            if format == "datasets":
                return "the folder is read as a saved dataset, which lists its own files"
            if entries is not None and name not in entries:
                return "the glob matches a folder, and only the files that it matches are read"
            return f"the folder is read as {format}, and formats cannot be mixed"

        left_out = list(skipped_files.unread_files(self.root, {*names, *self.read}, self.read, why))
        if unread := sorted(set(unread)):
            cause = f"it is over {MAX_DEPTH} levels deep, or permission to list it is denied"
            left_out.append(LeftOut("folder", first_names(unread), cause, len(unread)))
        # A saved dataset lists its shards, and reports a missing one itself.
        if format != "datasets":
            present = names if entries is None else self._names_beside_shards()
            left_out += skipped_files.missing_shards(self.read, present)
            left_out += skipped_files.missing_masks(self.read, names) if entries is None else ()
        return [*left_out, *skipped_files.unread_partition_keys(self.root, self.read)]

    def _names_beside_shards(self) -> list[str]:
        folders = {name[: name.rfind("/") + 1] for name in self.read if "of" in name}
        return [each + name for each in folders for name in self.children(each.rstrip("/"))]

    def _is_export(self, name: str) -> bool:
        try:
            from batchlens.files.export_format import HEAD_BYTES, starts_an_export

            return starts_an_export(data_file(self.root / name).read(0, HEAD_BYTES))
        except StoreError:
            raise
        except BatchlensError:  # The error is reported when it is read as data.
            return False

    def _skip_metadata(self, data: list[str], names: Collection[str]) -> list[str]:
        """A few JSON files, such as `label2id.json`, may outnumber the data that they describe."""
        are_json = all(name.lower().endswith(".json") for name in data)
        if self.format or not are_json or len(data) > _MAX_TRIED_FILES:
            return data
        from batchlens.loaders.discovery.skipped_files import holds_no_data

        others = data_files(set(names).difference(data), None, self._is_export)
        return others if others and all(holds_no_data(self.root / n) for n in data) else data

    def _data_files(self, names: Collection[str]) -> list[str]:
        if self.format in (None, "mds", "litdata") and any(map(is_shard_index, names)):
            from batchlens.loaders.discovery.shard_indexes import indexes_to_open

            if indexes := indexes_to_open(self.root, names):
                return indexes
        data = self._skip_metadata(data_files(names, self.format, self._is_export), names)
        if not self.format and not (data and format_by_suffix(data[0])):
            from batchlens.loaders.formats.unsupported import refuse_unsupported_folder

            refuse_unsupported_folder(self.root, names)
        return data

    def open_files(self, names: Collection[str]) -> Source:
        self.track(names)  # Side files count too: a format may keep its index in one.
        if not (data := self._data_files(names)):
            hint = "Name a file, or the folder that has them."
            if "config.json" in names:
                hint = "It looks like a model: pass it as --model, beside your data or --script."
            raise BatchlensError(f"{self.root} holds no data files.", hint)
        return self.open_splits(files_by_split(data))

    def open_splits(self, groups: Mapping[str, list[str]]) -> Source:
        """`groups` has the files of each split."""
        self.read.update(data := [name for files in groups.values() for name in files])
        if len(data) == 1:
            return with_split_name(self._open(data[0]), *groups)
        first_name, first = self._first_usable(data)
        splits = {key: self._concatenate(files, first_name, first) for key, files in groups.items()}
        return replace(first, splits=splits, origin="")

    def _open(self, name: str) -> Source:
        return open_file(self.root / name, self.format, self.stage, self.window)

    def _first_usable(self, names: Sequence[str]) -> tuple[str, Source]:
        errors = []
        for name in names[:_MAX_TRIED_FILES]:
            try:
                return name, self._open(name)
            except StoreError:
                raise
            except BatchlensError as error:
                errors.append(error)
        raise errors[0]

    def _open_part(self, name: str) -> Split:
        path = self.root / name
        may_be_empty = format_by_suffix(name) in ("jsonl", "datatrove")
        if may_be_empty and path.is_file() and not path.stat().st_size:
            return ConcatSplit([])  # Jobs that write a file for each worker leave empty ones.
        return _only_split(self._open(name), name)

    def _concatenate(self, names: list[str], first_name: str, first: Source) -> Split:
        def part(name: str) -> Split:
            return _only_split(first, name) if name == first_name else self._open_part(name)

        def holds_one(name: str) -> bool:
            try:
                split = part(name)
            except StoreError:
                raise
            except BatchlensError:
                return True
            return split.reaches(0) and not split.reaches(1)

        may_hold_one = first.format in FORMATS and FORMATS[first.format].single_sample
        probes = (first_name, names[len(names) // 2], names[-1])
        if may_hold_one and len(names) > _COUNTED_FILES and all(map(holds_one, probes)):
            return _OneSamplePerFile(names, self._open_part)
        return ConcatSplit([partial(part, name) for name in names], SplitFiles(self.root, names))


class _OneSamplePerFile(Split):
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

    def original(self, index: int) -> Any:
        part = self._open_part(self._names[index])
        return part.original(0) if part.reaches(0) else None


def _only_split(source: Source, name: str) -> Split:
    if len(source.splits) != 1:
        raise BatchlensError(f"{name} holds several splits.", "Open that file by itself.")
    return next(iter(source.splits.values()))
