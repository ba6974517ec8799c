"""A sample's events, whether they are raw records or a row of a collated batch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.conventions.roles import role_value, role_vector
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.sample import Sample
from batchlens.core.times import EPOCH_FROM, seconds_of
from batchlens.core.values import Array, is_float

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
    time_step: float = 0
    """The seconds that a narrow float type rounds the times to. 0 if it does not."""
    cutoff_step: float = 0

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

    @cached_property
    def leaked(self) -> Array:
        """Late by more than rounding can explain."""
        slack = max(self.time_step, self.cutoff_step) / 2
        return self.late & (self.times > self.cutoff + slack)

    @cached_property
    def has_coarse_times(self) -> bool:
        """Whether rounding is large beside the gaps between the events."""
        if not (step := self.time_step):
            return False
        gaps = np.abs(np.diff(self.times[~self.padding]))
        spaced = gaps.any() and gaps[gaps > 0].min(initial=np.inf) >= 64 * step
        return bool(len(gaps) and (gaps <= 4 * step).mean() >= 0.1 and not spaced)

    @cached_property
    def _positions(self) -> dict[str, Array]:
        real = np.flatnonzero(~self.padding)
        kinds = self.kinds[real].astype(
            np.min_scalar_type(len(self.names))
        )  # Small ones sort fast.
        ends = np.cumsum(np.bincount(kinds, minlength=len(self.names)))
        groups = np.split(real[np.argsort(kinds, kind="stable")], ends)
        return dict(zip(self.names, groups, strict=False))

    def positions_of(self, name: str) -> Array:
        return self._positions.get(name, NO_OFFSETS)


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
    stored_cutoff = role_value(sample, convention, Role.CUTOFF)
    cutoff, step = float(seconds_of([stored_cutoff])[0]), _time_step(stored_cutoff)
    ids = role_vector(sample, convention, Role.EVENT_TYPE)
    records = role_value(sample, convention, Role.EVENTS)
    if ids is not None:
        batch = sample.batch
        raw = batch.raw_events[sample.row] if batch and batch.raw_events else records
        events = _from_arrays(sample, convention, ids.astype(np.int64), cutoff, step)
        return _with_raw(events, raw, sample, convention) if isinstance(raw, list) else events
    if isinstance(records, np.ndarray) and not records.size:
        records = []
    if not isinstance(records, list):
        return None
    types = raw_types(records, convention)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(types))}
    kinds = np.array([numbers[name] for name in types], np.int64)
    payloads = [record if isinstance(record, dict) else {"value": record} for record in records]
    times = raw_times(records, convention)
    padding = np.zeros(len(kinds), np.bool_)
    return Events(list(numbers), kinds, times, padding, cutoff, payloads, cutoff_step=step)


def _from_arrays(
    sample: Sample, convention: Convention, ids: Array, cutoff: float, cutoff_step: float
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
    step = _time_step(stored)
    return Events(names, kinds, times, padding, cutoff, time_step=step, cutoff_step=cutoff_step)


def _time_step(stored: Any) -> float:
    """The seconds between neighbouring epoch times in a field's float type. 0 if that is fine."""
    if not isinstance(stored, np.ndarray) or not is_float(stored) or stored.dtype.itemsize > 4:
        return 0
    largest = np.abs(stored[np.isfinite(stored)]).max(initial=0)
    seconds = float(seconds_of([float(largest)])[0])
    return float(np.spacing(largest)) * seconds / float(largest) if seconds >= EPOCH_FROM else 0


def _with_raw(events: Events, raw: list[Any], sample: Sample, convention: Convention) -> Events:
    from batchlens.core.event_matching import EventColumns, match_raw_events

    types, numbers = raw_types(raw, convention), {n: at for at, n in enumerate(events.names)}
    kinds = np.array([numbers.get(name, -1) for name in types], np.int64)
    before = EventColumns(kinds, raw_times(raw, convention))
    after = EventColumns(events.kinds, events.times)
    matches = match_raw_events(raw, before, after, events.padding, sample.fields).tolist()
    payloads = [raw[at] if at >= 0 and isinstance(raw[at], dict) else None for at in matches]
    counts = Counter(types) if convention.event_names else None
    return replace(events, payloads=payloads, raw_counts=counts, raw=raw)
