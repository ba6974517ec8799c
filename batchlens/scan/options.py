"""How a scan is to run."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from batchlens.checks.leaks.held_out import HeldOut
from batchlens.checks.tally import MAX_LISTED
from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.scan.walk import Walk

ENGINES = ("local", "ray")
_DUPLICATE_RULES = frozenset({"duplicate-samples", "split-overlap"})


@dataclass(frozen=True)
class Options:
    rules: frozenset[str] | None = None
    """The rules to report, or None for all. The others still run: see `Rule.unless`."""
    split: str | None = None
    limit: int | None = None
    """The most samples to scan in each split."""
    workers: int = 1
    cache: bool = True
    collate: bool = True
    context: bool | None = None
    """Whether to query the databases. By default only the user's own queries are run."""
    with_stats: bool = False
    """Whether to gather what `stats` draws."""
    max_listed: int = MAX_LISTED
    block_rows: int = Walk.rows
    engine: str = "local"
    ignored: frozenset[str] = frozenset()
    """The rules named in `--ignore`. That hides `not-checked`, and `--select` does not."""
    held_out: HeldOut | None = None
    """What `--against` named."""

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            hint = f"Engines: {', '.join(ENGINES)}."
            raise BatchlensError(f"There is no engine {self.engine!r}.", hint)

    @property
    def finds_duplicates(self) -> bool:
        return self.rules is None or bool(self.rules & _DUPLICATE_RULES)

    def runs(self, rule: str) -> bool:
        """The memory of the duplicate rules grows with the data, so they run only if reported."""
        return self.finds_duplicates or rule not in _DUPLICATE_RULES

    def walk(self, dataset: Dataset, start: int, collated: Convention | None) -> Walk:
        return Walk(dataset, start, self.limit or sys.maxsize, self.block_rows, collated)
