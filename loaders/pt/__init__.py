"""What `torch.save` writes, read without torch and without running the pickle's code."""

from __future__ import annotations

from batchlens.loaders.file import DataFile
from batchlens.loaders.pt.layouts import load
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.structure import source_of


def open_file(file: DataFile, stage: Stage | None) -> Source:
    return source_of(load(file), "pt", stage)
