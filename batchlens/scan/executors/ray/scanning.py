"""The scan of a source on a cluster. It leaves each split's scan as the local engine would."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace

from batchlens.checks.rules.duplicates import HASHES
from batchlens.checks.tally import Hashes, Tally
from batchlens.scan.executors.ray.cluster import Cluster, Ref, connected
from batchlens.scan.executors.ray.partitions import Parcel, compare
from batchlens.scan.executors.ray.shipment import received
from batchlens.scan.executors.ray.spread import tasks_over
from batchlens.scan.executors.ray.tree import Tree
from batchlens.scan.options import Options
from batchlens.scan.split_scan import SplitScan


def steps(splits: Mapping[str, SplitScan], options: Options) -> Generator[None, None, None]:
    with connected() as cluster:
        parcels = {}
        for name, split in splits.items():
            parcels[name] = yield from _scanned(cluster, split, options)
        if options.hashes:
            rows = {name: split.scanned for name, split in splits.items()}
            for name, tally in compare(cluster, parcels, rows, options.most).items():
                splits[name].absorb({False: tally})


def _scanned(
    cluster: Cluster, split: SplitScan, options: Options
) -> Generator[None, None, list[Ref]]:
    """It returns the parcels of the split's hashes."""
    looker, tree, parcels = split.looker(False), Tree(cluster), []
    fresh = replace(looker, setting=replace(looker.setting))  # What they cache does not pickle.
    calls = tasks_over(cluster, split.dataset, options, fresh)
    with closing(cluster.mapped(_look, calls, returns=3)) as results:
        for split.progress.reached, tally, parcel in results:
            tree.add(tally)
            parcels += [parcel] * options.hashes
            yield
    split.absorb({False: tree.root()})
    split.conclude()
    return parcels


def _look(pickled: bytes, start: int, stop: int) -> tuple[int, Tally, Parcel]:
    tally = Tally()
    with received(pickled) as shipment:
        for each in shipment.looks(start, stop):
            tally.absorb(each)
    hashes = tally.pop(HASHES, Hashes([]))
    return stop, tally, Parcel.of(hashes)
