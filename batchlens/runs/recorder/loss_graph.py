"""Read the autograd graph of a loss, before `backward` frees it. Nothing in it is changed."""

from __future__ import annotations

import math
import re
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

# The autograd nodes between a loss and its reduction. Following only these keeps out of the model.
_ARITHMETIC = re.compile(r"(Add|Sub|Mul|Div|Sum|Neg|ToCopy|Clone|View|Squeeze|Alias)Backward\d")
_MAX_NODES = 64


def _last_nodes(loss: Any) -> Iterator[tuple[str, Any]]:
    """Each with the name of its class, nearest first."""
    queue = deque([loss.grad_fn])
    for _ in range(_MAX_NODES):
        if not queue:
            break
        node = queue.popleft()
        yield (name := type(node).__name__), node
        # DDP and FSDP pass the loss through functions of their own, which have `apply`.
        if _ARITHMETIC.fullmatch(name) or hasattr(node, "apply"):
            queue += (child for child, _ in node.next_functions if child is not None)


def is_divided_by(loss: Any, count: float) -> bool:
    for name, node in _last_nodes(loss):
        if name.startswith("CompiledFunction"):
            return True  # A compiled graph is opaque, so assume that it divides.
        divisor: Any = node._saved_other if name.startswith("DivBackward") else None
        # FSDP may have rounded the count to bfloat16.
        if _is_scalar(divisor) and math.isclose(float(divisor), count, rel_tol=2**-8):
            return True
    return False


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float) or (value is not None and value.numel() == 1)


def cross_entropy_terms(loss: Any) -> Any:
    """The loss of each label, flat, if `loss` comes from exactly one cross-entropy.

    The log-probabilities are saved for `backward` anyway, so this picks one number for each label.
    A second cross-entropy would cost a pass over all the logits, and as much memory again.
    """
    nodes = {node for name, node in _last_nodes(loss) if name == "NllLossBackward0"}
    if len(nodes) != 1:
        return None
    (node,) = nodes
    # Unpacking what was offloaded or checkpointed would fetch or recompute it, maybe only once.
    saved = node._raw_saved_self, node._raw_saved_target
    if any(getattr(tensor, "unpack_hook", True) is not None for tensor in saved):
        return None
    ignored = (node._saved_ignore_index + 2**63) % 2**64 - 2**63  # torch gives it unsigned.
    return sys.modules["torch"].nn.functional.nll_loss(
        node._saved_self.detach(), node._saved_target, ignore_index=ignored, reduction="none"
    )
