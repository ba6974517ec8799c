"""Export samples to a file, in the format that its suffix names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.indices import format_indices
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.formats import format_by_suffix
from batchlens.storage.atomic import replacing, write_new

_SUBSETS = (".jsonl", ".parquet", ".pt")
SUFFIXES = (".json", *_SUBSETS)
_OTHER_FORMATS = (".arrow", ".csv", ".gz", ".npy", ".npz", ".pkl", ".pth", ".safetensors", ".tsv")
DEFAULT_NAME = "collator_dump.json"


def default_indices(dataset: Dataset) -> Sequence[int]:
    """The whole of a saved batch, else the first sample."""
    return dataset.split.sample(0).batch_indices or [0]


def render(
    dataset: Dataset,
    indices: Sequence[int],
    suffix: str,
    keep_all: bool = False,
    contexts: Mapping[int, Any] | None = None,
) -> bytes:
    # Not above: the app imports this module before its first frame.
    from batchlens.export import subset
    from batchlens.export.dump import dump
    from batchlens.export.torch_file import torch_file

    if not indices:
        raise BatchlensError("There is nothing to export.", "Name at least one index.")
    if suffix.lower() in _OTHER_FORMATS:
        raise BatchlensError(
            f"batchlens does not write {suffix}.", f"It writes {', '.join(SUFFIXES)}."
        )
    writers = dict(zip(_SUBSETS, (subset.json_lines, subset.parquet, torch_file), strict=True))
    if (writer := writers.get(suffix.lower())) is None:
        return dump(dataset, indices, keep_all, contexts)
    if contexts is not None:
        raise BatchlensError(f"A {suffix} file holds only the samples.", "A context needs .json.")
    return writer([dataset.split.sample(index) for index in indices])


def export_to(
    dataset: Dataset,
    indices: Sequence[int],
    path: Path,
    keep_all: bool = False,
    contexts: Mapping[int, Any] | None = None,
) -> Path:
    """Write to `path`, in place of what is there."""
    with _writing(path):
        if path.is_dir():
            raise BatchlensError(f"{path} is a folder.", "Name a file, such as batch.json.")
        if path.is_file() and _is_source(dataset, path):
            raise BatchlensError(f"{path} is part of the data being read.", "Name another file.")
        content = render(dataset, indices, path.suffix, keep_all, contexts)
        with replacing(path) as stream:
            stream.write(content)
    return path


def export_new(
    dataset: Dataset,
    indices: Sequence[int],
    path: Path,
    keep_all: bool = False,
    contexts: Mapping[int, Any] | None = None,
) -> Path:
    """Write to `path`, or beside it under a free name. No file is ever replaced."""
    content = render(dataset, indices, path.suffix, keep_all, contexts)
    with _writing(path):
        return write_new(path, content)


def suggested_name(split: str, indices: Sequence[int]) -> str:
    """`batch-train-8-15.json`. The split's name is the data's, so it is made safe for a shell."""
    rows = format_indices(indices, most=3).replace(", ", "_").replace("…", "etc")
    return f"batch-{re.sub(r'[^A-Za-z0-9_]+', '-', split).strip('-')[:40]}-{rows}.json"


def _is_source(dataset: Dataset, path: Path) -> bool:
    source, folder = dataset.request.path, dataset.folder
    if source is None or folder is None:
        return False
    if source.is_file():
        return path.samefile(source)
    if not path.resolve().is_relative_to(folder.resolve()):
        return False
    with path.open("rb") as stream:
        earlier_export = b'"_batchlens"' in stream.read(32)
    return not earlier_export and format_by_suffix(path.name) is not None


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BatchlensError(
            f"Cannot write {path}: {reason(error)}.",
            "Choose another place with --out or --export-dir, or with E in the app.",
        ) from error
