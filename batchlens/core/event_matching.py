"""Which raw event each event of a collated row was made from.

A collator may cut, sample, sort or round. An event that could be one of several gets no match.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.values import Array, is_float, is_real, leaves

_MIN_SHARE_FOUND = 0.9
_MIN_CHANGES = 8  # Fewer could line up with a head and a tail by chance.
_MAX_COLUMNS = 64
# What collators do to times. The coarsest is tried first, since it rules out the fewest events.
_ROUNDINGS: tuple[Callable[[Array], Array], ...] = (
    lambda seconds: seconds.astype(np.float32).astype(np.float64),
    lambda seconds: (seconds * 1000).astype(np.float32).astype(np.float64) / 1000,
    np.floor,
    lambda seconds: seconds,
)


class EventColumns(NamedTuple):
    kinds: Array
    """Numbered alike before and after the collator. -1 for a raw type that the row lacks."""
    times: Array


def match_raw_events(
    raw: Sequence[Any],
    before: EventColumns,
    after: EventColumns,
    padding: Array,
    fields: Mapping[str, Any],
) -> Array:
    """For each position of the row, whose `fields` these are, the index in `raw`, or -1."""
    is_named = np.isin(after.kinds, before.kinds)
    named, unnamed = (np.flatnonzero(flags & ~padding) for flags in (is_named, ~is_named))
    matches, free = np.full(len(padding), -1), np.arange(len(raw))
    if not len(unnamed) and _is_the_tail(before, after, named):
        matches[named] = free[len(raw) - len(named) :]
        return matches
    # An event whose type no raw event has, such as an id with no name, goes by its time alone.
    for positions in filter(len, (named, unnamed)):
        kinds = np.append(before.kinds[free], after.kinds[positions]) * (positions is named)
        times = after.times[positions]
        keys = _keys_with_times(kinds, before.times[free], times)
        if not len(free) or (keys is None and positions is unnamed and len(named)):
            break
        was_sorted = keys is not None and _rises(times) and not _rises(before.times)
        keys = kinds if keys is None else keys
        found = _match(keys[: len(free)], keys[len(free) :], was_sorted)
        if (found < 0).any():
            records = [raw[at] for at in free.tolist()]
            columns = _columns(fields, len(padding), positions)
            keys = _keys_with_values(keys, kinds, found, records, columns)
            by_value = _match(keys[: len(free)], keys[len(free) :], was_sorted)
            found = np.where(by_value < 0, found, by_value)
        matches[positions] = np.where(found < 0, -1, free[found])
        free = np.delete(free, found[found >= 0])
    return matches


def _is_the_tail(before: EventColumns, after: EventColumns, positions: Array) -> bool:
    """The usual case, told quickly: the last events, with times that leave no doubt."""
    cut, times = len(before.times) - len(positions), after.times[positions]
    if cut < 0 or not np.array_equal(before.times[cut:], times):
        return False
    is_clean_cut = not np.isin(before.times[:cut], times[:1]).any() and _rises(before.times)
    return is_clean_cut and np.array_equal(before.kinds[cut:], after.kinds[positions])


def _rises(values: Array) -> bool:
    return not (np.diff(values) < 0).any()


def _combined(keys: Array, values: Array) -> Array:
    """A number for each distinct pair of a key and a value."""
    ranks = np.unique(values, return_inverse=True)[1]
    return np.unique(keys * len(keys) + ranks, return_inverse=True)[1]


def _keys_with_times(kinds: Array, seconds: Array, times: Array) -> Array | None:
    """Keys of the raw events, then of the kept ones. None if the times are not the raw ones."""
    for rounding in _ROUNDINGS if not np.isnan(times).all() else ():
        if np.array_equal(rounding(times), times, equal_nan=True):
            keys = _combined(kinds, np.append(rounding(seconds), times))
            if np.isin(keys[len(seconds) :], keys[: len(seconds)]).mean() >= _MIN_SHARE_FOUND:
                return keys
    return None


def _match(raw: Array, kept: Array, was_sorted: bool) -> Array:
    """For each kept key, the index of the raw one that it must be, or -1.

    `was_sorted`: by time, by the collator, which leaves ties in their order.
    """
    found = _by_head_and_tail(raw, kept)
    if (found >= 0).all():
        return found
    size = int(max(raw.max(), kept.max())) + 2
    had, has = (np.bincount(keys + 1, minlength=size) for keys in (raw, kept))
    # Where every event with a key was kept, they pair up in order.
    old, new = (np.flatnonzero((had == has)[keys + 1]) for keys in (raw, kept))
    paired = np.full(len(kept), -1)
    paired[new[np.argsort(kept[new], kind="stable")]] = old[np.argsort(raw[old], kind="stable")]
    if not was_sorted and not _rises(paired[new]):  # Reversed or shuffled.
        paired[had[kept + 1] > 1] = -1
    return np.where(paired < 0, found, paired)


def _by_head_and_tail(raw: Array, kept: Array) -> Array:
    """Most collators keep the first events, the last ones, or some of both."""
    count, positions = len(kept), np.arange(len(kept))
    if count > len(raw):
        return np.full(count, -1)
    head = int(np.append(raw[:count] == kept, False).argmin())
    tail = int(np.append((raw[-count:] == kept)[::-1], False).argmin())
    if head == len(raw):
        return positions
    changes = np.count_nonzero(np.diff(kept))
    if head + tail < count or changes < (1 if count in (head, tail) else _MIN_CHANGES):
        return np.full(count, -1)
    in_head, in_tail = positions < count - tail, positions >= head
    return np.select([in_head, in_tail], [positions, positions + len(raw) - count], -1)


def _columns(fields: Mapping[str, Any], length: int, positions: Array) -> list[Array]:
    """Each column of the row's float fields, at these positions."""
    return [
        column
        for _, value in leaves(fields)
        if isinstance(value, np.ndarray) and value.shape[:1] == (length,) and is_float(value)
        if value.size <= length * _MAX_COLUMNS
        for column in np.asarray(value).reshape(length, -1)[positions].T
    ]


