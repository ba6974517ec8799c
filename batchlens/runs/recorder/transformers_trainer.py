"""Record the `Trainer` of transformers, and those of TRL, which derive from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from batchlens.runs.recorder.loss_graph import is_divided_by
from batchlens.runs.recorder.metrics import LOSS_PARTS, LOSS_SHARES
from batchlens.runs.recorder.patching import wrapped
from batchlens.runs.recorder.recorder import Recorder
from batchlens.runs.recorder.row_losses import watched_losses
from batchlens.runs.recorder.trl_rollouts import RolloutWatch, generates_rollouts

_IGNORED_LABEL = -100


class TrainerTap:
    """Wraps `training_step`, and is also a callback.

    Wrapping the loader would not work: the Trainer fetches a whole step ahead, and skips batches
    when it resumes. A callback alone sees no batch, and sees a loss only at `logging_steps`.
    """

    def __init__(self, trainer: Any, recorder: Recorder) -> None:
        if isinstance(earlier := trainer.training_step, TrainerTap):
            trainer.remove_callback(earlier)
            trainer.training_step = earlier._training_step
        self._trainer, self._recorder = trainer, recorder
        self._training_step: Any = trainer.training_step
        self._losses: list[Any] = []
        self._share = TokenShare(trainer)
        self._rollouts = RolloutWatch(trainer, recorder) if generates_rollouts(trainer) else None
        trainer.training_step = self
        trainer.add_callback(self)

    def __call__(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        # The Trainer counts a step once it is done, and logs it under that count.
        step = self._trainer.state.global_step + 1
        if self._rollouts is not None:
            with self._rollouts.watch(inputs, step):
                self._losses.append(self._training_step(model, inputs, *args, **kwargs))
            return self._losses[-1]
        self._recorder.batch(inputs, step)
        with (
            self._share.watch(inputs, args[0] if args else kwargs.get("num_items_in_batch")),
            watched_losses(self._trainer, model, inputs) as row_losses,
        ):
            loss = self._training_step(model, inputs, *args, **kwargs)
        if row_losses:
            self._recorder.log(row_losses, whole_step=False)
        self._losses.append(loss)  # Already scaled, so their sum is the loss of the step.
        return loss

    def on_train_begin(self, args: Any, *_: Any, **__: Any) -> None:
        self._recorder.close()  # An earlier `train` may have ended in an exception.
        self._recorder.set_rank(args.process_index, args.world_size)
        self._losses, self._share = [], TokenShare(self._trainer)

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._recorder.begin_epoch()

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        losses, self._losses = self._losses or None, []
        shares = self._share.pop_shares()
        values = {"step": state.global_step, LOSS_PARTS: losses, LOSS_SHARES: shares}
        self._recorder.log(values, whole_step=False)

    def on_log(
        self, args: Any, state: Any, control: Any, logs: Mapping[str, Any], **_: Any
    ) -> None:
        if "loss" in logs:  # Evaluation and the closing summary have other names for theirs.
            values = {**logs, "step": state.global_step}
            # The tap has these for every step, and for this rank.
            for name in ("loss", "reward", "reward_std") if self._rollouts else ("loss",):
                values[name] = None
                if args.world_size > 1:
                    values[f"{name}_all_ranks"] = logs.get(name)
            self._recorder.log(values, whole_step=False)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._recorder.close()

    def __getattr__(self, name: str) -> Any:
        """Ignore the other callback events, which differ between versions of transformers."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *_, **__: None


class TokenShare:
    """The factor by which transformers has scaled a rank's loss.

    With `average_tokens_across_devices`, a rank divides its summed loss by the tokens of all ranks
    and multiplies by the number of ranks. That is its mean loss times its share of the tokens, so
    it varies with the length of its answers. No other rank is asked: only some may be tapped.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._shares: list[Any] = []
        self._is_scaled: bool | None = None
        """Not every model or `compute_loss` divides by the count. The first batch shows it."""

    @contextmanager
    def watch(self, inputs: Any, all_tokens: Any) -> Iterator[None]:
        """Around one micro-batch. `all_tokens` is the Trainer's `num_items_in_batch`."""
        args = self._trainer.args
        averages = args.world_size > 1 and getattr(args, "average_tokens_across_devices", False)
        if not averages or all_tokens is None or self._is_scaled is False:
            yield
            return
        with suppress(AttributeError, KeyError, TypeError):  # Labels that are not one tensor.
            self._shares.append(self._own_tokens(inputs) * self._replicas() / all_tokens)
        with self._probe(all_tokens) if self._is_scaled is None else nullcontext():
            yield

    def pop_shares(self) -> list[Any] | None:
        """The shares of the micro-batches since the last call. With equal ranks they sum to 1."""
        shares, self._shares = self._shares, []
        return shares if shares and self._is_scaled else None

    def _own_tokens(self, inputs: Any) -> Any:
        """As the Trainer counts them."""
        if "shift_labels" in inputs:
            labels = inputs["shift_labels"]
        elif getattr(self._trainer, "_loss_shifts_labels", False):
            labels = inputs["labels"][..., 1:]
        else:
            labels = inputs["labels"]
        return labels.ne(_IGNORED_LABEL).sum()

    def _replicas(self) -> int:
        """Ranks that split one model or one sequence between them have the same batch."""
        getters = (getattr(self._trainer, f"get_{kind}_size", None) for kind in ("tp", "cp", "sp"))
        return int(self._trainer.args.world_size // math.prod(get() for get in getters if get))

    def _probe(self, all_tokens: Any) -> AbstractContextManager[None]:
        """Inspect the loss before `backward` frees its graph. This waits for the GPU, once."""

        def watched(compute_loss: Any, *args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            self._is_scaled = False
            with suppress(Exception):
                self._is_scaled = is_divided_by(loss, float(all_tokens))
            return loss

        return wrapped(self._trainer, "compute_loss", watched)
