"""What stands out among the losses: tokens that always surprise, and rows at either extreme."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from batchlens.core.printable import counted
from batchlens.core.token_scores import TokenScores
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array
from batchlens.scoring.folder import ScoreTable

_MIN_SAMPLES = 8
_NEAR_ZERO = 0.1
_NEAR_CHANCE = 0.9
_OUTLIER_DEVIATIONS = 4
_MIN_OUTLIER_GAP = 1.0
_RARE = 0.1
_MAD_TO_DEVIATION = 1.4826
_SURPRISING_LOSS = 5.0  # A probability under 1%.
_MIN_SURPRISE_GAP = 2.0
_ALWAYS = 0.9
_MIN_OCCURRENCES = 5
_MAX_TOKENS_NAMED = 5
_SAMPLES_AT_ONCE = 1024


class Standout(NamedTuple):
    kind: str
    message: str
    hint: str = ""
    indices: tuple[int, ...] = ()
    """The samples that it is about, the most extreme first."""
    token: int | None = None


def mean_loss(table: ScoreTable) -> float:
    """Over the trained tokens of the samples whose loss is finite."""
    finite = table.take(np.isfinite(table.losses))
    if not len(finite.indices):
        return math.nan
    return float(np.average(finite.losses, weights=finite.trained))


def standouts(
    table: ScoreTable,
    tokens: Iterable[TokenScores],
    tokenizer: Tokenizer | None,
    vocabulary: int,
) -> Iterator[Standout]:
    """`tokens` has those of each sample in the table."""
    if len(broken := table.indices[np.isinf(table.hardness)]):
        message = f"The loss is NaN or infinite in {counted(len(broken), 'sample')}."
        hint = "The weights may hold NaN, or overflow in their dtype."
        yield Standout("not-finite", message, hint, tuple(broken.tolist()))
    if len(untrained := table.indices[table.trained == 0]):
        message = f"No token is trained in {counted(len(untrained), 'sample')}."
        yield Standout("untrained", message, "", tuple(untrained.tolist()))
    table, mean = table.take(np.isfinite(table.losses)), mean_loss(table)
    if not len(table.indices):
        return
    if (median := float(np.median(table.losses))) > _NEAR_CHANCE * math.log(vocabulary):
        yield Standout(
            "near-chance",
            f"The median loss is {median:.2f}. Guessing gives {math.log(vocabulary):.2f}.",
            "Unless the model is untrained, suspect the tokenizer or the shift of the labels.",
        )
    counts = _TokenCounts(vocabulary, max(_SURPRISING_LOSS, mean + _MIN_SURPRISE_GAP))
    remaining = iter(tokens)
    while some := list(islice(remaining, _SAMPLES_AT_ONCE)):
        counts.add(some)
    yield from islice(counts.surprising(tokenizer), _MAX_TOKENS_NAMED)
    yield from _far_above(table, median, counts.variance)
    yield from _near_zero(table, median)


def _far_above(table: ScoreTable, median: float, token_variance: float) -> Iterator[Standout]:
    """A short row has to be further out: its mean varies more, and one rare word can lift it."""
    if len(table.indices) < _MIN_SAMPLES:
        return
    gaps = table.losses - median
    spread = _MAD_TO_DEVIATION * np.median(np.abs(gaps))
    by_chance = math.sqrt(token_variance) * (1 / np.sqrt(table.trained) + 1 / table.trained)
    deviations = np.maximum(spread, by_chance)
    if (far := gaps > np.maximum(_OUTLIER_DEVIATIONS * deviations, _MIN_OUTLIER_GAP)).any():
        least = table.losses[far].min()
        hint = "Look for garbled text, or an answer to another question."
        if far.mean() > _RARE and far.sum() >= _MIN_OCCURRENCES:
            hint = "So many may be another kind of data. --by FIELD shows what they share."
        yield Standout(
            "far-above",
            f"The loss is far above the rest in {counted(far.sum(), 'sample')}: "
            f"{least:.2f} or more, where the median is {median:.2f}.",
            hint,
            _by_loss(table.take(far))[::-1],
        )


def _near_zero(table: ScoreTable, median: float) -> Iterator[Standout]:
    if (low := table.losses < _NEAR_ZERO).any():
        yield Standout(
            "near-zero",
            f"The loss is under {_NEAR_ZERO} in {counted(low.sum(), 'sample')}, "
            f"where the median is {median:.2f}.",
            "The model has seen them, or their answer repeats itself or its prompt.",
            _by_loss(table.take(low)),
        )


def _by_loss(table: ScoreTable) -> tuple[int, ...]:
    return tuple(table.indices[np.argsort(table.losses, kind="stable")].tolist())


def quoted(token: int, tokenizer: Tokenizer | None) -> str:
    return f"id {token}" if tokenizer is None else f'"{tokenizer.spelling(token)}"'


class _TokenCounts:
    """By token id."""

    def __init__(self, vocabulary: int, threshold: float) -> None:
        self._threshold = threshold
        self._counts, self._surprises, self._holders, self._sums = np.zeros((4, vocabulary))
        self._samples, self._squares = 0, 0.0
        self._instead: dict[int, Counter[int]] = {}
        """What the model expected, for the tokens that have always been surprising."""

    @property
    def variance(self) -> float:
        """Of a token's loss."""
        count = self._counts.sum()
        return max(float(self._squares / count - (self._sums.sum() / count) ** 2), 0)

    def add(self, samples: list[TokenScores]) -> None:
        if not (samples := [each for each in samples if math.isfinite(each.loss)]):
            return
        _, tokens, losses, guesses, _ = map(np.concatenate, zip(*samples, strict=True))
        is_high, size = losses > self._threshold, len(self._counts)
        self._samples += len(samples)
        self._squares += float(np.square(losses, dtype=np.float64).sum())
        self._counts += np.bincount(tokens, None, size)
        self._sums += np.bincount(tokens, losses, size)
        self._surprises += np.bincount(tokens, is_high, size)
        held = np.concatenate([np.unique(each.tokens) for each in samples])
        self._holders += np.bincount(held, None, size)
        noted = is_high & self._is_always_surprising[tokens]
        for token, guess in zip(tokens[noted].tolist(), guesses[noted, 0].tolist(), strict=True):
            self._instead.setdefault(token, Counter())[guess] += 1

    @property
    def _is_always_surprising(self) -> Array:
        is_common = self._holders >= _MIN_OCCURRENCES
        return np.asarray(is_common & (self._surprises >= _ALWAYS * self._counts))

    def surprising(self, tokenizer: Tokenizer | None) -> Iterator[Standout]:
        """A token is structural if it is a special one, or if most samples train it."""
        added = {*tokenizer.specials.ids, *tokenizer.specials.added.values()} if tokenizer else ()
        found = np.flatnonzero(self._is_always_surprising)
        for token in found[np.argsort(-self._sums[found], kind="stable")].tolist():
            if token in added or self._holders[token] > self._samples / 2:
                count, name = int(self._counts[token]), quoted(token, tokenizer)
                instead = quoted(self._instead[token].most_common(1)[0][0], tokenizer)
                yield Standout(
                    "surprising-token",
                    f"{name} surprises the model in {int(self._surprises[token]):,} of {count:,} "
                    f"places, with a mean loss of {self._sums[token] / count:.1f}. "
                    f"Most often it expects {instead}.",
                    "The model was not trained on this format. Is that meant?",
                    token=token,
                )
