"""Set up a dry run, and end it where training would start."""

from __future__ import annotations

import math
import os
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .. import trainers
from ..naming import UsageError
from ..patching import when_imported, wrap
from ..trainers import LIGHTNING, TrainingData
from . import devices, loggers, plain_loop, trainer_settings
from .dropped_rows import DroppedRows
from .weights import Weights

Finish = Callable[[Callable[[], TrainingData]], NoReturn]
"""Answers the request with what its argument gives or raises, and serves on from that frame.

The script is never unwound, since a `finally` of its own might save over a checkpoint.
"""

OWNER = "_BATCHLENS_DRY_RUN"
"""The variable that tells the script's subprocesses our pid, and whether weights are skipped."""

_TRAINER_MODULES = ("transformers.trainer", *LIGHTNING)
_META = re.compile(
    r"\bmeta\W+(tensor|device|backend|kernel|storage)|(device|on|type)\W+meta\b", re.IGNORECASE
)
_STEPS = ("torch.autograd:backward", "optax:apply_updates", "keras:Model.fit")


class WeightsNeeded(Exception):
    """The code used weights that were skipped. Its argument is their size in bytes."""


class DryRun:
    """It changes libraries for good, so a process has only one."""

    def __init__(self, finish: Finish, skips_weights: bool, owner: int) -> None:
        self._finish, self._owner = finish, owner
        self._weights = Weights(skips_weights, self._need_weights)
        self._setting = f"{owner} {int(skips_weights)}"
        self._is_installed = self.has_trainer = self._has_stopped = False
        self._last_loader: Any = None
        self.dropped = DroppedRows()

    def guard_trainers(self) -> None:
        """For named code, which is left alone unless it imports a trainer."""
        for module in _TRAINER_MODULES:
            when_imported(module, lambda _: self._install())

    def guard_script(self) -> None:
        self._install()
        devices.install()
        for step in _STEPS:
            wrap(step, self._on_step)
        wrap("torch.utils.data.dataloader:_BaseDataLoaderIter.__init__", self._on_loader)
        if os.getpid() == self._owner:
            site = str(Path(__file__).with_name("site"))
            paths = filter(None, (site, os.environ.get("PYTHONPATH")))
            os.environ.update({OWNER: self._setting, "PYTHONPATH": os.pathsep.join(paths)})
            signal.signal(
                signal.SIGUSR2, lambda *_: self._has_stopped or self._stop(_refuse_subprocess)
            )

    def _install(self) -> None:
        if self._is_installed:
            return
        self._is_installed = True
        devices.leave_the_job()
        loggers.install()
        trainer_settings.install()
        self._weights.install()
        self.dropped.install()
        wrap("transformers.trainer:Trainer.__init__", self._on_trainer)
        wrap("transformers.trainer:Trainer.train", self._on_train)
        wrap("transformers.trainer:Trainer.evaluate", lambda *_, **__: _no_metrics())
        for package in LIGHTNING:
            trainer = f"{package}.trainer.trainer:Trainer"
            wrap(f"{trainer}.__init__", self._on_trainer)
            wrap(f"{trainer}.fit", self._on_fit)
            for name in ("validate", "test"):
                wrap(f"{trainer}.{name}", lambda *_, **__: [_no_metrics()])

    def explain(self, error: BaseException) -> BaseException:
        """An error that comes from skipped weights asks for a run with them."""
        if not (self._weights.skipped_bytes and _META.search(str(error))):
            return error
        return WeightsNeeded(self._weights.skipped_bytes).with_traceback(error.__traceback__)

    def _stop(self, find: Callable[[], TrainingData]) -> NoReturn:
        if os.getpid() != self._owner:
            print(f"batchlens: stopped {' '.join(sys.argv[:1])} before it trained.", flush=True)
            os.kill(self._owner, signal.SIGUSR2)
            os._exit(1)
        self._has_stopped = True
        self._finish(find)

    def _need_weights(self) -> NoReturn:
        def ask() -> NoReturn:
            raise WeightsNeeded(self._weights.skipped_bytes)

        if os.getpid() != self._owner:  # A worker of `datasets.map` hands this on to the script.
            raise RuntimeError("batchlens left this model's weights on the meta device")
        self._finish(ask)

    def _on_trainer(self, init: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self.has_trainer = True
        init(*args, **kwargs)

    def _on_train(self, _: Any, trainer: Any, *__: Any, **___: Any) -> NoReturn:
        self._stop(lambda: trainers.data_of(trainer))

    def _on_fit(self, fit: Callable[..., None], trainer: Any, *args: Any, **kwargs: Any) -> None:
        """`fit` attaches the data and calls `setup`. It is stopped before it restores or saves."""

        def stop(*_: Any, **__: Any) -> NoReturn:
            self._stop(lambda: trainers.lightning_data(trainer))

        trainer.callbacks = []  # Some write files in their `setup`.
        trainer._checkpoint_connector._restore_modules_and_callbacks = trainer.strategy.setup = stop
        fit(trainer, *args[:4], **kwargs | {"ckpt_path": None})

    def _on_loader(self, init: Callable[..., None], iterator: Any, loader: Any) -> None:
        if not self._has_stopped and os.getpid() == self._owner:
            self._last_loader, variables = loader, plain_loop.user_variables()
            if not (self.has_trainer or plain_loop.expects_trainer(variables)):
                self._stop(lambda: plain_loop.data_around(loader, variables))
        init(iterator, loader)

    def _on_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self._has_stopped:
            loader, variables = self._last_loader, plain_loop.user_variables()
            if loader is None:
                self._stop(_refuse_step)
            self._stop(lambda: plain_loop.data_around(loader, variables))
        return step(*args, **kwargs)


def _no_metrics() -> dict[str, float]:
    """An evaluation before training is skipped, and the script may print any of its results."""
    return defaultdict(lambda: math.nan)


def _refuse_step() -> NoReturn:
    raise UsageError(
        "The script began a training step without a trainer or a DataLoader, and was stopped.",
        "Open its data files, or name a function that returns its dataset, as in train.py:load.",
    )


def _refuse_subprocess() -> NoReturn:
    raise UsageError(
        "The script trains in another process, which was stopped before its first step.",
        "Give --script the file that this process runs.",
    )


def guard_subprocess() -> None:
    owner, skips_weights = map(int, os.environ[OWNER].split())

    def unreachable(_: object) -> NoReturn:
        raise AssertionError("only the owner answers requests")

    DryRun(unreachable, bool(skips_weights), owner).guard_script()
