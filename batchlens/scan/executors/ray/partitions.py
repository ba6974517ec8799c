"""Duplicates and split overlap, found one partition of the hashes at a time.

Equal hashes fall in one partition, so the hits of all partitions add up to those of the whole.
Partitioning is a round of its own, over the hashes of many tasks, to make fewer and larger objects.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchlens.checks.rules.duplicates import compared
from batchlens.checks.tally import Hashes, Tally
from batchlens.scan.executors.ray.cluster import Cluster, Ref

_SAMPLES_A_PARTITION = 4 << 20
_MOST_PARTITIONS = 256
_INLINED_BYTES = 100 << 10


@dataclass(frozen=True, eq=False)
class Parcel:
    hashes: Hashes
    ballast: bytes
    """Ray sends a small result to the driver's own memory, and leaves a large one where it is."""

    @classmethod
    def of(cls, hashes: Hashes) -> Parcel:
        size = sum(values.nbytes for _, values in hashes.parts)
        return cls(hashes, bytes(max(_INLINED_BYTES - size, 0)))


def _joined(parcels: Sequence[Parcel]) -> Hashes:
    return Hashes([part for parcel in parcels for part in parcel.hashes.parts])


def compare(
    cluster: Cluster, parcels: Mapping[str, Sequence[Ref]], rows: Mapping[str, int], most: int
) -> dict[str, Tally]:
    """The hits of each split. The splits come in the order in which they are judged."""
    total = max(sum(rows.values()), 1)
    count = min(-(-total // _SAMPLES_A_PARTITION), _MOST_PARTITIONS)
    groups = []
    for name, refs in parcels.items():
        parts = min(-(-count * rows[name] // total), len(refs))
        groups += [(name, refs[first::parts]) for first in range(parts)]
    calls = ((count, *group) for _, group in groups)
    pieces = [refs for _, *refs in cluster.mapped(_partition, calls, returns=1 + count)]
    names = [name for name, _ in groups]
    found = {name: Tally() for name in parcels}
    calls_after = ((names, most, *partition) for partition in zip(*pieces, strict=True))
    for (tallies,) in cluster.mapped(_compare, calls_after):
        for name, tally in tallies.items():
            found[name].absorb(tally)
    return found


def _partition(count: int, *parcels: Parcel) -> list[Parcel | None]:
    """The first result only says that it is done."""
    hashes = _joined(parcels)
    indices, values = hashes.indices(), hashes.values()
    # Hashes that differ only in their lowest bit are compared with each other too.
    homes = ((values >> np.uint64(1)) % np.uint64(count)).astype(np.uint16)
    cuts = np.cumsum(np.bincount(homes, minlength=count))[:-1]
    members = np.split(np.argsort(homes, kind="stable"), cuts)
    return [None, *(Parcel.of(Hashes([(indices[each], values[each])])) for each in members)]


def _compare(names: Sequence[str], most: int, *parcels: Parcel) -> dict[str, Tally]:
    splits = {
        name: _joined([parcel for its, parcel in zip(names, parcels, strict=True) if its == name])
        for name in dict.fromkeys(names)
    }
    return compared(splits, most)
