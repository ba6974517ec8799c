"""Evidence from the labels: each sample votes on how they relate to its input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, Literal

import numpy as np

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import (
    LABEL_SOURCE_MASKS,
    is_choice,
    is_printed_row,
    role_vector,
    token_vector,
)
from batchlens.core.detection.evidence import NO_FIT, Candidate, Evidence
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.sample import Sample
from batchlens.core.values import Array, dtype_and_shape, vector

_Vote = Task | Literal["pre-shifted"]  # Task.CAUSAL has aligned labels.
_SHIFTED: Final = "pre-shifted"
_MAX_CLASSES = 128
_ANSWER_START = 3
_MEANING: dict[_Vote, str] = {
    Task.CAUSAL: "each label is its own token",
    _SHIFTED: "each label is the next token",
    Task.SEQ2SEQ: "the labels are a separate sequence",
    Task.MASKED_LM: "the labels are scattered, mostly under one token",
    Task.TAGGING: "each token has a small label",
    Task.CLASSIFICATION: "the label is for the whole sample",
}


def by_labels(candidate: Candidate) -> Evidence:
    """The task and the shift. The convention's own `shifted` stands if no sample votes."""
    samples, guess, _ = candidate
    if Role.LABELS not in guess.roles:
        if _is_encoder(candidate):
            return Evidence(replace(guess, task=Task.MASKED_LM), "the tokenizer is an encoder's")
        return Evidence(replace(guess, task=Task.CAUSAL, shifted=False))
    if Role.DECODER_INPUT in guess.roles:
        return Evidence(replace(guess, task=Task.SEQ2SEQ, shifted=False), "it has decoder inputs")
    votes = _votes(samples, guess)
    winner = _elect(candidate, votes)
    task = Task.CAUSAL if winner == _SHIFTED else winner
    convention = replace(guess, task=task, shifted=winner == _SHIFTED)
    if not votes[winner]:
        why = "the tokenizer is that of such a model" if votes else "the labels tell nothing"
        return Evidence(convention, why)
    why, doubt = f"{_MEANING[winner]} in {votes[winner]} of {votes.total()} samples", ""
    for other, count in votes.items():
        is_expected = (winner, other) == (Task.MASKED_LM, Task.CAUSAL)
        if other != winner and not is_expected and count > 1 and 3 * count >= votes.total():
            doubt = (
                f"Read as {_flag(winner)}, since {why}. In {count}, {_MEANING[other]}: "
                f"--convention {_flag(other)} reads them so."
            )
    return Evidence(convention, why, doubt)


def _flag(vote: _Vote) -> str:
    return _SHIFTED if vote == _SHIFTED else "aligned" if vote is Task.CAUSAL else vote.value


def is_undecided(samples: Sequence[Sample], guess: Convention) -> bool:
    """They have labels, but none that tells one convention from another."""
    labelled = guess.task is Task.CAUSAL and guess.roles.keys() >= {Role.INPUT, Role.LABELS}
    return labelled and not any(_vote(sample, guess) for sample in samples)


def transcript_or_class(candidate: Candidate) -> Evidence:
    samples, guess, _ = candidate
    if any(len(_labels(sample, guess)) > 1 for sample in samples):
        return Evidence(replace(guess, task=Task.SEQ2SEQ), "the labels are a sequence")
    return Evidence(replace(guess, task=Task.CLASSIFICATION), _MEANING[Task.CLASSIFICATION])


def labels_ignore_nothing(candidate: Candidate) -> Evidence:
    """Labels that hold the ignore value were made from the mask, which the loss then never sees."""
    guess = candidate.convention
    if _any_label_is(guess.ignore, candidate) or guess.task is not Task.CAUSAL:
        return NO_FIT
    return Evidence(guess, "no label is ignored, so the mask applies")


def with_unused_mask(candidate: Candidate) -> Evidence:
    """Stored labels win over the mask that they are usually made from. These may not have been."""
    samples, guess, _ = candidate
    for name in LABEL_SOURCE_MASKS if guess.task is Task.CAUSAL else ():
        masks = [mask for sample in samples if (mask := vector(sample.get(name))) is not None]
        is_unused = guess.role_of(name) is None and not all(mask.all() for mask in masks)
        if is_unused and not _any_label_is(guess.ignore, candidate):
            doubt = (
                f"The labels ignore nothing, and {name} is not applied to them, as in TRL. If your "
                f"loss multiplies by it, pass --field loss_mask={name}."
            )
            return Evidence(guess, doubt=doubt)
    return Evidence(guess)


