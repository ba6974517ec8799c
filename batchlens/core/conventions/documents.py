"""Where the documents of a packed row start, and where its padding lies."""

from __future__ import annotations

import numpy as np

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.conventions.roles import vector
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Specials
from batchlens.core.values import Array


def role_vector(sample: Sample, convention: Convention, role: Role) -> Array | None:
    path = convention.roles.get(role)
    return None if path is None else vector(sample.get(path))


def document_starts(
    sample: Sample, convention: Convention, ids: Array, padding: Array | None = None
) -> Array:
    """The first position of each document. Padding starts none."""
    length = len(ids)

    def per_token(role: Role) -> Array | None:
        values = role_vector(sample, convention, role)
        return values if values is not None and len(values) == length else None

    mask, positions = per_token(Role.ATTENTION_MASK), per_token(Role.POSITIONS)
    if padding is None:
        padding = mask == 0 if mask is not None else position_padding(ids, positions)
    if (lengths := role_vector(sample, convention, Role.DOC_LENGTHS)) is not None:
        starts = np.cumsum(lengths.astype(np.int64))
    elif (offsets := role_vector(sample, convention, Role.DOC_OFFSETS)) is not None:
        # The offsets run on through all the rows of the batch.
        starts = offsets.astype(np.int64) - sample.row * length
    elif (numbers := per_token(Role.DOC_IDS)) is not None:
        starts = np.flatnonzero(np.diff(numbers)) + 1
    elif positions is not None:
        starts = np.flatnonzero(np.diff(positions.astype(np.int64)) != 1) + 1
    elif mask is not None:  # Some packers number the documents in the attention mask.
        starts = np.flatnonzero((mask[1:] != mask[:-1]) & (mask[:-1] != 0)) + 1
    else:
        starts = np.empty(0, np.int64)
    real = np.flatnonzero(~padding)
    if not len(real):
        return real
    starts = starts[(starts > real[0]) & (starts < length)]
    return np.array(sorted({int(real[0]), *starts[~padding[starts]].tolist()}), np.int64)


def position_padding(ids: Array, positions: Array | None, pad: int | None = None) -> Array:
    """Packing collators make no attention mask: their padding is a last document of one token."""
    padding = np.zeros(len(ids), np.bool_)
    if positions is None or len(positions) != len(ids) or not len(ids):
        return padding
    tail = max(len(ids) - _leading((ids == ids[-1])[::-1]), 1)
    restarts = np.flatnonzero(positions[tail:] == 0) + tail
    if len(restarts) and (restarts[0] < len(ids) - 1 or ids[-1] == pad):
        padding[restarts[0] :] = True
    return padding


def token_padding(ids: Array, specials: Specials) -> Array:
    """Runs of the pad token at either end. For rows that have no attention mask."""
    padding = np.zeros(len(ids), np.bool_)
    if specials.pad is None:
        return padding
    is_pad = ids == specials.pad
    head, tail = _leading(is_pad), _leading(is_pad[::-1])
    if specials.pad in specials.stops and tail < len(ids):
        # The pad token is also the EOS, and may be the BOS: one at each end is text, unless the
        # text has just stopped anyway.
        head -= head > 0
        end = len(ids) - tail
        tail -= tail > 0 and specials.stops.isdisjoint(ids[max(end - 2, 0) : end].tolist())
    padding[:head] = True
    padding[len(ids) - tail :] = True
    return padding


def _leading(flags: Array) -> int:
    return len(flags) if flags.all() else int(flags.argmin())
