"""One block as an expression sees it: its measures, its fields, and searches of its content."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from batchlens.checks.report import NOT_CHECKED, Finding
from batchlens.checks.tally import Place
from batchlens.core.block import Column
from batchlens.core.conventions.convention import Role
from batchlens.core.ragged import leading
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.sample import read
from batchlens.core.reading.spelling import Speller
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array, is_float, leaves
from batchlens.scan.unchecked import ROW_RULES
from batchlens.search.expression import MEASURES, OF_FINDINGS, Name, Search

_SEVERITIES = {
    "findings": ("error", "warning", "info"),
    "errors": ("error",),
    "warnings": ("warning",),
}


@lru_cache(4)
def _speller(tokenizer: Tokenizer, word: str) -> Speller:
    return Speller(tokenizer, [word], added=True)


class SearchedRows:
    """Rows that cannot be read in their roles are here too, with no measures."""

    def __init__(
        self,
        indices: Array,
        reading: BlockReading | None,
        tokenizer: Tokenizer | None,
        findings: Sequence[Finding],
        ignore_case: bool,
    ) -> None:
        self.indices = indices
        self.places: dict[int, Place] = {}
        """By index, where a search first matched."""
        self._reading, self._tokenizer, self._findings = reading, tokenizer, findings
        self._flags = re.IGNORECASE if ignore_case else 0

    def __len__(self) -> int:
        return len(self.indices)

    def value(self, name: str, is_field: bool = False) -> Array:
        if name == "index" and not is_field:
            return self.indices
        if name in _SEVERITIES and not is_field:
            own = (f for f in self._findings if f.severity in _SEVERITIES[name])
            return sum(map(self._has, own), np.zeros(len(self), np.int64))
        if (reading := self._reading) is None:
            is_measure = name in MEASURES and not is_field
            return np.full(len(self), np.nan if is_measure else None)
        if not is_field and (measure := _measure(reading, name)) is not None:
            column = np.full(len(self), np.nan)
            column[np.searchsorted(self.indices, reading.block.indices)] = measure
            return column
        return np.fromiter(map(_cell, reading.whole.cells(name)), object, len(self))

    def unread(self, part: Name | Search) -> Array:
        if isinstance(part, Search):
            needs_roles = part.kind in ("has", "event")
            is_known = part.kind == "has" and part.wanted[0] in (*ROW_RULES, NOT_CHECKED)
        else:
            needs_roles = part.name in MEASURES and not part.is_field
            is_known = part.name in ("index", *OF_FINDINGS) and not part.is_field
        if is_known or (reading := self._reading) is None:
            return np.full(len(self), not is_known)
        if isinstance(part, Search):
            is_lacking = reading.unreadable is not None and not reading.whole.columns
        else:
            is_lacking = needs_roles and part.name.startswith("trained") and not reading.scored
        if is_lacking:
            return np.ones(len(self), np.bool_)
        return ~np.isin(self.indices, reading.block.indices) & needs_roles

    def float_type(self, name: str) -> np.dtype[Any] | None:
        if self._reading is None:
            return None
        block = self._reading.whole
        stored = block.columns.get(name) or (block.shared and block.sample(0).get(name))
        return (
            stored.dtype if isinstance(stored, Column | np.ndarray) and is_float(stored) else None
        )

    def _has(self, finding: Finding) -> Array:
        if finding.hits is None:
            return np.zeros(len(self), np.bool_)
        listed = finding.hits.indices
        found = listed.take(np.searchsorted(listed, self.indices), mode="clip") == self.indices
        for index in self.indices[found].tolist():
            self.places.setdefault(index, finding.hits.at(index) or Place(index))
        return np.asarray(found)

    def search(self, kind: str, wanted: tuple[Any, ...]) -> Array:
        if kind == "has":
            own = (self._has(f) for f in self._findings if f.rule == wanted[0])
            return sum(own, np.zeros(len(self), np.int64)) > 0
        if (reading := self._reading) is None:
            return np.zeros(len(self), np.bool_)
        if kind == "ids":
            places = _ids(reading, wanted)
        elif kind == "event":
            places = _events(reading, wanted[0])
        else:
            pattern = re.compile(
                wanted[0] if kind == "regex" else re.escape(wanted[0]), self._flags
            )
            places = self._text(reading, pattern, wanted[0] if kind == "text" else "")
        found: dict[int, Place] = {}
        for place in places:
            found.setdefault(place.index, place)
        self.places = found | self.places
        return np.isin(self.indices, list(found))

    def _text(
        self, reading: BlockReading, pattern: re.Pattern[str], literal: str
    ) -> Iterator[Place]:
        block, tokenizer = reading.block, self._tokenizer
        if reading.convention.is_events:
            yield from _payloads(reading, pattern)
        elif tokenizer is None or not reading.convention.has_tokens:
            for sample in map(reading.whole.sample, range(len(reading.whole))):
                for path, value in leaves(sample.fields):
                    if any(map(pattern.search, _strings(value))):
                        yield Place(sample.index, path)
        else:
            for track in reading.tracks:
                for row in _likely_rows(track, tokenizer, literal).tolist():
                    ids = track.ids[track.first[row] : track.end[row]]
                    if (at := _token_matching(ids, tokenizer, pattern)) is not None:
                        at += int(track.first[row] - track.layout.starts[row])
                        yield Place(int(block.indices[row]), track.path, at)
            for row in np.flatnonzero(~np.isin(reading.whole.indices, block.indices)).tolist():
                sample = reading.whole.sample(row)
                for own in read(sample, reading.convention, tokenizer).tracks:
                    if (at := _token_matching(own.ids, tokenizer, pattern)) is not None:
                        yield Place(sample.index, own.path, at)


def _cell(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        return value.item() if value.dtype.kind not in "Mm" else value
    return float(value) if isinstance(value, Decimal) else value


def _measure(reading: BlockReading, name: str) -> Array | float | None:
    if name == "length":
        return reading.lengths
    if name == "trained":
        return reading.shares
    if name == "trained_tokens":
        return reading.trained_tokens if reading.scored else np.nan
    if name != "padding":
        return None
    if reading.convention.is_events:
        stored = np.array([np.nan if e is None else len(e) for e in reading.events])
    else:
        stored = np.sum([track.layout.lengths - track.overhang for track in reading.tracks], axis=0)
    return np.asarray(stored - reading.lengths)


def _likely_rows(track: BlockTrack, tokenizer: Tokenizer, literal: str) -> Array:
    """Decoding is slow, so only the rows whose pieces spell some of the text are decoded."""
    word = max(re.findall(r'[ -"$-~]+', literal), key=len, default="").strip()[:24]
    if not word or "⟨" in literal:  # An id that is no token decodes as ⟨id⟩.
        return np.arange(len(track.layout))
    return np.unique(
        track.layout.rows_of(_speller(tokenizer, word).find(track.ids, track.layout).starts)
    )


def _token_matching(ids: Array, tokenizer: Tokenizer, pattern: re.Pattern[str]) -> int | None:
    if (match := pattern.search(tokenizer.decode(ids))) is None:
        return None
    ends = list(accumulate(map(len, tokenizer.texts(ids))))
    return max(min(bisect_right(ends, match.start()), len(ids) - 1), 0)


def _ids(reading: BlockReading, wanted: Sequence[int]) -> Iterator[Place]:
    roles = reading.convention.roles
    paths = [track.path for track in reading.tracks] or [
        roles.get(Role.INPUT, ""),
        roles.get(Role.EVENT_TYPE, ""),
    ]
    for path in dict.fromkeys([*paths, roles.get(Role.LABELS)]):
        column = reading.whole.columns.get(path or "")
        if column is None or not column.is_vector or column.dtype.kind not in "iu":
            continue
        layout, starts = column.layout, np.flatnonzero(column.values == wanted[0])
        starts = starts[starts + len(wanted) <= layout.stops[layout.rows_of(starts)]]
        for offset, token in enumerate(wanted):
            starts = starts[column.values[starts + offset] == token]
        rows = layout.rows_of(starts)
        for row, start in zip(rows[leading(rows)], starts[leading(rows)], strict=True):
            yield Place(int(reading.whole.indices[row]), path, int(start - layout.starts[row]))


def _events(reading: BlockReading, wanted: str) -> Iterator[Place]:
    """By name, in any case, or by id."""
    roles, names = reading.convention.roles, reading.convention.event_names
    spellings = {wanted, f"UNK_{wanted}", names.get(int(wanted), "") if wanted.isdecimal() else ""}
    lowered = {spelling.lower() for spelling in spellings if spelling}
    for index, events in zip(reading.block.indices.tolist(), reading.events, strict=False):
        for name in (name for name in (events.counts if events else ()) if name.lower() in lowered):
            assert events is not None
            path = roles.get(Role.EVENT_TYPE) or roles.get(Role.EVENTS)
            yield Place(index, path, int(events.positions_of(name)[0]))


def _payloads(reading: BlockReading, pattern: re.Pattern[str]) -> Iterator[Place]:
    roles = reading.convention.roles
    for row, events in enumerate(reading.events):
        if events is None:
            continue
        index, path = (
            int(reading.block.indices[row]),
            roles.get(Role.EVENT_TYPE) or roles.get(Role.EVENTS),
        )
        named = [
            int(events.positions_of(name)[0]) for name in events.counts if pattern.search(name)
        ]
        payloads = enumerate((events.payloads or [])[: min(named, default=None)])
        told = (at for at, payload in payloads if any(map(pattern.search, _strings(payload))))
        if (at := next(told, min(named, default=None))) is not None:
            yield Place(index, path, at)
        elif any(
            map(pattern.search, _strings(reading.block.sample(row).get(roles.get(Role.ENTITY, ""))))
        ):
            yield Place(index, roles[Role.ENTITY])


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(part)
