"""Duplicates and split overlap, found one partition of the hashes at a time.

Equal hashes fall in one partition, so the hits of all partitions add up to those of the whole.
Partitioning is a round of its own, over the hashes of many tasks, to make fewer and larger objects.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchlens.checks.rules.duplicates import compare_splits
from batchlens.checks.tally import Hashes, Tally
from batchlens.scan.executors.ray.cluster import Cluster, Ref

_SAMPLES_PER_PARTITION = 4 << 20
_MAX_PARTITIONS = 256
_INLINED_BYTES = 100 << 10


@dataclass(frozen=True, eq=False)
class PaddedHashes:
    """Ray copies a small result into the driver's memory. Padding keeps it on the worker's node."""

    hashes: Hashes
    padding: bytes

    @classmethod
    def of(cls, hashes: Hashes) -> PaddedHashes:
        size = sum(values.nbytes for _, values in hashes.parts)
        return cls(hashes, bytes(max(_INLINED_BYTES - size, 0)))


def _joined(pieces: Iterable[PaddedHashes]) -> Hashes:
    return Hashes([part for piece in pieces for part in piece.hashes.parts])


def find_duplicates(
    cluster: Cluster, hashes: Mapping[str, Sequence[Ref]], rows: Mapping[str, int], max_listed: int
) -> dict[str, Tally]:
    """The hits of each split. An overlap counts against the split that comes later in `hashes`."""
    total = max(sum(rows.values()), 1)
    partitions = min(-(-total // _SAMPLES_PER_PARTITION), _MAX_PARTITIONS)
    names, calls = [], []
    for name, refs in hashes.items():
        tasks = min(-(-partitions * rows[name] // total), len(refs))
        names += [name] * tasks
        calls += [(partitions, *refs[first::tasks]) for first in range(tasks)]
    pieces = [refs for _, *refs in cluster.map(_partition, calls, returns=1 + partitions)]
    comparisons = ((names, max_listed, *partition) for partition in zip(*pieces, strict=True))
    found = {name: Tally() for name in hashes}
    for (tallies,) in cluster.map(_compare, comparisons):
        for name, tally in tallies.items():
            found[name].merge(tally)
    return found


def _partition(count: int, *pieces: PaddedHashes) -> list[PaddedHashes | None]:
    """The first result is None: the driver fetches it, only to learn that the task is done."""
    hashes = _joined(pieces)
    indices, values = hashes.indices(), hashes.values()
    # Hashes that differ only in their lowest bit are compared with each other too.
    partitions = ((values >> np.uint64(1)) % np.uint64(count)).astype(np.uint16)
    cuts = np.cumsum(np.bincount(partitions, minlength=count))[:-1]
    members = np.split(np.argsort(partitions, kind="stable"), cuts)
    return [None, *(PaddedHashes.of(Hashes([(indices[each], values[each])])) for each in members)]


def _compare(names: Sequence[str], max_listed: int, *pieces: PaddedHashes) -> dict[str, Tally]:
    """`names` has the split of each piece."""
    splits = {
        split: _joined(piece for name, piece in zip(names, pieces, strict=True) if name == split)
        for split in dict.fromkeys(names)
    }
    return compare_splits(splits, max_listed)
