"""What rules count in a block. Tallies merge, with the same result in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.values import Array

MAX_LISTED = 1000
"""A finding counts all its samples, and lists this many."""
SAMPLED = "sampled/"
"""Before a rule's name: the number of samples that it ran on, if it leaves some out."""
_JOINED_HASHES = 1 << 16  # Searching many short parts is slow.


@dataclass(frozen=True)
class Place:
    index: int
    field: str | None = None
    position: int | None = None


class Difference(NamedTuple):
    """A note that comes with two texts: what is stored, and what the model expects in its place."""

    note: str
    before: str
    """The text that leads up to both."""
    stored: str
    expected: str


@dataclass(frozen=True, eq=False)
class Hits:
    """How many samples are at fault, and the places in the first `max_listed` of them."""

    count: int = 0
    indices: Array = field(default_factory=lambda: NO_OFFSETS)
    fields: Array = field(default_factory=lambda: np.empty(0, str))
    positions: Array = field(default_factory=lambda: NO_OFFSETS)
    """-1 for a fault of the whole field."""
    note: str = ""
    """A detail about the first sample."""
    max_listed: int = MAX_LISTED
    difference: Difference | None = None

    @classmethod
    def of(
        cls,
        indices: Array,
        path: str | None,
        positions: Array | None,
        note: str | Difference,
        max_listed: int,
    ) -> Hits:
        """The indices must be sorted and unique."""
        listed = indices[:max_listed].copy()
        at = np.full(len(listed), -1) if positions is None else positions[:max_listed]
        fields = np.full(len(listed), path or "")
        text, difference = (note, None) if isinstance(note, str) else (note.note, note)
        return cls(len(indices), listed, fields, at.astype(np.int64), text, max_listed, difference)

    def __bool__(self) -> bool:
        return self.count > 0

    def __add__(self, other: Hits) -> Hits:
        if not self or not other:
            return self or other
        first, second = (self, other) if self.indices[0] <= other.indices[0] else (other, self)
        listed = first.indices, first.fields, first.positions
        if len(first.indices) < self.max_listed or second.indices[0] < first.indices[-1]:
            more = second.indices, second.fields, second.positions
            indices, fields, positions = map(np.concatenate, zip(listed, more, strict=True))
            order = np.argsort(indices, kind="stable")[: self.max_listed]
            listed = indices[order], fields[order], positions[order]
        return Hits(
            self.count + other.count, *listed, first.note, self.max_listed, first.difference
        )

    def place(self, number: int) -> Place:
        position = int(self.positions[number])
        path = str(self.fields[number]) or None
        return Place(int(self.indices[number]), path, None if position < 0 else position)

    def __iter__(self) -> Iterator[Place]:
        return map(self.place, range(len(self.indices)))

    def at(self, index: int) -> Place | None:
        number = int(np.searchsorted(self.indices, index))
        found = number < len(self.indices) and self.indices[number] == index
        return self.place(number) if found else None


@dataclass(frozen=True, eq=False)
class ByWidth:
    """Hits in the widest rows so far, and the others. Only the widest can have been truncated."""

    width: int = 0
    widest: Hits = field(default_factory=Hits)
    others: Hits = field(default_factory=Hits)

    def __add__(self, other: ByWidth) -> ByWidth:
        width = max(self.width, other.width)
        (a, b), (c, d) = self.by_width(width), other.by_width(width)
        return ByWidth(width, a + c, b + d)

    def by_width(self, width: int) -> tuple[Hits, Hits]:
        """The hits in rows of this width, which no row exceeds, and the other hits."""
        if self.width == width:
            return self.widest, self.others
        return Hits(), self.widest + self.others


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float

    def __add__(self, other: Bounds) -> Bounds:
        return Bounds(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True, eq=False)
class Bins:
    """A count for each number from 0."""

    counts: Array

    def __add__(self, other: Bins) -> Bins:
        short, long = sorted((self.counts, other.counts), key=len)
        total = long.copy()
        total[: len(short)] += short
        return Bins(total)


