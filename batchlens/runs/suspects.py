"""Rank the rows of a step by how likely each is to have caused a loss spike."""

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
"""From this outlier score on, a difference is given as a reason."""
_MIN_REFERENCE_ROWS = 4
_PEAK_TOKENS = 12
_NON_FINITE = 999.0
_MAD_TO_DEVIATION = 1.4826
# In the order of `_features`. The minimum is for data in which a feature never varies.
_MIN_DEVIATIONS = np.array([0.1, 0.04, 0.04, 0.04])
_ONLY_IF_HIGH = np.array([False, False, True, True])
_SHARES = ("trained", "repeated", "rare tokens")


@dataclass(frozen=True)
class Suspect:
    index: int
    loss: float | None
    oddity: float
    """The largest robust z-score among its features."""
    reasons: tuple[str, ...]
    peak: tuple[str | None, int | None]
    """The field and the position where its tokens' loss is highest, if that is high."""
    trail: Trail


def ranked(rows: Sequence[Reading], reference: Sequence[Reading]) -> list[Suspect]:
    """By loss if every row has one, else by distance from `reference`, or from one another."""
    if not rows:
        return []
    self_reference = len(reference) < _MIN_REFERENCE_ROWS
    reference = rows if self_reference else reference
    distinct_tokens = [np.unique(_ids(row)) for row in reference]
    row_counts = np.unique(np.concatenate(distinct_tokens), return_counts=True)
    normal = np.array([_features(row, row_counts, is_reference=True) for row in reference])
    median = np.median(normal, axis=0)
    deviation = _MAD_TO_DEVIATION * np.median(np.abs(normal - median), axis=0)
    spread = np.maximum(deviation, _MIN_DEVIATIONS)
    losses = [row_loss(row.sample) for row in rows]
    suspects = []
    for row, loss in zip(rows, losses, strict=True):
        features = _features(row, row_counts, is_reference=self_reference)
        z_scores = (features - median) / spread
        z_scores = np.where(_ONLY_IF_HIGH, np.maximum(z_scores, 0), np.abs(z_scores))
        texts = _describe(row, features, median)
        scored = [*zip(z_scores.tolist(), texts, strict=True), *_non_finite(row)]
        scored.sort(reverse=True)
        reasons = tuple(text for score, text in scored if score >= NOTABLE)
        loss, peak = None if None in losses else loss, _peak(row)
        locator = trail(row, row_counts, peak)
        suspects.append(Suspect(row.sample.index, loss, scored[0][0], reasons, peak, locator))
    return sorted(suspects, key=lambda s: (badness(s.loss or 0), s.oddity), reverse=True)


def badness(loss: float) -> float:
    """A sort key that puts NaN above every number."""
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


def _features(row: Reading, row_counts: tuple[Array, Array], is_reference: bool) -> Array:
    """The log of the length, and the shares of tokens that are trained, repeated and rare.

    `row_counts` has each token of the reference rows, and how many of those rows hold it.
    """
    ids = _ids(row)
    length = len(ids) if row.events is None else sum(row.events.counts.values())
    triples = (ids[:-2] * 1_000_003 + ids[1:-1]) * 1_000_003 + ids[2:]
    repeated = 1 - len(np.unique(triples)) / len(triples) if len(triples) else 0
    tokens, counts = row_counts
    common = np.isin(ids, tokens[counts > (1 if is_reference else 0)]).sum()
    shares = (row.trained or 0) / max(len(ids), 1), repeated, (len(ids) - common) / max(len(ids), 1)
    return np.array([math.log1p(length), *shares])


def _describe(row: Reading, features: Array, median: Array) -> Iterator[str]:
    length, usual = (round(math.expm1(values[0])) for values in (features, median))
    yield f"{length:,} {'tokens' if row.events is None else 'events'}, usually {usual:,}"
    for name, share, typical in zip(_SHARES, features[1:], median[1:], strict=True):
        yield f"{percent(share)} {name}, usually {percent(typical)}"


def _non_finite(row: Reading) -> Iterator[tuple[float, str]]:
    for path, value in leaves(row.sample.fields):
        is_data = path not in (SAMPLE_LOSS, TOKEN_LOSS) and isinstance(value, np.ndarray)
        if is_data and is_float(value) and not np.isfinite(value).all():
            yield _NON_FINITE, f"{path} is not finite"
