"""One line of statistics for each field, chosen by the field's role."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import LABEL_ROLES, TOKEN_ROLES
from batchlens.core.events import Events
from batchlens.core.printable import counted, percent, shortened
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.times import format_duration, format_time
from batchlens.core.values import (
    Array,
    flattened,
    is_float,
    leaves,
    ragged_arrays,
    stack,
    type_label,
)
from batchlens.speech.sound import unpadded
from batchlens.views.event_detail import EventDetails
from batchlens.views.note import Note

if TYPE_CHECKING:
    from batchlens.views.columns import ColumnStats
    from batchlens.views.event_features import EventField

_CACHED_VALUES = 1 << 15  # A picture has millions, and is binned in pieces that stay in the cache.
_BARS = "▁▂▃▄▅▆▇█"
_MAX_LISTED = 8  # A field with no more values than this shows them.
_MIN_FIELDS_TO_GROUP = 13
_MIN_GROUP_SIZE = 3
_MAX_COLUMNS = 64
_ALL_ZERO = Note("all zero", "warning")
_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxstring = _SHORT_REPR.maxother = 80


@dataclass(frozen=True, eq=False, repr=False)
class FieldStats:
    path: str
    kind: str
    """The dtype and shape."""
    role: Role | None
    first_notes: tuple[Note, ...]
    """For an event field, only those on its zeros. Its statistics wait until they are shown."""
    value: Any
    event_field: EventField | None = None
    column_stats: Sequence[ColumnStats] = ()
    """For a table's features, or a series."""

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        if (field := self.event_field) is None or self.first_notes:
            return self.first_notes
        own = field.values.ravel()
        numbers = _floats(own, own) if is_float(own) else _integers(own)
        return *numbers, Note(f"at {field.its_events}", "muted")

    @property
    def all_zero(self) -> bool:
        return self.event_field.is_zero if self.event_field else _ALL_ZERO in self.first_notes

    @property
    def is_suspect(self) -> bool:
        """All zero or, for an event field, zero where it should not be."""
        if self.event_field is None:
            return self.all_zero
        return any(note.tone == "warning" for note in self.first_notes)

    def columns(self) -> list[list[Note]]:
        """A line for each column. Those of an event tensor cover the events that it is for."""
        if self.column_stats:
            return [[Note(c.name, "muted"), *c.faults, *c.figures] for c in self.column_stats]
        if (field := self.event_field) is None or not field.has_columns or field.is_zero:
            return []
        if len(parts := field.by_kind()) == 1:
            return _column_lines(field)
        return [[Note(part.kinds[0]), *line] for part in parts for line in _column_lines(part)]

    @property
    def has_error(self) -> bool:
        return any(note.tone == "error" for note in self.first_notes)


def _column_lines(field: EventField) -> list[list[Note]]:
    lines = []
    for number, values in enumerate(field.values.T[:_MAX_COLUMNS]):
        notes = _floats(values, values)
        if number in field.zero_columns:
            reason = field.why_zero_columns().note
            notes = [Note(_ALL_ZERO.text, reason.tone), reason]
        lines.append([Note(f"column {number}", "muted"), *notes])
    if field.width > len(lines):
        lines.append([Note(counted(field.width - len(lines), "more column"), "muted")])
    return lines


def sample_stats(reading: Reading) -> list[FieldStats]:
    details, fields = _event_details([reading]), leaves(reading.sample.fields)
    own = [_event_stats(p, value, details) or _stats(p, value, [reading]) for p, value in fields]
    return own + _shared_stats(reading)


def batch_stats(readings: Sequence[Reading]) -> list[FieldStats]:
    """The same lines over several samples. The address of a NaN then starts with its row."""
    rows = [dict(leaves(reading.sample.fields)) for reading in readings]
    lines, details = [], _event_details(readings)
    for path in dict.fromkeys(path for row in rows for path in row):
        column = [row.get(path) for row in rows]
        stacked = stack(column)
        value = column if stacked is None else stacked
        lines.append(_event_stats(path, value, details) or _stats(path, value, readings))
    return lines + _shared_stats(readings[0])


def _event_details(readings: Sequence[Reading]) -> list[EventDetails]:
    return [EventDetails(reading, reading.events) for reading in readings if reading.events]


