"""A split spread over a cluster: its shards counted there, and its samples cut into tasks."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from batchlens.core.block import Stretch
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.shards import Shards
from batchlens.scan.executors.ray.cluster import Cluster, Ref
from batchlens.scan.executors.ray.shipment import Shipment, received
from batchlens.scan.options import Options
from batchlens.scan.walk import Walk

_STRETCHES_A_TASK = 64
_MOST_TASKS = 4096  # The driver keeps a record of each, to run it again if its result is lost.


def tasks_over(
    cluster: Cluster, dataset: Dataset, options: Options, look: Callable[[Stretch], Any]
) -> Iterator[tuple[Ref, int, int]]:
    """The arguments of each task, in index order: the shipment, a start and a stop."""
    if not dataset.split.reaches(0):
        return
    shipment = Shipment.of(dataset, options.block_rows)
    rows = None if options.limit else _shard_rows(cluster, shipment, Shards(dataset.split))
    sent = cluster.put(replace(shipment, shard_rows=rows, look=look))
    for start, stop in _ranges(options.walk(dataset, 0, None), cluster.width):
        yield sent, start, stop


def _shard_rows(cluster: Cluster, shipment: Shipment, shards: Shards) -> list[int] | None:
    """To count a shard may be to read it, so that too is the workers' job."""
    if len(shards) < 2:
        return None
    sent, size = cluster.put(shipment), -(-len(shards) // cluster.width)
    numbers = range(len(shards))
    calls = ((sent, numbers[first : first + size]) for first in numbers[::size])
    rows = [count for (counts,) in cluster.mapped(_count, calls) for count in counts]
    shards.assume(rows)
    return rows


def _count(pickled: bytes, numbers: range) -> list[int]:
    with received(pickled) as shipment:
        return list(map(Shards(shipment.dataset.split).rows, numbers))


def _ranges(walk: Walk, width: int) -> Iterator[tuple[int, int]]:
    split, stretch = walk.dataset.split, next(iter(walk)).stored.stop
    while not split.complete and split.known < walk.stop:
        split.advance()
        split.release(0)
    start, total = 0, min(split.known, walk.stop)
    size = max(min(total // width, _STRETCHES_A_TASK * stretch), stretch, -(-total // _MOST_TASKS))
    while start < total:
        stop = total if start + size >= total else min(split.seam(start + size, 8 * size), total)
        yield start, stop
        start = stop


def gathered(
    cluster: Cluster, dataset: Dataset, options: Options, look: Callable[[Stretch], list[Any]]
) -> Generator[tuple[int, list[Any]], None, None]:
    """All that `look` lists, in index order, with the index reached."""
    with closing(cluster.mapped(_gather, tasks_over(cluster, dataset, options, look))) as results:
        yield from (result for (result,) in results)


def _gather(pickled: bytes, start: int, stop: int) -> tuple[int, list[Any]]:
    with received(pickled) as shipment:
        return stop, [each for listed in shipment.looks(start, stop) for each in listed]
