"""One rank's batches on disk: the last few steps, and those that are pinned."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import DRAFTS, replacing
from batchlens.runs.format.batch_file import with_fields
from batchlens.runs.format.folder import BATCH, LOSSES, KeptBatch, RunFolder, StepId

STEPS_BEFORE = 3


@dataclass
class _RingEntry:
    kept: KeptBatch
    sizes: dict[str, int]
    """The sizes of its files, by suffix."""

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())


class BatchRing:
    """Pinned batches are never deleted. They get only a share of `max_bytes`, so new ones fit."""

    def __init__(self, run: RunFolder, rank: int, keep: int, max_bytes: int) -> None:
        self._run, self._keep, self._max_bytes = run, keep, max_bytes
        self._steps: dict[StepId, list[_RingEntry]] = {}
        self._bytes = self._pinned_bytes = 0
        for pinned in (False, True):
            run.batch_folder(rank, pinned).mkdir(exist_ok=True)
        for draft in run.rank_folder(rank).glob(f"**/{DRAFTS}"):  # Left by a killed job.
            draft.unlink(missing_ok=True)
        for kept in run.kept(rank):
            files = {suffix: run.file(kept, suffix) for suffix in (BATCH, LOSSES)}
            entry = _RingEntry(kept, {s: f.stat().st_size for s, f in files.items() if f.exists()})
            self._steps.setdefault(kept.step_id, []).append(entry)
            self._bytes += entry.bytes
            self._pinned_bytes += entry.bytes if kept.pinned else 0

    @property
    def newest(self) -> StepId | None:
        return next(reversed(self._steps), None)

    def add(self, kept: KeptBatch, pieces: Sequence[bytes | memoryview]) -> None:
        """It replaces the newest batch if it has that one's serial number."""
        if entry := self._newest_entry(kept.step_id.attempt, kept.serial):
            self._write(entry, BATCH, pieces)
            return
        entry = _RingEntry(kept, {})
        self._write(entry, BATCH, pieces)
        self._steps.setdefault(kept.step_id, []).append(entry)

    def add_losses(self, attempt: int, serial: int, pieces: Sequence[bytes | memoryview]) -> None:
        """Store them with the newest batch. They are ignored if their own batch was dropped."""
        if entry := self._newest_entry(attempt, serial):
            self._write(entry, LOSSES, pieces)

    def add_fields(self, attempt: int, serial: int, fields: Mapping[str, Any]) -> Path | None:
        """Put them in the newest batch. Returns its file, or None if their batch was dropped."""
        if (entry := self._newest_entry(attempt, serial)) is None:
            return None
        self._write(entry, BATCH, with_fields(self._run.file(entry.kept), fields))
        return self._run.file(entry.kept)

    def _newest_entry(self, attempt: int, serial: int) -> _RingEntry | None:
        if (newest := self.newest) is None or newest.attempt != attempt:
            return None
        entry = self._steps[newest][-1]
        return entry if entry.kept.serial == serial else None

    def _write(self, entry: _RingEntry, suffix: str, pieces: Sequence[bytes | memoryview]) -> None:
        growth = sum(map(len, pieces)) - entry.sizes.get(suffix, 0)
        if self._pinned_bytes + entry.bytes + growth > self._max_bytes:
            raise BatchlensError(
                f"its {growth:,} bytes do not fit in max_bytes={self._max_bytes:,}."
            )
        # Room is made first: the limit is never exceeded, and a full disk gets space back.
        while self._bytes + growth > self._max_bytes and self._drop_oldest(spare=entry):
            pass
        while entry.kept.step_id not in self._steps and len(self._steps) >= self._keep:
            self._drop_oldest()
        with replacing(self._run.file(entry.kept, suffix)) as stream:
            stream.writelines(pieces)
        entry.sizes[suffix] = entry.sizes.get(suffix, 0) + growth
        self._bytes += growth
        self._pinned_bytes += growth if entry.kept.pinned else 0

    def halve(self) -> None:
        """On a full disk, old batches make room for the new ones and for the metrics."""
        if len(self._steps) > STEPS_BEFORE + 1:
            self._keep = max(len(self._steps) // 2, STEPS_BEFORE + 1)
            while len(self._steps) > self._keep:
                self._drop_oldest()

    def _drop_oldest(self, spare: _RingEntry | None = None) -> bool:
        if (step_id := next(iter(self._steps), None)) is None:
            return False
        if (entry := (batches := self._steps[step_id])[0]) is spare:
            return False
        if not entry.kept.pinned:
            for suffix in reversed(entry.sizes):
                self._run.file(entry.kept, suffix).unlink(missing_ok=True)
            self._bytes -= entry.bytes
        del batches[0]
        if not batches:
            del self._steps[step_id]
        return True

    def renumber(self, attempt: int, after: int, step_of: Callable[[int], int]) -> None:
        """Rename the batches after a serial number, now that their real steps are known."""
        renumbered: list[_RingEntry] = []
        while (step_id := self.newest) and step_id.attempt == attempt:
            if (batches := self._steps[step_id])[-1].kept.serial <= after:
                break
            renumbered.append(batches.pop())
            if not batches:
                del self._steps[step_id]
        for entry in reversed(renumbered):
            step_id = entry.kept.step_id._replace(step=step_of(entry.kept.serial))
            self._steps.setdefault(step_id, []).append(entry)
            self._move(entry, entry.kept._replace(step_id=step_id))

    def pin(self, step_id: StepId, share: float, before: int = STEPS_BEFORE) -> bool:
        """Pin a step, then those before it. False if pins have used their share of the space."""
        earlier = [m for m in self._steps if m.attempt == step_id.attempt and m.step < step_id.step]
        for each in [step_id, *sorted(earlier, reverse=True)[:before]]:
            for entry in self._steps.get(each, ()):
                if not entry.kept.pinned:
                    if self._pinned_bytes + entry.bytes > share * self._max_bytes:
                        return False
                    self._move(entry, entry.kept._replace(pinned=True))
                    self._pinned_bytes += entry.bytes
        return True

    def _move(self, entry: _RingEntry, to: KeptBatch) -> None:
        for suffix in reversed(entry.sizes) if to != entry.kept else ():
            with suppress(FileNotFoundError):  # The user may have deleted it.
                self._run.file(entry.kept, suffix).rename(self._run.file(to, suffix))
        entry.kept = to
