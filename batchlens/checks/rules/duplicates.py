"""Duplicates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from batchlens.checks.content import content_of
from batchlens.checks.hashing import hash_bytes, hash_slices, hash_tokens
from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Hashes, Hits, Tally
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.events import Events
from batchlens.core.printable import percent
from batchlens.core.ragged import first_of_group
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

HASHES = "hashes"
_REPEATS, _ALSO_IN = "repeats", "also in/"
_ROW_ID_FIELDS = ("__index_level_0__", "__key__")  # From pandas and WebDataset: they never repeat.
_MIN_WARNING_SHARE = 0.01
# The lowest bit marks the second hash of a labelled sample: that of its input alone.
_INPUT_ONLY = np.uint64(1)


def _mix(values: Array) -> Array:
    """The finaliser of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ values >> np.uint64(31))


def _hash_pairs(rows: Array, count: int, first: Array, second: Array) -> Array:
    """For each row, one hash of its pairs of numbers."""
    sums = np.zeros(count, np.uint64)
    pairs = _mix(_mix(first.astype(np.uint64) + np.uint64(1)) + second.astype(np.uint64))
    np.add.at(sums, rows, pairs)
    return sums


def _hash_loss(track: BlockTrack) -> Iterator[Array]:
    """Two hashes for each row: of its trained spans, and of labels that are not their tokens."""
    spans, count = track.trained_runs, len(track.layout)
    # A first token counts as trained only after left padding, so leave it out.
    starts = np.maximum(spans.starts, track.first[spans.rows] + 1)
    stops = np.minimum(spans.stops, track.end[spans.rows])
    real = starts < stops
    rows, first = spans.rows[real], track.first[spans.rows[real]]
    yield _hash_pairs(rows, count, starts[real] - first, stops[real] - first)
    offsets = track.label_mismatches[~track.padding[track.label_mismatches]]
    rows = track.layout.rows_of(offsets)
    yield _hash_pairs(rows, count, offsets - track.first[rows], track.targets_at(offsets))


def _hash_value(value: Any) -> int:
    def plain(part: Any) -> Any:
        if isinstance(part, Mapping):
            return sorted((str(key), ascii(plain(each))) for key, each in part.items())
        if isinstance(part, np.ndarray | np.generic):
            return part.tolist()
        return list(map(plain, part)) if isinstance(part, list) else part

    return xxh3_64_intdigest(ascii(plain(value)).encode())


def _hash_values(values: Iterable[Any]) -> Array:
    return np.fromiter(map(_hash_value, values), np.uint64)


def _event_bytes(events: Events | None) -> bytes:
    if events is None:
        return b""
    names = [events.names[kind] for kind in events.kinds[~events.padding].tolist()]
    return repr(names).encode() + events.times[~events.padding].tobytes()


def _input_hashes(block: Inspection) -> Iterator[Array]:
    """They must be the same in a split that has no labels, and so has another convention."""
    reading, roles, features = block.reading, block.convention.roles, block.field(Role.FEATURES)
    yield from (hash_tokens(track) for track in reading.tracks if track.name != "target")
    if block.convention.is_events:
        yield hash_bytes(map(_event_bytes, reading.events), len(reading.events))
    if block.convention.task is Task.UNKNOWN:  # Text that is not tokenized yet, or a table.
        excluded = {*_ROW_ID_FIELDS, roles.get(Role.LABELS)}
        if features is not None:
            excluded.add(roles[Role.FEATURES])
        contents = (content_of(sample, excluded) for sample in reading.block.samples())
        yield np.array([_hash_value(each) if each else 0 for each in contents], np.uint64)
    if (epoch_of := block.setting.epoch_of) is not None:
        yield _hash_values(map(epoch_of, reading.block.indices.tolist()))
    for path in (roles[role] for role in (Role.ENTITY, Role.CUTOFF) if role in roles):
        yield _hash_values(reading.block.cells(path))
    if features is not None:
        yield hash_slices(features.values, features.layout.starts, features.layout.stops)


def _label_hashes(block: Inspection) -> Iterator[tuple[Array, Array]]:
    """Hashes, and which rows have such labels. A benchmark's test split has -1 for a class."""
    reading, path = block.reading, block.convention.roles.get(Role.LABELS)
    for track in reading.scored:
        yield from ((part, track.trained_tokens > 0) for part in _hash_loss(track))
        if track.name == "target":
            yield hash_tokens(track), track.end > track.first
    if path is not None and not any(track.labels_path for track in reading.tracks):
        hashes = _hash_values(reading.block.cells(path))
        yield hashes, ~np.isin(hashes, _hash_values((None, -1, block.convention.ignore)))


