"""An event sample in detail: each event's payload, features and pointers, and the targets."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import role_value
from batchlens.core.events import Events, record_keys
from batchlens.core.reading.sample import Reading
from batchlens.core.times import format_duration
from batchlens.core.values import Array, is_float, is_real, leaves, real_array
from batchlens.views.note import Note

_POINTER = re.compile(r"(.+)_(indices|idx|index)")
_FEATURE = re.compile(r"(?:.*\.)?(.+?)(?:_numerical)?_(?:features|feats|flags)")
_NOT_FEATURES = (Role.EVENT_TYPE, Role.TIME, Role.ATTENTION_MASK, Role.LABELS, Role.LOSS_MASK)
_PLACEHOLDER = re.compile(r"[\W_]*(pad|padding|unk|unknown|none|null)?[\W_]*", re.IGNORECASE)
_MAX_LISTED = 64


@dataclass(frozen=True, eq=False, repr=False)
class EventDetails:
    reading: Reading
    events: Events

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The numeric fields of a collated row that have an entry for each event."""
        convention = self.reading.convention
        return {
            path: value
            for path, value in leaves(self.reading.sample.fields)
            if Role.EVENT_TYPE in convention.roles
            and isinstance(value, np.ndarray)
            and value.shape[:1] == (len(self.events),)
            and is_real(value)
            and convention.role_of(path) not in _NOT_FEATURES
        }

    @cached_property
    def _tables(self) -> dict[str, dict[int, str]]:
        """Each lookup table of the batch, as a mapping from pointer to name."""
        batch, tables = self.reading.sample.batch, {}
        for path, value in leaves(batch.shared_fields) if batch else ():
            if isinstance(value, dict) and value and all(type(v) is int for v in value.values()):
                # A pointer of 0 means none. So if a real name has index 0, pointers count from 1.
                shift = any(n == 0 and not _is_placeholder(name) for name, n in value.items())
                tables[path] = {number + shift: str(name) for name, number in value.items()}
            elif isinstance(value, list) and value and isinstance(value[-1], str):
                tables[path] = dict(enumerate(value, 0 if _is_placeholder(value[0]) else 1))
        return tables

    @cached_property
    def _type_and_time_keys(self) -> tuple[str, str]:
        records = [payload for payload in (self.events.payloads or [])[:1024] if payload]
        return record_keys(records, self.reading.convention)

    def payload(self, position: int, whole: bool = False) -> list[tuple[str, str]]:
        """The raw event's keys and values. The type and the time are left out, unless `whole`."""
        record = self.events.payloads[position] if self.events.payloads else None
        hidden = () if whole else self._type_and_time_keys
        return [(key, _text(value)) for key, value in leaves(record or {}) if key not in hidden]

    def features(self, position: int) -> list[tuple[str, Note]]:
        """The nonzero values at this event, after a warning if those of its type are all zero."""
        found, kind = [], plain_name(self.events.name_at(position))
        for path, column in self.columns.items():
            values = np.asarray(column[position]).ravel()
            if path not in self.pointer_columns and len(nonzero := values.nonzero()[0]):
                listed = "  ".join(f"[{at}]={values[at]!s}" for at in nonzero[:_MAX_LISTED])
                more = " …" if len(nonzero) > _MAX_LISTED else ""
                found.append((path, Note(listed + more if len(values) > 1 else str(values[0]))))
            elif kind_of_features(path) == kind:
                found.insert(0, (path, Note("all zero", "warning")))
        return found

    @cached_property
    def pointer_columns(self) -> dict[str, Array]:
        given = self.reading.convention.pointers
        named = {p: c for p, c in self.columns.items() if _POINTER.fullmatch(p) or p in given}
        return {p: c for p, c in named.items() if not is_float(c) and c.size == len(c)}

    def pointers(self, position: int) -> list[tuple[str, Note]]:
        return [
            (path, self._resolve(path, pointer, position))
            for path, column in self.pointer_columns.items()
            if (pointer := int(column.item(position)))
        ]

    def _resolve(self, path: str, pointer: int, position: int) -> Note:
        if (table := self._table_of(path)) in self._tables:
            if name := self._tables[table].get(pointer):
                return Note(f"{pointer} → {name}")
            return Note(f"{pointer}, which {table} lacks", "error")
        # The field's name fits no table. Accept one that gives a value of the event's own payload.
        payload_values = {text for _, text in self.payload(position)}
        names = (table.get(pointer) for table in self._tables.values())
        name = next((name for name in names if name in payload_values), None)
        return Note(f"{pointer} → {name}" if name else str(pointer))

    def _table_of(self, path: str) -> str:
        named_alike = (table for table in self._tables if _is_named_like(table, path))
        return self.reading.convention.pointers.get(path) or next(named_alike, "")

    def last_pointer(self, path: str) -> tuple[int, str] | None:
        """The highest valid pointer of a field, and its table. None if the table is not known."""
        given, batch = self.reading.convention.pointers.get(path), self.reading.sample.batch
        if (table := self._table_of(path)) in self._tables:
            return max(self._tables[table]), table
        fields: dict[str, Any] = {given: self.reading.sample.get(given)} if given else {}
        fields = fields or dict(leaves(batch.shared_fields) if batch else ())
        sizes = [
            (len(value), table)
            for table, value in fields.items()
            if (given or _is_named_like(table, path))
            and (isinstance(value, list | dict) or np.ndim(value))
        ]
        return max(sizes, default=None)


