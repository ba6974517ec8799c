"""Record the rollouts of TRL's `GRPOTrainer` and `RLOOTrainer`, as their loss gets them.

These trainers generate inside `training_step`, drop the rewards once they have the advantages,
and then shuffle the rollouts and deal them out over several steps. So each row is given its
number before the shuffle, and that number is taken away again before the loss.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from batchlens.core.endings import LENGTH, STOP
from batchlens.core.errors import reason
from batchlens.core.values import Array
from batchlens.runs.recorder.patching import wrapped
from batchlens.runs.recorder.recorder import Recorder
from batchlens.runs.recorder.rollout_steps import NEW_GROUPS
from batchlens.runs.recorder.settings import warn

_ROW = "_batchlens_row"
_GENERATE = "_generate_and_score_completions"


def generates_rollouts(trainer: Any) -> bool:
    return all(hasattr(trainer, name) for name in (_GENERATE, "_calculate_rewards"))


class RolloutWatch:
    def __init__(self, trainer: Any, recorder: Recorder) -> None:
        self._trainer, self._recorder = trainer, recorder
        self._scored: tuple[Any, Any] | None = None
        """The rewards of all ranks, by function, and this rank's completions."""
        self._fields: dict[str, Array] = {}
        """What is recorded beside the last generation's rows, in their order before the shuffle."""
        self._used_groups: set[str] = set()
        self._step = self._groups_in_step = 0
        self._batch: dict[str, Any] | None = None
        self._has_warned = False

    @contextmanager
    def watch(self, prompts: Any, step: int) -> Iterator[None]:
        """Around one micro-batch, so that evaluation and checkpoints never see the wrappers."""
        if step != self._step:
            self._step, self._groups_in_step = step, 0
        wrappers: dict[str, Callable[..., Any]] = {
            "_calculate_rewards": self._keep_rewards,
            _GENERATE: self._number_rows,
            "_prepare_inputs": self._take_batch,
            "_get_per_token_logps_and_entropies": self._keep_logprobs,
        }
        with ExitStack() as stack:
            for name, wrapper in wrappers.items():
                stack.enter_context(wrapped(self._trainer, name, wrapper))
            try:
                yield
            finally:  # A batch that the loss failed on is the one to look at.
                batch, self._batch = self._batch, None
                self._recorder.batch(prompts if batch is None else batch, step)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                warn(f"Rollouts are recorded without their rewards: {reason(error)}.")

    def _keep_rewards(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        rewards = method(*args, **kwargs)
        with self._guarded():
            completions = kwargs.get("completion_ids_list") or args[3]
            # The trainer waits for these values too, a few lines on.
            self._scored = np.array(rewards.tolist(), np.float32), completions
        return rewards

    def _number_rows(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        self._scored, self._fields, self._used_groups = None, {}, set()
        batch = method(*args, **kwargs)
        with self._guarded():
            if self._scored is None:
                raise ValueError("the trainer did not call _calculate_rewards")
            rewards, completions = self._scored
            _require_same_rows(batch["completion_ids"].tolist(), completions)
            self._fields = self._describe(rewards, completions)
            return {**batch, _ROW: sys.modules["torch"].arange(len(completions))}
        return batch

    def _describe(self, rewards: Array, completions: Sequence[Sequence[int]]) -> dict[str, Array]:
        trainer = self._trainer
        # A group is consecutive rows of all ranks together, so it may span two of them.
        rows = np.arange(len(completions)) + trainer.accelerator.process_index * len(completions)
        groups = self._groups_in_step + rows // trainer.num_generations
        self._groups_in_step += len(rewards) // trainer.num_generations
        parts = rewards[rows]
        with np.errstate(all="ignore"):
            total = np.nansum(parts * np.array(trainer.reward_weights.tolist(), np.float32), axis=1)
        ends = _stop_tokens(trainer)
        endings = [STOP if not len(ids) or ids[-1] in ends else LENGTH for ids in completions]
        names = _distinct(trainer.reward_func_names)
        # Such a trainer clears the mask of a rollout that was cut off, and then trims its tokens.
        hides_lengths = getattr(trainer, "mask_truncated_completions", False)
        lengths = {"completion_length": np.array([len(ids) for ids in completions])}
        return (lengths if hides_lengths else {}) | {
            "reward": np.where(np.isnan(parts).all(axis=1), np.float32("nan"), total),
            **{f"rewards.{name}": part for name, part in zip(names, parts.T, strict=True)},
            "group": np.array([f"{self._step}-{group}" for group in groups], object),
            "finish_reason": np.array(endings, object),
        }

    def _take_batch(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        batch = method(*args, **kwargs)
        if not isinstance(batch, Mapping):
            return batch
        rows = batch.get(_ROW)
        if rows is not None:
            batch = {name: value for name, value in batch.items() if name != _ROW}
        self._batch = dict(batch)
        if rows is not None:
            with self._guarded():
                self._batch |= {name: each[rows.tolist()] for name, each in self._fields.items()}
                groups = set(self._batch["group"]) - self._used_groups
                self._used_groups |= groups
                self._batch[NEW_GROUPS] = len(groups)
        return batch

    def _keep_logprobs(self, method: Any, *args: Any, **kwargs: Any) -> Any:
        """Those of the loss's own forward pass. While the trainer generates, there is no batch."""
        result = method(*args, **kwargs)
        if (batch := self._batch) is not None:
            for name, values in zip(("per_token_logps", "entropies"), result, strict=False):
                with suppress(AttributeError, KeyError):
                    if values.shape == batch["completion_ids"].shape:
                        batch.setdefault(name, values.detach())
        return result


def _require_same_rows(padded: list[list[int]], completions: Sequence[Sequence[int]]) -> None:
    pairs = zip(padded, completions, strict=False)
    if len(padded) != len(completions) or any(row[: len(ids)] != list(ids) for row, ids in pairs):
        raise ValueError("the trainer changed its rows after it had scored them")


def _stop_tokens(trainer: Any) -> set[int | None]:
    """As the trainer tells a completion that was cut off."""
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    return {*getattr(trainer, "eos_token_ids", ()), tokenizer.eos_token_id, tokenizer.pad_token_id}


def _distinct(names: Sequence[str]) -> list[str]:
    """Every lambda has the same name."""
    repeats = (names[:place].count(name) for place, name in enumerate(names))
    return [f"{name}_{n + 1}" if n else name for name, n in zip(names, repeats, strict=True)]