def own_ignore_value(candidate: Candidate) -> Evidence:
    """Data with a trainer's names may still use PyTorch's ignore value."""
    guess = candidate.convention
    return Evidence(replace(guess, ignore=-100) if _any_label_is(-100, candidate) else guess)


def _any_label_is(value: int, candidate: Candidate) -> bool:
    return any(value in _labels(sample, candidate.convention) for sample in candidate.samples)


def _votes(samples: Sequence[Sample], guess: Convention) -> Counter[_Vote]:
    return Counter(filter(None, (_vote(sample, guess) for sample in samples)))


def _elect(candidate: Candidate, votes: Counter[_Vote]) -> _Vote:
    """The majority, corrected by the kind of model."""
    samples, guess, tokenizer = candidate
    by_name: _Vote = _SHIFTED if guess.shifted else Task.CAUSAL
    winner = votes.most_common(1)[0][0] if votes else by_name
    if winner is not Task.SEQ2SEQ and _are_targets(candidate, winner, votes):
        return Task.SEQ2SEQ
    # A short masked row can draw only tokens that were left unchanged, and so look causal.
    if winner is Task.CAUSAL and 4 * votes[Task.MASKED_LM] >= votes.total() > 0:
        return Task.MASKED_LM
    if winner is Task.TAGGING and not guess.classes and _has_mask_tokens(candidate):
        return Task.MASKED_LM
    if winner is Task.SEQ2SEQ and _are_class_lists(candidate):
        return Task.CLASSIFICATION
    # With a decoder's tokenizer, "targets" that all have their input's length are broken labels.
    decoder = tokenizer is not None and not tokenizer.encoder_decoder and len(samples) > 1
    if winner is Task.SEQ2SEQ and decoder and all(_is_per_token(s, guess) for s in samples):
        return by_name
    # Labels that equal the input are right for a causal model only.
    return Task.MASKED_LM if winner is Task.CAUSAL and _is_encoder(candidate) else winner


def _are_targets(candidate: Candidate, winner: _Vote, votes: Counter[_Vote]) -> bool:
    """Whether the labels are seq2seq targets that only look like those of another task."""
    samples, guess, tokenizer = candidate
    is_encoder_decoder = tokenizer is not None and tokenizer.encoder_decoder
    if winner is Task.CLASSIFICATION and is_encoder_decoder and not guess.classes:
        # An empty target is a list of one stop token. A class is a bare number, and varies.
        single = {int(row[0]) for s in samples if len(row := _labels(s, guess)) == 1}
        return bool(single) and single <= candidate.specials.stops
    if winner is Task.CAUSAL:
        # Padded on the left, a target that quotes its input looks like a masked prompt.
        aligned = [s for s in samples if len(_ids(s, guess)) == len(_labels(s, guess))]
        if is_encoder_decoder:
            return not any(_masks_prompt(sample, guess) for sample in aligned)
        return not aligned and votes[Task.SEQ2SEQ] > 0 and samples[0].batch is not None
    if winner is Task.TAGGING and is_encoder_decoder and not guess.classes:
        # A short target has small ids too, but fewer of them than its input has tokens.
        return not all(_is_per_token(s, guess) or _lie_as_tags(s, guess) for s in samples)
    # A corrected text differs from its input in few places, too.
    return winner is Task.MASKED_LM and is_encoder_decoder and not _has_mask_tokens(candidate)


def _are_class_lists(candidate: Candidate) -> bool:
    """Small numbers beside an encoder's ids: a sample's classes, or a tag for each word."""
    samples, guess, tokenizer = candidate
    if tokenizer is None or tokenizer.encoder_decoder or candidate.specials.mask is None:
        return False
    are_small = all(_labels(sample, guess).max(initial=0) < _MAX_CLASSES for sample in samples)
    return are_small and tokenizer.size > 4 * _MAX_CLASSES


def _has_mask_tokens(candidate: Candidate) -> bool:
    mask, guess = candidate.specials.mask, candidate.convention
    return mask is not None and any(mask in _ids(sample, guess) for sample in candidate.samples)


def _is_encoder(candidate: Candidate) -> bool:
    return candidate.specials.mask is not None and not candidate.specials.stops


def _ids(sample: Sample, guess: Convention) -> Array:
    ids = token_vector(sample.get(guess.roles[Role.INPUT]))
    return NO_OFFSETS if ids is None else ids


def _labels(sample: Sample, guess: Convention) -> Array:
    labels = token_vector(sample.get(guess.roles[Role.LABELS]))
    return NO_OFFSETS if labels is None else labels


