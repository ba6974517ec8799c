"""The interface that `check`, `stats` and `find` are written against."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from batchlens.checks.tally import Tally
from batchlens.scan.block_scan import StageTallies
from batchlens.scan.walk import R, Results, Walk, WalkStep


class Executor(ABC):
    """A subclass needs only `map`. The other methods let a cluster keep data off the driver."""

    resumable = True
    """Whether the tallies yielded so far cover every sample reached, so that they can be cached."""

    def running(self) -> AbstractContextManager[object]:
        """The other methods are called inside this context."""
        return nullcontext()

    @abstractmethod
    def map(self, function: Callable[[WalkStep], R], walk: Walk) -> Results[R]:
        """Apply the function to each step, in index order. Closing the generator stops the work."""

    def tally(
        self, function: Callable[[WalkStep], StageTallies], walk: Walk
    ) -> Results[StageTallies]:
        """Like `map`, but the caller only adds the results up, so they may arrive merged."""
        return self.map(function, walk)

    def duplicates(self) -> dict[str, Tally]:
        """After the last `tally`: by split, the hits among any hashes that it held back."""
        return {}
