"""The rows of a run's kept batches, by step and then by rank."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

from cachetools import LRUCache

from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Batch, Sample
from batchlens.loaders.samples.batches import arrays_of, recorded_batch
from batchlens.loaders.source import Split
from batchlens.runs.format.batch_file import read_batch
from batchlens.runs.format.folder import LOSSES, KeptBatch, Origin, RunFolder, StepId
from batchlens.runs.format.journal import epoch_starts
from batchlens.runs.losses import SAMPLE_LOSS

_CACHE_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class StepRow(Sample):
    step: range = range(0)

    @property
    def batch_indices(self) -> range:
        """All the micro-batches of its step, since they made one loss."""
        return self.step


class _MicroBatch(NamedTuple):
    kept: KeptBatch
    first: int
    number: int
    step: range


class RunSplit(Split):
    """Rows are counted a step at a time, from the first line of each file."""

    def __init__(self, run: RunFolder, kept: Sequence[KeptBatch], live: bool = True) -> None:
        """A `live` job may delete batches, so they are cached as they are counted, if they fit."""
        self._run, self._live = run, live
        steps = [list(group) for _, group in groupby(sorted(kept), lambda k: k.step_id)]
        self._uncounted = steps[::-1]
        self._micro_batches: list[_MicroBatch] = []
        # Each batch with its size. One that is larger than the cache is kept alone.
        self._cache: LRUCache[KeptBatch, tuple[Batch, int]] = LRUCache(
            _CACHE_BYTES, getsizeof=lambda entry: min(entry[1], _CACHE_BYTES)
        )
        self._epoch_starts = cache(partial(epoch_starts, run))
        self.complete = not self._uncounted

    def advance(self) -> None:
        if self.complete:
            return
        sizes = {}
        for kept in self._uncounted.pop():
            try:
                if self._live and not kept.pinned and self._cache.currsize < _CACHE_BYTES // 2:
                    sizes[kept] = self._batch(kept).size
                else:
                    sizes[kept] = recorded_batch(self._read(kept, shapes_only=True)[0]).size
            except FileNotFoundError:  # The job has deleted it since the listing.
                continue
            except Exception:  # A damaged batch takes one index, and reading that says why.
                sizes[kept] = 1
        step, first = range(self.known, self.known + sum(sizes.values())), self.known
        for number, (kept, size) in enumerate(sizes.items()):
            if size:
                self._micro_batches.append(_MicroBatch(kept, first, number, step))
            first += size
        self.known, self.complete = step.stop, not self._uncounted

    def _micro_batch(self, index: int) -> _MicroBatch:
        after = bisect_right(self._micro_batches, index, key=lambda micro: micro.first)
        return self._micro_batches[after - 1]

    def origin(self, index: int) -> Origin | None:
        if not 0 <= index < self.known:
            return None
        micro = self._micro_batch(index)
        return Origin(micro.kept.step_id, micro.number, index - micro.step.start)

    def epoch_of(self, index: int) -> tuple[int, int]:
        """The attempt, and the pass over the loader within it."""
        kept = self._micro_batch(index).kept
        starts = self._epoch_starts(kept.step_id.rank, kept.step_id.attempt)
        return kept.step_id.attempt, bisect_right(starts, kept.serial)

    def read(self, index: int) -> Sample:
        micro = self._micro_batch(index)
        try:
            row = self._batch(micro.kept).row(index - micro.first, index)
        except FileNotFoundError:
            raise BatchlensError(
                f"The job has moved on, and {micro.kept.step_id} is no longer kept.",
                "Open the run again (r in the app), or give the tap a larger keep.",
            ) from None
        return StepRow(index, row.fields, row.batch, row.row, step=micro.step)

    def _batch(self, kept: KeptBatch) -> Batch:
        if kept not in self._cache:
            content, now = self._read(kept)
            batch, size = recorded_batch(content), sum(array.nbytes for array in arrays_of(content))
            with suppress(FileNotFoundError):
                batch = _with_losses(batch, read_batch(self._run.file(now, LOSSES)))
            self._cache[kept] = batch, size
        return self._cache[kept][0]

    def _read(self, kept: KeptBatch, shapes_only: bool = False) -> tuple[Any, KeptBatch]:
        """Since the listing, the job may have moved the file, to pin it or to correct its step."""
        with suppress(FileNotFoundError):
            return read_batch(self._run.file(kept), shapes_only), kept
        for now in self._run.kept(kept.step_id.rank):
            if (now.step_id.attempt, now.serial) == (kept.step_id.attempt, kept.serial):
                return read_batch(self._run.file(now), shapes_only), now
        raise FileNotFoundError


def not_kept_error(step: int, kept: Iterable[StepId]) -> BatchlensError:
    steps = sorted({step_id.step for step_id in kept})
    earlier, later = [s for s in steps if s < step], [s for s in steps if s > step]
    near = list(map(str, earlier[-1:] + later[:1]))
    hint = f"The nearest kept {'steps are' if near[1:] else 'step is'} {' and '.join(near)}."
    return BatchlensError(f"Step {step} was not kept.", hint if near else "")


def _with_losses(batch: Batch, losses: dict[str, Any]) -> Batch:
    """Flat token losses are reshaped into rows. Losses that fit no rows belong to the batch."""
    columns, shared = dict(batch.columns), set(batch.shared)
    for name in sorted(losses.keys() - columns.keys()):
        columns[name] = values = losses[name]
        if name == SAMPLE_LOSS and values.size == batch.size:
            columns[name] = values.reshape(-1)
        elif name != SAMPLE_LOSS and values.size % batch.size == 0:
            columns[name] = values.reshape(batch.size, -1)
        else:
            shared.add(name)
    return replace(batch, columns=columns, shared=frozenset(shared))
