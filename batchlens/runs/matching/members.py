"""The samples in each row of a step, with their losses, and which of them made its spike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median_low
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchlens.core.reading.sample import Reading
from batchlens.runs.losses import mean_loss, row_loss
from batchlens.runs.matching.parts import Candidates, Part
from batchlens.runs.matching.sequences import RecordedSequence, as_text
from batchlens.runs.ranking import MAD_TO_DEVIATION, RankedRow, loss_sort_key

_DEVIATIONS = 4.0
_MIN_RISE = 0.25
_MIN_SHARE_OF_SPIKE = 0.05
_MIN_EXPLAINED = 1 / 3
_EXCERPT_TOKENS = 16
_WITHOUT_CONTEXT = 16  # After a cut, this many tokens have a high loss however good the sample is.


class Member(NamedTuple):
    """One sample in a row. A pack has several."""

    positions: range
    indices: tuple[int, ...]
    """The samples of the source that it may be. Empty if none matches."""
    are_copies: bool
    """Otherwise they differ, in a way that the row does not show."""
    loss: float | None
    trained: int
    judged_loss: float
    """Without the tokens that lack their context. It is 0 if there is no loss to judge by."""
    judged_tokens: int
    excerpt: str = ""
    """In a pack: its text where the loss is highest."""
    is_suspect: bool = False

    def as_json(self) -> dict[str, Any]:
        return {
            "start": self.positions.start,
            "stop": self.positions.stop,
            "loss": self.loss,
            "source_indices": list(self.indices),
            "suspect": self.is_suspect,
        }


StepMembers: TypeAlias = Mapping[int, Sequence[Member]]
"""By the number of the row."""


def source_indices(members: Sequence[Member]) -> list[int]:
    return sorted({index for member in members for index in member.indices})


def suspects_in(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if member.is_suspect]


def highest_loss(members: Sequence[Member]) -> Member | None:
    with_loss = (member for member in members if member.loss)
    return max(with_loss, key=lambda member: loss_sort_key(member.loss or 0), default=None)


def indices_to_drop(members: Iterable[Member]) -> list[int]:
    """Candidates that differ are left out, since all but one of them may be good."""
    return source_indices([member for member in members if member.are_copies])


def members_of(row: Reading, found: Sequence[tuple[RecordedSequence, list[Part]]]) -> list[Member]:
    """`found`: the row's sequences, each with its parts."""
    if len({sequence.track for sequence, _ in found}) > 1:  # Each track must lead to the sample.
        first, *rest = (
            {i: d for p in parts for i, d in p.candidates.items()} for _, parts in found
        )
        shared = {index: d for index, d in first.items() if all(index in each for each in rest)}
        return [_whole_row(row, shared)]
    if sum(len(parts) for _, parts in found) <= 1:
        return [_whole_row(row, found[0][1][0].candidates if found else {})]
    return [member for sequence, parts in found for member in _packed(sequence, parts)]


def _named(candidates: Candidates) -> tuple[tuple[int, ...], bool]:
    return tuple(sorted(candidates)), len(set(candidates.values())) <= 1


def _whole_row(row: Reading, candidates: Candidates) -> Member:
    loss, tokens = row_loss(row.sample), row.trained or row.tokens
    return Member(range(row.length), *_named(candidates), loss, tokens, loss or 0, tokens)


def _packed(sequence: RecordedSequence, parts: Sequence[Part]) -> Iterator[Member]:
    seams = (sequence.seam(before.stop, after.start) for before, after in pairwise(parts))
    starts = [0, *seams, len(sequence.ids)]
    for part, (start, stop) in zip(parts, pairwise(starts), strict=True):
        if start >= stop:
            continue
        positions = range(sequence.positions[start], sequence.positions[stop - 1] + 1)
        member = Member(positions, *_named(part.candidates), None, 0, 0, 0)
        if sequence.losses is not None:
            losses, span = sequence.losses[start:stop], min(_EXCERPT_TOKENS, stop - start)
            peak = start + int(np.argmax(np.convolve(losses, np.ones(span), "valid")))
            excerpt = as_text(sequence.ids[peak : peak + span], sequence.tokenizer)
            judged = losses[_WITHOUT_CONTEXT if part.lacks_start else 0 :]
            member = member._replace(
                loss=mean_loss(losses),
                trained=int(np.count_nonzero(losses)),
                judged_loss=mean_loss(judged),
                judged_tokens=int(np.count_nonzero(judged)),
                excerpt=excerpt,
            )
        yield member


def usual_losses(row: Reading, sequences: Sequence[RecordedSequence]) -> list[float]:
    """One for each sample of a row, as far as its boundaries are recorded."""
    losses = [mean_loss(each.losses) for each in sequences if each.losses is not None]
    return [loss for loss in losses or [row_loss(row.sample) or 0] if loss and math.isfinite(loss)]


def with_suspects(
    rows: StepMembers, ranked: Sequence[RankedRow], usual: Sequence[float], is_isolated: bool
) -> StepMembers:
    """`usual`: the losses of samples in calm steps. `is_isolated`: its neighbours are calm."""
    if ranked and ranked[0].loss is None:
        odd = {row.index for row in ranked if row.has_odd_content and len(rows[row.index]) == 1}
        suspects = [rows[number][0] for number in odd if len(odd) <= max(1, len(rows) / 2)]
    else:
        members = [member for each in rows.values() for member in each if member.loss]
        suspects = _high_losses([m for m in members if m.judged_loss], usual, is_isolated)
        if usual and _rise(suspects, usual) < _MIN_EXPLAINED * _rise(members, usual):
            suspects = []  # Such as after another spike, which has raised every loss a little.
    return {
        number: [m._replace(is_suspect=any(m is other for other in suspects)) for m in each]
        for number, each in rows.items()
    }


def _rise(members: Iterable[Member], usual: Sequence[float]) -> float:
    """How much they add to the summed loss of their step."""
    level = median_low(usual)
    return sum(((member.loss or 0) - level) * member.trained for member in members)


def _high_losses(
    members: Sequence[Member], usual: Sequence[float], is_isolated: bool
) -> list[Member]:
    """If the whole step is high and so is the next, the model is at fault, and no sample."""
    losses = [member.judged_loss for member in members]
    finite = list(filter(math.isfinite, losses))
    if len(finite) < len(losses):
        return [m for m in members if not math.isfinite(m.judged_loss)] if finite else []
    if len(members) == 1 and not is_isolated:
        return []
    peers = [each for each in (usual, losses if losses[1:] else []) if each]
    if not peers:
        return []
    # It must stand out from the calm steps, and from the rest of its own.
    level = max(map(median_low, peers))
    spreads = (median_low(abs(x - median_low(each)) for x in each) for each in peers)
    least = level + max(_DEVIATIONS * MAD_TO_DEVIATION * max(spreads), _MIN_RISE * level)
    excess = [
        max(loss - level, 0) * m.judged_tokens for loss, m in zip(losses, members, strict=True)
    ]
    return [
        member
        for member, loss, own in zip(members, losses, excess, strict=True)
        if loss > least and own >= _MIN_SHARE_OF_SPIKE * sum(excess)
    ]