def _event_stats(path: str, value: Any, rows: list[EventDetails]) -> FieldStats | None:
    """For a field with an entry for each event. Only its own events count."""
    if not rows or not all(path in row.columns for row in rows):
        return None
    if len({row.columns[path].shape[1:] for row in rows}) > 1 or "mask" in path:
        return None
    from batchlens.views.event_features import EventField, name_columns

    field, flat = EventField(path, rows), flattened(value)
    if flat is None or (is_float(flat) and not np.isfinite(flat).all()):
        return None  # A NaN spreads from the padding too.
    notes = []
    if field.is_zero:
        reason = field.why_zero().note
        notes = [Note(_ALL_ZERO.text, reason.tone), reason]
    elif field.has_columns and field.zero_columns:
        reason = field.why_zero_columns().note
        notes = [Note(f"{name_columns(field.zero_columns)} zero {reason.text}", reason.tone)]
    role = rows[0].reading.convention.role_of(path)
    return FieldStats(path, type_label(value), role, tuple(notes), value, field)


def _shared_stats(reading: Reading) -> list[FieldStats]:
    batch = reading.sample.batch
    fields = leaves(batch.shared_fields) if batch else ()
    return [_stats(path, value, [reading], Note("whole batch", "muted")) for path, value in fields]


def _stats(path: str, value: Any, readings: Sequence[Reading], *last: Note) -> FieldStats:
    convention = readings[0].convention
    role = convention.role_of(path)
    flat, tracks = flattened(value), (track for reading in readings for track in reading.tracks)
    if flat is None:
        notes = _non_numeric(value)
    elif not flat.size:
        notes = [Note("empty", "warning")]
    elif role in (Role.TIME, Role.EVENT_TYPE) and any(r.events for r in readings):
        notes = _event_notes(role, [r.events for r in readings if r.events])
    elif role is Role.FEATURES and (mel := unpadded((r.sample for r in readings), convention)):
        notes = [*_floats(value, mel[0]), Note(f"{mel[1]:,} pad frames", "muted")]
    elif is_float(flat) and not _is_mask(path, flat):
        notes = _floats(value, flat)
    elif role in LABEL_ROLES and readings[0].trained is not None and readings[0].label is None:
        labelled = [track for track in tracks if track.row.labels_path == path]
        notes = _labels(flat, labelled, convention)
    elif role in TOKEN_ROLES:
        notes = _token_ids(flat, [track for track in tracks if track.path == path])
    elif convention.classes_of(path) or (
        role is Role.LABELS and convention.task is Task.CLASSIFICATION
    ):
        notes = _value_counts(Counter(convention.class_name(n, path) for n in flat.tolist()))
    elif flat.size > 1 and _is_mask(path, flat):
        on = np.count_nonzero(flat)
        notes = [Note(f"{on:,} on", "text" if on else "warning"), Note(f"{flat.size - on:,} off")]
    else:
        notes = _integers(flat)
    columns = _column_stats(path, value, readings[0]) if convention.task is Task.UNKNOWN else []
    notes[:0] = [
        Note(f"{column.name} {fault.text}", fault.tone)
        for column in (() if _ALL_ZERO in notes else columns)
        for fault in column._replace(non_finite=0).faults
    ][:_MAX_LISTED]
    return FieldStats(path, type_label(value), role, (*notes, *last), value, None, columns)


def _column_stats(path: str, value: Any, reading: Reading) -> list[ColumnStats]:
    if not isinstance(value, np.ndarray) or value.ndim < 2:
        return []
    from batchlens.views.columns import column_count, matrix_stats

    count = column_count(path, reading.sample, reading.convention) or 0
    return matrix_stats(value.reshape(-1, count)) if 1 < count < value.size else []


def _is_mask(path: str, flat: Array) -> bool:
    return flat.dtype.kind == "b" or ("mask" in path and bool(((flat == 0) | (flat == 1)).all()))


def _range(values: Array) -> list[Note]:
    if not values.size:
        return []
    distinct = np.count_nonzero(np.diff(np.sort(values))) + 1
    return [Note(f"{values.min():,}…{values.max():,}"), Note(f"{distinct:,} distinct")]


def _padding(count: int) -> list[Note]:
    return [Note(f"{count:,} pad", "muted")] if count else []


def _token_ids(flat: Array, tracks: list[Track]) -> list[Note]:
    if not tracks:
        return _range(flat)
    real = np.concatenate([track.unpadded for track in tracks])
    return _range(real) + _padding(sum(len(track.stored) for track in tracks) - len(real))


