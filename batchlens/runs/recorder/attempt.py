"""Write one attempt of one rank: number its steps, log its metrics, and pin batches at spikes.

An attempt is one start of the job. All of this runs on the writer thread.
"""

from __future__ import annotations

import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from batchlens.core.errors import reason
from batchlens.runs.format import journal
from batchlens.runs.format.batch_file import encode_batch, read_batch
from batchlens.runs.format.folder import KeptBatch, StepId, list_folder
from batchlens.runs.recorder.folder_lock import lock_folder
from batchlens.runs.recorder.metrics import LoggedMetrics, LossBaseline
from batchlens.runs.recorder.ring import BatchRing
from batchlens.runs.recorder.rollout_steps import NEW_GROUPS, RolloutTally, has_reward
from batchlens.runs.recorder.settings import TapSettings
from batchlens.runs.shifts import REWARD, ShiftDetector

# The shares of `max_bytes` that pins may fill. Spikes leave room for the NaN that ends the job.
_SPIKES_SHARE, _NON_FINITE_SHARE = 0.5, 0.75
_NON_FINITE_IN_A_ROW = 4  # Once the weights are NaN, further batches explain nothing.
_MAX_PIN_REQUESTS = 32
_POLL_SECONDS = 0.5
_PIN_REQUEST = re.compile(r"step(-?\d+)-attempt(\d+)-rank\d+")


