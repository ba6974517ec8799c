"""A callback that records a Lightning trainer, imported under either package name."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.runs.recorder.metrics import LOSS_PARTS
from batchlens.runs.recorder.recorder import Recorder

PACKAGES = ("lightning.pytorch", "pytorch_lightning")


class LightningTap:
    """Steps are `global_step` as the batch begins, which is what Lightning's loggers call them."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._step = 0
        self._losses: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return callback, (self._recorder,)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._recorder.set_rank(trainer.global_rank, trainer.world_size)
        self._losses = []

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._recorder.begin_epoch()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        self._step = trainer.global_step
        self._recorder.batch(batch, self._step)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        """Only what `training_step` returned: asking for `callback_metrics` can wait for a GPU."""
        values = dict(outputs) if isinstance(outputs, Mapping) else {"loss": outputs}
        if module.automatic_optimization:  # Lightning has divided the loss for accumulation.
            if (loss := values.pop("loss", None)) is not None:
                self._losses.append(loss)
            if trainer.global_step != self._step:
                values[LOSS_PARTS], self._losses = self._losses or None, []
        # The rest may be as large as the logits, so only what can be logged is copied.
        wanted = {k: v for k, v in values.items() if "loss" in str(k) or _is_number(v)}
        self._recorder.log({**wanted, "step": self._step}, whole_step=False)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._recorder.close()

    def on_exception(self, trainer: Any, module: Any, error: BaseException) -> None:
        self._recorder.close(error)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or getattr(value, "ndim", None) == 0


@cache
def _callback_class(bases: tuple[type, ...]) -> type:
    return type("LightningTap", (LightningTap, *bases), {})


def callback(recorder: Recorder) -> Any:
    """It derives from the `Callback` of whichever Lightning the job has imported."""
    bases = tuple(sys.modules[name].Callback for name in PACKAGES if name in sys.modules)
    if not bases:
        raise BatchlensError("Lightning has not been imported.", "Import it before this call.")
    return _callback_class(bases)(recorder)
