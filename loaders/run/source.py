"""A recorded run as a source: which of its kept batches were asked for."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.indices import format_indices
from batchlens.loaders.request import Request, RunPart
from batchlens.loaders.run.split import RunSplit
from batchlens.loaders.source import DEFAULT_SPLIT, Source
from batchlens.pretrained.tokenizer_search import is_at_hand
from batchlens.runs.format.folder import Kept, Moment, RunFolder
from batchlens.runs.format.status import read_status


def _source(run: RunFolder, kept: Sequence[Kept], notes: list[str]) -> Source:
    metadata = run.metadata()
    tokenizer, names = metadata.get("tokenizer"), metadata.get("event_names")
    if isinstance(tokenizer, str) and (run.path / tokenizer).exists():
        tokenizer = str((run.path / tokenizer).absolute())
    elif isinstance(tokenizer, str) and not is_at_hand(tokenizer):
        notes.append(f"The run's tokenizer is not on this machine. Try --tokenizer {tokenizer}.")
    status = read_status(run, kept[0].moment.rank)
    live = status is not None and status.state_at(time.time()) == "running"
    return Source(
        "run",
        {DEFAULT_SPLIT: RunSplit(run, kept, live)},
        "batch",
        tuple(notes),
        tokenizer=tokenizer,
        event_names=names if isinstance(names, dict) else None,  # A string could name code.
        changing=True,
    )


def open_run(request: Request) -> Source:
    if request.path is None or not (run := RunFolder(request.path)).exists:
        raise BatchlensError(
            f"{request.name} is not a recorded run.",
            "--step, --rank and --attempt are for a folder that batchlens.tap wrote.",
        )
    run.metadata()  # Raises if the run is of an unknown version.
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
    """The batches that --step, --rank and --attempt select, and notes on any ambiguity."""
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
    # A resumed job may have repeated the step. Prefer the pinned attempt: it holds the spike.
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