class AttemptWriter:
    def __init__(
        self, settings: TapSettings, rank: int, shared: bool, warn: Callable[[str, str], None]
    ) -> None:
        run, self._lock = lock_folder(settings, rank)
        self.run = run
        self._settings, self._rank, self._shared, self._warn = settings, rank, shared, warn
        if run.path != settings.folder:
            warn(
                "folder",
                f"Another job is recording in {settings.folder}, so this one records in "
                f"{run.path}. Follow it with: batchlens attach {run.path}.",
            )
        self.ring = BatchRing(run, rank, settings.keep, settings.max_bytes)
        last, status = self.ring.newest, journal.read_status(run, rank)
        if last and status and status.state != "finished":
            self.ring.pin(last, _SPIKES_SHARE, before=0)  # It may be what ended the job.
        self._attempt = self._next_attempt()
        self._metrics = journal.metrics_file(run, rank, self._attempt)
        self._steps = StepCounter(self._last_step())
        self._baseline: LossBaseline | None = None
        self._non_finite = 0
        self._rollouts = RolloutTally(settings.stops)
        self._shifts: ShiftDetector | None = None
        self._is_policy_loss = False
        self._sample_losses: tuple[int, dict[str, Any]] = (-1, {})
        self._to_pin: dict[int, float] = {}
        self._sent_requests: deque[Path] = deque()
        self._seen_requests: set[str] = set()
        self._polled_time, self._polled_serial = 0.0, 0

    def close(self) -> None:
        self._lock.close()

    def _next_attempt(self) -> int:
        for attempt in count(max(journal.attempts(self.run, self._rank), default=0) + 1):
            with suppress(FileExistsError):
                journal.metrics_file(self.run, self._rank, attempt).touch(exist_ok=False)
                break
        return attempt

    def _earlier_lines(self, rank: int) -> list[dict[str, Any]]:
        earlier = (journal.metrics_file(self.run, rank, n) for n in range(self._attempt - 1, 0, -1))
        return next(filter(None, map(journal.last_lines, earlier)), [])

    def _last_step(self) -> int:
        """Ranks are killed at different steps but must resume at the same, so rank 0 decides."""
        if self._attempt == 1:
            return -1
        rank = self.run.ranks()[0]
        kept = [k.step_id.step for k in self.run.kept(rank) if k.step_id.attempt < self._attempt]
        return max([-1, *kept[-1:], *(line["step"] for line in self._earlier_lines(rank)[-1:])])

    def _step_id(self, step: int) -> StepId:
        return StepId(self._attempt, step, self._rank)

    def batch(self, serial: int, step: int | None, batch: Any) -> None:
        if step is not None:
            self._steps.fix(serial, step)
        is_due = time.monotonic() - self._polled_time > _POLL_SECONDS
        if is_due or serial - self._polled_serial > self._settings.keep // 4:
            self._polled_serial = serial
            self.poll_pin_requests()
        kept = KeptBatch(self._step_id(self._steps.step_of(serial)), serial)
        if has_reward(batch):
            new_groups = batch.pop(NEW_GROUPS, None)
            if new_groups is not None and self._attempt > 1:  # It may generate a step again.
                batch["group"] = [f"{group}-attempt{self._attempt}" for group in batch["group"]]
            with self._measuring():
                self._rollouts.hold(serial, batch, new_groups)
        self.ring.add(kept, encode_batch(batch))
        self._pin()

    def add_fields(self, serial: int, fields: dict[str, Any]) -> None:
        """To the last batch, which is read back: its tensors have been reused by now."""
        if file := self.ring.add_fields(self._attempt, serial, fields):
            with self._measuring():
                if has_reward(batch := read_batch(file, numpy_only=True)):
                    self._rollouts.hold(serial, batch)

    @contextmanager
    def _measuring(self) -> Iterator[None]:
        """Rollouts that cannot be measured are still recorded, and so is their loss."""
        try:
            yield
        except Exception as error:
            self._warn("rollouts", f"The rollouts cannot be measured: {reason(error)}.")

    def epoch(self, serial: int) -> None:
        line = {"step": self._steps.step_of(serial), "serial": serial}
        journal.append(journal.epochs_file(self.run, self._rank, self._attempt), line)

    def log(self, serial: int, step: int | None, when: float, metrics: LoggedMetrics) -> None:
        """`serial` is that of the last batch before the call."""
        line, losses = metrics.numbers, metrics.losses
        steps, certain = self._steps, self._steps.serial
        if step is None:
            step = max(steps.step_of(serial), 0)
            if "loss" in line and serial > certain:
                steps.fix(serial, step)
        elif serial > certain:
            steps.logged(serial, step)
            self.ring.renumber(self._attempt, certain, steps.step_of)
        prompts = 1
        with self._measuring():
            if rollouts := self._rollouts.pop():
                line, prompts = rollouts.metrics | line, rollouts.prompts
                self._is_policy_loss = True
        if REWARD in line or self._shifts is not None:
            self._is_policy_loss |= line.get("loss", 1) <= 0
            self._check_for_shifts(step, line, prompts)
        if "loss" in line:
            self._check_for_spike(step, line["loss"])
        if line:
            journal.append(self._metrics, {"step": step, **line, journal.TIME: round(when, 3)})
        if losses:
            earlier = self._sample_losses[1] if self._sample_losses[0] == serial else {}
            self._sample_losses = serial, earlier | losses
            self.ring.add_losses(self._attempt, serial, encode_batch(earlier | losses))

    def _check_for_spike(self, step: int, loss: float) -> None:
        if self._baseline is None:  # A resumed job starts from the losses before its checkpoint.
            self._baseline = LossBaseline()
            for line in self._earlier_lines(self._rank):
                if line["step"] < step and "loss" in line:
                    self._baseline.add(line["loss"])
        spike = journal.Spike(self._step_id(step), loss, self._baseline.level)
        is_spike, finite = self._baseline.is_spike(loss), math.isfinite(loss)
        if finite and self._is_policy_loss:  # It is noise around 0, whatever the batch.
            is_spike = False
        self._baseline.add(loss)
        self._non_finite = 0 if finite else self._non_finite + 1
        if is_spike and self._non_finite <= _NON_FINITE_IN_A_ROW:
            self._mark(spike, _SPIKES_SHARE if finite else _NON_FINITE_SHARE)

    def _check_for_shifts(self, step: int, line: dict[str, float], prompts: int) -> None:
        if self._shifts is None:
            self._shifts = ShiftDetector()
            for earlier in self._earlier_lines(self._rank):
                if earlier["step"] < step:
                    self._shifts.add(earlier["step"], earlier)
        for shift in self._shifts.add(step, line, prompts):
            step_id = self._step_id(shift.step)
            self._mark(journal.Spike(step_id, shift.value, shift.baseline, shift.metric))

    def _mark(self, spike: journal.Spike, share: float = _SPIKES_SHARE) -> None:
        self._to_pin[spike.step_id.step] = share
        self._pin()
        journal.append(journal.spikes_file(self.run, self._rank), spike.as_line())
        self._request_pin(spike.step_id.step)

    def _pin(self) -> None:
        """A step stays in `_to_pin` until the next begins, since more of its batches may come."""
        if (newest := self.ring.newest) is None or newest.attempt != self._attempt:
            return
        for step in [step for step in self._to_pin if step <= newest.step]:
            share = self._to_pin[step] if step == newest.step else self._to_pin.pop(step)
            if not self.ring.pin(self._step_id(step), share):
                self._warn(
                    "pins",
                    f"Pinned batches fill their share of max_bytes in {self.run.path}, "
                    "so the batches of further spikes are not kept.",
                )

    def _request_pin(self, step: int) -> None:
        """One rank's batch can spoil the loss of all, so an empty file asks the others to pin."""
        if self._shared:
            file = self.run.path / "calls" / f"step{step}-attempt{self._attempt}-rank{self._rank}"
            file.parent.mkdir(exist_ok=True)
            file.touch()
            self._sent_requests.append(file)
            if len(self._sent_requests) > _MAX_PIN_REQUESTS:
                self._sent_requests.popleft().unlink(missing_ok=True)

    def poll_pin_requests(self) -> None:
        self._polled_time = time.monotonic()
        requests = set(list_folder(self.run.path / "calls")) if self._shared else set()
        for match in filter(None, map(_PIN_REQUEST.fullmatch, requests - self._seen_requests)):
            if int(match[2]) == self._attempt:
                self._to_pin.setdefault(int(match[1]), _SPIKES_SHARE)
        self._seen_requests = requests
        self._pin()


class StepCounter:
    """A batch is written before its step can be logged, so its step is a guess until then."""

    def __init__(self, last_step: int) -> None:
        self.serial, self._step = -1, last_step
        """The last batch whose step is certain, and that step."""
        self._stride = 1
        self._has_logged = False

    def step_of(self, serial: int) -> int:
        """Counting on from the last certain batch, or back from it."""
        return self._step - (self.serial - serial) // self._stride

    def fix(self, serial: int, step: int) -> None:
        self.serial, self._step = serial, step

    def logged(self, serial: int, step: int) -> None:
        """The batches since the last certain one make up this step, or several equal steps."""
        batches, steps = serial - self.serial, step - self._step
        even = steps > 0 and batches % steps == 0 and (self._has_logged or batches == steps)
        self._stride, self._has_logged = batches // steps if even else batches, True
        self.fix(serial, step)