def plain_name(name: str) -> str:
    """Equal for `PoolCreated` and `pool_created`."""
    return re.sub(r"[\W_]", "", name).lower()


@lru_cache(1024)
def kind_of_features(path: str) -> str | None:
    """The plain name of the event type that a feature tensor is named after."""
    return plain_name(match.group(1)) if (match := _FEATURE.fullmatch(path)) else None


def _is_named_like(table: str, pointer: str) -> bool:
    """`dest_wallet_indices` points into the table with `wallet` in its path."""
    noun = pointer.split("_")[-2] if "_" in pointer else pointer
    return noun in re.split(r"[._]", table)


def _is_placeholder(name: Any) -> bool:
    return bool(_PLACEHOLDER.fullmatch(str(name)))


def _text(value: Any) -> str:
    return str(value.tolist() if isinstance(value, np.ndarray) and value.ndim else value)


def targets(reading: Reading) -> list[list[Note]]:
    """Rows of cells: horizons down and quantiles across if they fit. Masked ones are bracketed."""
    sample, convention = reading.sample, reading.convention
    if (path := convention.roles.get(Role.LABELS)) is None:
        return []
    value = sample.get(path)
    if (array := real_array(value)) is None:
        return [[Note("none" if value is None else _text(value), "muted")]]
    values, mask = array.ravel(), real_array(role_value(sample, convention, Role.LOSS_MASK))
    if mask is None or not mask.size or len(values) % mask.size:
        mask = np.ones(1)
    trained = np.repeat(mask != 0, len(values) // mask.size)  # One flag may cover a horizon.
    cells = list(map(_cell, values[:_MAX_LISTED].astype(float), trained))
    horizons, quantiles = convention.horizons, convention.quantiles
    if horizons and len(cells) in (len(horizons) * len(quantiles), len(horizons)):
        width = len(cells) // len(horizons)
        names = [Note(f"{h} s" if h < 3600 else format_duration(h), "muted") for h in horizons]
        rows = [[name, *cells[n * width :][:width]] for n, name in enumerate(names)]
        header = [Note("", "muted"), *(Note(f"q{q}", "muted") for q in quantiles)]
        return [header, *rows] if width > 1 else rows
    rows = [cells[first : first + 4] for first in range(0, len(cells), 4)]
    if len(values) > len(cells):
        rows.append([Note(f"{len(values) - len(cells):,} more", "muted")])
    return rows


def _cell(value: float, is_trained: bool) -> Note:
    if not is_trained:
        return Note(f"({value:.4g})", "muted")
    return Note(f"{value:.4g}", "trained" if np.isfinite(value) else "error")
