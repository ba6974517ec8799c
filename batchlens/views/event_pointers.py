"""Pointer fields: the table that each points into, where it counts from, and what it names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.events import Events
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array, is_float, leaves, normalise, real_array
from batchlens.views.note import Note

_POINTER = re.compile(r"(.+)_(indices|idx|index)")
_PLACEHOLDER = re.compile(r"[\W_]*(pad|padding|unk|unknown|none|null)?[\W_]*", re.IGNORECASE)
_EVENTS_COMPARED = 16


class Target(NamedTuple):
    """What a pointer field points into."""

    table: str
    shift: int | None
    """A pointer less this is the number of its entry. None if the data does not tell."""
    key: str | None = None
    """The key of the payload that holds the entry's name."""


class LostPointer(NamedTuple):
    """An event whose payload names something, and whose pointer is 0."""

    position: int
    key: str
    is_in_table: bool


class Pointers:
    def __init__(self, reading: Reading, events: Events, columns: Mapping[str, Array]) -> None:
        self._reading, self._events, given = reading, events, reading.convention.pointers
        self.columns = {
            path: np.asarray(column).ravel()
            for path, column in columns.items()
            if _POINTER.fullmatch(path) or path in given
            if not is_float(column) and column.size == len(column)
        }
        self._targets: dict[str, Target] = {}

    @cached_property
    def _tables(self) -> dict[str, dict[int, str]]:
        """Each lookup table of the batch, as the name of each entry."""
        batch = self._reading.sample.batch
        return dict(_tables_in(batch.shared_fields if batch else {}))

    def _names_at(self, position: int) -> dict[str, str]:
        """What the event's payload may name, by key."""
        record = self._events.payloads[position] if self._events.payloads else None
        return {k: str(v) for k, v in leaves(record or {}) if type(v) in (str, int) and v != ""}

    def target(self, path: str) -> Target:
        if path not in self._targets:
            self._targets[path] = self._by_payloads(path) or self._by_range(path)
        return self._targets[path]

    def _table_of(self, path: str) -> str:
        named_alike = (table for table in self._tables if _is_named_like(table, path))
        return self._reading.convention.pointers.get(path) or next(named_alike, "")

    def _by_payloads(self, path: str) -> Target | None:
        """The reading under which most pointers name what their event's payload does."""
        column, table, votes = self.columns[path], self._table_of(path), Counter[Target]()
        tables = [table] if table in self._tables else list(self._tables)
        positions = spread(np.flatnonzero((column > 0) & ~self._events.padding), _EVENTS_COMPARED)
        for position in positions if tables else ():
            pointer, names = int(column[position]), self._names_at(position).items()
            votes.update(
                Target(table, shift, key)
                for table in tables
                for shift in (0, 1)
                for key, name in names
                if self._tables[table].get(pointer - shift) == name
            )
        best, count = next(iter(votes.most_common(1)), (None, 0))
        rivals = (n for other, n in votes.items() if best and other.shift != best.shift)
        return best if count > max(rivals, default=0) and 4 * count >= len(positions) else None

    def _by_range(self, path: str) -> Target:
        table = self._table_of(path)
        if not _starts_with_a_name(entries := self._tables.get(table, {})):
            return Target(table, 0)
        siblings = [self._in_batch(p) for p in self.columns if self._table_of(p) == table]
        if max(pointers.max(initial=0) for pointers in siblings) > max(entries):
            return Target(table, 1)
        return Target(table, 0 if (self._in_batch(path) == -1).any() else None)

    def _in_batch(self, path: str) -> Array:
        """The other rows share the table, so they too show how far the pointers go."""
        batch = self._reading.sample.batch
        column = real_array(normalise(batch.columns.get(path))) if batch else None
        return self.columns[path] if column is None else column

    def _marks_none_with_minus_one(self, path: str) -> bool:
        column, padding = self.columns[path], self._events.padding
        if not (column == -1).any():
            return False
        if padding.any() and (column[padding] == -1).all():
            return True
        table, shift, _ = self.target(path)
        return shift == 0 and _starts_with_a_name(self._tables.get(table, {}))

    def at(self, position: int) -> list[tuple[str, Note]]:
        """Those that point at something."""
        notes = ((path, self._resolve(path, position)) for path in self.columns)
        return [(p, note) for p, note in notes if note and not self._events.padding[position]]

    def _resolve(self, path: str, position: int) -> Note | None:
        pointer, (table, shift, _) = int(self.columns[path][position]), self.target(path)
        if pointer == -1 and self._marks_none_with_minus_one(path):
            return None
        if (entries := self._tables.get(table)) is None:
            return Note(str(pointer)) if pointer else None
        if not pointer:
            if shift == 1 or not _starts_with_a_name(entries):
                return None
            names = self._names_at(position)
            if entries[0] in names.values() or self._marks_none_with_minus_one(path):
                return Note(f"0 → {entries[0]}")
            return None if names else Note(f"0 → unknown: {entries[0]} or none", "warning")
        if shift is None and pointer in entries and pointer - 1 in entries:
            either = f"{entries[pointer]} if from 0, {entries[pointer - 1]} if from 1"
            return Note(f"{pointer} → unknown: {either}", "warning")
        if (name := entries.get(pointer - (shift or 0))) is None:
            return Note(f"{pointer}, which {table} lacks", "error")
        return Note(f"{pointer} → {name}")

    def valid_range(self, path: str) -> tuple[int, int, str] | None:
        """The lowest and the highest valid pointer, and the table. None if that is not known."""
        first = -1 if self._marks_none_with_minus_one(path) else 0
        if (table := self._table_of(path)) in self._tables:
            last = max(self._tables[table])
            if self.columns[path].max() > last:  # Only then does it matter where they count from.
                last += self.target(path).shift or 0
            return first, last, table
        sample, given = self._reading.sample, self._reading.convention.pointers.get(path)
        fields: dict[str, Any] = {given: sample.get(given)} if given else {}
        fields = fields or dict(leaves(sample.batch.shared_fields) if sample.batch else ())
        sizes = [
            (first, len(value), table)
            for table, value in fields.items()
            if (given or _is_named_like(table, path))
            and (isinstance(value, list | dict) or np.ndim(value))
        ]
        return max(sizes, default=None)

    @cached_property
    def _examples(self) -> list[tuple[int, dict[str, str]]]:
        """A few events of each type, with what they name."""
        events = self._events
        groups = (spread(events.positions_of(name), 8) for name in events.counts)
        return [(at, self._names_at(at)) for group in groups for at in group]

    def lost(self, path: str) -> Iterator[LostPointer]:
        """Among a few events of each type."""
        if not self._events.payloads or self._marks_none_with_minus_one(path):
            return
        column, (table, shift, known_key) = self.columns[path], self.target(path)
        entries = self._tables.get(table, {})
        for position, names in self._examples:
            if column[position]:
                continue
            key = known_key or next((k for k in names if _is_key_of(k, path)), "")
            name = names.get(key)
            if name is None or _PLACEHOLDER.fullmatch(name):
                continue
            is_entry_0 = shift != 1 and entries.get(0) == name
            if not is_entry_0 and not self._is_carried(position, key, path):
                yield LostPointer(position, key, name in entries.values())

    def _is_carried(self, position: int, key: str, path: str) -> bool:
        """Whether another pointer of the event stands for that key."""
        others = (p for p, column in self.columns.items() if p != path and column[position] > 0)
        return any(self.target(p).key == key for p in others)


