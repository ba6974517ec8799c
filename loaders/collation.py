"""Samples through the user's collator, and which row of the batch each one became."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from batchlens.core.convention import Convention
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import container_of
from batchlens.loaders import live
from batchlens.loaders.pipeline.child.wire import packed
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.pipeline.process import Process
from batchlens.loaders.pipeline.splits import CodeSplit
from batchlens.loaders.source import Split
from batchlens.loaders.structure import batch_of


@dataclass(frozen=True, eq=False)
class Collated:
    samples: Sequence[Sample]
    """As they were before the collator."""
    batch: Batch

    convention: Convention
    rows: Sequence[int | None]
    """For each sample, the row that it went into."""

    @property
    def in_row_order(self) -> list[Sample]:
        """The samples, sorted as the collator sorted them."""
        order = sorted(range(len(self.rows)), key=lambda place: self.rows[place] or 0)
        return [
            self.samples[place] for place in (order if None not in self.rows else sorted(order))
        ]


def _asked(process: Process, split: Split, name: str, samples: Sequence[Sample]) -> Any:
    indices = [sample.index for sample in samples]
    # A pipeline's samples are in its process already, in their own types.
    sent = (
        None
        if isinstance(split, CodeSplit)
        else packed(list(map(split.record, samples)), container_of)
    )
    return process.ask("Collating", "collate", name, indices, sent)


def collate(
    code: Code, process: Process | None, split: Split, name: str, samples: Sequence[Sample]
) -> Batch:
    if callable(code.collate):
        content = live.collated(code.collate, split, samples)
    elif code.collate is None and isinstance(split, live.LiveSplit):
        content = live.collated(None, split, samples)
    else:
        assert process is not None
        content = _asked(process, split, name, samples)
    if (batch := batch_of(content, len(samples))) is None:
        kind = "None" if content is None else f"a {type(content).__name__}"
        raise BatchlensError(
            f"The collator returned {kind}, not a batch.", "It should return a dict of tensors."
        )
    return batch


def with_raw_events(collated: Collated, path: str) -> Collated:
    """Let each row know the events that it was made from."""
    raw: list[Any] = [None] * collated.batch.size
    for row, sample in zip(collated.rows, collated.samples, strict=True):
        if row is not None and raw[row] is None:
            raw[row] = sample.get(path)
    return replace(collated, batch=replace(collated.batch, raw_events=raw))
