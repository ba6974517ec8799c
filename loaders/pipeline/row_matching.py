"""Which row of a collated batch each sample became. A collator may sort them, or pack them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.reading.sample import Reading

_SAME = 0.99


def match_rows(before: Sequence[Reading], after: Sequence[Reading]) -> list[int | None]:
    """None where rows were dropped or added, and nothing says which is whose."""
    indices, size = [reading.sample.index for reading in before], len(after)
    listed = [np.ravel(row.sample.fields.get("sample_indices", [])).tolist() for row in after]
    if size and all(len(own) == 1 and own[0] in indices for own in listed):
        return [listed.index([index]) if [index] in listed else None for index in indices]
    if size == len(before):
        rows = [_likeliest(reading, after, place) for place, reading in enumerate(before)]
        return list(rows if len(set(rows)) == size else range(size))
    if size == 2 * len(before):  # Pairs: the row in the first half stands for both.
        return list(range(len(before)))
    return [0 if size == 1 else None] * len(before)


def _likeliest(reading: Reading, rows: Sequence[Reading], place: int) -> int:
    """Its own place, unless another row is more like it."""
    if _likeness(reading, rows[place]) >= _SAME:
        return place
    return max(range(len(rows)), key=lambda row: (_likeness(reading, rows[row]), row == place))


def _likeness(old: Reading, new: Reading) -> float:
    if old.events is not None and new.events is not None:
        entities = [r.sample.get(r.convention.roles.get(Role.ENTITY, "")) for r in (old, new)]
        if all(entity is not None for entity in entities) and str(entities[0]) != str(entities[1]):
            return 0
        times = new.events.times[~new.events.padding]
        shared = np.count_nonzero(np.isin(times, old.events.times))
        return (1 + int(shared)) / (1 + max(len(times), len(old.events)))
    if not old.tracks or not new.tracks:
        return 1
    a, b = (r.tracks[0].ids[~r.tracks[0].padding] for r in (old, new))
    length = min(len(a), len(b))
    ends = a[:length] == b[:length], a[len(a) - length :] == b[len(b) - length :]
    return max(int(np.count_nonzero(same)) for same in ends) / max(len(a), len(b), 1)
