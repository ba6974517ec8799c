"""Several files as one source: a `datasets` folder, a folder of shards or samples, a glob."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.core.printable import counted
from batchlens.core.sample import Sample
from batchlens.core.values import TensorArray
from batchlens.loaders.formats import FORMATS, Window, format_by_suffix, open_file, without_partners
from batchlens.loaders.source import DEFAULT_SPLIT, SPLIT_WORDS, Source, Split, Stage
from batchlens.loaders.splits import Chain, Unreadable
from batchlens.storage.text_file import read_json_object
from batchlens.storage.url import Location

_STATE, _DICT = "state.json", "dataset_dict.json"
MAX_DEPTH = 4
_TRIED_FILES = 8
# Up to this many files are each opened to be counted. Past it, three stand for all.
_COUNTED_FILES = 3
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?![a-z])")
_DIGITS = re.compile(r"0*([0-9]+)")
_HUB_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")
_EXPORT = re.compile(r"collator_dump\.json|batch-[A-Za-z][\w-]*-\d[\w-]*\.json")
_SIDE_FILE = re.compile(
    r"(.*config|tokenizer|special_tokens_map|added_tokens|vocab|normalizer|dataset_infos?"
    r"|meta|metadata|manifest|index|stats|info|state|trainer_state)\.(json|pkl)"
    r"|(\w+_)?model(-\d+-of-\d+)?\.(safetensors|bin)|training_args\.bin|.*_(idx|index)\.npy"
    r"|.*\.(jsonl?|tar)\.idx|readme.*|license.*|.*\.(md|txt|lock|log|py|ya?ml|toml|crc|jinja|model)"
)


def natural_key(name: str) -> str:
    """`part-2` sorts before `part-10`. One text takes less memory than a list of parts."""
    return _DIGITS.sub(lambda number: f"\0{chr(len(number[1]))}{number[1]}", name)


def is_datasets_folder(folder: Location) -> bool:
    return (folder / _DICT).is_file() or "_data_files" in read_json_object(folder / _STATE)


@dataclass(frozen=True)
class Files:
    """Opens files by their names under `root`. No file is touched before it is needed."""

    root: Location
    format: str | None = None
    stage: Stage | None = None
    window: Window | None = None

    def open_folder(self) -> Source:
        if is_datasets_folder(self.root):
            return self._saved_datasets()
        try:
            names, saved, unread = self._listing()
        except OSError as error:
            raise BatchlensError(
                f"Cannot list {self.root}: {reason(error)}.", "Check its permissions."
            ) from error
        source = self.open_saved(saved) if saved else self.open_files(names)
        why = "Not read, being too deep or unreadable"
        notes = [f"{why}: {counted(len(unread), 'folder')}, such as {name}." for name in unread[:1]]
        return replace(source, notes=(*source.notes, *notes))

    def open_saved(self, folders: Sequence[str]) -> Source:
        """Several `datasets` folders. Each is a split, or its splits are."""
        splits: dict[str, Split] = {}
        for name in sorted(folders, key=natural_key):
            inner = replace(self, root=self.root / name)._saved_splits()
            for key, split in inner.items():
                nested = key if len(folders) == 1 else f"{name}/{key}"
                splits[nested if (self.root / name / _DICT).is_file() else name] = split
        return Source("datasets", splits)

    def _saved_datasets(self) -> Source:
        splits = self._saved_splits()
        first = next(iter(splits.values()), None)
        if len(splits) == 1 and first is not None:
            first.reaches(1)
            if first.complete and first.known == 1:
                first.read(0)  # If its only shard is unusable, so is the folder.
        return Source("datasets", splits)

    def _saved_splits(self) -> dict[str, Split]:
        if not (self.root / _DICT).is_file():
            name = self.root.absolute().name
            return {name if name in SPLIT_WORDS else DEFAULT_SPLIT: self._shards("")}
        names = read_json_object(self.root / _DICT).get("splits")
        if not isinstance(names, list):
            raise BatchlensError(
                f"{self.root / _DICT} does not list the splits.", "Open one split's folder."
            )
        return {str(name): self._shards(str(name)) for name in names}

    def _shards(self, folder: str) -> Split:
        state = self.root / folder / _STATE
        saved = read_json_object(state)
        try:
            names = [str(Path(folder, f["filename"])) for f in saved["_data_files"]]
        except (KeyError, TypeError):
            return Unreadable(BatchlensError(f"{state} is missing or damaged.", "Save it again."))
        return _Saved([partial(self._part, name) for name in names], saved)

    def _listing(self) -> tuple[list[str], list[str], list[str]]:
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

    def open_files(self, names: Iterable[str]) -> Source:
        data, notes = self._data_files(without_partners(names))
        groups: dict[str, list[str]] = {}
        for name in data:
            groups.setdefault(_split_name(name), []).append(name)
        unnamed = DEFAULT_SPLIT if len(groups) == 1 else "other"
        if len(data) == 1:
            source = self._open(data[0])
            return named_after(replace(source, notes=source.notes + notes), data[0])
        first_name, first = self._first_usable(data)
        splits = {
            key or unnamed: self._joined(files, first_name, first) for key, files in groups.items()
        }
        return replace(first, splits=splits, notes=first.notes + notes, origin="")

    def _data_files(self, names: Iterable[str]) -> tuple[list[str], tuple[str, ...]]:
        """The files of the commonest format, and a note on the other data files."""
        kinds = {
            name: format_by_suffix(name)
            for name in names
            if not _SIDE_FILE.fullmatch(name.rpartition("/")[2].lower())
        }
        # `e` writes into the working directory, which may be this folder.
        if 0 < sum(1 for _ in filter(_EXPORT.fullmatch, kinds)) < len(kinds):
            kinds = {n: k for n, k in kinds.items() if not _EXPORT.fullmatch(n)}
        counts = Counter(kind for kind in kinds.values() if kind)
        if not kinds:
            raise BatchlensError(
                f"{self.root} holds no data files.", "Name a file, or the folder that has them."
            )
        best = self.format if self.format in counts else None
        # A lone .json or .csv beside other data is usually a description of it.
        weak = ("json", "csv")
        best = best or max(
            counts, key=lambda k: (counts[k] - (k in weak), k not in weak), default=None
        )
        same = {best, "json", "jsonl"} if best in ("json", "jsonl") else {best}
        chosen = sorted((name for name, kind in kinds.items() if kind in same), key=natural_key)
        others = sorted(name for name, kind in kinds.items() if kind not in same)
        note = f"Not read, being of another kind: {counted(len(others), 'file')}, such as "
        return chosen, (f"{note}{others[0]}.",) if others else ()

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
            return _OneEach(names, self)
        return Chain([partial(part, name) for name in names])


class _Saved(Chain):
    """`set_format` is saved with a dataset, and decides what a collator is given."""

    def __init__(self, shards: Sequence[Callable[[], Split]], state: Mapping[str, Any]) -> None:
        super().__init__(shards)
        self._kind = {"torch": TensorArray, "numpy": np.ndarray}.get(str(state.get("_format_type")))
        self._columns = state.get("_format_columns")
        self._keeps_the_rest = state.get("_output_all_columns")

    def record(self, sample: Sample) -> Any:
        chosen = [name for name in sample if not self._columns or name in self._columns]
        rest = dict(sample) if self._keeps_the_rest else {}
        return rest | {name: self._formatted(sample[name]) for name in chosen}

    def _formatted(self, value: Any) -> Any:
        if self._kind is None or not isinstance(value, np.ndarray):
            return value
        dtype = {"i": np.int64, "u": np.int64, "f": np.float32}.get(value.dtype.kind, value.dtype)
        return np.asarray(value, dtype).view(self._kind)


class _OneEach(Split):
    """One sample a file, so the count is known without opening any."""

    def __init__(self, names: Sequence[str], files: Files) -> None:
        self._names, self._files = names, files
        self.known = len(names)

    def read(self, index: int) -> Sample:
        part = self._files._part(self._names[index])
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


def _split_name(name: str) -> str:
    """From the hub's shard names, else a word such as `test` in the name or in its folders."""
    if not _SPLIT_WORD.search(name := name.lower()):
        return ""
    *folders, file = name.split("/")
    if (shard := _HUB_SHARD.fullmatch(file)) and _SPLIT_WORD.match(file):
        return shard.group(1)
    words = (_SPLIT_WORD.findall(part) for part in (file, *reversed(folders)))
    return next((found[-1] for found in words if found), "")


def named_after(source: Source, name: str) -> Source:
    """A file's only split takes its name from the file, as `test.jsonl` does."""
    if list(source.splits) != [DEFAULT_SPLIT] or source.format == "export":
        return source
    return replace(
        source, splits={_split_name(name) or DEFAULT_SPLIT: source.splits[DEFAULT_SPLIT]}
    )
