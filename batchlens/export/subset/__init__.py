"""Write samples as a .jsonl, .parquet or .pt dataset. A value that would change is refused."""

from __future__ import annotations

from collections.abc import Sequence

from batchlens.export.subset.json_lines import json_lines
from batchlens.export.subset.torch_file import torch_file
from batchlens.loaders.source import Split


def subset(split: Split, indices: Sequence[int], suffix: str) -> bytes:
    if suffix == ".parquet":
        from batchlens.export.subset.parquet import parquet  # Only this one needs pyarrow.

        return parquet(split, indices)
    return json_lines(split, indices) if suffix == ".jsonl" else torch_file(split, indices)
