"""Guess a split's convention from a handful of its samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from batchlens.core.conventions.convention import NAMED, Convention, Overrides, Role, Task
from batchlens.core.conventions.documents import document_starts
from batchlens.core.conventions.roles import (
    assign_roles,
    is_choice,
    is_printed_row,
    token_vector,
    vector,
)
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array, dtype_and_shape

_Guess = tuple[Task, bool]  # The task, and whether labels are pre-shifted.
_ALIGNED: _Guess = (Task.CAUSAL, False)
_SHIFTED: _Guess = (Task.CAUSAL, True)
_MAX_CLASSES = 128


def detect(
    samples: Sequence[Sample],
    overrides: Overrides | None = None,
    tokenizer: Tokenizer | None = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    strict: bool = True,
) -> Convention:
    """Each sample votes, so that a few broken ones do not change how the rest are read.

    Unless `strict`, an override that these samples have no fields for is passed over.
    """
    overrides = overrides or Overrides()
    roles = assign_roles(samples, overrides.fields, strict)
    classes = tuple((class_names or {}).get(roles.get(Role.LABELS, ""), ()))
    guess = Convention(roles=roles, classes=classes)
    task, shifted = _task(samples, guess, tokenizer)
    ignore = (
        -1
        if (roles.get(Role.INPUT), roles.get(Role.LABELS)) == ("x", "y")
        and not _holds(samples, "y", -100)
        else -100
    )
    guess = replace(
        guess,
        task=task,
        shifted=shifted,
        ignore=ignore if overrides.ignore is None else overrides.ignore,
        packed=Role.DOC_LENGTHS in roles or any(_is_packed(s, guess) for s in samples),
    )
    if overrides.convention is None:
        return guess
    chosen = replace(guess, **NAMED[overrides.convention])
    try:
        _require_roles(chosen, overrides.convention)
    except BatchlensError:
        if samples and strict:
            raise
        return guess
    return chosen


def is_undecided(samples: Sequence[Sample], guess: Convention) -> bool:
    """They have labels, but none that tells one convention from another."""
    labelled = guess.task is Task.CAUSAL and guess.roles.keys() >= {Role.INPUT, Role.LABELS}
    return labelled and not any(_vote(sample, guess) for sample in samples)


def _require_roles(convention: Convention, name: str) -> None:
    options: dict[Task, list[tuple[Role, ...]]] = {
        Task.PREFERENCE: [(Role.CHOSEN, Role.REJECTED), (Role.INPUT, Role.LOSS_MASK)],
        Task.EVENTS: [(Role.EVENTS,), (Role.EVENT_TYPE,)],
        Task.COMPLETION: [(Role.COMPLETION,)],
        Task.SEQ2SEQ: [(Role.INPUT,), (Role.LABELS,)],
        Task.CLASSIFICATION: [(Role.INPUT,), (Role.LABELS,)],
    }
    needs = options.get(convention.task, [(Role.INPUT,)])
    if not any(convention.roles.keys() >= set(option) for option in needs):
        flags = " ".join(f"--field {role.value}=NAME" for role in needs[0])
        raise BatchlensError(
            f"The fields that the convention {name} needs were not found.", f"Name them: {flags}."
        )


def _task(samples: Sequence[Sample], guess: Convention, tokenizer: Tokenizer | None) -> _Guess:
    roles = guess.roles
    if Role.INPUT not in roles and roles.keys() & {Role.EVENTS, Role.EVENT_TYPE}:
        return Task.EVENTS, False
    if Role.CHOSEN in roles and Role.REJECTED in roles:
        return Task.PREFERENCE, False
    if Role.COMPLETION in roles:
        return Task.COMPLETION, False
    if Role.INPUT not in roles:
        if Role.FEATURES in roles and Role.LABELS in roles:
            spoken = any(len(_labels(sample, guess)) > 1 for sample in samples)
            return Task.SEQ2SEQ if spoken else Task.CLASSIFICATION, False
        return (Task.COMPLETION if Role.PROMPT in roles else Task.UNKNOWN), False
    if Role.LABELS not in roles:
        if samples and _is_paired(samples[0], guess):
            return Task.PREFERENCE, False
        return (Task.MASKED_LM, False) if _is_encoder(tokenizer) else _ALIGNED
    if Role.DECODER_INPUT in roles:
        return Task.SEQ2SEQ, False
    votes = Counter(filter(None, (_vote(sample, guess) for sample in samples)))
    by_name = _SHIFTED if guess.named_pre_shifted else _ALIGNED
    winner = votes.most_common(1)[0][0] if votes else by_name
    # A short masked row can draw only tokens that were left unchanged, and so look causal.
    if winner == _ALIGNED and 4 * votes[Task.MASKED_LM, False] >= votes.total() > 0:
        return Task.MASKED_LM, False
    # A decoder's tokenizer, and targets that all have their input's length: labels gone wrong.
    decoder = tokenizer is not None and not tokenizer.encoder_decoder and len(samples) > 1
    if winner[0] is Task.SEQ2SEQ and decoder and all(_is_per_token(s, guess) for s in samples):
        return by_name
    if winner == _ALIGNED and tokenizer is not None:
        # Labels that equal the input are right for a causal model only.
        if tokenizer.encoder_decoder and all(
            _labels(s, guess)[:1].min(initial=0) >= 0 for s in samples
        ):
            return Task.SEQ2SEQ, False
        if _is_encoder(tokenizer):
            return Task.MASKED_LM, False
    return winner


def _is_encoder(tokenizer: Tokenizer | None) -> bool:
    specials = tokenizer.specials if tokenizer else None
    return specials is not None and specials.mask is not None and not specials.stops


def _labels(sample: Sample, guess: Convention) -> Array:
    labels = token_vector(sample.get(guess.roles[Role.LABELS]))
    return np.empty(0, np.int64) if labels is None else labels


def _is_per_token(sample: Sample, guess: Convention) -> bool:
    ids, labels = token_vector(sample.get(guess.roles[Role.INPUT])), _labels(sample, guess)
    if ids is None or len(ids) != len(labels) or len(ids) < 2:
        return False
    mask = vector(sample.get(guess.roles.get(Role.ATTENTION_MASK, "")))
    if mask is not None and np.count_nonzero(mask) < len(ids):
        return bool(np.count_nonzero(mask) == np.count_nonzero(labels >= 0))
    return bool(labels[-1] >= 0 and labels[-1] != labels[-2] and ids[-1] != ids[-2])


def _vote(sample: Sample, guess: Convention) -> _Guess | None:
    ids = token_vector(sample.get(guess.roles[Role.INPUT]))
    stored = sample.get(guess.roles[Role.LABELS])
    if ids is None or stored is None:
        choice = is_choice(sample.get(guess.roles[Role.INPUT]), stored)
        return (Task.CLASSIFICATION, False) if choice else None
    labels = token_vector(stored)
    if labels is None:  # One for each token, with a null or a NaN among them, is a broken row.
        per_token = len(ids) in dtype_and_shape(stored)[1] or is_printed_row(stored)
        return None if per_token else (Task.CLASSIFICATION, False)
    if not len(labels):
        return None
    if len(labels) != len(ids):
        classes = len(labels) == 1 or bool(guess.classes) or set(labels.tolist()) <= {0, 1}
        if not classes and labels[0] < 0:  # A masked prompt: causal labels of the wrong length.
            return _ALIGNED
        if not classes and len(labels) > 4 and np.array_equal(labels, ids[1:]):
            return _ALIGNED
        return (Task.CLASSIFICATION if classes else Task.SEQ2SEQ), False
    scored = labels >= 0
    mask = vector(sample.get(guess.roles.get(Role.ATTENTION_MASK, "")))
    if mask is not None and len(mask) == len(ids):
        scored &= mask != 0
    return _compare(ids, labels, scored, bool(guess.classes)) if scored.any() else None


def _compare(ids: Array, labels: Array, scored: Array, has_classes: bool) -> _Guess | None:
    """What labels of the input's length are, going by how they relate to it."""
    differs = scored & (labels != ids)
    if not differs.any():
        return _ALIGNED
    # Inside a run of one token, such as padding, every reading agrees: that is no evidence.
    telling = scored[:-1] & (ids[:-1] != ids[1:])
    if telling.any() and (labels[:-1] == ids[1:])[telling].mean() > 0.8:
        return _SHIFTED
    if len(ids) > 8 and any((np.roll(ids, by) == labels)[differs].mean() > 0.7 for by in (-2, 1)):
        return _ALIGNED  # Shifted twice, or the wrong way.
    if has_classes or (labels.max() < _MAX_CLASSES and ids.max() > 4 * _MAX_CLASSES):
        return Task.TAGGING, False
    if _is_masked(ids, labels, scored, differs):
        return Task.MASKED_LM, False
    # A target of its own starts at once. A masked prompt means causal labels gone wrong.
    return (Task.SEQ2SEQ, False) if labels[0] >= 0 else _ALIGNED


