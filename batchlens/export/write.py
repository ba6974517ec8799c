"""Export samples to a file, in the format that its suffix names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.indices import format_indices
from batchlens.export.target import format_of, require_replaceable
from batchlens.files.atomic import replacing, write_new
from batchlens.loaders.dataset import Dataset

DEFAULT_NAME = "collator_dump.json"
_Contexts = Mapping[int, Any] | None  # By index, what the databases held.


def default_indices(dataset: Dataset) -> Sequence[int]:
    """The whole of a saved batch, else the first sample."""
    return dataset.split.sample(0).batch_indices or [0]


def write_samples(
    dataset: Dataset,
    indices: Sequence[int],
    suffix: str,
    keep_all: bool,
    contexts: _Contexts,
    out: BinaryIO,
) -> None:
    # Imported late, because the app imports this module before its first frame.
    from batchlens.export.dump import dump
    from batchlens.export.subset.json_lines import json_lines
    from batchlens.export.subset.torch_file import torch_file

    if not indices:
        raise BatchlensError("There is nothing to export.", "Name at least one index.")
    dataset.split.settle_types()
    if suffix == ".json":
        dump(dataset, indices, keep_all, contexts, out)
    elif contexts is not None:
        raise BatchlensError(
            f"A {suffix} file cannot hold the context.", "Export to .json instead."
        )
    elif suffix == ".png":
        from batchlens.export.pictures import contact_sheet

        out.write(contact_sheet(dataset, indices))
    elif suffix == ".parquet":
        from batchlens.export.subset.parquet import parquet  # Only this one needs pyarrow.

        parquet(dataset.split, indices, out)
    else:
        (json_lines if suffix == ".jsonl" else torch_file)(dataset.split, indices, out)


def require_target(dataset: Dataset, path: Path, force: bool) -> str:
    """Refuse a path that must not be written. Returns the suffix of its format."""
    with writing(path):
        suffix = format_of(path)
        require_replaceable(dataset, path, force)
    return suffix


def export_to(
    dataset: Dataset,
    indices: Sequence[int],
    path: Path,
    keep_all: bool = False,
    contexts: _Contexts = None,
    force: bool = False,
) -> Path:
    """Write to `path`. It may replace an earlier export or, with `force`, another file."""
    suffix = require_target(dataset, path, force)
    with writing(path), replacing(path) as stream:
        write_samples(dataset, indices, suffix, keep_all, contexts, stream)
        require_replaceable(dataset, path, force)  # Another job may have written it meanwhile.
    return path


def export_new(
    dataset: Dataset, indices: Sequence[int], path: Path, keep_all: bool, contexts: _Contexts
) -> Path:
    """Write to `path`, or beside it under a free name. No file is ever replaced."""
    content = partial(write_samples, dataset, indices, format_of(path), keep_all, contexts)
    with writing(path):
        return write_new(path, content)


def suggested_name(split: str, indices: Sequence[int]) -> str:
    """`batch-train-8-15.json`. The split's name comes from the data, so make it shell-safe."""
    rows = format_indices(indices, most=3).replace(", ", "_").replace("…", "etc")
    return f"batch-{re.sub(r'[^A-Za-z0-9_]+', '-', split).strip('-')[:40]}-{rows}.json"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BatchlensError(
            f"Cannot write {path}: {reason(error)}.",
            "Choose another place with --out or --export-dir, or with E in the app.",
        ) from error
