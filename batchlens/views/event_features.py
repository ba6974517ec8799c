"""A field with an entry for each event: the events that it is for, and why parts of it are zero."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.coverage import first_names
from batchlens.core.event_matching import payload_numbers
from batchlens.core.printable import counted
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.values import Array, is_float, leaves
from batchlens.views.event_detail import EventDetails, kind_of_features, plain_name
from batchlens.views.event_pointers import spread, words_of
from batchlens.views.note import Note

_EVENTS_COMPARED = 64
_MAX_SPARSE_WIDTH = 32
_COUNTERS = {"id", "idx", "index", "n", "no", "number", "seq", "slot", "version"}  # Not features.
_MIN_EVENTS = 3  # With no payload to compare, a column may be zero at fewer events by chance.


class Reason(NamedTuple):
    """Why a field or a column is zero."""

    text: str
    is_fault: bool | None
    """None if the data does not tell."""

    @property
    def note(self) -> Note:
        if self.is_fault is None:
            return Note(self.text)
        return Note(self.text, "warning" if self.is_fault else "muted")


class EventField:
    """One field, over the rows of a sample or of a batch that have it. Padding is left out."""

    def __init__(self, path: str, rows: Sequence[EventDetails], kind: str | None = None) -> None:
        """`kind`: take only the events of this type."""
        self.path, self._rows, self._kind = path, rows, kind
        self.width = rows[0].columns[path].size // len(rows[0].events)

    def _matrix(self, row: EventDetails) -> Array:
        return np.asarray(row.columns[self.path]).reshape(len(row.events), -1)

    @cached_property
    def named_kind(self) -> str | None:
        """The event type that the field is named after."""
        return _kind_named(self.path, (*self._rows[0].reading.convention.event_names.values(),))

    @cached_property
    def _nonzero(self) -> list[tuple[Array, Array]]:
        """For each row, the positions and the columns at which it is not zero."""
        found = []
        for row in self._rows:
            flags, real = self._matrix(row) != 0, ~row.events.padding
            if self._kind is not None:
                real &= np.array([name == self._kind for name in row.events.names])[
                    row.events.kinds
                ]
            if self.width > _MAX_SPARSE_WIDTH:  # Listing every value of an embedding takes long.
                positions = np.flatnonzero(flags.any(axis=1) & real)
                found.append((positions, np.flatnonzero(flags[positions].any(axis=0))))
            else:
                at = np.flatnonzero(flags)
                positions = at // self.width
                is_real = real[positions]
                found.append((positions[is_real], (at - positions * self.width)[is_real]))
        return found

    @cached_property
    def kinds(self) -> list[str]:
        """The types of its events: the one in its name, and any at which it is not zero."""
        kinds: dict[str, None] = {}
        for row, (positions, _) in zip(self._rows, self._nonzero, strict=True):
            found = np.flatnonzero(np.bincount(row.events.kinds[positions])).tolist()
            names = {self._kind or self.named_kind, *(row.events.names[kind] for kind in found)}
            kinds |= {name: None for name in row.events.counts if name in names}
        return list(kinds)

    @cached_property
    def positions(self) -> list[Array]:
        """Of its events, in each row."""
        parts = ([NO_OFFSETS, *map(row.events.positions_of, self.kinds)] for row in self._rows)
        return [np.sort(np.concatenate(part), kind="stable") for part in parts]

    @cached_property
    def values(self) -> Array:
        """[its events, columns]."""
        parts = zip(self._rows, self.positions, strict=True)
        return np.concatenate([self._matrix(row).take(at, axis=0) for row, at in parts])

    @cached_property
    def zero_columns(self) -> list[int]:
        counts = [np.bincount(columns, minlength=self.width) for _, columns in self._nonzero]
        return list(np.flatnonzero(sum(counts) == 0).tolist())

    def by_kind(self) -> list[EventField]:
        """A part for each type, if the types share the tensor and fill different columns of it."""
        parts = [EventField(self.path, self._rows, kind) for kind in self.kinds]
        return parts if len({tuple(part.zero_columns) for part in parts}) > 1 else [self]

    @property
    def is_zero(self) -> bool:
        return len(self.zero_columns) == self.width

    @property
    def has_columns(self) -> bool:
        """Whether it is a tensor of features, and not one value for each event."""
        column = self._rows[0].columns[self.path]
        return self.width > 1 and (is_float(column) or bool(kind_of_features(self.path)))

    @property
    def its_events(self) -> str:
        """`12 Trade events`."""
        kinds = f"{' or '.join(self.kinds)} " if 0 < len(self.kinds) < 3 else ""
        return counted(len(self.values), f"{kinds}event")

    @cached_property
    def _examples(self) -> list[tuple[EventDetails, int, Any]]:
        """Some of its events whose payload is known, each with its row and position."""
        return [
            (row, at, payload)
            for row, positions in zip(self._rows, self.positions, strict=True)
            for at in spread(positions, _EVENTS_COMPARED)
            if (payload := row.events.payloads and row.events.payloads[at])
        ]

    @cached_property
    def _numbers(self) -> dict[str, Array]:
        """Those of the examples' payloads, apart from the type and the time."""
        numbers = payload_numbers([payload for _, _, payload in self._examples])
        return {k: v for k, v in numbers.items() if not self._rows[0].is_type_or_time(k)}

    @cached_property
    def _unread_keys(self) -> list[str]:
        """The payloads' numbers that are not zero, and that no column of any field follows."""
        rows = [row for row, _, _ in self._examples]
        paths = [p for p in self._rows[0].columns if all(p in row.columns for row in self._rows)]
        columns = [
            column
            for path in paths
            if rows and path not in rows[0].pointers.columns
            if len({row.columns[path].shape[1:] for row in self._rows}) == 1
            for column in np.array(
                [np.ravel(row.columns[path][at]) for row, at, _ in self._examples], np.float64
            ).T
            if column.any()
        ]
        return [
            key
            for key, numbers in self._numbers.items()
            if _COUNTERS.isdisjoint(words_of(key)[-1:])
            if numbers.any() and not any(_follows(column, numbers) for column in columns)
        ]

    def why_zero(self) -> Reason:
        """For a field that is zero at every event."""
        if self.path in self._rows[0].pointers.columns and self._rows[0].events.payloads:
            return self._why_no_pointers()
        if (kind := self.named_kind) is None:
            named = self._rows[0].reading.convention.event_names
            cause = "no event type is named like it" if named else "it takes --event-names"
            return Reason(f"reason unknown: {cause}", None)
        if not len(self.values):
            if had := sum((row.events.raw_counts or {}).get(kind, 0) for row in self._rows):
                return Reason(f"the collator kept none of {counted(had, f'{kind} event')}", None)
            return Reason(f"no {kind} event", False)
        if self.width == 1 and not kind_of_features(self.path):
            return self._why_no_values()
        if not self._unread_keys and not all(numbers.any() for numbers in self._numbers.values()):
            return Reason(f"so are the payloads of {self.its_events}", False)
        return Reason(f"despite {self.its_events}{self._unread(self._unread_keys)}", True)

    def _why_no_pointers(self) -> Reason:
        for row in self._rows:
            for position, key, _ in row.pointers.lost(self.path):
                return Reason(f"despite {key} in {row.events.name_at(position)} events", True)
        if self.named_kind is not None and not len(self.values):
            return Reason(f"no {self.named_kind} event", False)
        return Reason("no payload has a key like it, other than for entry 0", None)

    def _why_no_values(self) -> Reason:
        """0 may be an id or a true value, so only payloads that differ show a fault."""
        words, seen = set(words_of(self.path)) | {"id"}, Counter[str]()
        pairs = {
            (key, str(value))
            for _, _, payload in self._examples
            for key, value in leaves(payload)
            if set(words_of(key)) <= words
            and key != "id"
            and not self._rows[0].is_type_or_time(key)
        }
        seen.update(key for key, _ in sorted(pairs))
        for key, count in seen.most_common(1):
            if count > 1:
                return Reason(f"despite {count} values of {key} in {self.its_events}", True)
            return Reason(f"{key} has one value in {self.its_events}", False)
        return Reason(f"at {self.its_events}, where 0 may be right", None)

    def why_zero_columns(self) -> Reason:
        """For a tensor of which only some columns are zero."""
        zero, at = self.zero_columns, f"at {self.its_events}"
        unread = self._unread_keys
        if is_flags := _is_flags(self.values):
            unread = [key for key in unread if _is_flags(self._numbers[key])]
        zero_keys = [key for key, numbers in self._numbers.items() if not numbers.any()]
        if self._kind is not None:  # The columns may be those of the other types.
            return Reason(at + self._unread(unread), None if unread else False)
        if unread:
            return Reason(at + self._unread(unread), True)
        if len(zero_keys) >= len(zero):
            return Reason(f"{at}, as is the payload's {first_names(zero_keys)}", False)
        if is_flags:
            return Reason(f"{at}, where a flag may never be set", None)
        if self._numbers and zero[0] == self.width - len(zero):
            return Reason(f"{at}, whose numbers are all in other columns", None)
        return Reason(at, True if len(self.values) >= _MIN_EVENTS else None)

    @staticmethod
    def _unread(keys: list[str]) -> str:
        return f"; no column holds the payload's {first_names(keys)}" if keys else ""


