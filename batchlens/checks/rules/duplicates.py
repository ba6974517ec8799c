"""Duplicates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from batchlens.checks.content import content_of
from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Evidence, Rule, Verdict
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Hashes, Hits, Tally
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.printable import percent
from batchlens.core.ragged import leading
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

HASHES = "hashes"
_REPEATS, _ALSO_IN = "repeats", "also in/"
_ROW_NAMES = ("__index_level_0__", "__key__")  # From pandas and WebDataset: they never repeat.
_NOTED_BELOW = 0.01
# The lowest bit marks the second hash of a labelled sample: that of its input alone.
_INPUT_ONLY = np.uint64(1)


def _hashed(values: Array, starts: Array, stops: Array) -> Array:
    raw, width = np.ascontiguousarray(values).view(np.uint8), values.itemsize
    sizes = (stops - starts) * width
    if len(raw) and len(sizes) and (sizes * len(sizes) == len(raw)).all():  # Full rows, all alike.
        return _digests(raw.reshape(len(sizes), -1), len(sizes))
    spans = map(slice, (starts * width).tolist(), (stops * width).tolist())
    return _digests(map(raw.data.__getitem__, spans), len(sizes))


def _digests(rows: Iterable[Any], count: int) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, count)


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


def _of_tokens(track: BlockTrack) -> Array:
    return _hashed(track.ids.astype(np.int32, copy=False), track.first, track.end)


def _of_loss(track: BlockTrack) -> Iterator[Array]:
    """What is trained of the tokens, and the labels that are something else."""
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


def _inputs(block: Inspection) -> Iterator[Array]:
    """They must hash alike in a split that has no labels, and so has another convention."""
    reading, roles = block.reading, block.convention.roles
    yield from (_of_tokens(track) for track in reading.tracks if track.name != "target")
    if block.convention.is_events:
        texts = [
            b""
            if e is None
            else repr([e.names[k] for k in e.kinds[~e.padding].tolist()]).encode()
            + e.times[~e.padding].tobytes()
            for e in reading.events
        ]
        yield np.array(list(map(xxh3_64_intdigest, texts)), np.uint64)
    if block.convention.task is Task.UNKNOWN:  # Text that is not tokenized yet, or a table.
        samples = map(reading.block.sample, range(len(reading.block)))
        apart = {*_ROW_NAMES, roles.get(Role.LABELS)}
        if roles.get(Role.FEATURES) in reading.block.columns:
            apart.add(roles[Role.FEATURES])
        contents = (content_of(sample, apart) for sample in samples)
        yield np.array([_of_value(each) if each else 0 for each in contents], np.uint64)
    if (epoch_of := block.setting.epoch_of) is not None:
        epochs = map(epoch_of, reading.block.indices.tolist())
        yield np.array(list(map(_of_value, epochs)), np.uint64)
    for path in (roles[role] for role in (Role.ENTITY, Role.CUTOFF) if role in roles):
        yield np.array(list(map(_of_value, reading.block.cells(path))), np.uint64)
    if (column := reading.block.columns.get(roles.get(Role.FEATURES, ""))) is not None:
        yield _hashed(column.values, column.layout.starts, column.layout.stops)


def _labels(block: Inspection) -> Iterator[tuple[Array, Array]]:
    """Hashes, and which rows have such labels. A benchmark's test split has -1 for a class."""
    reading, path = block.reading, block.convention.roles.get(Role.LABELS)
    for track in reading.scored:
        yield from ((part, track.trained_tokens > 0) for part in _of_loss(track))
        if track.name == "target":
            yield _of_tokens(track), track.end > track.first
    if path is not None and not any(track.labels_path for track in reading.tracks):
        hashes = np.array(list(map(_of_value, reading.block.cells(path))), np.uint64)
        withheld = np.array(list(map(_of_value, (None, -1, block.convention.ignore))), np.uint64)
        yield hashes, ~np.isin(hashes, withheld)


class _DuplicateRule(Rule):
    after_collator = False

    def look(self, block: Inspection) -> None:
        reading = block.reading
        if HASHES in block.tally or not len(reading.block):
            return
        inputs = np.zeros(len(reading.block), np.uint64)
        for part in _inputs(block):
            inputs = _mixed(inputs + part)
        whole, labelled = inputs, np.zeros(len(inputs), np.bool_)
        for part, present in _labels(block):
            whole, labelled = _mixed(whole + part), labelled | present
        filled = (reading.lengths > 0) | (block.convention.task is Task.UNKNOWN)
        if block.convention.task is Task.PREFERENCE and len(reading.scored) == 1:
            filled[:] = False  # Half of a pair may well be in another pair too.
        _keep(block, np.where(labelled, whole, inputs) & ~_INPUT_ONLY, filled)
        if block.setting.splits > 1 and labelled.any():
            _keep(block, inputs | _INPUT_ONLY, filled & labelled)


def _keep(block: Inspection, hashes: Array, rows: Array) -> None:
    indices = block.reading.block.indices[rows]
    gapless = len(indices) and indices[-1] - indices[0] == len(indices) - 1
    block.tally.add(HASHES, Hashes([(int(indices[0]) if gapless else indices, hashes[rows])]))


def _hashes(tally: Tally) -> Hashes:
    return tally.get(HASHES, Hashes([]))  # type: ignore[no-any-return]


def _repeats(own: Hashes, most: int) -> Hits:
    (values := own.values()).sort()
    repeated = values[1:][values[1:] == values[:-1]]
    repeated = repeated[repeated & _INPUT_ONLY == 0]
    indices, hashes = own.matching(repeated[leading(repeated)])
    if not len(indices):
        return Hits()
    copies = np.delete(np.arange(len(indices)), np.unique(hashes, return_index=True)[1])
    note = f"it repeats #{indices[(hashes == hashes[copies[0]]).argmax()]}"
    return Hits.of(indices[copies], None, None, note, most)


def _partners(hashes: Array) -> Array:
    """A sample matches itself. An input alone matches only a sample that has no labels."""
    return np.union1d(hashes[hashes & _INPUT_ONLY == 0], hashes ^ _INPUT_ONLY)


def _overlap(own: Hashes, earlier: Hashes, most: int) -> Hits:
    shared = earlier.matching(_partners(own.values()))
    indices, hashes = own.matching(_partners(shared[1]))
    if not len(indices):
        return Hits()
    first = shared[0][np.isin(shared[1], _partners(hashes[indices == indices[0]])).argmax()]
    return Hits.of(indices[leading(indices)], None, None, f"it is #{first} there", most)


def compared(splits: Mapping[str, Hashes], most: int) -> dict[str, Tally]:
    """For each split, hits that the judges take in place of its hashes."""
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
    in another epoch or attempt. Under 1% it is only a note.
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
    """A sample that is in two splits, padding and columns such as `id` or `source` aside, also if
    one of them withholds its labels. It is reported in the split that is not `train`.

    Why: The evaluation then measures memory, and looks better than the model is.

    Fix: Remove duplicates before splitting, and split once, with a fixed seed.

    Quiet: The same input with another label or target.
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
