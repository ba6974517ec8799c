"""What the training thread calls. It hands batches and logs to the writer, and never raises."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from batchlens.core.errors import reason
from batchlens.runs.recorder.settings import TapSettings, warn
from batchlens.runs.recorder.writer import WriterThread


class Recorder:
    """The writer starts at the first use, when the rank is known, and again after `close`."""

    def __init__(self, settings: TapSettings) -> None:
        self.settings = settings
        self._writer: WriterThread | None = None
        self._serial = -1
        self._has_rollouts = False
        self._disabled = bool(os.environ.get("BATCHLENS_DRY_RUN"))  # As under `--script`.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in a spawned process records as that process's rank."""
        return Recorder, (self.settings,)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._writer is not None and not is_finalizing():
            self._writer.end()

    @property
    def started(self) -> bool:
        return self._writer is not None or self._disabled

    def set_rank(self, rank: int, ranks: int) -> None:
        """Take the rank from a trainer, unless the user gave one."""
        if self.settings.rank is None and ranks > 1:
            self.settings = replace(self.settings, rank=rank)

    def batch(self, batch: Any, step: int | None = None) -> None:
        if not self._has_rollouts and (writer := self._open_writer()) is not None:
            self._serial += 1
            writer.put_batch(batch, self._serial, step)

    def rollouts(self, batch: Any) -> None:
        """The first takes the place of the prompts just recorded, and no more of those are."""
        if (writer := self._open_writer()) is not None:
            self._serial = self._serial + 1 if self._has_rollouts else max(self._serial, 0)
            self._has_rollouts = True
            writer.put_batch(batch, self._serial, None)

    def begin_epoch(self) -> None:
        """Marks the epoch, so that rows which repeat after it are not reported as duplicates."""
        if self._serial >= 0 and (writer := self._open_writer()) is not None:
            writer.put_epoch(self._serial + 1)

    def log(self, values: Mapping[str, Any], whole_step: bool = True) -> None:
        """`whole_step` is False for a trainer's values, where non-numbers are skipped silently."""
        if (writer := self._open_writer()) is not None:
            writer.put_log(values, self._serial, whole_step)

    def flush(self) -> None:
        if self._writer is not None and self._writer.pid == os.getpid():
            self._writer.flush()

    def close(self, error: BaseException | None = None) -> None:
        if self._writer is not None and self._writer.pid == os.getpid():
            self._writer.close(error)
            self._writer, self._serial, self._has_rollouts = None, -1, False

    def _open_writer(self) -> WriterThread | None:
        """None in a fork of the process that records, and in a DataLoader's worker."""
        if (writer := self._writer) is not None:
            return writer if writer.pid == os.getpid() and writer.is_open() else None
        if not self._disabled:
            try:
                data: Any = sys.modules.get("torch.utils.data")
                if data is not None and data.get_worker_info() is not None:
                    raise RuntimeError("tap the DataLoader, and not the dataset inside its workers")
                self._writer = WriterThread(self.settings, *self.settings.find_rank())
            except Exception as error:
                self._disabled = True
                warn(f"Nothing is recorded: {reason(error)}.")
        return self._writer
