"""Rank the rows of a step by how likely each is to have caused a loss spike."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.printable import percent, shortened
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.values import Array, is_float, leaves
from batchlens.runs.losses import SAMPLE_LOSS, SHADES, TOKEN_LOSS, row_loss, token_losses

OUTLIER_THRESHOLD = 4.0
"""From this outlier score on, a difference is given as a reason."""
_MIN_REFERENCE_ROWS = 4
_PEAK_TOKENS = 12
_NON_FINITE = 999.0
MAD_TO_DEVIATION = 1.4826
# In the order of `_features`. The minimum is for data in which a feature never varies.
_MIN_DEVIATIONS = np.array([0.1, 0.04, 0.04, 0.04])
_ONLY_IF_HIGH = np.array([False, False, True, True])
_SHARES = ("trained", "repeated", "rare tokens")
_MAX_IDS = 32
_NAME_CHARACTERS = 64
# Not any `*_id`: that of a task or a label is shared by many samples.
_ID_FIELD = re.compile(
    r"((sample|example|row|doc|document|record|data|dataset|item|orig|original|global)_)?"
    r"(ids?|idxs?|index|indices|uu?id|guid)|__key__|__index_level_0__",
    re.IGNORECASE,
)


_RowCounts = tuple[Array, Array]
"""Each token of the reference rows, and how many of those rows hold it."""
_Peak = tuple[str | None, int | None]
"""The field and the position where a row's token loss is highest, if that is high."""


@dataclass(frozen=True)
class RankedRow:
    index: int
    loss: float | None
    outlier_score: float
    """The largest robust z-score among its features."""
    reasons: tuple[str, ...]
    peak: _Peak
    locator: RowLocator
    has_odd_content: bool
    """It is an outlier by what it holds. A length or a trained share says nothing against it."""
    ranked_by: tuple[str, float] | None = None
    """For a rollout: what the rows are in the order of, and its own value of that."""


def rank_rows(rows: Sequence[Reading], reference: Sequence[Reading]) -> list[RankedRow]:
    """By loss if every row has one, else by distance from `reference`, or from one another."""
    if not rows:
        return []
    self_reference = len(reference) < _MIN_REFERENCE_ROWS
    reference = rows if self_reference else reference
    distinct_tokens = [np.unique(_ids(row)) for row in reference]
    row_counts = np.unique(np.concatenate(distinct_tokens), return_counts=True)
    normal = np.array([_features(row, row_counts, is_reference=True) for row in reference])
    median = np.median(normal, axis=0)
    deviation = MAD_TO_DEVIATION * np.median(np.abs(normal - median), axis=0)
    spread = np.maximum(deviation, _MIN_DEVIATIONS)
    losses = [row_loss(row.sample) for row in rows]
    ranked = []
    for row, loss in zip(rows, losses, strict=True):
        features = _features(row, row_counts, is_reference=self_reference)
        z_scores = (features - median) / spread
        z_scores = np.where(_ONLY_IF_HIGH, np.maximum(z_scores, 0), np.abs(z_scores))
        texts = _describe(row, features, median)
        scored = [*zip(z_scores.tolist(), texts, strict=True), *_non_finite(row)]
        scored.sort(reverse=True)
        reasons = tuple(text for score, text in scored if score >= OUTLIER_THRESHOLD)
        loss, peak = None if None in losses else loss, _peak(row)
        locator = _locate(row, row_counts, peak)
        score = scored[0][0]
        is_odd = score == _NON_FINITE or bool(z_scores[_ONLY_IF_HIGH].max() >= OUTLIER_THRESHOLD)
        ranked.append(RankedRow(row.sample.index, loss, score, reasons, peak, locator, is_odd))
    return sorted(ranked, key=lambda s: (loss_sort_key(s.loss or 0), s.outlier_score), reverse=True)


def loss_sort_key(loss: float) -> float:
    """A sort key that puts NaN above every number."""
    return loss if math.isfinite(loss) else math.inf


