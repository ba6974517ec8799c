"""An event sample in detail: each event's payload, features and pointers, and the targets."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.events import Events, record_keys
from batchlens.core.printable import shortened
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array, is_real, leaves, real_array
from batchlens.views.note import Note

if TYPE_CHECKING:
    from batchlens.views.event_pointers import Pointers

_FEATURE = re.compile(r"(?:.*\.)?(.+?)(?:_numerical)?_(?:features|feats|flags)")
_TIME_KEY = re.compile(r"(.*[_.])?(ts|time|timestamp|datetime|date|at|dt)(_(s|ms|us|ns|utc))?")
_NOT_FEATURES = (Role.EVENT_TYPE, Role.TIME, Role.ATTENTION_MASK, Role.LABELS, Role.LOSS_MASK)
_MAX_LISTED = 64
_EVENTS_COMPARED = 32
_UNKNOWN_PAYLOAD = "unknown: no single raw event fits"


class EventDetails:
    def __init__(self, reading: Reading, events: Events) -> None:
        self.reading, self.events = reading, events
        self._key_ranks: dict[str, dict[str, int]] = {}
        self.preview = lru_cache(256)(self._preview)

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
            and value.size
            and convention.role_of(path) not in _NOT_FEATURES
        }

    @cached_property
    def pointers(self) -> Pointers:
        from batchlens.views.event_pointers import Pointers

        return Pointers(self.reading, self.events, self.columns)

    @cached_property
    def _type_and_time_keys(self) -> tuple[str, str]:
        records = [payload for payload in (self.events.payloads or [])[:1024] if payload]
        return record_keys(records, self.reading.convention)

    def is_type_or_time(self, key: str) -> bool:
        return key in self._type_and_time_keys or bool(_TIME_KEY.fullmatch(key))

    def _record(self, position: int) -> dict[str, Any]:
        return dict(leaves((self.events.payloads and self.events.payloads[position]) or {}))

    def _is_unknown(self, position: int) -> bool:
        """Whether there are raw events, and the data does not tell which one this is."""
        events = self.events
        is_missing = events.payloads is not None and events.payloads[position] is None
        return is_missing and not events.padding[position]

    def payload(self, position: int, whole: bool = False) -> list[tuple[str, Note]]:
        """The raw event's keys and values. The type and the time are left out, unless `whole`."""
        if self._is_unknown(position):
            return [("", Note(_UNKNOWN_PAYLOAD, "warning"))]
        hidden = () if whole else self._type_and_time_keys
        return [(k, Note(_text(v))) for k, v in self._record(position).items() if k not in hidden]

    def _preview(self, position: int, with_keys: bool = True) -> str:
        """What tells the event apart from others, in a line. A narrow one has no room for keys."""
        record, ranks = self._record(position), self._ranks(self.events.name_at(position))
        keys = sorted(record, key=lambda key: ranks.get(key, 0))
        items = [(k, _brief(record[k])) for k in keys if k not in self._type_and_time_keys]
        if not with_keys:  # A second time, without its key, would pass for a measurement.
            items = [item for item in items if not self.is_type_or_time(item[0])] or items
        if not record:
            features = (f for f in self.features(position) if not self.is_type_or_time(f[0]))
            items = [(k, note.text) for k, note in (*self.pointers.at(position), *features)]
        words = [f"{k}={shortened(v, 24)}" if with_keys else shortened(v, 8) for k, v in items[:8]]
        return " ".join(["(unknown)", *words] if self._is_unknown(position) else words)

    def _ranks(self, kind: str) -> dict[str, int]:
        """For the keys of a type: short values that vary, long ones, constants, and last times."""
        if kind not in self._key_ranks:
            positions = self.events.positions_of(kind)
            positions = positions[:: len(positions) // _EVENTS_COMPARED + 1]
            records, ranks = list(map(self._record, positions.tolist())), {}
            for key in {key for record in records for key in record}:
                values = [record.get(key) for record in records]
                texts = set(map(_brief, values))
                if self.is_type_or_time(key) or _is_clock(values, self.events.times[positions]):
                    ranks[key] = 3
                else:
                    ranks[key] = 2 if len(texts) == 1 else int(max(map(len, texts)) > 24)
            self._key_ranks[kind] = ranks
        return self._key_ranks[kind]

    def features(self, position: int) -> list[tuple[str, Note]]:
        """The nonzero values at this event, after a warning if those of its type are all zero."""
        found, kind = [], plain_name(self.events.name_at(position))
        for path, column in self.columns.items():
            values = np.asarray(column[position]).ravel()
            if path not in self.pointers.columns and len(nonzero := values.nonzero()[0]):
                listed = "  ".join(f"[{at}]={values[at]!s}" for at in nonzero[:_MAX_LISTED])
                more = " …" if len(nonzero) > _MAX_LISTED else ""
                found.append((path, Note(listed + more if len(values) > 1 else str(values[0]))))
            elif kind_of_features(path) == kind:
                found.insert(0, (path, Note("all zero", "warning")))
        return found


def plain_name(name: str) -> str:
    """Equal for `PoolCreated` and `pool_created`."""
    return re.sub(r"[\W_]", "", name).lower()


@lru_cache(1024)
def kind_of_features(path: str) -> str | None:
    """The plain name of the event type that a feature tensor is named after."""
    return plain_name(match.group(1)) if (match := _FEATURE.fullmatch(path)) else None


def _is_clock(values: list[Any], times: Array) -> bool:
    """Whether the values are the times again, from another origin or in another unit."""
    if len(values) < 4 or not all(type(value) is float for value in values):
        return False
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(values, times - times[0])[0, 1]) > 0.99999)


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return _text(value)


def _text(value: Any) -> str:
    return str(value.tolist() if isinstance(value, np.ndarray) and value.ndim else value)


def targets(reading: Reading) -> list[list[Note]]:
    from batchlens.views.target_grid import target_grid

    sample, convention = reading.sample, reading.convention
    if (path := convention.roles.get(Role.LABELS)) is None:
        return []
    if (labels := real_array(value := sample.get(path))) is None:
        return [[Note("none" if value is None else _text(value), "muted")]]
    return target_grid(labels, target_mask(reading), convention.horizons, convention.quantiles)


def target_mask(reading: Reading) -> Array | None:
    """The loss mask, or else a field that is named after the labels, such as `targets_mask`."""
    roles = reading.convention.roles
    return real_array(reading.sample.get(roles.get(Role.LOSS_MASK, f"{roles[Role.LABELS]}_mask")))
