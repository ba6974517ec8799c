"""A recorded run as a source: the rows of its kept batches, by step and then by rank."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.indices import format_indices
from batchlens.core.losses import SAMPLE_LOSS
from batchlens.core.sample import Batch, Sample
from batchlens.loaders.request import Request, RunPart
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Split
from batchlens.loaders.structure import batch_of
from batchlens.storage.batch_file import read_batch
from batchlens.storage.run_folder import LOSSES, Kept, Moment, Origin, RunFolder
from batchlens.storage.run_status import read_status
from batchlens.storage.tokenizer_search import is_at_hand

_HELD_BYTES = 256 << 20
_MOST_COLUMNS = 8


@dataclass(frozen=True, eq=False, repr=False)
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
        self.complete = not self._waiting

    def advance(self) -> None:
        if self.complete:
            return
        sizes = {}
        for kept in self._waiting.pop():
            try:
                now = self._live and not kept.pinned and self._held_bytes < _HELD_BYTES // 2
                batch = self._batch(kept) if now else _as_batch(self._read(kept, hollow=True)[0])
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
            batch, size = _as_batch(content), sum(array.nbytes for array in _arrays(content))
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


def _arrays(content: Any) -> Iterator[Any]:
    if isinstance(content, dict | list | tuple):
        for part in content.values() if isinstance(content, dict) else content:
            yield from _arrays(part)
    elif isinstance(content, np.ndarray) and content.ndim:
        yield content


def _as_batch(content: Any) -> Batch:
    """Nothing says how many samples a loader put in a batch, so its first array does."""
    first = next(_arrays(content), None)
    if isinstance(content, list) and first is not None and len(content) <= _MOST_COLUMNS:
        kinds = {(type(part), getattr(part, "ndim", None)) for part in content}
        if len(kinds) > 1 or getattr(content[0], "ndim", 0) > 1:
            content = tuple(content)  # torch's default collator gives `(x, y)` as a list.
    if isinstance(content, list):
        size = len(content)
    elif first is not None:
        size = len(first)
    else:
        parts = content.values() if isinstance(content, dict) else content
        lists = (
            (p for p in parts if isinstance(p, list)) if isinstance(content, dict | tuple) else ()
        )
        size = len(next(iter(lists), [None]))
    batch = batch_of(content, size) if size else Batch({}, 0)
    return batch or Batch({"value": [content]}, 1)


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


def _source(run: RunFolder, kept: Sequence[Kept], notes: list[str]) -> Source:
    about = run.about()
    tokenizer, names = about.get("tokenizer"), about.get("event_names")
    if isinstance(tokenizer, str) and (run.path / tokenizer).exists():
        tokenizer = str((run.path / tokenizer).absolute())
    elif isinstance(tokenizer, str) and not is_at_hand(tokenizer):
        notes.append(f"The run's tokenizer is not on this machine. Try --tokenizer {tokenizer}.")
    status = read_status(run, kept[0].moment.rank)
    live = status is not None and status.judged(time.time()) == "running"
    return Source(
        "run",
        {DEFAULT_SPLIT: RunSplit(run, kept, live)},
        "batch",
        tuple(notes),
        tokenizer=tokenizer,
        event_names=names if isinstance(names, dict) else None,  # Text could name code.
        changing=True,
    )


def open_run(request: Request) -> Source:
    if request.path is None or not (run := RunFolder(request.path)).exists:
        raise BatchlensError(
            f"{request.name} is not a recorded run.",
            "--step, --rank and --attempt are for a folder that batchlens.tap wrote.",
        )
    run.about()
    try:
        return _source(run, *chosen(run, request.part))
    except OSError as error:
        raise BatchlensError(f"Cannot read {run.path}: {reason(error)}.") from error


def require_rank(run: RunFolder, rank: int | None) -> None:
    if (ranks := run.ranks()) and rank not in (None, *ranks):
        raise BatchlensError(
            f"{run.path} has no rank {rank}.", f"Its ranks are {format_indices(ranks)}."
        )


def chosen(run: RunFolder, part: RunPart) -> tuple[list[Kept], list[str]]:
    """The batches that were asked for, and what the user should know of the choice."""
    require_rank(run, part.rank)
    notes: list[str] = []
    every = [k for rank in run.ranks() if part.rank in (None, rank) for k in run.kept(rank)]
    if not (kept := [k for k in every if part.attempt in (None, k.moment.attempt)]):
        of = f" of attempt {part.attempt}" if every else " yet"
        raise BatchlensError(f"{run.path} holds no batch{of}.", "`batchlens attach` shows the job.")
    if part.step is None:
        return kept, notes
    if not (found := [k for k in kept if k.moment.step == part.step]):
        raise not_kept(part.step, [k.moment for k in kept])
    # A resumed job may have gone through the step again. The one that was pinned is the news.
    attempt = max((k.pinned, k.moment.attempt) for k in found)[1]
    if len(attempts := sorted({k.moment.attempt for k in found})) > 1:
        notes.append(
            f"Attempts {format_indices(attempts)} have step {part.step}. "
            f"This is attempt {attempt}; --attempt picks another."
        )
    found = [k for k in found if k.moment.attempt == attempt]
    if len(ranks := sorted({k.moment.rank for k in found})) > 1:
        notes.append(f"Ranks {format_indices(ranks)} have step {part.step}; --rank picks one.")
    return found, notes


def not_kept(step: int, kept: Iterable[Moment]) -> BatchlensError:
    steps = sorted({moment.step for moment in kept})
    place = bisect_right(steps, step)
    near = [*[s for s in steps[:place] if s != step][-1:], *steps[place : place + 1]]
    nearest = f"The nearest kept {'are' if near[1:] else 'is'} {' and '.join(map(str, near))}."
    return BatchlensError(f"Step {step} was not kept.", nearest if near else "")
