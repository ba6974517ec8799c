"""The training thread's side: it copies, queues, and lets no exception of its own through."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from batchlens.core.errors import reason
from batchlens.runs.recorder.settings import Settings, warn
from batchlens.runs.recorder.writer import Writer


class Recorder:
    """It starts at its first use, when the rank is known, and again at a use after `close`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._writer: Writer | None = None
        self._serial = -1
        self._off = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in a spawned process records as that process's rank."""
        return Recorder, (self.settings,)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._writer is not None and not is_finalizing():
            self._writer.end()

    @property
    def started(self) -> bool:
        return self._writer is not None or self._off

    def as_rank(self, rank: int, ranks: int) -> None:
        """For a trainer that knows better than the environment."""
        if self.settings.rank is None and ranks > 1:
            self.settings = replace(self.settings, rank=rank)

    def batch(self, batch: Any, step: int | None = None) -> None:
        if (to := self._ready()) is not None:
            self._serial += 1
            to.put_batch(batch, self._serial, step)

    def begin_epoch(self) -> None:
        """Rows that come again after this are no duplicates."""
        if self._serial >= 0 and (to := self._ready()) is not None:
            to.put_epoch(self._serial + 1)

    def log(self, values: Mapping[str, Any], whole_step: bool = True) -> None:
        """Without `whole_step` the values are a trainer's, and what is no number is no mistake."""
        if (to := self._ready()) is not None:
            to.put_log(values, self._serial, whole_step)

    def flush(self) -> None:
        if self._writer is not None and self._writer.pid == os.getpid():
            self._writer.flush()

    def close(self, error: BaseException | None = None) -> None:
        if self._writer is not None and self._writer.pid == os.getpid():
            self._writer.close(error)
            self._writer, self._serial = None, -1

    def _ready(self) -> Writer | None:
        """None in a fork of the process that records, and in a DataLoader's worker."""
        if (to := self._writer) is not None:
            return to if to.pid == os.getpid() and to.is_open() else None
        if not self._off:
            try:
                data: Any = sys.modules.get("torch.utils.data")
                if data is not None and data.get_worker_info() is not None:
                    raise RuntimeError("tap the DataLoader, and not the dataset inside its workers")
                self._writer = Writer(self.settings, *self.settings.place())
            except Exception as error:
                self._off = True
                warn(f"Nothing is recorded: {reason(error)}.")
        return self._writer
