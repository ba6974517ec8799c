"""Samples through the user's collator, and which row of the batch each one became."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading, read
from batchlens.core.sample import Batch, Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import container_of
from batchlens.loaders.pipeline import live_code
from batchlens.loaders.pipeline.child.wire import packed
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.pipeline.process import Process
from batchlens.loaders.pipeline.row_matching import match_rows
from batchlens.loaders.pipeline.splits import CodeSplit
from batchlens.loaders.samples.batches import batch_of
from batchlens.loaders.source import Split
from batchlens.views.collator_changes import Changes, compare


@dataclass(frozen=True, eq=False)
class Collated:
    before: Sequence[Reading]
    """The samples, as they were given to the collator."""
    batch: Batch
    convention: Convention
    tokenizer: Tokenizer | None
    rows: Sequence[int | None]
    """For each sample, the row that it went into."""

    @classmethod
    def of(
        cls,
        before: Sequence[Reading],
        batch: Batch,
        convention: Convention,
        tokenizer: Tokenizer | None,
    ) -> Collated:
        unmatched = cls(before, batch, convention, tokenizer, ())
        rows = match_rows(before, unmatched.readings())
        sources: dict[int, list[Reading]] = {}
        for row, reading in zip(rows, before, strict=True):
            if row is not None:
                sources.setdefault(row, []).append(reading)
        return replace(unmatched, batch=replace(batch, sources=sources), rows=rows)

    @property
    def in_row_order(self) -> list[Sample]:
        """The samples, sorted as the collator sorted them."""
        order = list(range(len(self.rows)))
        if None not in self.rows:
            order.sort(key=lambda place: self.rows[place] or 0)
        return [self.before[place].sample for place in order]

    def readings(self) -> list[Reading]:
        rows = map(self.batch.row, range(self.batch.size))
        return [read(row, self.convention, self.tokenizer) for row in rows]

    def outcome(self, place: int) -> tuple[Reading, Changes]:
        """The row that the sample at this place became, and how it differs."""
        before, size = self.before[place], self.batch.size
        if (row := self.rows[place]) is None:
            raise SampleError(
                f"Sample {before.sample.index} has no row of its own: the collator made "
                f"{counted(size, 'row')} from {counted(len(self.before), 'sample')}.",
                "batchlens takes the first axis for the batch. It can still be exported.",
            )
        reading = read(self.batch.row(row, before.sample.index), self.convention, self.tokenizer)
        is_packed = size == 1 and self.rows.count(0) > 1
        moved = None if is_packed or row == place else row
        return reading, compare(before, reading, is_packed, moved)

    def with_raw_events(self, path: str) -> Collated:
        """Let each row know the events that it was made from."""
        raw: list[Any] = [None] * self.batch.size
        for row, reading in zip(self.rows, self.before, strict=True):
            if row is not None and raw[row] is None:
                raw[row] = reading.sample.get(path)
        return replace(self, batch=replace(self.batch, raw_events=raw))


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
        content = live_code.collated(code.collate, split, samples)
    elif code.collate is None and isinstance(split, live_code.LiveSplit):
        content = live_code.collated(None, split, samples)
    else:
        assert process is not None
        content = _asked(process, split, name, samples)
    if (batch := batch_of(content, len(samples))) is None:
        kind = "None" if content is None else f"a {type(content).__name__}"
        raise BatchlensError(
            f"The collator returned {kind}, not a batch.", "It should return a dict of tensors."
        )
    return batch
