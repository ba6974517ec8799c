"""HDF5, through h5py. Datasets are columns, and groups are splits, parts or nested fields."""

from __future__ import annotations

import re
import weakref
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from batchlens.core.coverage import LeftOut, first_names
from batchlens.core.errors import BatchlensError, reason
from batchlens.installation import extra_command
from batchlens.loaders.file import ByteStream, DataFile, FilePart
from batchlens.loaders.formats.hdf5.columns import Hdf5Column, Hdf5Table, nested, why_unreadable
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.formats.token_stream import (
    DEFAULT_LENGTH,
    FIELD,
    MAX_SAMPLE_TOKENS,
    WindowSplit,
    stream_notes,
)
from batchlens.loaders.samples.shapes import is_sample_field, known_field
from batchlens.loaders.source import (
    DEFAULT_SPLIT,
    SPLIT_WORDS,
    NoSamplesError,
    Source,
    Split,
    Stage,
)
from batchlens.loaders.splits import ConcatSplit, RecordSplit

_CHUNK_CACHE_BYTES = (
    32 << 20
)  # For each dataset. A chunk that does not fit is unpacked for each row.
_MAX_DEPTH = 8
_MAX_SPLITS = 64
_MAX_MEMBERS = 1 << 12
_NUMBER = re.compile(r"\d+")


def _h5py(file: DataFile) -> Any:
    try:
        h5py = import_module("h5py")
    except ImportError as error:
        raise BatchlensError(
            f"{file.path} is HDF5, which needs the extra `hdf5`: {reason(error)}.",
            f"In a clone of batchlens, run: {extra_command('hdf5')}",
        ) from error
    with suppress(ImportError):
        import_module("hdf5plugin")  # Importing it adds filters such as Blosc and zstd.
    return h5py


