"""The factor by which transformers has scaled a rank's loss.

With `average_tokens_across_devices`, a rank divides the sum of its losses by the tokens of all
ranks, and multiplies by their number. That is its mean loss times its share of the tokens, and
follows the lengths of its answers. Nothing here talks to another rank: only some may be tapped.
"""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_IGNORED_LABEL = -100
# The steps that stand between a loss and its reduction. The walk stays out of the model.
_ARITHMETIC = re.compile(r"(Add|Sub|Mul|Div|Sum|Neg|ToCopy|Clone|View|Squeeze|Alias)Backward\d")
_MOST_NODES = 64


class TokenShare:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._shares: list[Any] = []
        self._is_scaled: bool | None = None
        """Not every model or `compute_loss` uses the count that it is given. The first tells."""

    @contextmanager
    def watching(self, inputs: Any, all_tokens: Any) -> Iterator[None]:
        """Around one micro-batch. `all_tokens` is the Trainer's `num_items_in_batch`."""
        args = self._trainer.args
        averages = args.world_size > 1 and getattr(args, "average_tokens_across_devices", False)
        if not averages or all_tokens is None or self._is_scaled is False:
            yield
            return
        with suppress(AttributeError, KeyError, TypeError):  # Labels that are not one tensor.
            self._shares.append(self._own_tokens(inputs) * self._replicas() / all_tokens)
        if self._is_scaled is None:
            with self._probing(all_tokens):
                yield
        else:
            yield

    def taken(self) -> list[Any] | None:
        """The shares of the micro-batches since the last call. On even ranks they add up to 1."""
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

    @contextmanager
    def _probing(self, all_tokens: Any) -> Iterator[None]:
        """See the loss before `backward` frees its graph. It waits for the device, this once."""
        trainer = self._trainer
        compute_loss, was_own = trainer.compute_loss, "compute_loss" in vars(trainer)

        def watched(*args: Any, **kwargs: Any) -> Any:
            loss = compute_loss(*args, **kwargs)
            self._is_scaled = False
            with suppress(Exception):
                self._is_scaled = _is_divided_by(loss, float(all_tokens))
            return loss

        trainer.compute_loss = watched
        try:
            yield
        finally:
            if was_own:
                trainer.compute_loss = compute_loss
            else:
                del trainer.compute_loss


def _is_divided_by(loss: Any, count: float) -> bool:
    waiting = deque([loss.grad_fn])
    for _ in range(_MOST_NODES):
        if not waiting:
            break
        node = waiting.popleft()
        if (name := type(node).__name__).startswith("CompiledFunction"):
            return True  # It cannot be seen into, so the Trainer is believed.
        divisor: Any = node._saved_other if name.startswith("DivBackward") else None
        # FSDP may have rounded the count to bfloat16.
        if _is_number(divisor) and math.isclose(float(divisor), count, rel_tol=2**-8):
            return True
        # DDP and FSDP pass the loss through functions of their own, which have `apply`.
        if _ARITHMETIC.fullmatch(name) or hasattr(node, "apply"):
            waiting += (child for child, _ in node.next_functions if child is not None)
    return False


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (value is not None and value.numel() == 1)
