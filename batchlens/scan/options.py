"""How a scan is to run."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from batchlens.checks.tally import LISTED
from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.scan.walk import Walk

ENGINES = ("local", "ray")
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
    engine: str = "local"
    ignored: frozenset[str] = frozenset()
    """The rules that were ignored by name. Only that hides `not-checked`."""

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise BatchlensError(
                f"There is no engine {self.engine!r}.", f"Engines: {', '.join(ENGINES)}."
            )

    @property
    def hashes(self) -> bool:
        return self.rules is None or bool(self.rules & _HASHING)

    @property
    def not_run(self) -> frozenset[str]:
        """The only rules whose memory grows with the data do not run unless they are reported."""
        return frozenset() if self.hashes else _HASHING

    def walk(self, dataset: Dataset, start: int, collated: Convention | None) -> Walk:
        return Walk(dataset, start, self.limit or sys.maxsize, self.block_rows, collated)
