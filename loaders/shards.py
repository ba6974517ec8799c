"""Counts a split's shards one by one, so that the workers of a cluster can share that work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from batchlens.core.errors import BatchlensError
from batchlens.loaders.source import Split
from batchlens.loaders.splits import ConcatSplit


@dataclass(frozen=True)
class Shards:
    split: Split

    def __len__(self) -> int:
        """0 for a split that is not made of shards."""
        return self.split.parts if isinstance(self.split, ConcatSplit) else 0

    def _chain(self, is_expected: bool) -> ConcatSplit:
        if not is_expected or not isinstance(self.split, ConcatSplit):
            raise BatchlensError("The number of shards has changed since the split was opened.")
        return self.split

    def rows(self, number: int) -> int:
        rows = self._chain(number < len(self)).part(number).count()
        self.split.release(0)
        return rows

    def assume(self, rows: Sequence[int]) -> None:
        self._chain(len(rows) == len(self)).assume(rows)
