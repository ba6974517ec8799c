"""What `torch.save` writes, read without torch and without running the pickle's code."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from batchlens.core.values import Opaque
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.pt.layouts import load
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Stage
from batchlens.loaders.splits import Chunk, ChunkedSplit, RecordSplit
from batchlens.loaders.structure import source_of


class _PickledListSplit(ChunkedSplit):
    """A pickle can only be read from its start, so what has been read is kept."""

    def __init__(self, parts: Iterator[list[Any]]) -> None:
        super().__init__()
        self._parts = parts
        self._loaded: list[list[Any]] = []

    def find_chunk(self, start: int) -> Chunk | None:
        if (part := next(self._parts, None)) is None:
            return None
        self._loaded.append(part)
        return Chunk(start, start + 1, len(part))

    def load_chunk(self, chunk: Chunk) -> list[Any]:
        return self._loaded[chunk.start]

    def original(self, index: int) -> Any:
        return record if isinstance(record := self.record_at(index), dict) else None


def open_file(file: DataFile, stage: Stage | None) -> Source:
    if isinstance(content := load(file), Iterator):
        parts = chain([first := next(content)], content)
        split = source_of(_unwrapped(first), "pt", stage).splits[DEFAULT_SPLIT]
        is_records = type(split) is RecordSplit and split.known == len(first) > 1
        # Local files only: the unpickler could not resume after an outage of a remote store.
        if is_records and isinstance(file.path, Path):
            return Source.of("pt", _PickledListSplit(parts))
        content = list(chain.from_iterable(parts))
    return source_of(_unwrapped(content), "pt", stage)


def _unwrapped(content: Any) -> Any:
    is_list = isinstance(content, list) and bool(content)
    if not isinstance(content[0] if is_list else content, Opaque):
        return content
    from batchlens.loaders.formats.pt.tensordict import columns_of

    return list(map(columns_of, content)) if is_list else columns_of(content)