class _DuplicateRule(Rule):
    after_collator = False

    def look(self, block: Inspection) -> None:
        reading = block.reading
        if HASHES in block.tally or not len(reading.block):
            return
        inputs = np.zeros(len(reading.block), np.uint64)
        for part in _input_hashes(block):
            inputs = _mix(inputs + part)
        combined, labelled = inputs, np.zeros(len(inputs), np.bool_)
        for part, present in _label_hashes(block):
            combined, labelled = _mix(combined + part), labelled | present
        countable = (reading.lengths > 0) | (block.convention.task is Task.UNKNOWN)
        _store(block, np.where(labelled, combined, inputs) & ~_INPUT_ONLY, countable)
        if block.setting.split_count > 1 and labelled.any():
            _store(block, inputs | _INPUT_ONLY, countable & labelled)


def _store(block: Inspection, hashes: Array, rows: Array) -> None:
    indices = block.reading.block.indices[rows]
    gapless = len(indices) and indices[-1] - indices[0] == len(indices) - 1
    block.tally.add(HASHES, Hashes([(int(indices[0]) if gapless else indices, hashes[rows])]))


def _hashes_in(tally: Tally) -> Hashes:
    return tally.get(HASHES) or Hashes([])


def _repeats(own: Hashes, most: int) -> Hits:
    values = own.values()
    values.sort()
    repeated = values[1:][values[1:] == values[:-1]]
    repeated = repeated[repeated & _INPUT_ONLY == 0]
    indices, hashes = own.matching(repeated[first_of_group(repeated)])
    if not len(indices):
        return Hits()
    order = np.argsort(hashes)  # `np.unique` needs a stable sort, which takes five times as long.
    originals = np.minimum.reduceat(order, np.flatnonzero(first_of_group(hashes[order])))
    copies = np.delete(np.arange(len(indices)), originals)
    note = f"it repeats #{indices[(hashes == hashes[copies[0]]).argmax()]}"
    return Hits.of(indices[copies], None, None, note, most)


def _counterparts(hashes: Array) -> Array:
    """The hashes that count as a match. An input-only hash matches only an unlabelled sample."""
    return np.union1d(hashes[hashes & _INPUT_ONLY == 0], hashes ^ _INPUT_ONLY)


def _overlap(own: Hashes, earlier: Hashes, most: int) -> Hits:
    shared = earlier.matching(_counterparts(own.values()))
    indices, hashes = own.matching(_counterparts(shared[1]))
    if not len(indices):
        return Hits()
    first = shared[0][np.isin(shared[1], _counterparts(hashes[indices == indices[0]])).argmax()]
    return Hits.of(indices[first_of_group(indices)], None, None, f"it is #{first} there", most)


def compare_splits(splits: Mapping[str, Hashes], most: int) -> dict[str, Tally]:
    """Each split's repeats and overlaps, which the rules accept in place of its hashes."""
    tallies: dict[str, Tally] = {}
    for name, own in splits.items():
        overlaps = {_ALSO_IN + other: _overlap(own, splits[other], most) for other in tallies}
        tallies[name] = Tally({_REPEATS: _repeats(own, most), **overlaps})
    return tallies


class DuplicateSamples(_DuplicateRule):
    """Samples of one split that are identical, padding and columns such as `id` or `source` aside.
    Each copy after the first counts.

    Why: They are seen several times an epoch, and memorised. Many of them point at a shard that was
    added twice, or at workers that all read the same data.

    Fix: Drop the copies, and look at how the data was joined or sharded.

    Quiet: The same prompt with another answer, label or image; rows that a recorded run has again
    in another epoch or attempt; RL rollouts. Under 1% it is only a note.
    """

    name = "duplicate-samples"
    severity = "warning"

    def lacks(self, setting: Setting) -> str | None:
        return "skips rollouts, which may well be equal" if setting.convention.rollouts else None

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        found = tallies.found
        if hits := found.hits(_REPEATS) or _repeats(_hashes_in(found), tallies.max_listed):
            share = hits.count / tallies.rows
            message = f"{percent(share)} of the samples repeat an earlier one."
            yield Violation(message, hits, "info" if share < _MIN_WARNING_SHARE else None)


class SplitOverlap(_DuplicateRule):
    """A sample that is in two splits, padding and columns such as `id` or `source` aside, also if
    one of them withholds its labels. It is reported in the split that is not `train`.

    Why: The evaluation then measures memory, and looks better than the model is.

    Fix: Remove duplicates before splitting, and split once, with a fixed seed.

    Quiet: The same input with another label or target.
    """

    name = "split-overlap"
    severity = "error"

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.split_count > 1 else "needs two splits"

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        own = _hashes_in(tallies.found)
        for name, tally in tallies.earlier.items():
            known = tallies.found.hits(_ALSO_IN + name)
            if hits := known or _overlap(own, _hashes_in(tally), tallies.max_listed):
                yield Violation(f"The sample is also in {name}.", hits)