def name_columns(columns: Sequence[int]) -> str:
    return f"column{'s' if len(columns) > 1 else ''} {first_names(list(map(str, columns)))}"


def _is_flags(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _follows(column: Array, numbers: Array) -> bool:
    """Whether the column is a copy of the numbers or, like a logarithm, rises with them."""
    if np.allclose(column, numbers, rtol=1e-2, atol=0):
        return True
    order = np.argsort(numbers)
    rises, steps = np.diff(numbers[order]) > 0, np.diff(column[order])
    if not rises.any():
        return len(numbers) > 1 and not steps.any()
    return bool(steps.any() and (steps >= 0).all() and not steps[~rises].any())


@lru_cache(1024)
def _kind_named(path: str, names: tuple[str, ...]) -> str | None:
    """`trade_dex_ids` is named after Trade, and `channel_ids` after ChannelCall."""
    kinds = {plain_name(name): name for name in names}
    words = words_of(path)
    for part in dict.fromkeys((tuple(words_of(path.rpartition(".")[2])), tuple(words))):
        starts = ("".join(part[:end]) for end in range(len(part), 0, -1))
        for start in starts:
            if kind := kinds.get(start) or kinds.get(re.sub("s$", "", start)):
                return kind
    longer = [name for name in names if words_of(name)[: len(words) - 1] == words[:-1]]
    return longer[0] if len(longer) == 1 and len(words) > 1 else None
