"""Guess the padding of rows that have no attention mask."""

from __future__ import annotations

import numpy as np

from batchlens.core.ragged import RowLayout, is_in
from batchlens.core.tokenizer import SpecialTokens
from batchlens.core.values import Array


def guess_padding(
    ids: Array, layout: RowLayout, positions: Array | None, specials: SpecialTokens
) -> Array:
    padding = np.zeros(len(ids), np.bool_)
    for row in _rows_that_may_be_padded(ids, layout, positions, specials).tolist():
        span = layout.span(row)
        head = tail = 0
        if positions is not None:
            tail = _padding_by_positions(ids[span], positions[span], specials.pad)
        if not tail and specials.pad is not None:
            head, tail = _padding_by_token(ids[span], specials)
        padding[span.start : span.start + head] = True
        padding[span.stop - tail : span.stop] = True
    return padding


def _rows_that_may_be_padded(
    ids: Array, layout: RowLayout, positions: Array | None, specials: SpecialTokens
) -> Array:
    """A quick test on the ends of all rows, so that few need the slow one."""
    rows = np.flatnonzero(layout.lengths)
    first, last = layout.starts[rows], layout.stops[rows] - 1
    possible = np.zeros(len(rows), np.bool_)
    if specials.pad is not None:
        head, tail = ids[first] == specials.pad, ids[last] == specials.pad
        if specials.pad in specials.stops:
            before = ids.take(last[:, None] - [1, 2], mode="clip")
            tail &= is_in(before, specials.stops).any(axis=1) | (first == last)
        if specials.pad in specials.eos:
            head &= (ids.take(first + 1, mode="clip") == specials.pad) | (first == last)
        possible = head | tail
    if positions is not None:
        possible |= positions[last] < last - first
    return rows[possible]


def _padding_by_positions(ids: Array, positions: Array, pad: int | None) -> int:
    """Packing collators make no mask. They pad with a last document that repeats one token."""
    start = max(len(ids) - _count_leading((ids == ids[-1])[::-1]), 1)
    restarts = np.flatnonzero(positions[start:] == 0) + start
    length = len(ids) - int(restarts[0]) if len(restarts) else 0
    return length if length > 1 or ids[-1] == pad else 0


def _padding_by_token(ids: Array, specials: SpecialTokens) -> tuple[int, int]:
    """How many pad tokens the row has on the left and on the right."""
    is_pad = ids == specials.pad
    head, tail = _count_leading(is_pad), _count_leading(is_pad[::-1])
    if specials.pad in specials.stops and tail < len(ids):
        # The pad token is also the EOS, and may be the BOS. So one at each end is text, unless
        # the text already ends with a stop token.
        end = len(ids) - tail
        if specials.pad in specials.eos:
            head = max(head - 1, 0)
        if tail and specials.stops.isdisjoint(ids[max(end - 2, 0) : end].tolist()):
            tail -= 1
    return head, tail


def _count_leading(flags: Array) -> int:
    return len(flags) if flags.all() else int(flags.argmin())
