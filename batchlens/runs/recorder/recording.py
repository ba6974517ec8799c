"""One attempt of one rank, as it goes to disk. All of this runs on the writer's thread."""

from __future__ import annotations

import math
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from batchlens.runs.format import journal as journal
from batchlens.runs.format.batch_file import encode_batch
from batchlens.runs.format.folder import Kept, Moment, names
from batchlens.runs.format.status import read_status
from batchlens.runs.recorder.baseline import Baseline
from batchlens.runs.recorder.claim import claim
from batchlens.runs.recorder.metrics import Metrics
from batchlens.runs.recorder.numbering import Numbering
from batchlens.runs.recorder.ring import Ring
from batchlens.runs.recorder.settings import Settings

# Of the cap. Spikes cannot use up the room for the loss that ends the job.
_SPIKES_SHARE, _NON_FINITE_SHARE = 0.5, 0.75
_NON_FINITE_IN_A_ROW = 4  # Once the weights are NaN, the batches say nothing.
_STANDING_CALLS = 32
_LISTENING_SECONDS = 0.5
_CALL = re.compile(r"step(-?\d+)-attempt(\d+)-rank\d+")


class Recording:
    def __init__(
        self, settings: Settings, rank: int, shared: bool, warn: Callable[[str, str], None]
    ) -> None:
        self._claim = claim(settings, rank)
        self.run = run = self._claim.run
        self._settings, self._rank, self._shared, self._warn = settings, rank, shared, warn
        if run.path != settings.folder:
            warn(
                "folder",
                f"Another job is recording in {settings.folder}, so this one records in "
                f"{run.path}. Follow it with: batchlens attach {run.path}.",
            )
        self.ring = Ring(run, rank, settings.keep, settings.max_bytes)
        if (
            (last := self.ring.newest)
            and (was := read_status(run, rank))
            and was.state != "finished"
        ):
            self.ring.pin(last, _SPIKES_SHARE, before=0)  # It may be what ended the job.
        self._attempt = self._claim_attempt()
        self._metrics = journal.metrics_file(run, rank, self._attempt)
        self._numbering = Numbering(self._last_step())
        self._baseline: Baseline | None = None
        self._non_finite = 0
        self._sample_losses: tuple[int, dict[str, Any]] = (-1, {})
        self._to_pin: dict[int, float] = {}
        self._calls: deque[Path] = deque()
        self._heard: set[str] = set()
        self._listened = (0.0, 0)

    def close(self) -> None:
        self._claim.release()

    def _claim_attempt(self) -> int:
        for attempt in count(max(journal.attempts(self.run, self._rank), default=0) + 1):
            with suppress(FileExistsError):
                journal.metrics_file(self.run, self._rank, attempt).touch(exist_ok=False)
                break
        return attempt

    def _earlier_lines(self, rank: int) -> list[dict[str, Any]]:
        earlier = (journal.metrics_file(self.run, rank, n) for n in range(self._attempt - 1, 0, -1))
        return next(filter(None, map(journal.last_lines, earlier)), [])

    def _last_step(self) -> int:
        """Ranks are killed at different steps and must go on from the same, so rank 0 decides."""
        if self._attempt == 1:
            return -1
        rank = self.run.ranks()[0]
        kept = [k.moment.step for k in self.run.kept(rank) if k.moment.attempt < self._attempt]
        return max([-1, *kept[-1:], *(line["step"] for line in self._earlier_lines(rank)[-1:])])

    def _moment(self, step: int) -> Moment:
        return Moment(self._attempt, step, self._rank)

    def batch(self, serial: int, step: int | None, batch: Any) -> None:
        if step is not None:
            self._numbering.fix(serial, step)
        when, at = self._listened
        if time.monotonic() - when > _LISTENING_SECONDS or serial - at > self._settings.keep // 4:
            self.listen(serial)
        kept = Kept(self._moment(self._numbering.step_of(serial)), serial)
        self.ring.add(kept, encode_batch(batch))
        self._pin()

    def epoch(self, serial: int) -> None:
        line = {"step": self._numbering.step_of(serial), "serial": serial}
        journal.append(journal.epochs_file(self.run, self._rank, self._attempt), line)

    def log(self, serial: int, step: int | None, when: float, metrics: Metrics) -> None:
        """`serial`: of the last batch before the call."""
        line, losses = metrics.numbers, metrics.losses
        numbering, certain = self._numbering, self._numbering.serial
        if step is None:
            step = max(numbering.step_of(serial), 0)
            if "loss" in line and serial > certain:
                numbering.fix(serial, step)
        elif serial > certain:
            numbering.tell(serial, step)
            self.ring.renumber(self._attempt, certain, numbering.step_of)
        if "loss" in line:
            self._judge(step, line["loss"])
        if line:
            journal.append(self._metrics, {"step": step, **line, journal.TIME: round(when, 3)})
        if losses:
            earlier = self._sample_losses[1] if self._sample_losses[0] == serial else {}
            self._sample_losses = serial, earlier | losses
            self.ring.add_losses(self._attempt, serial, encode_batch(earlier | losses))

    def _judge(self, step: int, loss: float) -> None:
        if self._baseline is None:  # A resumed job takes up its baseline where the checkpoint was.
            self._baseline = Baseline()
            for line in self._earlier_lines(self._rank):
                self._baseline.add(line.get("loss", math.nan) if line["step"] < step else math.nan)
        spike = journal.Spike(self._moment(step), loss, self._baseline.level)
        is_spike, finite = self._baseline.is_spike(loss), math.isfinite(loss)
        self._baseline.add(loss)
        self._non_finite = 0 if finite else self._non_finite + 1
        if is_spike and self._non_finite <= _NON_FINITE_IN_A_ROW:
            self._to_pin[step] = _SPIKES_SHARE if finite else _NON_FINITE_SHARE
            self._pin()
            journal.append(journal.spikes_file(self.run, self._rank), spike.as_line())
            self._call(step)

    def _pin(self) -> None:
        """A step stays wanted until the next begins, since more of its batches may come."""
        if (newest := self.ring.newest) is None or newest.attempt != self._attempt:
            return
        for step in [step for step in self._to_pin if step <= newest.step]:
            share = self._to_pin[step] if step == newest.step else self._to_pin.pop(step)
            if not self.ring.pin(self._moment(step), share):
                self._warn(
                    "pins",
                    f"Pinned batches fill their share of max_bytes in {self.run.path}, "
                    "so the batches of further spikes are not kept.",
                )

    # One rank's batch can spoil the loss of all, so each asks the others to pin with an empty file.

    def _call(self, step: int) -> None:
        if self._shared:
            call = self.run.path / "calls" / f"step{step}-attempt{self._attempt}-rank{self._rank}"
            call.parent.mkdir(exist_ok=True)
            call.touch()
            self._calls.append(call)
            if len(self._calls) > _STANDING_CALLS:
                self._calls.popleft().unlink(missing_ok=True)

    def listen(self, serial: int | None = None) -> None:
        self._listened = time.monotonic(), self._listened[1] if serial is None else serial
        calls = set(names(self.run.path / "calls")) if self._shared else set()
        for match in filter(None, map(_CALL.fullmatch, calls - self._heard)):
            if int(match[2]) == self._attempt:
                self._to_pin.setdefault(int(match[1]), _SPIKES_SHARE)
        self._heard = calls
        self._pin()