def _labels(flat: Array, tracks: list[Track], convention: Convention) -> list[Note]:
    if not tracks:
        return _range(flat[flat != convention.ignore])
    parts = [(t.ids if t.targets is None else t.targets)[t.trained] for t in tracks]
    trained = np.concatenate(parts)
    ignored = np.count_nonzero(flat == convention.ignore)
    notes = [
        Note(f"{len(trained):,} trained", "trained" if len(trained) else "error"),
        Note(f"{ignored:,} ignored", "muted"),
    ]
    if convention.task is Task.TAGGING and convention.classes:
        return notes + _value_counts(Counter(map(convention.class_name, trained.tolist())))
    return notes + _range(trained)[::-1]


def _event_notes(role: Role, rows: list[Events]) -> list[Note]:
    padding = _padding(sum(int(np.count_nonzero(events.padding)) for events in rows))
    if role is Role.EVENT_TYPE:
        types = sum((Counter(events.counts) for events in rows), Counter[str]())
        return [Note(counted(types.total(), "event")), Note(counted(len(types), "type")), *padding]
    times = np.concatenate([events.times[~events.padding] for events in rows])
    missing = np.count_nonzero(np.isnan(times))
    notes = [Note(f"{missing:,} not finite", "error")] if missing else []
    if missing < len(times):
        low, high = float(np.nanmin(times)), float(np.nanmax(times))
        span = f"{format_time(low, date=True)}…{format_time(high)}"
        notes += [Note(span), Note(format_duration(high - low))]
    return notes + padding


def _integers(flat: Array) -> list[Note]:
    if flat.size == 1 or (flat.size <= _MAX_LISTED and flat.any()):
        return [Note(", ".join(map(str, flat.tolist())))]
    nonzero = np.count_nonzero(flat)
    return [*_range(flat), Note(f"{nonzero:,} nonzero")] if nonzero else [_ALL_ZERO]


def _floats(value: Any, flat: Array) -> list[Note]:
    wide = flat if flat.dtype in (np.float32, np.float64) else flat.astype(np.float64)
    # Event features are mostly zeros, so those are counted, and only the rest is looked at.
    values = wide[wide != 0].astype(np.float64)
    zeros, finite = flat.size - len(values), np.isfinite(values)
    errors = [] if finite.all() else _non_finite(value, values)
    if flat.size == 1:
        return errors or [Note(str(flat[0]))]
    if zeros == flat.size:
        return [_ALL_ZERO]
    if flat.size <= _MAX_LISTED:
        return [*errors, Note(", ".join(map(str, flat)))]
    if not len(values := values[finite] if errors else values):
        return [*errors, Note("the rest zero")] if zeros else errors
    low, high = float(values.min()), float(values.max())
    if zeros:
        low, high = min(low, 0.0), max(high, 0.0)
    if low == high:
        return [*errors, Note(f"{'the rest' if errors else 'all'} {low:.6g}")]
    # Scaled into -1..1, so that neither the sums nor the bins overflow near a dtype's limit.
    scale = max(abs(low), abs(high))
    unit, count = np.divide(values, scale, out=values), len(values) + zeros
    mean = unit.sum() / count
    bars = _histogram(unit, zeros, low / scale, high / scale)
    unit -= mean
    deviation = np.sqrt((np.einsum("i,i", unit, unit) + zeros * mean**2) / count)
    digits = min(4 + max(int(-np.log10(max(high / scale - low / scale, 1e-17))), 0), 17)
    return [
        *errors,
        Note(f"{low:.{digits}g} {bars} {high:.{digits}g}"),
        Note(f"μ {mean * scale:.{digits - 1}g} σ {deviation * scale:.3g}"),
        Note(f"{len(values):,} nonzero ({percent(len(values) / flat.size)})", "muted"),
    ]


def _histogram(values: Array, zeros: int, low: float, high: float) -> str:
    def bins(some: Array) -> Array:
        places = ((some - low) / (high - low or 1) * len(_BARS)).astype(np.intp)
        return np.bincount(np.clip(places, 0, len(_BARS) - 1), minlength=len(_BARS))

    counts = bins(np.zeros(1)) * zeros if zeros else np.zeros(len(_BARS), np.int64)
    for start in range(0, len(values), _CACHED_VALUES):
        counts += bins(values[start : start + _CACHED_VALUES])
    heights = np.ceil(counts / counts.max() * len(_BARS)).astype(int)
    return "".join(_BARS[height - 1] if height else " " for height in heights)