@dataclass(eq=False)
class Hashes:
    """A hash for each sample, in 8 or 16 bytes. Only this and `Records` grow with the data."""

    parts: list[tuple[int | Array, Array]]
    """Sample indices and their hashes. Consecutive indices are stored as the first one alone."""

    def __iadd__(self, other: Hashes) -> Hashes:
        for where, hashes in other.parts:
            first, before = self.parts[-1] if self.parts else (NO_OFFSETS, hashes)
            follows = (
                isinstance(first, int) and isinstance(where, int) and first + len(before) == where
            )
            if follows and len(before) < _JOINED_HASHES:
                self.parts[-1] = first, np.concatenate([before, hashes])
            else:
                self.parts.append((where, hashes))
        return self

    def values(self) -> Array:
        return np.concatenate([np.empty(0, np.uint64), *(hashes for _, hashes in self.parts)])

    def indices(self) -> Array:
        """The sample indices, in the order of `values`."""
        expanded = (
            np.arange(where, where + len(hashes)) if isinstance(where, int) else where
            for where, hashes in self.parts
        )
        return np.concatenate([NO_OFFSETS, *expanded])

    def matching(self, wanted: Array) -> tuple[Array, Array]:
        """The indices and hashes of the samples whose hash is in the sorted `wanted`, by index."""
        indices, hashes = [NO_OFFSETS], [np.empty(0, np.uint64)]
        for where, values in self.parts if len(wanted) else ():
            order = np.argsort(values)  # A search in order stays in the processor's cache.
            near = wanted.take(np.searchsorted(wanted, values[order]), mode="clip")
            rows = np.sort(order[near == values[order]])
            indices.append(where + rows if isinstance(where, int) else where[rows])
            hashes.append(values[rows])
        order = np.argsort(found := np.concatenate(indices), kind="stable")
        return found[order], np.concatenate(hashes)[order]


@dataclass(eq=False)
class Records:
    """A few numbers for each sample, for a rule that compares samples of different blocks."""

    parts: list[dict[str, Array]]
    """Arrays of one length by name, with the samples' indices as `index`."""

    def __iadd__(self, other: Records) -> Records:
        self.parts += other.parts
        return self

    def columns(self) -> dict[str, Array]:
        """In the order of the indices, with NaN where a part lacks a name."""
        parts = sorted(self.parts, key=lambda part: int(part["index"][0]))
        order = np.argsort(np.concatenate([part["index"] for part in parts]), kind="stable")

        def column(name: str) -> Array:
            arrays = [p[name] if name in p else np.full(len(p["index"]), np.nan) for p in parts]
            return np.concatenate(arrays)[order]

        return {name: column(name) for name in dict.fromkeys(n for part in parts for n in part)}


class Tally(dict[str, Any]):
    """Named parts that merge by `+=`: numbers, counters and the classes above."""

    def add(self, key: str, part: Any) -> None:
        if key not in self:
            self[key] = part
        elif isinstance(part, Counter):
            self[key].update(part)
        else:
            self[key] += part

    def merge(self, other: Tally) -> None:
        """In place. This tally takes over the parts of `other`, which must not be used again."""
        for key, part in other.items():
            self.add(key, part)

    @classmethod
    def merged(cls, tallies: Iterable[Tally]) -> Tally:
        total = cls()
        for tally in tallies:
            total.merge(tally)
        return total

    def __add__(self, other: Tally) -> Tally:
        shared = {key: self[key] + other[key] for key in self if key in other}
        return Tally({**self, **other, **shared})

    def without(self, *kinds: type) -> Tally:
        return Tally({key: part for key, part in self.items() if not isinstance(part, kinds)})

    def hits(self, key: str) -> Hits:
        part = self.get(key, Hits())
        return part.widest + part.others if isinstance(part, ByWidth) else part

    def all_hits(self) -> Iterator[Hits]:
        for part in self.values():
            parts = (part.widest, part.others) if isinstance(part, ByWidth) else (part,)
            yield from (hits for hits in parts if isinstance(hits, Hits) and hits)

    def number(self, key: str) -> int:
        return int(self.get(key, 0))

    def counter(self, key: str) -> Counter[Any]:
        return self.get(key) or Counter()

    def with_prefix(self, prefix: str) -> dict[str, Any]:
        """The parts whose keys have this prefix, by the rest of their key."""
        keys = sorted([key for key in self if key.startswith(prefix)])
        return {key.removeprefix(prefix): self[key] for key in keys}


def counter_of(values: Array) -> Counter[int]:
    if not len(values) or (values == values[0]).all():  # As in padded or packed rows.
        return Counter(dict.fromkeys(values[:1].tolist(), len(values)))
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
