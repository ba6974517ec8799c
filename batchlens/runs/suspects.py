"""The rows of a step, the likeliest cause of a spike first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from batchlens.core.printable import percent
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array, is_float, leaves
from batchlens.runs.losses import SAMPLE_LOSS, SHADES, TOKEN_LOSS, row_loss, token_losses
from batchlens.runs.trail import Trail, trail

NOTABLE = 4.0
"""The oddity from which a difference is given as a reason."""
_FEWEST_USUAL = 4
_PEAK_TOKENS = 12
_NON_FINITE = 999.0
_MAD_TO_DEVIATION = 1.4826
# The least deviation of each trait, for data in which it never varies. Lengths are logarithms.
_FLOORS = np.array([0.1, 0.04, 0.04, 0.04])
_ONLY_IF_HIGH = np.array([False, False, True, True])
_SHARES = ("trained", "repeated", "rare tokens")


@dataclass(frozen=True)
class Suspect:
    index: int
    loss: float | None
    oddity: float
    """How far its oddest trait is from the usual, in robust deviations."""
    reasons: tuple[str, ...]
    peak: tuple[str | None, int | None]
    """The field and the position where its tokens' loss is highest, if that is high."""
    trail: Trail


def ranked(rows: Sequence[Reading], usual: Sequence[Reading]) -> list[Suspect]:
    """By loss if every row has one, else by how they differ from `usual`, or from one another."""
    if not rows:
        return []
    among = len(usual) < _FEWEST_USUAL
    usual = rows if among else usual
    seen = np.unique(np.concatenate([np.unique(_ids(row)) for row in usual]), return_counts=True)
    norms = np.array([_traits(row, seen, counted=True) for row in usual])
    middle = np.median(norms, axis=0)
    spread = np.maximum(_MAD_TO_DEVIATION * np.median(np.abs(norms - middle), axis=0), _FLOORS)
    losses = [row_loss(row.sample) for row in rows]
    suspects = []
    for row, loss in zip(rows, losses, strict=True):
        traits = _traits(row, seen, counted=among)
        away = (traits - middle) / spread
        away = np.where(_ONLY_IF_HIGH, np.maximum(away, 0), np.abs(away))
        found = [*zip(away.tolist(), _worded(row, traits, middle), strict=True), *_non_finite(row)]
        found.sort(reverse=True)
        reasons = tuple(words for oddity, words in found if oddity >= NOTABLE)
        known = None if None in losses else loss
        peak = _peak(row)
        back = trail(row, seen, peak)
        suspects.append(Suspect(row.sample.index, known, found[0][0], reasons, peak, back))
    return sorted(suspects, key=lambda s: (badness(s.loss or 0), s.oddity), reverse=True)


def badness(loss: float) -> float:
    return loss if math.isfinite(loss) else math.inf


def _peak(row: Reading) -> tuple[str | None, int | None]:
    for track in row.tracks:
        if (losses := token_losses(row, track)) is not None and len(losses):
            span = min(_PEAK_TOKENS, len(losses))
            capped = np.fmin(losses, _NON_FINITE)
            means = np.convolve(capped, np.full(span, 1 / span), "same")
            if means.max() >= SHADES[1]:
                return track.path, int(np.argmax(np.where(means > 0.9 * means.max(), capped, 0)))
    return None, None


def _ids(row: Reading) -> Array:
    tracks = [track.ids[~track.padding].astype(np.int64) for track in row.tracks if track.path]
    return np.concatenate([np.empty(0, np.int64), *tracks])


def _traits(row: Reading, seen: tuple[Array, Array], counted: bool) -> Array:
    """Length, and the shares that are trained, repeated and in no other row.

    `seen` has in how many rows each token is, and `counted` says that this row is one of them.
    """
    ids = _ids(row)
    length = len(ids) if row.events is None else sum(row.events.counts.values())
    triples = (ids[:-2] * 1_000_003 + ids[1:-1]) * 1_000_003 + ids[2:]
    repeated = 1 - len(np.unique(triples)) / len(triples) if len(triples) else 0
    common = np.isin(ids, seen[0][seen[1] > counted]).sum()
    shares = (row.trained or 0) / max(len(ids), 1), repeated, (len(ids) - common) / max(len(ids), 1)
    return np.array([math.log1p(length), *shares])


def _worded(row: Reading, traits: Array, middle: Array) -> Iterator[str]:
    length, usual = (round(math.expm1(values[0])) for values in (traits, middle))
    yield f"{length:,} {'tokens' if row.events is None else 'events'}, usually {usual:,}"
    for name, share, norm in zip(_SHARES, traits[1:], middle[1:], strict=True):
        yield f"{percent(share)} {name}, usually {percent(norm)}"


def _non_finite(row: Reading) -> Iterator[tuple[float, str]]:
    for path, value in leaves(row.sample.fields):
        is_data = path not in (SAMPLE_LOSS, TOKEN_LOSS) and isinstance(value, np.ndarray)
        if is_data and is_float(value) and not np.isfinite(value).all():
            yield _NON_FINITE, f"{path} is not finite"
