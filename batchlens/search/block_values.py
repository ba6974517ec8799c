"""One block as an expression sees it: its measures, its fields, and searches of its content."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from batchlens.checks.finding import NOT_CHECKED, Finding
from batchlens.checks.tally import Place
from batchlens.core.block import BlockColumn
from batchlens.core.conventions.convention import Role
from batchlens.core.ragged import first_of_group
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.sample import read
from batchlens.core.reading.spelling import Speller
from batchlens.core.reading.track import BlockTrack
from batchlens.core.rollouts import measures
from batchlens.core.rollouts.block import Rollouts
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array, is_float, leaves
from batchlens.scan.unchecked import ROW_RULES
from batchlens.search.expression import FINDING_COUNTS, LOSS_MEASURES, MEASURES, Name, Search

SEVERITIES_OF = {
    "findings": ("error", "warning", "info"),
    "errors": ("error",),
    "warnings": ("warning",),
}


@lru_cache(4)
def _speller(tokenizer: Tokenizer, word: str) -> Speller:
    return Speller(tokenizer, [word], added=True)


class SearchedRows:
    """It includes broken rows, which have no measures. `reading` is None if none could be read."""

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
        self.columns: dict[str, tuple[Array, Array]] = {}
        """Values from beside the data, by name: one for each row, and which rows have none."""
        self._reading, self._tokenizer, self._findings = reading, tokenizer, findings
        self._flags = re.IGNORECASE if ignore_case else 0

    def __len__(self) -> int:
        return len(self.indices)

    def value(self, name: str, is_field: bool = False) -> Array:
        if name in self.columns and not is_field:
            return self.columns[name][0]
        if name == "index" and not is_field:
            return self.indices
        if name in SEVERITIES_OF and not is_field:
            return self._count(f for f in self._findings if f.severity in SEVERITIES_OF[name])
        if (reading := self._reading) is None:
            is_measure = name in MEASURES and not is_field
            return np.full(len(self), np.nan if is_measure else None)
        if self._is_rollout_measure(Name(name, is_field)):
            measure: Array | float | None = measures.measure(self._rollouts, name)
        else:
            measure = None if is_field else _measure(reading, name)
        if measure is not None:
            column = np.full(len(self), None if name == measures.ENDED else np.nan)
            column[np.searchsorted(self.indices, reading.block.indices)] = measure
            return column
        return np.fromiter(map(_cell, reading.all_rows.cells(name)), object, len(self))

    @cached_property
    def _rollouts(self) -> Rollouts:
        assert self._reading is not None
        return Rollouts(self._reading, self._tokenizer)

    def _is_rollout_measure(self, part: Name) -> bool:
        has_rollouts = self._reading is not None and self._reading.convention.rollouts
        return has_rollouts and not part.is_field and measures.is_measure(part.name)

    def unread(self, part: Name | Search) -> Array:
        """The rows that are too broken to evaluate that part of the expression."""
        if isinstance(part, Name) and part.name in self.columns and not part.is_field:
            return self.columns[part.name][1]
        if isinstance(part, Search):
            needs_roles = part.kind in ("has", "event")
            is_known = part.kind == "has" and part.wanted[0] in (*ROW_RULES, NOT_CHECKED)
        else:
            needs_roles = part.name in MEASURES and not part.is_field
            needs_roles |= self._is_rollout_measure(part)
            is_known = part.name in ("index", *FINDING_COUNTS) and not part.is_field
        if is_known or (reading := self._reading) is None:
            return np.full(len(self), not is_known)
        if isinstance(part, Search):
            is_missing = reading.unreadable is not None and not reading.all_rows.columns
        else:
            is_missing = needs_roles and part.name in LOSS_MEASURES and not reading.scored
        if is_missing:
            return np.ones(len(self), np.bool_)
        return ~np.isin(self.indices, reading.block.indices) & needs_roles

    def float_type(self, name: str) -> np.dtype[Any] | None:
        """The type that a field of floats is stored in."""
        if self._reading is None or name in self.columns:
            return None
        block, name = self._reading.all_rows, measures.stored_path(name, self._reading.convention)
        stored = block.columns.get(name) or (block.from_batches and block.sample(0).get(name))
        if isinstance(stored, BlockColumn | np.ndarray) and is_float(stored):
            return stored.dtype
        return None

    def _count(self, findings: Iterable[Finding]) -> Array:
        """How many of these findings each row has."""
        counts = np.zeros(len(self), np.int64)
        for hits in (finding.hits for finding in findings if finding.hits is not None):
            nearest = hits.indices.take(np.searchsorted(hits.indices, self.indices), mode="clip")
            counts += (found := nearest == self.indices)
            for index in self.indices[found].tolist():
                self.places.setdefault(index, hits.at(index) or Place(index))
        return counts

    def search(self, kind: str, wanted: tuple[Any, ...]) -> Array:
        if kind == "has":
            return self._count(f for f in self._findings if f.rule == wanted[0]) > 0
        if (reading := self._reading) is None:
            return np.zeros(len(self), np.bool_)
        if kind == "ids":
            places = _find_ids(reading, wanted)
        elif kind == "event":
            places = _find_events(reading, wanted[0])
        else:
            literal = wanted[0] if kind == "text" else ""
            pattern = re.compile(re.escape(literal) or wanted[0], self._flags)
            places = self._find_text(reading, pattern, literal)
        found: dict[int, Place] = {}
        for place in places:
            found.setdefault(place.index, place)
        self.places = found | self.places
        return np.isin(self.indices, list(found))

    def _find_text(
        self, reading: BlockReading, pattern: re.Pattern[str], literal: str
    ) -> Iterator[Place]:
        block, tokenizer = reading.block, self._tokenizer
        if reading.convention.is_events:
            yield from _find_in_events(reading, pattern)
        elif tokenizer is None or not reading.convention.has_tokens:
            for sample in map(reading.all_rows.sample, range(len(reading.all_rows))):
                for path, value in leaves(sample.fields):
                    if _contains(value, pattern):
                        yield Place(sample.index, path)
        else:
            for track in reading.tracks:
                for row in _candidate_rows(track, tokenizer, literal).tolist():
                    ids = track.ids[track.first[row] : track.end[row]]
                    if (at := _token_matching(ids, tokenizer, pattern)) is not None:
                        at += int(track.first[row] - track.layout.starts[row])
                        yield Place(int(block.indices[row]), track.path, at)
            for row in np.flatnonzero(~np.isin(reading.all_rows.indices, block.indices)).tolist():
                sample = reading.all_rows.sample(row)
                for broken in read(sample, reading.convention, tokenizer).tracks:
                    if (at := _token_matching(broken.ids, tokenizer, pattern)) is not None:
                        yield Place(sample.index, broken.path, at)


def _cell(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        return value.item() if value.dtype.kind not in "Mm" else value
    return float(value) if isinstance(value, Decimal) else value


def _measure(reading: BlockReading, name: str) -> Array | float | None:
    if name in ("length", "input_length"):
        return reading.shown_lengths
    if name == "target_length":
        return reading.scored[0].tokens if reading.scored else np.nan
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


def _candidate_rows(track: BlockTrack, tokenizer: Tokenizer, literal: str) -> Array:
    """Decoding is slow, so only the rows whose pieces spell some of the text are decoded."""
    word = max(re.findall(r'[ -"$-~]+', literal), key=len, default="").strip()[:24]
    if not word or "⟨" in literal:  # An id outside the vocabulary decodes as ⟨id⟩.
        return np.arange(len(track.layout))
    starts = _speller(tokenizer, word).find(track.ids, track.layout).starts
    return np.unique(track.layout.rows_of(starts))


def _token_matching(ids: Array, tokenizer: Tokenizer, pattern: re.Pattern[str]) -> int | None:
    if (match := pattern.search(tokenizer.decode(ids))) is None:
        return None
    ends = list(accumulate(map(len, tokenizer.texts(ids))))
    return max(min(bisect_right(ends, match.start()), len(ids) - 1), 0)


def _find_ids(reading: BlockReading, wanted: Sequence[int]) -> Iterator[Place]:
    roles = reading.convention.roles
    paths: list[str | None] = [track.path for track in reading.tracks]
    paths = paths or [roles.get(Role.INPUT), roles.get(Role.EVENT_TYPE)]
    for path in dict.fromkeys([*paths, roles.get(Role.LABELS)]):
        column = reading.all_rows.columns.get(path or "")
        if column is None or not column.is_vector or column.dtype.kind not in "iu":
            continue
        layout, starts = column.layout, np.flatnonzero(column.values == wanted[0])
        starts = starts[starts + len(wanted) <= layout.stops[layout.rows_of(starts)]]
        for offset, token in enumerate(wanted):
            starts = starts[column.values[starts + offset] == token]
        rows = layout.rows_of(starts)
        first = first_of_group(rows)
        for row, start in zip(rows[first], starts[first], strict=True):
            yield Place(int(reading.all_rows.indices[row]), path, int(start - layout.starts[row]))


def _find_events(reading: BlockReading, wanted: str) -> Iterator[Place]:
    """`wanted` is an event type's name, in any case, or its id."""
    roles, names = reading.convention.roles, reading.convention.event_names
    spellings = {wanted, f"UNK_{wanted}", names.get(int(wanted), "") if wanted.isdecimal() else ""}
    path = roles.get(Role.EVENT_TYPE) or roles.get(Role.EVENTS)
    lowered = {spelling.lower() for spelling in spellings if spelling}
    for index, events in zip(reading.block.indices.tolist(), reading.events, strict=False):
        for name in events.counts if events else ():
            if events and name.lower() in lowered:
                yield Place(index, path, int(events.positions_of(name)[0]))


def _find_in_events(reading: BlockReading, pattern: re.Pattern[str]) -> Iterator[Place]:
    """In each row, the first event whose type or payload matches, or else a matching entity."""
    roles = reading.convention.roles
    path, entity = roles.get(Role.EVENT_TYPE) or roles.get(Role.EVENTS), roles.get(Role.ENTITY, "")
    for row, events in enumerate(reading.events):
        if events is None:
            continue
        index, types = int(reading.block.indices[row]), filter(pattern.search, events.counts)
        by_type = min((int(events.positions_of(name)[0]) for name in types), default=None)
        payloads = enumerate((events.payloads or [])[:by_type])
        at = next((at for at, payload in payloads if _contains(payload, pattern)), by_type)
        if at is not None:
            yield Place(index, path, at)
        elif _contains(reading.block.sample(row).get(entity), pattern):
            yield Place(index, entity)


def _contains(value: Any, pattern: re.Pattern[str]) -> bool:
    """Whether a string anywhere inside the value matches."""
    if isinstance(value, Mapping | list):
        parts = value.values() if isinstance(value, Mapping) else value
        return any(_contains(part, pattern) for part in parts)
    return isinstance(value, str) and pattern.search(value) is not None
