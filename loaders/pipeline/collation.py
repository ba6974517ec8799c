"""Run the user's collator, and find which row each sample became: it may sort or pack them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading, read
from batchlens.core.sample import Batch, Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.pipeline import in_process
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.pipeline.process import Process
from batchlens.loaders.pipeline.splits import CodeSplit
from batchlens.loaders.samples.batches import batch_of
from batchlens.loaders.source import Split
from batchlens.views.collator_changes import CollatorChanges, compare

_SAME_ROW_SIMILARITY = 0.99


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
        events_path: str | None,
    ) -> Collated:
        """Each row gets the samples that it was made from, and the first one's raw events."""
        unmatched = cls(before, batch, convention, tokenizer, ())
        rows = match_rows(before, unmatched.readings())
        sources: dict[int, list[Reading]] = {}
        for row, reading in zip(rows, before, strict=True):
            if row is not None:
                sources.setdefault(row, []).append(reading)
        batch = replace(batch, sources=sources)
        if events_path is not None:
            raw: list[Any] = [None] * batch.size
            for row, readings in sources.items():
                found = (reading.sample.get(events_path) for reading in readings)
                raw[row] = next((events for events in found if events is not None), None)
            batch = replace(batch, raw_events=raw)
        return replace(unmatched, batch=batch, rows=rows)

    @property
    def in_row_order(self) -> list[Sample]:
        """The samples, sorted as the collator sorted them."""
        order = list(range(len(self.rows)))
        if None not in self.rows:
            order.sort(key=lambda position: self.rows[position] or 0)
        return [self.before[position].sample for position in order]

    def readings(self) -> list[Reading]:
        rows = map(self.batch.row, range(self.batch.size))
        return [read(row, self.convention, self.tokenizer) for row in rows]

    def outcome(self, position: int) -> tuple[Reading, CollatorChanges]:
        """The row that the sample at this place became, and how it differs."""
        before, size = self.before[position], self.batch.size
        if (row := self.rows[position]) is None:
            raise SampleError(
                f"Sample {before.sample.index} has no row of its own: the collator made "
                f"{counted(size, 'row')} from {counted(len(self.before), 'sample')}.",
                "batchlens treats the first axis as the batch. It can still be exported.",
            )
        reading = read(self.batch.row(row, before.sample.index), self.convention, self.tokenizer)
        is_packed = size == 1 and self.rows.count(0) > 1
        moved = None if is_packed or row == position else row
        return reading, compare(before, reading, is_packed, moved)


def collate(
    code: Code, process: Process | None, split: Split, name: str, samples: Sequence[Sample]
) -> Batch:
    live = code.collate if callable(code.collate) else None
    if live is not None or (code.collate is None and isinstance(split, in_process.LiveSplit)):
        content = in_process.collated(live, split, samples)
    else:
        assert process is not None
        # The samples of a CodeSplit are in the child already, in their own types.
        records = None if isinstance(split, CodeSplit) else in_process.wire_records(split, samples)
        content = process.ask("Collating", "collate", name, [s.index for s in samples], records)
    if (batch := batch_of(content, len(samples))) is None:
        kind = "None" if content is None else f"a {type(content).__name__}"
        raise BatchlensError(
            f"The collator returned {kind}, not a batch.", "It should return a dict of tensors."
        )
    return batch


def match_rows(before: Sequence[Reading], after: Sequence[Reading]) -> list[int | None]:
    """For each sample, its row. None if rows were dropped or added and it cannot be traced."""
    indices, size = [reading.sample.index for reading in before], len(after)
    listed = [np.ravel(row.sample.fields.get("sample_indices", [])).tolist() for row in after]
    if size and all(len(own) == 1 and own[0] in indices for own in listed):
        return [listed.index([index]) if [index] in listed else None for index in indices]
    if size == len(before):
        rows = [_most_similar_row(reading, after, n) for n, reading in enumerate(before)]
        return list(rows if len(set(rows)) == size else range(size))
    if size == 2 * len(before):  # Two views of each sample: use the row in the first half.
        return list(range(len(before)))
    return [0 if size == 1 else None] * len(before)


def _most_similar_row(reading: Reading, rows: Sequence[Reading], position: int) -> int:
    """The row at the sample's own position, unless another is more similar."""
    if _similarity(reading, rows[position]) >= _SAME_ROW_SIMILARITY:
        return position
    return max(range(len(rows)), key=lambda row: (_similarity(reading, rows[row]), row == position))


def _similarity(old: Reading, new: Reading) -> float:
    if old.events is not None and new.events is not None:
        entities = [r.sample.get(r.convention.roles.get(Role.ENTITY, "")) for r in (old, new)]
        if all(entity is not None for entity in entities) and str(entities[0]) != str(entities[1]):
            return 0
        times = new.events.times[~new.events.padding]
        shared = np.count_nonzero(np.isin(times, old.events.times))
        return (1 + int(shared)) / (1 + max(len(times), len(old.events)))
    if not old.tracks or not new.tracks:
        return 1
    a, b = (r.tracks[0].ids[~r.tracks[0].padding] for r in (old, new))
    length = min(len(a), len(b))
    ends = a[:length] == b[:length], a[len(a) - length :] == b[len(b) - length :]
    return max(int(np.count_nonzero(same)) for same in ends) / max(len(a), len(b), 1)
