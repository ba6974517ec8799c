"""Guess a split's convention from a handful of its samples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final, Literal

import numpy as np

from batchlens.core.block import block_of_one
from batchlens.core.conventions.convention import (
    NAMED_CONVENTIONS,
    Convention,
    Overrides,
    Role,
    Task,
)
from batchlens.core.conventions.roles import (
    assign_roles,
    is_choice,
    is_printed_row,
    role_vector,
    token_vector,
)
from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.reading.loss import TrackReader
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import SpecialTokens, Tokenizer
from batchlens.core.values import Array, dtype_and_shape, vector

_Guess = Task | Literal["pre-shifted"]  # Task.CAUSAL has aligned labels.
_SHIFTED: Final = "pre-shifted"
_MAX_CLASSES = 128


def detect(
    samples: Sequence[Sample],
    overrides: Overrides | None = None,
    tokenizer: Tokenizer | None = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    strict: bool = True,
) -> Convention:
    """Each sample votes, so that a few broken ones do not change how the rest are read.

    Unless `strict`, an override whose fields these samples lack is ignored.
    """
    overrides = overrides or Overrides()
    roles = assign_roles(samples, overrides.fields, strict)
    classes = tuple((class_names or {}).get(roles.get(Role.LABELS, ""), ()))
    guess = Convention(roles=roles, classes=classes)
    task = _task(samples, guess, tokenizer)
    is_nanogpt = (roles.get(Role.INPUT), roles.get(Role.LABELS)) == ("x", "y")
    ignore = -1 if is_nanogpt and not any(-100 in _labels(s, guess) for s in samples) else -100
    guess = replace(
        guess,
        task=Task.CAUSAL if task == _SHIFTED else task,
        shifted=task == _SHIFTED,
        ignore=ignore if overrides.ignore is None else overrides.ignore,
        packed=Role.DOC_LENGTHS in roles or _is_packed(samples, guess),
    )
    if overrides.convention is None:
        return guess
    chosen = replace(guess, **NAMED_CONVENTIONS[overrides.convention])
    if not (missing := _missing_roles(chosen)):
        return chosen
    if samples and strict:
        flags = " ".join(f"--field {role.value}=NAME" for role in missing)
        raise BatchlensError(
            f"The fields that --convention {overrides.convention} needs were not found.",
            f"Name them: {flags}.",
        )
    return guess


def is_undecided(samples: Sequence[Sample], guess: Convention) -> bool:
    """They have labels, but none that tells one convention from another."""
    labelled = guess.task is Task.CAUSAL and guess.roles.keys() >= {Role.INPUT, Role.LABELS}
    return labelled and not any(_vote(sample, guess) for sample in samples)


def _missing_roles(convention: Convention) -> tuple[Role, ...]:
    """The roles to ask the user for, unless it has one of the sets that its task can work with."""
    options: dict[Task, list[tuple[Role, ...]]] = {
        Task.PREFERENCE: [(Role.CHOSEN, Role.REJECTED), (Role.INPUT, Role.LOSS_MASK)],
        Task.EVENTS: [(Role.EVENTS,), (Role.EVENT_TYPE,)],
        Task.COMPLETION: [(Role.COMPLETION,)],
        Task.SEQ2SEQ: [(Role.INPUT,), (Role.LABELS,)],
        Task.CLASSIFICATION: [(Role.INPUT,), (Role.LABELS,)],
    }
    needs = options.get(convention.task, [(Role.INPUT,)])
    return () if any(convention.roles.keys() >= set(option) for option in needs) else needs[0]


def _task(samples: Sequence[Sample], guess: Convention, tokenizer: Tokenizer | None) -> _Guess:
    """From the roles alone, where they decide it."""
    roles = guess.roles
    if Role.INPUT not in roles and roles.keys() & {Role.EVENTS, Role.EVENT_TYPE}:
        return Task.EVENTS
    if roles.keys() >= {Role.CHOSEN, Role.REJECTED}:
        return Task.PREFERENCE
    if Role.COMPLETION in roles:
        return Task.COMPLETION
    if Role.INPUT not in roles:
        if Role.FEATURES in roles and Role.LABELS in roles:
            is_transcript = any(len(_labels(sample, guess)) > 1 for sample in samples)
            return Task.SEQ2SEQ if is_transcript else Task.CLASSIFICATION
        return Task.COMPLETION if Role.PROMPT in roles else Task.UNKNOWN
    if Role.LABELS not in roles:
        if samples and _is_paired(samples[0], guess):
            return Task.PREFERENCE
        return Task.MASKED_LM if _is_encoder(tokenizer) else Task.CAUSAL
    if Role.DECODER_INPUT in roles:
        return Task.SEQ2SEQ
    return _elect(samples, guess, tokenizer)


def _elect(samples: Sequence[Sample], guess: Convention, tokenizer: Tokenizer | None) -> _Guess:
    """From how each sample's labels relate to its input, and from the kind of model."""
    votes: Counter[_Guess] = Counter(filter(None, (_vote(sample, guess) for sample in samples)))
    by_name: _Guess = _SHIFTED if guess.named_pre_shifted else Task.CAUSAL
    winner = votes.most_common(1)[0][0] if votes else by_name
    # A short masked row can draw only tokens that were left unchanged, and so look causal.
    if winner is Task.CAUSAL and 4 * votes[Task.MASKED_LM] >= votes.total() > 0:
        return Task.MASKED_LM
    # With a decoder's tokenizer, "targets" that all have their input's length are broken labels.
    decoder = tokenizer is not None and not tokenizer.encoder_decoder and len(samples) > 1
    if winner is Task.SEQ2SEQ and decoder and all(_is_per_token(s, guess) for s in samples):
        return by_name
    if winner is Task.CAUSAL and tokenizer is not None:
        # Labels that equal the input are right for a causal model only.
        masks_prompt = any((_labels(sample, guess)[:1] < 0).any() for sample in samples)
        if tokenizer.encoder_decoder and not masks_prompt:
            return Task.SEQ2SEQ
        if _is_encoder(tokenizer):
            return Task.MASKED_LM
    return winner