def _is_masked(ids: Array, labels: Array, scored: Array, differs: Array) -> bool:
    """Most labels that differ from the input stand under one token, the mask."""
    tokens, counts = np.unique(ids[differs], return_counts=True)
    mask = tokens[counts.argmax()]
    if counts.max() < 0.5 * differs.sum() or mask == ids[-1]:
        return False
    return bool(labels[0] < 0 or (counts.max() > 1 and differs.sum() < 0.5 * scored.sum()))


def _is_paired(sample: Sample, guess: Convention) -> bool:
    """TRL's preference batch: chosen rows, then rejected rows with the same prompts."""
    batch = sample.batch
    if batch is None or batch.size % 2 or guess.roles.get(Role.LOSS_MASK) != "completion_mask":
        return False

    def prompt(row: int) -> list[int]:
        other = batch.row(row)
        ids, mask = token_vector(other[guess.roles[Role.INPUT]]), vector(other["completion_mask"])
        return [] if ids is None or mask is None else list(ids[: (mask != 0).argmax()])

    half = batch.size // 2
    return all(prompt(row) == prompt(row + half) != [] for row in range(min(half, 4)))


def _is_packed(sample: Sample, guess: Convention) -> bool:
    ids = token_vector(sample.get(guess.roles.get(Role.INPUT, "")))
    return ids is not None and len(document_starts(sample, guess, ids)) > 1


def _holds(samples: Sequence[Sample], path: str, value: int) -> bool:
    vectors = (vector(sample.get(path)) for sample in samples)
    return any(values is not None and value in values for values in vectors)