def _keys_with_values(
    keys: Array, kinds: Array, found: Array, raw: list[Any], columns: list[Array]
) -> Array:
    """Tell equal keys apart by a number that the collator copied from the payload."""
    values = np.zeros(len(keys))
    for kind in np.unique(kinds[len(raw) :][found < 0]):
        old, new = (np.flatnonzero(part == kind) for part in np.split(kinds, [len(raw)]))
        numbers = payload_numbers([raw[at] for at in old.tolist()]).values()
        pairs = (
            (number.astype(column.dtype).astype(np.float64), stored)
            for column in columns
            if _is_telling(stored := column[new].astype(np.float64))
            for number in numbers
        )
        distinct = len(np.unique(keys[old]))
        for source, stored in pairs:
            if np.isin(stored, source).all():
                both = _combined(keys[np.append(old, len(raw) + new)], np.append(source, stored))
                splits_ties = len(np.unique(both[: len(old)])) > distinct
                if splits_ties and np.isin(both[len(old) :], both[: len(old)]).all():
                    values[old], values[len(raw) + new] = source, stored
                    break
    return _combined(keys, values)


def _is_telling(values: Array) -> bool:
    """Flags and small counts would equal some number of the payloads by chance."""
    return bool(values.any()) and 2 * len(np.unique(values)) > min(len(values), 64)


def payload_numbers(records: Sequence[Any]) -> dict[str, Array]:
    """For each key that holds numbers, its value in each record, or 0."""
    columns: dict[str, Array] = defaultdict(lambda: np.zeros(len(records)))
    for at, record in enumerate(records):
        for key, value in leaves(record) if isinstance(record, dict) else ():
            if isinstance(value, int | float | Decimal):
                columns[key][at] = (
                    value if type(value) is not int or value.bit_length() < 128 else 0
                )
            elif isinstance(value, np.ndarray) and value.size == 1 and is_real(value):
                columns[key][at] = value.item()
    return dict(columns)
