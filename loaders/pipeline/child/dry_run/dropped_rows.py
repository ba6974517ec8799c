"""Count the samples that TRL filters out while it prepares a dataset, which it does not report."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..patching import wrap


class DroppedRows:
    def __init__(self) -> None:
        self.filters: list[tuple[int, int, str]] = []
        """For each filter that dropped any: how many, of how many, and TRL's name for the step."""

    def install(self) -> None:
        wrap("datasets.arrow_dataset:Dataset.filter", self._on_filter)

    def _on_filter(self, run: Callable[..., Any], rows: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(2).f_globals.get("__name__", "")  # Past the frame of `wrap`.
        kept = run(rows, *args, **kwargs)
        if caller.startswith("trl.") and len(kept) < len(rows):
            self.filters.append((len(rows) - len(kept), len(rows), kwargs.get("desc") or ""))
        return kept
