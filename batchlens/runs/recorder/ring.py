"""One rank's batches on disk: the last few steps, and those that are pinned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import DRAFTS, replacing
from batchlens.runs.format.folder import BATCH, LOSSES, Kept, Moment, RunFolder

STEPS_BEFORE = 3


@dataclass
class _Held:
    kept: Kept
    sizes: dict[str, int]
    """Of its files, by suffix."""

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())


class Ring:
    """Nothing pinned is ever deleted. Pins may take only a share of the cap, so the ring turns."""

    def __init__(self, run: RunFolder, rank: int, keep: int, cap: int) -> None:
        self._run, self._keep, self._cap = run, keep, cap
        self._steps: dict[Moment, list[_Held]] = {}
        self._bytes = self._pinned_bytes = 0
        for pinned in (False, True):
            run.shelf(rank, pinned).mkdir(exist_ok=True)
        for draft in run.of_rank(rank).glob(f"**/{DRAFTS}"):  # Of a job that was killed.
            draft.unlink(missing_ok=True)
        for kept in run.kept(rank):
            files = {suffix: run.file(kept, suffix) for suffix in (BATCH, LOSSES)}
            held = _Held(
                kept, {s: file.stat().st_size for s, file in files.items() if file.exists()}
            )
            self._steps.setdefault(kept.moment, []).append(held)
            self._bytes += held.bytes
            self._pinned_bytes += held.bytes * kept.pinned

    @property
    def newest(self) -> Moment | None:
        return next(reversed(self._steps), None)

    def add(self, kept: Kept, pieces: Sequence[bytes | memoryview]) -> None:
        held = _Held(kept, {})
        self._write(held, BATCH, pieces)
        self._steps.setdefault(kept.moment, []).append(held)

    def add_losses(self, attempt: int, serial: int, pieces: Sequence[bytes | memoryview]) -> None:
        """For the newest batch, unless that is another one because this one was dropped."""
        held = self._steps[self.newest][-1] if self.newest else None
        if held is not None and (held.kept.moment.attempt, held.kept.serial) == (attempt, serial):
            self._write(held, LOSSES, pieces)

    def _write(self, held: _Held, suffix: str, pieces: Sequence[bytes | memoryview]) -> None:
        growth = sum(map(len, pieces)) - held.sizes.get(suffix, 0)
        if self._pinned_bytes + held.bytes + growth > self._cap:
            raise BatchlensError(f"its {growth:,} bytes do not fit in max_bytes={self._cap:,}.")
        # Room is made first: the cap holds at every moment, and a full disk gets space back.
        while self._bytes + growth > self._cap and self._drop_oldest(but=held):
            pass
        while held.kept.moment not in self._steps and len(self._steps) >= self._keep:
            self._drop_oldest()
        with replacing(self._run.file(held.kept, suffix)) as stream:
            stream.writelines(pieces)
        held.sizes[suffix] = held.sizes.get(suffix, 0) + growth
        self._bytes += growth
        self._pinned_bytes += growth * held.kept.pinned

    def halve(self) -> None:
        """On a full disk, old batches make room for the new ones and for the metrics."""
        if len(self._steps) > STEPS_BEFORE + 1:
            self._keep = max(len(self._steps) // 2, STEPS_BEFORE + 1)
            while len(self._steps) > self._keep:
                self._drop_oldest()

    def _drop_oldest(self, but: _Held | None = None) -> bool:
        if (moment := next(iter(self._steps), None)) is None:
            return False
        if (held := (batches := self._steps[moment])[0]) is but:
            return False
        if not held.kept.pinned:
            for suffix in reversed(held.sizes):
                self._run.file(held.kept, suffix).unlink(missing_ok=True)
            self._bytes -= held.bytes
        del batches[0]
        if not batches:
            del self._steps[moment]
        return True

    def renumber(self, attempt: int, after: int, step_of: Callable[[int], int]) -> None:
        """Give the batches after a serial number the steps that they turned out to be of."""
        moving: list[_Held] = []
        while (moment := self.newest) and moment.attempt == attempt:
            if (batches := self._steps[moment])[-1].kept.serial <= after:
                break
            moving.append(batches.pop())
            if not batches:
                del self._steps[moment]
        for held in reversed(moving):
            moment = replace(held.kept.moment, step=step_of(held.kept.serial))
            self._steps.setdefault(moment, []).append(held)
            self._move(held, replace(held.kept, moment=moment))

    def pin(self, moment: Moment, share: float, before: int = STEPS_BEFORE) -> bool:
        """A step first, then those before it. False if pins have taken their share of the cap."""
        earlier = [m for m in self._steps if m.attempt == moment.attempt and m.step < moment.step]
        for each in [moment, *sorted(earlier, reverse=True)[:before]]:
            for held in self._steps.get(each, ()):
                if not held.kept.pinned:
                    if self._pinned_bytes + held.bytes > share * self._cap:
                        return False
                    self._move(held, replace(held.kept, pinned=True))
                    self._pinned_bytes += held.bytes
        return True

    def _move(self, held: _Held, to: Kept) -> None:
        for suffix in reversed(held.sizes) if to != held.kept else ():
            with suppress(FileNotFoundError):  # Somebody tidied up.
                self._run.file(held.kept, suffix).rename(self._run.file(to, suffix))
        held.kept = to