def _tables_in(fields: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, dict[int, str]]]:
    for field, value in fields.items():
        path = f"{prefix}{field}"
        if isinstance(value, dict) and value and all(type(v) is int for v in value.values()):
            yield path, {number: str(name) for name, number in value.items()}
        elif isinstance(value, dict):
            yield from _tables_in(value, f"{path}.")
        elif isinstance(value, list) and value and isinstance(value[-1], str):
            yield path, dict(enumerate(map(str, value)))


def spread(positions: Array, most: int) -> list[int]:
    """At most so many of them, evenly spaced."""
    return list(positions[:: -(-len(positions) // most) or 1].tolist())


def words_of(name: str) -> list[str]:
    """Equal for `poolCreated` and `pool_created`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


@lru_cache(4096)
def _is_key_of(key: str, pointer: str) -> bool:
    """`dest_wallet_indices` is made from `destination_address`, and not from `dest_amount`."""
    stem, words = words_of(pointer.rpartition(".")[2])[:-1], words_of(key.rpartition(".")[2])
    if not stem or not words:
        return False
    short, long = sorted((stem[0], words[0]), key=len)
    is_alike = short == long or (len(short) > 3 and long.startswith(short))
    return is_alike and set(words[1:]) <= {*stem, "address", "addr", "id", "name", "key", "code"}


def _starts_with_a_name(entries: Mapping[int, str]) -> bool:
    """Then either 0 points at that name, or 0 means none and pointers count from 1."""
    return 0 in entries and not _PLACEHOLDER.fullmatch(entries[0])


def _is_named_like(table: str, pointer: str) -> bool:
    """`dest_wallet_indices` points into the table with `wallet` or `wallets` in its path."""
    noun = pointer.split("_")[-2] if "_" in pointer else pointer
    return not {noun, f"{noun}s"}.isdisjoint(re.split(r"[._]", table))