def _is_encoder(tokenizer: Tokenizer | None) -> bool:
    specials = tokenizer.specials if tokenizer else SpecialTokens()
    return specials.mask is not None and not specials.stops


def _labels(sample: Sample, guess: Convention) -> Array:
    labels = token_vector(sample.get(guess.roles[Role.LABELS]))
    return NO_OFFSETS if labels is None else labels


def _is_per_token(sample: Sample, guess: Convention) -> bool:
    ids, labels = token_vector(sample.get(guess.roles[Role.INPUT])), _labels(sample, guess)
    if ids is None or len(ids) != len(labels) or len(ids) < 2:
        return False
    mask = role_vector(sample, guess, Role.ATTENTION_MASK)
    if mask is not None and np.count_nonzero(mask) < len(ids):
        return bool(np.count_nonzero(mask) == np.count_nonzero(labels >= 0))
    return bool(labels[-1] >= 0 and labels[-1] != labels[-2] and ids[-1] != ids[-2])


def _vote(sample: Sample, guess: Convention) -> _Guess | None:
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
        is_causal = labels[0] < 0 or (len(labels) > 4 and np.array_equal(labels, ids[1:]))
        return Task.CAUSAL if is_causal else Task.SEQ2SEQ
    scored = labels >= 0
    mask = role_vector(sample, guess, Role.ATTENTION_MASK)
    if mask is not None and len(mask) == len(ids):
        scored &= mask != 0
    return _vote_by_values(ids, labels, scored, bool(guess.classes)) if scored.any() else None


def _vote_by_values(ids: Array, labels: Array, scored: Array, has_classes: bool) -> _Guess | None:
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


def _is_packed(samples: Sequence[Sample], guess: Convention) -> bool:
    input_only = replace(guess, task=Task.CLASSIFICATION, packed=True)  # It reads no labels.
    blocks = (block_of_one(sample, guess.roles.values()) for sample in samples)
    readers = (TrackReader(block, input_only, SpecialTokens()) for block in blocks)
    return any(len(track.boundaries) for reader in readers for track in reader.tracks())