def _peak(row: Reading) -> _Peak:
    for track in row.tracks:
        if (losses := token_losses(row, track)) is not None and len(losses):
            span = min(_PEAK_TOKENS, len(losses))
            capped = np.fmin(losses, _NON_FINITE)
            means = np.convolve(capped, np.full(span, 1 / span), "same")
            if means.max() >= SHADES[1]:
                return track.path, int(np.argmax(np.where(means > 0.9 * means.max(), capped, 0)))
    return None, None


def _ids(row: Reading) -> Array:
    tracks = [track.ids[~track.padding].astype(np.int64) for track in row.tracks]
    return np.concatenate([np.empty(0, np.int64), *tracks])


def _features(row: Reading, row_counts: _RowCounts, is_reference: bool) -> Array:
    """The log of the length, and the shares of tokens that are trained, repeated and rare."""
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
        is_data = not path.endswith((SAMPLE_LOSS, TOKEN_LOSS)) and isinstance(value, np.ndarray)
        if is_data and is_float(value) and not np.isfinite(value).all():
            yield _NON_FINITE, f"{path} is not finite"


@dataclass(frozen=True)
class RowLocator:
    """How to find a recorded row in the user's dataset: by its id, or else by its tokens."""

    field: tuple[str, int | str] | None
    """The path and the value of the row's own id or index."""
    ids: tuple[int, ...]
    """Consecutive tokens of the stored sample that other samples are least likely to have."""

    @property
    def name(self) -> str:
        if self.field is None:
            return ""
        return f"{self.field[0]} {shortened(str(self.field[1]), _NAME_CHARACTERS)}"

    @property
    def command(self) -> str:
        return f"batchlens find DATA --ids {' '.join(map(str, self.ids))}" if self.ids else ""


def _locate(row: Reading, row_counts: _RowCounts, peak: _Peak) -> RowLocator:
    windows = []
    for track in row.tracks:
        documents = _documents(row, track, peak[1] if track.path == peak[0] else None)
        windows += [_rarest_window(ids, row_counts) for ids in documents if len(ids)]
    return RowLocator(_id_field(row), max(windows, default=(0, ()))[1])


def _id_field(row: Reading) -> tuple[str, int | str] | None:
    entity = row.convention.roles.get(Role.ENTITY)
    found = []
    for path, value in leaves(row.sample.fields):
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        is_id = not row.convention.role_of(path) and _ID_FIELD.fullmatch(path.rpartition(".")[2])
        if (is_id or path == entity) and type(value) in (int, str):
            found.append((path, value))
    return min(found, key=lambda field: field[0] == entity, default=None)


def ids_before_masking(row: Reading, track: Track) -> Array:
    if row.convention.task is Task.MASKED_LM and track.targets is not None:
        return np.where(track.trained, track.targets, track.stored)
    return track.stored


def _documents(row: Reading, track: Track, peak: int | None) -> list[Array]:
    """Undoes what a collator does: masking, packing, padding, and special tokens at the ends."""
    ids = ids_before_masking(row, track)
    parts = np.split(np.arange(len(ids)), track.documents)
    parts = [part for part in parts if peak is not None and peak in part] or parts
    specials = list(row.tokenizer.specials.ids) if row.tokenizer else []
    documents = []
    for part in parts:
        unpadded = ids[part[~track.padding[part]]]
        ordinary = np.flatnonzero(~np.isin(unpadded, specials))
        documents.append(unpadded[ordinary[0] : ordinary[-1] + 1] if len(ordinary) else unpadded)
    return documents


def _rarest_window(ids: Array, row_counts: _RowCounts) -> tuple[float, tuple[int, ...]]:
    """The rarity and the ids of the window with the rarest tokens: not a shared prompt or loop."""
    tokens, firsts = np.unique(ids.astype(np.int64), return_index=True)
    rows = np.zeros(len(tokens))
    known, counts = row_counts
    _, in_tokens, in_known = np.intersect1d(tokens, known, assume_unique=True, return_indices=True)
    rows[in_tokens] = counts[in_known]
    rarity = np.zeros(len(ids))
    rarity[firsts] = 1 / (1 + rows)
    span = min(_MAX_IDS, len(ids))
    sums = np.convolve(rarity, np.ones(span), "valid")
    start = int(sums.argmax())
    return float(sums[start]), tuple(ids[start : start + span].tolist())