def _masks_prompt(sample: Sample, guess: Convention) -> bool:
    """Ignored labels, and then a piece of the input. A target that is padded left has other ids."""
    ids, labels = _ids(sample, guess), _labels(sample, guess)
    if not len(labels) or labels[0] >= 0:
        return False
    start = labels[labels >= 0][:_ANSWER_START].astype(np.int64)
    return start.tobytes() in ids.astype(np.int64).tobytes()


def _lie_as_tags(sample: Sample, guess: Convention) -> bool:
    """A target has no gap, and seldom reaches to its input's last word."""
    labels, mask = _labels(sample, guess), role_vector(sample, guess, Role.ATTENTION_MASK)
    at = np.flatnonzero(labels >= 0)
    if not len(at) or at[-1] >= len(at):
        return len(labels) > 0
    tokens = len(_ids(sample, guess)) if mask is None else np.count_nonzero(mask)
    return bool(max(tokens - 4, 5) <= len(at) <= tokens)


def _is_per_token(sample: Sample, guess: Convention) -> bool:
    ids, labels = _ids(sample, guess), _labels(sample, guess)
    if len(ids) != len(labels) or len(ids) < 2:
        return False
    mask = role_vector(sample, guess, Role.ATTENTION_MASK)
    if mask is not None and np.count_nonzero(mask) < len(ids):
        return bool(np.count_nonzero(mask) == np.count_nonzero(labels >= 0))
    return bool(labels[-1] >= 0 and labels[-1] != labels[-2] and ids[-1] != ids[-2])


def _vote(sample: Sample, guess: Convention) -> _Vote | None:
    inputs, stored = sample.get(guess.roles[Role.INPUT]), sample.get(guess.roles[Role.LABELS])
    ids, labels = token_vector(inputs), token_vector(stored)
    if ids is None or stored is None:
        return Task.CLASSIFICATION if is_choice(inputs, stored) else None
    if labels is None:  # A label for each token, with a null or a NaN, is a broken row.
        per_token = len(ids) in dtype_and_shape(stored)[1] or is_printed_row(stored)
        return None if per_token else Task.CLASSIFICATION
    if not len(labels):
        return None
    if len(labels) != len(ids):
        if len(labels) == 1 or guess.classes or set(labels.tolist()) <= {0, 1}:
            return Task.CLASSIFICATION
        # A masked prompt, or the input without its first token: causal labels of the wrong length.
        is_shifted = len(labels) > 4 and np.array_equal(labels, ids[1:])
        return Task.CAUSAL if is_shifted or _masks_prompt(sample, guess) else Task.SEQ2SEQ
    scored = labels >= 0
    mask = role_vector(sample, guess, Role.ATTENTION_MASK)
    if mask is not None and len(mask) == len(ids):
        scored &= mask != 0
    return _vote_by_values(ids, labels, scored, bool(guess.classes)) if scored.any() else None


def _vote_by_values(ids: Array, labels: Array, scored: Array, has_classes: bool) -> _Vote | None:
    """What labels of the input's length are, going by how they relate to it."""
    differs = scored & (labels != ids)
    if not differs.any():
        return Task.CAUSAL
    # Inside a run of one token, such as padding, every reading agrees: that is no evidence.
    informative = scored[:-1] & (ids[:-1] != ids[1:])
    if informative.any() and (labels[:-1] == ids[1:])[informative].mean() > 0.8:
        return _SHIFTED
    if len(ids) > 8 and any((np.roll(ids, by) == labels)[differs].mean() > 0.7 for by in (-2, 1)):
        return Task.CAUSAL  # Shifted twice, or the wrong way.
    if has_classes or (labels.max() < _MAX_CLASSES and ids.max() > 4 * _MAX_CLASSES):
        return Task.TAGGING
    if _looks_like_masked_lm(ids, labels, scored, differs):
        return Task.MASKED_LM
    # A seq2seq target has no masked prompt. With one, these are broken causal labels.
    return Task.SEQ2SEQ if labels[0] >= 0 else Task.CAUSAL


def _looks_like_masked_lm(ids: Array, labels: Array, scored: Array, differs: Array) -> bool:
    """Where the labels differ from the input, the input mostly has one token: the mask."""
    tokens, counts = np.unique(ids[differs], return_counts=True)
    mask = tokens[counts.argmax()]
    if counts.max() < 0.5 * differs.sum() or mask == ids[-1]:
        return False
    return bool(labels[0] < 0 or (counts.max() > 1 and differs.sum() < 0.5 * scored.sum()))
