"""Tallies merged by a tree of tasks, so that the driver receives only the root."""

from __future__ import annotations

from batchlens.checks.tally import Tally
from batchlens.scan.executors.ray.cluster import Cluster, Ref

_BRANCHES = 8


class Tree:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._levels: list[list[Ref]] = []
        """The tallies that wait for siblings, from the leaves up."""

    def add(self, tally: Ref, level: int = 0) -> None:
        if level == len(self._levels):
            self._levels.append([])
        self._levels[level].append(tally)
        if len(siblings := self._levels[level]) == _BRANCHES:
            self._levels[level] = []
            self.add(self._cluster.submit(_merge, *siblings)[0], level + 1)

    def root(self) -> Tally:
        waiting = [tally for level in reversed(self._levels) for tally in level]
        root: Tally = self._cluster.get(self._cluster.submit(_merge, *waiting)[0])
        return root


def _merge(*tallies: Tally) -> Tally:
    merged = Tally()
    for tally in tallies:
        merged.absorb(tally)
    return merged
