"""How a scan is to run."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from batchlens.checks.tally import LISTED
from batchlens.checks.walk import Walk
from batchlens.core.convention import Convention
from batchlens.loaders.dataset import Dataset

_HASHING = frozenset({"duplicate-samples", "split-overlap"})


@dataclass(frozen=True)
class Options:
    rules: frozenset[str] | None = None
    """Those to report, if not all. The others still run, since one may excuse another."""
    split: str | None = None
    limit: int | None = None
    """Samples of each split."""
    workers: int = 1
    cache: bool = True
    collate: bool = True
    context: bool | None = None
    """Whether to ask the databases. By default only the user's own queries are run."""
    measures: bool = False
    """Whether it also tallies what `stats` draws."""
    most: int = LISTED
    block_rows: int = Walk.rows

    @property
    def left_out(self) -> frozenset[str]:
        """The only rules whose memory grows with the data do not run unless they are reported."""
        return frozenset() if self.rules is None or self.rules & _HASHING else _HASHING

    def walk(self, dataset: Dataset, start: int, collated: Convention | None) -> Walk:
        return Walk(dataset, start, self.limit or sys.maxsize, self.block_rows, collated)
