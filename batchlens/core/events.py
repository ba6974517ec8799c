"""A sample's events, whether they are raw records or a row of a collated batch."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.conventions.roles import role_value, role_vector
from batchlens.core.sample import Sample
from batchlens.core.times import seconds_of
from batchlens.core.values import Array

PAD = "__PAD__"
UNKNOWN = "UNKNOWN"
_TYPE_KEYS = ("event_type", "type")
_TIME_KEYS = ("timestamp", "time", "ts")


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    names: Sequence[str]
    kinds: Array
    """For each position, the index of its type in `names`."""
    times: Array
    """Seconds, or NaN."""
    padding: Array
    cutoff: float = math.nan
    payloads: Sequence[Mapping[str, Any] | None] | None = None
    """The raw record at each position, where it is known."""
    raw_counts: Mapping[str, int] | None = None
    """For a collated row: the counts before the collator."""
    raw: Sequence[Any] | None = None
    """For a collated row: all the records before the collator."""

    def __len__(self) -> int:
        return len(self.kinds)

    def name_at(self, position: int) -> str:
        return self.names[int(self.kinds[position])]

    @cached_property
    def counts(self) -> dict[str, int]:
        """By type, the commonest first."""
        counts = np.bincount(self.kinds[~self.padding], minlength=len(self.names)).tolist()
        present = Counter({n: count for n, count in zip(self.names, counts, strict=True) if count})
        return dict(present.most_common())

    @cached_property
    def late(self) -> Array:
        """After the cutoff. An event exactly at it is not."""
        return (self.times > self.cutoff) & ~self.padding

    def positions_of(self, name: str) -> Array:
        kind = self.names.index(name) if name in self.names else -1
        return np.flatnonzero((self.kinds == kind) & ~self.padding)


def type_name(number: int, names: Mapping[int, str]) -> str:
    return names.get(number) or (f"UNK_{number}" if number else PAD)


def record_keys(records: Sequence[Any], convention: Convention) -> tuple[str, str]:
    """The keys of an event's type and of its time."""
    keys = {key for record in records[:32] if isinstance(record, dict) for key in record}

    def key(role: Role, usual: tuple[str, ...]) -> str:
        return next((k for k in (convention.roles.get(role, ""), *usual) if k in keys), usual[0])

    return key(Role.EVENT_TYPE, _TYPE_KEYS), key(Role.TIME, _TIME_KEYS)


def raw_types(records: Sequence[Any], convention: Convention) -> list[str]:
    key = record_keys(records, convention)[0]
    types = (record.get(key) if isinstance(record, dict) else None for record in records)
    return [kind if type(kind) is str else _type_text(kind, convention) for kind in types]


def _type_text(kind: Any, convention: Convention) -> str:
    kind = kind.item() if isinstance(kind, np.ndarray) and kind.size == 1 else kind
    if type(kind) is int and convention.event_names:
        return type_name(kind, convention.event_names)
    return UNKNOWN if kind is None else str(kind)


def raw_times(records: Sequence[Any], convention: Convention) -> Array:
    key = record_keys(records, convention)[1]
    return seconds_of([record.get(key) if isinstance(record, dict) else None for record in records])


def read_events(sample: Sample, convention: Convention) -> Events | None:
    cutoff = float(seconds_of([role_value(sample, convention, Role.CUTOFF)])[0])
    ids = role_vector(sample, convention, Role.EVENT_TYPE)
    records = role_value(sample, convention, Role.EVENTS)
    if ids is not None:
        batch = sample.batch
        raw = batch.raw_events[sample.row] if batch and batch.raw_events else records
        return _from_arrays(sample, convention, ids.astype(np.int64), cutoff, raw)
    if isinstance(records, np.ndarray) and not records.size:
        records = []
    if not isinstance(records, list):
        return None
    types = raw_types(records, convention)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(types))}
    kinds = np.array([numbers[name] for name in types], np.int64)
    payloads = [record if isinstance(record, dict) else {"value": record} for record in records]
    times = raw_times(records, convention)
    return Events(list(numbers), kinds, times, np.zeros(len(kinds), np.bool_), cutoff, payloads)


def _from_arrays(
    sample: Sample, convention: Convention, ids: Array, cutoff: float, raw: Any
) -> Events:
    mask = role_vector(sample, convention, Role.ATTENTION_MASK)
    if mask is not None and len(mask) == len(ids):
        padding = mask == 0
    else:
        padding = (ids == 0) & ("PAD" in type_name(0, convention.event_names).upper())
    stored = role_vector(sample, convention, Role.TIME)
    times = np.full(len(ids), np.nan)
    if stored is not None and len(stored) == len(ids):
        times = np.where(padding, np.nan, seconds_of(stored))
    numbers, kinds = np.unique(ids, return_inverse=True)
    names = [type_name(number, convention.event_names) for number in numbers.tolist()]
    if not isinstance(raw, list):
        return Events(names, kinds, times, padding, cutoff)
    types = raw_types(raw, convention)
    seconds = raw_times(raw, convention)
    if stored is not None and stored.dtype == np.float32:  # Round them as the collator did.
        seconds = seconds.astype(np.float32).astype(np.float64)
    matches = _match_raw_events(types, seconds, [names[k] for k in kinds.tolist()], times, padding)
    payloads = [raw[at] if at >= 0 and isinstance(raw[at], dict) else None for at in matches]
    counts = Counter(types) if convention.event_names else None
    return Events(names, kinds, times, padding, cutoff, payloads, counts, raw)


def _match_raw_events(
    types: list[str], seconds: Array, names: list[str], times: Array, padding: Array
) -> list[int]:
    """For each position, the raw event that it was made from, or -1."""
    real = np.flatnonzero(~padding)
    matches = np.full(len(names), -1)
    kept_names, known = [names[position] for position in real.tolist()], set(types)
    # Most collators keep all of the events, the last ones or the first ones.
    starts = dict.fromkeys((len(types) - len(real), 0) if len(real) <= len(types) else ())
    same_types = [
        start
        for start in starts
        if all(a == b or b not in known for a, b in zip(types[start:], kept_names, strict=False))
    ]
    same_times = [at for at in same_types if np.array_equal(seconds[at:][: len(real)], times[real])]
    # If the times were changed or left out, the types alone decide, when they can.
    by_type = len(same_types) == 1 and not np.isin(times[real], seconds).any()
    if same_times or (by_type and (len(real) == len(types) or not known.isdisjoint(kept_names))):
        matches[real] = np.arange(len(real)) + (same_times or same_types)[0]
        return list(matches.tolist())
    by_time: dict[float, deque[int]] = defaultdict(deque)
    for index, time in enumerate(seconds.tolist()):
        by_time[time].append(index)
    for position, name in zip(real.tolist(), kept_names, strict=True):
        queue = by_time.get(float(times[position])) or deque()
        if (match := next((p for p in queue if types[p] == name or name not in known), -1)) >= 0:
            queue.remove(match)
        matches[position] = match
    return list(matches.tolist())