class _Hdf5Reader:
    """Finds the splits, and notes each member that none of them includes."""

    def __init__(self, file: DataFile, window: TokenWindow) -> None:
        self._window, self._h5py = window, _h5py(file)
        self.notes: list[str] = []
        self.skipped: dict[str, list[str]] = {}
        """The members that may hold data, by the reason."""
        self.metadata: list[str] = []
        self._visits, self._is_in_part = 0, False
        # Given a stream and no path, the library takes no lock and can open no other file.
        stream = ByteStream(file.read, file.size)
        self.root = self._h5py.File(stream, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
        # Left open, it would call into the stream while Python shuts down. The columns hold this
        # view, and the library holds the file itself, so it closes when the last column goes.
        self._file = FilePart(file, 0, file.size)
        weakref.finalize(self._file, self.root.close)

    def _skip(self, path: str, why: str) -> None:
        self.skipped.setdefault(why, []).append(path.lstrip("/"))

    def _member(self, group: Any, name: str) -> Any:
        """None if it cannot be read."""
        self._visits += 1
        if self._visits > _MAX_MEMBERS or group.name.count("/") > _MAX_DEPTH:
            raise BatchlensError(
                f"{self._file.path} has over {_MAX_MEMBERS:,} members that are not numbered, or "
                f"groups that nest over {_MAX_DEPTH} deep."
            )
        why: str | None = None
        if isinstance(group.get(name, getlink=True), self._h5py.ExternalLink):
            why = "it links to another file"
        elif isinstance(member := group[name], self._h5py.Dataset):
            why = why_unreadable(member)
        elif not isinstance(member, self._h5py.Group):
            return None  # A named type.
        elif "pandas_type" in member.attrs:
            raise NoSamplesError(
                "holds a pandas table, which only pandas can rebuild.", "Write it with to_parquet."
            )
        if why:
            self._skip(f"{group.name.rstrip('/')}/{name}", why)
        return None if why else member

    def _members(self, group: Any) -> dict[str, Any]:
        found = {name: self._member(group, name) for name in group}
        return {name: member for name, member in found.items() if member is not None}

    def _is_group(self, member: Any) -> bool:
        return isinstance(member, self._h5py.Group)

    def splits(self, group: Any) -> dict[str, Split]:
        """By the path below `group`, which is "" if the group itself is the only split."""
        if names := self._part_names(group):
            return {"": ConcatSplit([partial(self._part, group, name) for name in names])}
        members = self._members(group)
        if not (chosen := self._split_members(members)):
            return {"": self._split(members)}
        self._pass_over([member for name, member in members.items() if name not in chosen])
        splits = {}
        for name in chosen:
            member = members[name]
            inner = self.splits(member) if self._is_group(member) else {"": self._lone(member)}
            is_wrapper = len(chosen) == 1 and name.lower() not in SPLIT_WORDS
            for key, split in inner.items():
                splits[key if is_wrapper else f"{name}/{key}".rstrip("/")] = split
        return splits

    def _split_members(self, members: dict[str, Any]) -> list[str]:
        """Those that are splits, or the one group that wraps the data. Else none."""
        arrays = {name for name, m in members.items() if not self._is_group(m) and m.shape}
        groups = {name: m for name, m in members.items() if self._is_group(m)}
        if any(map(is_sample_field, arrays)):
            return []
        # Beside other columns, `valid` is one of them.
        if arrays and not groups and all(name.lower() in SPLIT_WORDS for name in arrays):
            return sorted(arrays)
        if not arrays and len({frozenset(group) for group in groups.values()}) == 1:
            return list(groups)
        with_tokens = [name for name, group in groups.items() if FIELD in group]
        named = [name for name in groups if name.lower() in SPLIT_WORDS]
        return list(dict.fromkeys(named + with_tokens)) if named or not arrays else []

    def _part_names(self, group: Any) -> list[str]:
        """Members such as `shard_0` or `17`, or too many groups to be splits, make one split."""
        if len(names := list(group)) < 2:
            return []
        first, last = group.get(names[0]), group.get(names[-1])
        if len({_NUMBER.sub("0", name) for name in names}) > 1:
            are_groups = self._is_group(first) and self._is_group(last)
            return names if are_groups and len(names) > _MAX_SPLITS else []
        if not (self._is_group(first) or names[0].isdecimal() or getattr(first, "ndim", 0) == 1):
            return []
        return sorted(names, key=lambda name: list(map(int, _NUMBER.findall(name))))

    def _part(self, group: Any, name: str) -> Split:
        """Parts are opened late, when nothing can be added to what the source leaves out."""
        self._visits, self._is_in_part, self.skipped = 0, True, {}
        member = self._member(group, name)
        if member is None or not self._is_group(member):
            parts = [] if member is None else [self._lone(member)]
        else:
            parts = list(self.splits(member).values())
        for why, names in self.skipped.items():
            raise BatchlensError(f"{self._file.path} has {names[0]}, which is not read: {why}.")
        if len(parts) != 1:
            raise BatchlensError(f"{self._file.path} has several splits in {name}.")
        return parts[0]

    def _lone(self, dataset: Any) -> Split:
        """A dataset whose name says nothing about its content."""
        is_ids = (
            dataset.dtype.kind in "iu" or self._h5py.check_vlen_dtype(dataset.dtype) is not None
        )
        is_text = self._h5py.check_string_dtype(dataset.dtype) is not None
        return self._split({"text" if is_text else FIELD if is_ids else "value": dataset})

    def _columns(self, members: dict[str, Any], prefix: str = "") -> dict[str, Hdf5Column]:
        columns: dict[str, Hdf5Column] = {}
        for name, member in members.items():
            if self._is_group(member):
                columns |= self._columns(self._members(member), f"{prefix}{name}/")
            elif parts := member.dtype.names:
                table = prefix if len(members) == 1 else f"{prefix}{name}/"
                columns |= {table + part: Hdf5Column(self._file, member, part) for part in parts}
            else:
                columns[prefix + name] = Hdf5Column(self._file, member)
        return columns

    def _split(self, members: dict[str, Any]) -> Split:
        fields = nested(columns := self._columns(members))
        if not (arrays := [column for column in columns.values() if column.axes]):
            return RecordSplit([fields] if columns else [])
        known = known_field(fields)
        main = known.value if known else max(arrays, key=lambda column: column.nbytes)
        length = self._window.length
        is_stream = main.is_int_vector and (known or len(arrays) == 1)
        is_stream = is_stream and (length or len(main) > MAX_SAMPLE_TOKENS)
        rows = {
            path: column for path, column in columns.items() if column.axes[:1] == main.axes[:1]
        }
        is_uneven = self._is_in_part and len(rows) < len(columns)
        is_lone_vector = len(arrays) == 1 and main.is_int_vector
        if not is_stream and (not known.is_stacked if known else is_uneven or is_lone_vector):
            return RecordSplit([fields])
        self._pass_over([column.dataset for path, column in columns.items() if path not in rows])
        if not is_stream:
            return Hdf5Table(rows)
        self.notes = stream_notes(self._window)
        stream = {FIELD if column is main else path: column for path, column in rows.items()}
        return WindowSplit(stream, length or DEFAULT_LENGTH)

    def _pass_over(self, members: list[Any]) -> None:
        """A number, or a list such as a vocabulary, describes the data. The rest may be data."""
        for member in members:
            if self._is_group(member):
                self._pass_over(list(self._members(member).values()))
            elif member.ndim > 1 or (member.ndim and is_sample_field(member.name.split("/")[-1])):
                self._skip(member.name, "it is not a column of the samples that are read")
            else:
                self.metadata.append(member.name.lstrip("/"))


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    reader = _Hdf5Reader(file, window)
    splits = {name or DEFAULT_SPLIT: split for name, split in reader.splits(reader.root).items()}
    left_out = [
        LeftOut("key", first_names(names), why, len(names)) for why, names in reader.skipped.items()
    ]
    if left_out and not any(split.reaches(0) for split in splits.values()):
        raise NoSamplesError(f"has {left_out[0].what}, which is not read: {left_out[0].why}.")
    notes = reader.notes
    if reader.metadata:
        notes.append(f"These have no value for each sample: {first_names(reader.metadata)}.")
    return Source("hdf5", splits, notes=tuple(notes), find_left_out=lambda: left_out)
