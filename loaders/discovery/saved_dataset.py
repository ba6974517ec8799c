"""The folders that `save_to_disk` of `datasets` writes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.values import TensorArray
from batchlens.files.remote.path import Location
from batchlens.files.text import read_json_object
from batchlens.loaders.discovery.file_names import natural_key
from batchlens.loaders.source import DEFAULT_SPLIT, SPLIT_WORDS, Source, Split, SplitFiles
from batchlens.loaders.splits import ConcatSplit, UnreadableSplit

STATE_FILE, DICT_FILE = "state.json", "dataset_dict.json"


def is_datasets_folder(folder: Location) -> bool:
    return (folder / DICT_FILE).is_file() or "_data_files" in read_json_object(folder / STATE_FILE)


class SavedDatasets(NamedTuple):
    """All names are relative to `root`."""

    root: Location
    open_shard: Callable[[str], Split]
    mark_read: Callable[[Collection[str]], None]
    """Called with the files that each split is made of."""

    def open_root(self) -> Source:
        splits = self._splits("")
        first = next(iter(splits.values()), None)
        if len(splits) == 1 and first is not None:
            first.reaches(1)
            if first.complete and first.known == 1:
                first.read(0)  # If its only shard is unusable, so is the folder.
        return Source("datasets", splits)

    def open_several(self, folders: Sequence[str]) -> Source:
        """A Dataset folder becomes one split, and a DatasetDict folder gives all of its splits."""
        splits: dict[str, Split] = {}
        for name in sorted(folders, key=natural_key):
            for key, split in self._splits(name).items():
                nested = key if len(folders) == 1 else f"{name}/{key}"
                splits[nested if (self.root / name / DICT_FILE).is_file() else name] = split
        return Source("datasets", splits)

    def _splits(self, folder: str) -> dict[str, Split]:
        if not (listing := self.root / folder / DICT_FILE).is_file():
            name = (self.root / folder).absolute().name
            return {name if name in SPLIT_WORDS else DEFAULT_SPLIT: self._split(Path(folder))}
        names = read_json_object(listing).get("splits")
        if not isinstance(names, list):
            raise BatchlensError(f"{listing} does not list the splits.", "Open one split's folder.")
        return {name: self._split(Path(folder, name)) for name in map(str, names)}

    def _split(self, folder: Path) -> Split:
        self.mark_read([state := str(folder / STATE_FILE)])
        saved = read_json_object(self.root / state)
        try:
            names = [str(folder / shard["filename"]) for shard in saved["_data_files"]]
        except (KeyError, TypeError):
            cause = f"{self.root / state} is missing or damaged."
            return UnreadableSplit(BatchlensError(cause, "Save it again."))
        self.mark_read(names)
        split = _SavedSplit([partial(self.open_shard, name) for name in names], saved)
        split.files = SplitFiles(self.root, names)
        return split


class _SavedSplit(ConcatSplit):
    """`set_format` is saved with a dataset, and decides what a collator is given."""

    def __init__(self, shards: Sequence[Callable[[], Split]], state: Mapping[str, Any]) -> None:
        super().__init__(shards)
        array_types = {"torch": TensorArray, "numpy": np.ndarray}
        self._array_type = array_types.get(str(state.get("_format_type")))
        self._columns = state.get("_format_columns")
        self._output_all_columns = state.get("_output_all_columns")

    def record(self, sample: Sample) -> Any:
        chosen = [name for name in sample if not self._columns or name in self._columns]
        rest = dict(sample) if self._output_all_columns else {}
        return rest | {name: self._formatted(sample[name]) for name in chosen}

    def _formatted(self, value: Any) -> Any:
        if self._array_type is None or not isinstance(value, np.ndarray):
            return value
        dtype = {"i": np.int64, "u": np.int64, "f": np.float32}.get(value.dtype.kind, value.dtype)
        return np.asarray(value, dtype).view(self._array_type)
