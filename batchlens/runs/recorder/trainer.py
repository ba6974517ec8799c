"""The `Trainer` of transformers, and those of TRL, which derive from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchlens.runs.recorder.metrics import LOSS_PARTS, LOSS_SHARES
from batchlens.runs.recorder.recorder import Recorder
from batchlens.runs.recorder.token_share import TokenShare


class TrainerTap:
    """Stands in for `training_step`, and is a callback too.

    The loader will not do: the Trainer fetches a whole step ahead, and skips batches on resuming.
    Nor will a callback alone, which sees no batch, and a loss only at `logging_steps`.
    """

    def __init__(self, trainer: Any, recorder: Recorder) -> None:
        if isinstance(earlier := trainer.training_step, TrainerTap):
            trainer.remove_callback(earlier)
            trainer.training_step = earlier._training_step
        self._trainer, self._recorder = trainer, recorder
        self._training_step: Any = trainer.training_step
        self._losses: list[Any] = []
        self._share = TokenShare(trainer)
        trainer.training_step = self
        trainer.add_callback(self)

    def __call__(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # The Trainer counts a step once it is done, and logs it under that count.
        self._recorder.batch(inputs, self._trainer.state.global_step + 1)
        with self._share.watching(inputs, args[0] if args else kwargs.get("num_items_in_batch")):
            loss = self._training_step(model, inputs, *args, **kwargs)
        self._losses.append(loss)  # Already divided, so that a step's losses add up to its own.
        return loss

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        self._recorder.close()  # An earlier `train` may have ended in an exception.
        self._recorder.as_rank(args.process_index, args.world_size)
        self._losses, self._share = [], TokenShare(self._trainer)

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._recorder.begin_epoch()

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        losses, self._losses = self._losses or None, []
        values = {"step": state.global_step, LOSS_PARTS: losses, LOSS_SHARES: self._share.taken()}
        self._recorder.log(values, whole_step=False)

    def on_log(
        self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], **_: Any
    ) -> None:
        if "loss" in logs:  # Evaluation and the closing summary have other names for theirs.
            values = {**logs, "loss": None, "step": state.global_step}
            if args.world_size > 1:
                values["loss_all_ranks"] = logs["loss"]
            self._recorder.log(values, whole_step=False)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._recorder.close()

    def __getattr__(self, name: str) -> Any:
        """The other events, whichever this version of transformers has."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *_, **__: None