def _non_finite(value: Any, flat: Array) -> list[Note]:
    notes = []
    for name, test in (("NaN", np.isnan), ("inf", np.isinf)):
        for at, array in ragged_arrays(value) if (count := np.count_nonzero(test(flat))) else ():
            if len(hits := np.argwhere(test(np.asarray(array, np.float64)))):
                first = ",".join(map(str, (*at, *hits[0])))
                notes.append(Note(f"{count:,} {name} at [{first}]" if first else name, "error"))
                break
    return notes


def _value_counts(counts: Counter[str]) -> list[Note]:
    if counts.total() == 1:
        return [Note(next(iter(counts)))]
    return [Note(f"{name} × {count:,}") for name, count in counts.most_common(_MAX_LISTED)]


def _non_numeric(value: Any) -> list[Note]:
    if isinstance(value, str):
        return [Note(shortened(value, 200))] if value else [Note("empty", "muted")]
    if isinstance(value, bytes) and len(value) > 200:  # A file: only its start says anything.
        return [Note(counted(len(value), "byte")), Note(f"{value[:8]!r}…", "muted")]
    if isinstance(value, dict):
        return [Note(counted(len(value), "key")), Note(_SHORT_REPR.repr(value), "muted")]
    if isinstance(value, list):
        if value and all(isinstance(item, str) for item in value):
            return _value_counts(Counter(shortened(item, 40) for item in value))
        return [Note(_SHORT_REPR.repr(value), "muted")]
    return [Note(shortened(str(value), 200), "muted" if value is None else "text")]


class FieldGroup(NamedTuple):
    name: str
    """A pattern, such as `*_ids` or `meta.*`."""
    fields: Sequence[FieldStats]

    @property
    def notes(self) -> list[Note]:
        start, _, end = self.name.partition("*")

        def names(fields: Sequence[FieldStats]) -> str:
            return ", ".join(field.path.removeprefix(start).removesuffix(end) for field in fields)

        broken = [field for field in self.fields if field.has_error]
        suspect, notes = [field for field in self.fields if field.is_suspect], []
        if broken:
            notes.append(Note(f"{len(broken)} not finite: {names(broken)}", "error"))
        if zero := [field for field in suspect if field.all_zero]:
            notes.append(Note(f"{len(zero)} all zero: {names(zero)}", "warning"))
        if partly := [field for field in suspect if not field.all_zero]:
            notes.append(Note(f"{len(partly)} with a zero column: {names(partly)}", "warning"))
        others = [field for field in self.fields if field.all_zero and not field.is_suspect]
        for tone, reason in (("text", "for no known reason"), ("muted", "as expected")):
            if alike := [field for field in others if field.notes[0].tone == tone]:
                notes.append(
                    Note(f"{len(alike)} all zero {reason}: {names(alike)}", alike[0].notes[0].tone)
                )
        if all(flattened(field.value) is not None for field in self.fields):
            return notes or [Note("none is all zero", "muted")]
        return notes or [Note(names(self.fields), "muted")]


def grouped(stats: Sequence[FieldStats]) -> list[FieldStats | FieldGroup]:
    """Nested fields group by their parent, others by their last word. Groups come first."""
    if len(stats) < _MIN_FIELDS_TO_GROUP:
        return list(stats)
    families: dict[str, list[FieldStats]] = {}
    for field in stats:
        parent, dot, _ = field.path.partition(".")
        family = f"{parent}.*" if dot else f"*_{field.path.rpartition('_')[2]}"
        families.setdefault("" if field.role else family, []).append(field)
    groups = []
    for name, fields in families.items():
        if name and len(fields) >= _MIN_GROUP_SIZE:
            ending = commonprefix([field.path[::-1] for field in fields])[::-1]  # noqa: RUF071
            name = f"*{ending[ending.index('_') :]}" if name[0] == "*" and "_" in ending else name
            order = sorted(
                fields, key=lambda f: (not f.has_error, not f.is_suspect, not f.all_zero)
            )
            groups.append(FieldGroup(name, order))
    inside = {field.path for group in groups for field in group.fields}
    groups.sort(key=lambda group: -sum(field.is_suspect for field in group.fields))
    # An event field that is zero by a fault must not be below the fold.
    alone = [field for field in stats if field.path not in inside]
    first = [field for field in alone if field.event_field and field.is_suspect]
    return [*first, *groups, *(field for field in alone if field not in first)]
