"""Samples through the user's collator, and which row of the batch each one became."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import container_of, normalise
from batchlens.loaders.pipeline.child.wire import packed
from batchlens.loaders.pipeline.process import Process
from batchlens.loaders.pipeline.splits import CodeSplit
from batchlens.loaders.source import Split
from batchlens.loaders.structure import batch_of


@dataclass(frozen=True, eq=False)
class Collated:
    samples: Sequence[Sample]
    """As they were before the collator."""
    batch: Batch

    def row_of(self, place: int) -> int | None:
        """The row that a sample went into. None if rows were dropped, and nothing says which."""
        size, count = self.batch.size, len(self.samples)
        if size and size % count == 0:  # Twice as many for pairs: the first half stands for both.
            return place
        listed = normalise(self.batch.columns.get("sample_indices"))
        if hasattr(listed, "__len__") and len(listed) == size:
            index = self.samples[place].index
            return next((row for row, each in enumerate(listed) if each == index), None)
        return 0 if size == 1 else None


def collate(process: Process, split: Split, name: str, samples: Sequence[Sample]) -> Collated:
    indices = [sample.index for sample in samples]
    # A pipeline's samples are in its process already, in their own types.
    sent = (
        None
        if isinstance(split, CodeSplit)
        else packed(list(map(split.record, samples)), container_of)
    )
    content = process.ask("Collating", "collate", name, indices, sent)
    if (batch := batch_of(content, len(samples))) is None:
        kind = "None" if content is None else f"a {type(content).__name__}"
        raise BatchlensError(
            f"The collator returned {kind}, not a batch.", "It should return a dict of tensors."
        )
    return Collated(samples, batch)


def with_raw_events(collated: Collated, path: str) -> Collated:
    """Let each row know the events that it was made from."""
    raw: list[Any] = [None] * collated.batch.size
    for place, sample in enumerate(collated.samples):
        if (row := collated.row_of(place)) is not None and raw[row] is None:
            raw[row] = sample.get(path)
    return replace(collated, batch=replace(collated.batch, raw_events=raw))
