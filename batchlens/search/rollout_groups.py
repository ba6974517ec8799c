"""The groups of a split's rollouts. A group may lie anywhere in it, so they take a pass."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.block import BlockReading
from batchlens.core.rollouts import measures
from batchlens.core.rollouts.block import Rollouts
from batchlens.core.rollouts.groups import GroupStats, group_stats
from batchlens.core.tokenizer import SpecialTokens
from batchlens.core.values import Array
from batchlens.scan.executors.base import Executor
from batchlens.scan.walk import ScanProgress, Walk, WalkStep

_EARLY_ROWS, _EARLY_GROWTH = 1024, 4
_Rows = tuple[Array, Array, Array, Array]  # Indices, group keys, rewards and advantages.
_NO_ROWS = np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0), np.empty(0)


class RolloutGroups(NamedTuple):
    indices: Array
    """Of the rollouts that could be read, rising. `stats.members` goes with them."""
    stats: GroupStats
    firsts: Array
    """For each group, the index of its first rollout."""
    samples: int
    """How many the split has, readable or not."""
    is_complete: bool = True
    """False if these are only the groups of the samples that have been read so far."""

    @property
    def _by_group(self) -> dict[str, Array]:
        return {
            measures.PROMPT_GROUP: self.firsts,
            measures.GROUP_MEAN: self.stats.mean,
            measures.GROUP_SPREAD: self.stats.spread,
            measures.GROUP_SIZE: self.stats.size,
            measures.GROUP_FLAT: self.stats.is_flat,
        }

    def column(self, name: str, indices: Array) -> tuple[Array, Array]:
        """A group measure for each of these samples, and which of them have none."""
        if not len(self.indices):
            return np.full(len(indices), np.nan), np.ones(len(indices), np.bool_)
        rows = np.minimum(np.searchsorted(self.indices, indices), len(self.indices) - 1)
        values, missing = (
            self._by_group[name][self.stats.members[rows]],
            self.indices[rows] != indices,
        )
        return np.where(missing, np.nan, values) if missing.any() else values, missing

    def measures_of(self, index: int) -> dict[str, Any]:
        """Those that are known for one rollout."""
        if (row := self.indices.searchsorted(index)) == len(self.indices):
            return {}
        by_group = self._by_group if self.indices[row] == index else {}
        values = {name: each.item(self.stats.members[row]) for name, each in by_group.items()}
        return {name: value for name, value in values.items() if value == value}


def rollout_groups(
    walk: Walk, executor: Executor, limit: int | None, early: bool = False
) -> Generator[ScanProgress | RolloutGroups, None, None]:
    """Its progress, and then the result. `early`: also the groups so far, a few times."""
    if (dataset := walk.dataset).split.on_demand:
        hint = "Export the rollouts to a file first."
        raise BatchlensError("An iterable cannot be read twice, so its groups are unknown.", hint)
    specials = dataset.tokenizer.specials if dataset.tokenizer else SpecialTokens()
    read = partial(_read_step, walk.collated or dataset.convention, specials)
    parts, reached, due = [_NO_ROWS], 0, _EARLY_ROWS
    with closing(executor.map(read, walk)) as results:
        for reached, rows in results:
            parts += rows
            yield ScanProgress.of(dataset, reached, limit)
            if early and reached >= due and dataset.split.reaches(reached):
                due = reached * _EARLY_GROWTH
                yield _grouped(parts, dataset.split.known)._replace(is_complete=False)
    yield _grouped(parts, reached)


def _grouped(parts: list[_Rows], samples: int) -> RolloutGroups:
    indices, *columns = map(np.concatenate, zip(*parts, strict=True))
    indices, order = np.unique(indices, return_index=True)
    stats = group_stats(*(column[order] for column in columns))
    firsts = indices[np.unique(stats.members, return_index=True)[1]]
    return RolloutGroups(indices, stats, firsts, samples)


def _read_step(convention: Convention, specials: SpecialTokens, step: WalkStep) -> list[_Rows]:
    blocks = (step.collated or step.stored).blocks
    rollouts = (Rollouts(BlockReading(block, convention, specials)) for block in blocks)
    return [(r.block.indices, r.group_keys, r.rewards, r.advantages) for r in rollouts if len(r)]
