"""The rows of a run's kept batches, by step and then by rank."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Batch, Sample
from batchlens.loaders.samples.batches import arrays_of, recorded_batch
from batchlens.loaders.source import Split
from batchlens.runs.format.batch_file import read_batch
from batchlens.runs.format.folder import LOSSES, Kept, Origin, RunFolder
from batchlens.runs.format.journal import epoch_starts
from batchlens.runs.losses import SAMPLE_LOSS

_HELD_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class _Row(Sample):
    step: range = range(0)

    @property
    def batch_indices(self) -> range:
        """All the micro-batches of its step, since they made one loss."""
        return self.step


@dataclass(frozen=True)
class _Part:
    kept: Kept
    first: int
    micro_batch: int
    step: range


class RunSplit(Split):
    """It is counted a step at a time, from the first line of each file."""

    def __init__(self, run: RunFolder, kept: Sequence[Kept], live: bool = True) -> None:
        """`live`: the ring may turn, so a batch is read as it is counted, while there is room."""
        self._run, self._live = run, live
        self._held_bytes = 0
        self._waiting = [list(group) for _, group in groupby(sorted(kept), lambda k: k.moment)][
            ::-1
        ]
        self._parts: list[_Part] = []
        self._held: dict[Kept, tuple[Batch, int]] = {}
        self._epoch_starts = cache(partial(epoch_starts, run))
        self.complete = not self._waiting

    def advance(self) -> None:
        if self.complete:
            return
        sizes = {}
        for kept in self._waiting.pop():
            try:
                now = self._live and not kept.pinned and self._held_bytes < _HELD_BYTES // 2
                batch = (
                    self._batch(kept) if now else recorded_batch(self._read(kept, hollow=True)[0])
                )
                sizes[kept] = batch.size
            except FileNotFoundError:  # The ring has turned since the listing.
                continue
            except Exception:  # It takes one index, which shows why.
                sizes[kept] = 1
        step, first = range(self.known, self.known + sum(sizes.values())), self.known
        for number, (kept, size) in enumerate(sizes.items()):
            self._parts += [_Part(kept, first, number, step)] * bool(size)
            first += size
        self.known, self.complete = step.stop, not self._waiting

    def _part(self, index: int) -> _Part:
        return self._parts[bisect_right(self._parts, index, key=lambda part: part.first) - 1]

    def origin(self, index: int) -> Origin | None:
        if not 0 <= index < self.known:
            return None
        part = self._part(index)
        return Origin(part.kept.moment, part.micro_batch, index - part.step.start)

    def epoch_of(self, index: int) -> tuple[int, int]:
        """The attempt, and the pass over the loader within it."""
        kept = self._part(index).kept
        starts = self._epoch_starts(kept.moment.rank, kept.moment.attempt)
        return kept.moment.attempt, bisect_right(starts, kept.serial)

    def read(self, index: int) -> Sample:
        part = self._part(index)
        try:
            row = self._batch(part.kept).row(index - part.first, index)
        except FileNotFoundError:
            raise BatchlensError(
                f"The job has moved on, and {part.kept.moment} is no longer kept.",
                "Open the run again (r in the app), or give the tap a larger keep.",
            ) from None
        return _Row(index, row.fields, row.batch, row.row, step=part.step)

    def _batch(self, kept: Kept) -> Batch:
        if kept not in self._held:
            content, now = self._read(kept)
            batch, size = recorded_batch(content), sum(array.nbytes for array in arrays_of(content))
            with suppress(FileNotFoundError):
                batch = _with_losses(batch, read_batch(self._run.file(now, LOSSES)))
            while self._held and self._held_bytes + size > _HELD_BYTES:
                self._held_bytes -= self._held.pop(next(iter(self._held)))[1]
            self._held[kept] = batch, size
            self._held_bytes += size
        return self._held[kept][0]

    def _read(self, kept: Kept, hollow: bool = False) -> tuple[Any, Kept]:
        """Since the listing, the job may have pinned it, or learnt which step it is of."""
        with suppress(FileNotFoundError):
            return read_batch(self._run.file(kept), hollow), kept
        for now in self._run.kept(kept.moment.rank):
            if (now.moment.attempt, now.serial) == (kept.moment.attempt, kept.serial):
                return read_batch(self._run.file(now), hollow), now
        raise FileNotFoundError


def _with_losses(batch: Batch, losses: dict[str, Any]) -> Batch:
    """Flat token losses are folded. Those that fit no rows belong to the whole batch."""
    columns, shared = dict(batch.columns), set(batch.shared)
    for name in sorted(losses.keys() - columns.keys()):
        columns[name] = values = losses[name]
        if values.size == batch.size if name == SAMPLE_LOSS else not values.size % batch.size:
            columns[name] = values.reshape(-1 if name == SAMPLE_LOSS else (batch.size, -1))
        else:
            shared.add(name)
    return replace(batch, columns=columns, shared=frozenset(shared))
