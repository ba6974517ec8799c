"""Evidence that a field is the mask, or the length, that a layout takes it for."""

from __future__ import annotations

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import role_value, role_vector
from batchlens.core.detection.evidence import NO_FIT, Candidate, Evidence
from batchlens.core.detection.mask_edges import by_edges, edge_votes
from batchlens.core.sample import Sample
from batchlens.core.values import real_array


def by_edges_if_narrow(candidate: Candidate) -> Evidence:
    """A training loop may keep only the response's part of its mask. A stored row would not."""
    guess = candidate.convention

    def is_narrow(sample: Sample) -> bool:
        ids, mask = (role_vector(sample, guess, role) for role in (Role.INPUT, Role.LOSS_MASK))
        is_of_loop = guess.rollouts or sample.batch is not None
        return is_of_loop and ids is not None and mask is not None and len(mask) < len(ids)

    return by_edges(candidate) if all(map(is_narrow, candidate.samples)) else Evidence(guess)


def tuple_part_is_mask(candidate: Candidate) -> Evidence:
    """The 0s and 1s of `(ids, attention, x)` are tags or token types, unless they mark answers."""
    samples, guess, tokenizer = candidate
    parts = (role_vector(sample, guess, Role.LOSS_MASK) for sample in samples)
    if not all(part is not None and np.isin(part, (0, 1)).all() for part in parts):
        return NO_FIT
    has_edges = tokenizer is not None and guess.task is Task.CAUSAL and any(edge_votes(candidate))
    return by_edges(candidate) if has_edges else NO_FIT


def mask_hides_text(candidate: Candidate) -> Evidence:
    """A field that is only called `mask` is for attention if it hides nothing but padding."""
    guess, hides_text = candidate.convention, []
    for sample in candidate.samples:
        ids, mask = (role_vector(sample, guess, role) for role in (Role.INPUT, Role.LOSS_MASK))
        if ids is not None and mask is not None and len(ids) == len(mask):
            hides_text.append(len(set(ids[mask == 0].tolist())) > 2)
    is_loss_mask = guess.task is Task.CAUSAL and 2 * sum(hides_text) > len(candidate.samples)
    return by_edges(candidate) if is_loss_mask else NO_FIT


def prompt_fits_row(candidate: Candidate) -> Evidence:
    """A length that is past the end of the row counts something else, such as characters."""
    guess = candidate.convention
    trained = (track.is_trained.any() for track in map(candidate.track, candidate.samples) if track)
    return Evidence(guess) if 2 * sum(trained) > len(candidate.samples) else NO_FIT


def mask_fits_response(candidate: Candidate) -> Evidence:
    """A length beside the ids may be only a statistic. It counts if no mask contradicts it."""
    guess, fits = candidate.convention, []
    for sample in candidate.samples:
        length = real_array(role_value(sample, guess, Role.RESPONSE_LENGTH))
        if (mask := role_vector(sample, guess, Role.LOSS_MASK)) is not None and length is not None:
            fits.append(bool((length == len(mask)).all()))
    if 2 * sum(fits) > len(fits):
        return Evidence(guess, "the mask is as long as the response")
    return Evidence(guess) if guess.roles[Role.INPUT] == "tokens" and not fits else NO_FIT


def predicting_in_tuple(candidate: Candidate) -> Evidence:
    is_tuple = all(sample.form == "tuple" for sample in candidate.samples)
    return by_edges(candidate) if is_tuple else NO_FIT
