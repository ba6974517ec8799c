"""Duplicates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Evidence, Rule, Verdict
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Hashes, Hits, Tally
from batchlens.core.block_track import BlockTrack
from batchlens.core.convention import Role, Task
from batchlens.core.printable import percent
from batchlens.core.ragged import leading
from batchlens.core.values import Array

HASHES = "hashes"
_REPEATS, _ALSO_IN = "repeats", "also in/"
_ROW_NAMES = ("__index_level_0__", "__key__")  # From pandas and WebDataset: they never repeat.
_NOTED_BELOW = 0.01


def _hashed(values: Array, starts: Array, stops: Array) -> Array:
    raw, width = np.ascontiguousarray(values).view(np.uint8).data, values.itemsize
    spans = map(slice, (starts * width).tolist(), (stops * width).tolist())
    return np.fromiter(map(xxh3_64_intdigest, map(raw.__getitem__, spans)), np.uint64, len(starts))


def _mixed(values: Array) -> Array:
    """The finaliser of SplitMix64."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ values >> np.uint64(31))


def _summed(rows: Array, count: int, first: Array, second: Array) -> Array:
    """For each row, one hash of its pairs of numbers."""
    sums = np.zeros(count, np.uint64)
    np.add.at(
        sums,
        rows,
        _mixed(_mixed(first.astype(np.uint64) + np.uint64(1)) + second.astype(np.uint64)),
    )
    return sums


def _of_track(track: BlockTrack) -> Iterator[Array]:
    """The tokens, what is trained of them, and the labels that are something else."""
    yield _hashed(track.ids.astype(np.int32, copy=False), track.first, track.end)
    spans, count = track.spans, len(track.layout)
    # Nothing predicts a first token unless padding stands before it, and that must not count.
    starts = np.maximum(spans.starts, track.first[spans.rows] + 1)
    stops = np.minimum(spans.stops, track.end[spans.rows])
    rows, real = spans.rows[starts < stops], starts < stops
    yield _summed(rows, count, starts[real] - track.first[rows], stops[real] - track.first[rows])
    places = track.differs[~track.padding[track.differs]]
    rows = track.layout.rows_of(places)
    yield _summed(rows, count, places - track.first[rows], track.wanted(places))


def _of_value(value: Any) -> int:
    def plain(part: Any) -> Any:
        if isinstance(part, Mapping):
            return sorted((str(key), ascii(plain(each))) for key, each in part.items())
        if isinstance(part, np.ndarray | np.generic):
            return part.tolist()
        return list(map(plain, part)) if isinstance(part, list) else part

    return xxh3_64_intdigest(ascii(plain(value)).encode())


def _parts(block: Inspection) -> Iterator[Array]:
    reading, roles = block.reading, block.convention.roles
    for track in reading.tracks:
        yield from _of_track(track)
    if block.convention.is_events:
        texts = [
            b""
            if e is None
            else repr([e.names[k] for k in e.kinds[~e.padding].tolist()]).encode()
            + e.times[~e.padding].tobytes()
            for e in reading.events
        ]
        yield np.array(list(map(xxh3_64_intdigest, texts)), np.uint64)
    if block.convention.task is Task.UNKNOWN:  # Text that is not tokenized yet: every field counts.
        samples = map(reading.block.sample, range(len(reading.block)))
        contents = ({k: v for k, v in s.fields.items() if k not in _ROW_NAMES} for s in samples)
        yield np.array(list(map(_of_value, contents)), np.uint64)
    by_token = any(track.labels_path for track in reading.tracks)
    plain = [Role.ENTITY, Role.CUTOFF, *[Role.LABELS] * (not by_token)]
    for path in (roles[role] for role in plain if role in roles):
        yield np.array(list(map(_of_value, reading.block.cells(path))), np.uint64)
    if (column := reading.block.columns.get(roles.get(Role.FEATURES, ""))) is not None:
        yield _hashed(column.values, column.layout.starts, column.layout.stops)


class _DuplicateRule(Rule):
    after_collator = False

    def look(self, block: Inspection) -> None:
        reading = block.reading
        if HASHES in block.tally or not len(reading.block):
            return
        hashes = np.zeros(len(reading.block), np.uint64)
        for part in _parts(block):
            hashes = _mixed(hashes + part)
        filled = (reading.lengths > 0) | (block.convention.task is Task.UNKNOWN)
        if block.convention.task is Task.PREFERENCE and len(reading.scored) == 1:
            filled[:] = False  # Half of a pair may well be in another pair too.
        indices = reading.block.indices[filled]
        gapless = len(indices) and indices[-1] - indices[0] == len(indices) - 1
        block.tally.add(HASHES, Hashes([(int(indices[0]) if gapless else indices, hashes[filled])]))


def _hashes(tally: Tally) -> Hashes:
    return tally.get(HASHES, Hashes([]))  # type: ignore[no-any-return]


def _repeats(own: Hashes, most: int) -> Hits:
    (values := own.values()).sort()
    repeated = values[1:][values[1:] == values[:-1]]
    indices, hashes = own.matching(repeated[leading(repeated)])
    if not len(indices):
        return Hits()
    copies = np.delete(np.arange(len(indices)), np.unique(hashes, return_index=True)[1])
    note = f"it repeats #{indices[(hashes == hashes[copies[0]]).argmax()]}"
    return Hits.of(indices[copies], None, None, note, most)


def _overlap(own: Hashes, earlier: Hashes, most: int) -> Hits:
    shared = earlier.matching(np.unique(own.values()))
    indices, hashes = own.matching(np.unique(shared[1]))
    if not len(indices):
        return Hits()
    note = f"it is #{shared[0][(shared[1] == hashes[0]).argmax()]} there"
    return Hits.of(indices, None, None, note, most)


def compared(splits: Mapping[str, Hashes], most: int) -> dict[str, Tally]:
    """For each split, hits that the judges take in place of its hashes."""
    tallies: dict[str, Tally] = {}
    for name, own in splits.items():
        overlaps = {_ALSO_IN + other: _overlap(own, splits[other], most) for other in tallies}
        tallies[name] = Tally({_REPEATS: _repeats(own, most), **overlaps})
    return tallies


class DuplicateSamples(_DuplicateRule):
    """Samples of one split that are identical, padding aside. Each copy after the first counts.

    Why: They are seen several times an epoch, and memorised. Many of them point at a shard that was
    added twice, or at workers that all read the same data.

    Fix: Drop the copies, and look at how the data was joined or sharded.

    Quiet: The same prompt with another answer, label or image. Under 1% it is only a note.
    """

    name = "duplicate-samples"
    severity = "warning"

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        found = evidence.found
        if hits := found.hits(_REPEATS) or _repeats(_hashes(found), evidence.most):
            share = hits.count / evidence.rows
            message = f"{percent(share)} of the samples repeat an earlier one."
            yield Verdict(message, hits, "info" if share < _NOTED_BELOW else None)


class SplitOverlap(_DuplicateRule):
    """A sample that is in two splits, padding aside. It is reported in the one that is not `train`.

    Why: The evaluation then measures memory, and looks better than the model is.

    Fix: Remove duplicates before splitting, and split once, with a fixed seed.

    Quiet: The same input with another label, or with its label withheld.
    """

    name = "split-overlap"
    severity = "error"

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.splits > 1 else "needs two splits"

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        for name, tally in evidence.earlier.items():
            known = evidence.found.hits(_ALSO_IN + name)
            if hits := known or _overlap(_hashes(evidence.found), _hashes(tally), evidence.most):
                yield Verdict(f"The sample is also in {name}.", hits)
