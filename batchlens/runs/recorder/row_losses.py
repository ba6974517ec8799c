"""The loss of each token or row of a Trainer's batch, from what its forward pass has computed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from batchlens.runs.losses import SAMPLE_LOSS, TOKEN_LOSS
from batchlens.runs.recorder.loss_graph import cross_entropy_terms


@contextmanager
def watched_losses(trainer: Any, model: Any, inputs: Any) -> Iterator[dict[str, Any]]:
    """Around one micro-batch. It then holds what to log, or nothing if the losses are not known.

    The hook is there only meanwhile, so that evaluation, copies and checkpoints never see it.
    """
    found: dict[str, Any] = {}
    calls = 0

    def after_forward(module: Any, arguments: Any, output: Any) -> None:
        nonlocal calls
        with suppress(Exception):
            if output["loss"].requires_grad:
                calls += 1
                found.update(_losses(output, labels))

    hook = None
    with suppress(Exception):
        labels = inputs["shift_labels" if "shift_labels" in inputs else "labels"]
        # `Module.compile` would trace the hook. The wrapper from `torch.compile` does not.
        is_traced = getattr(model, "_compiled_call_impl", None) is not None
        if _trains_on_cross_entropy(trainer) and not is_traced:
            hook = model.register_forward_hook(after_forward)
    try:
        yield found
    finally:
        if hook is not None:
            hook.remove()
    if calls > 1:  # There is no telling which call was on the batch itself.
        found.clear()


def _trains_on_cross_entropy(trainer: Any) -> bool:
    """TRL's DFT weights each token by its probability, so that the worst ones count least."""
    is_custom = getattr(trainer, "compute_loss_func", None) is not None
    return not is_custom and getattr(trainer.args, "loss_type", None) != "dft"


def _losses(output: Mapping[str, Any], labels: Any) -> dict[str, Any]:
    # TRL's fused head makes no logits. It returns the log-probability of each label instead.
    is_fused = "log_probs" in output and "label_mask" in output
    losses = -output["log_probs"].detach() if is_fused else cross_entropy_terms(output["loss"])
    if losses is None:
        return {}
    rows = len(labels)
    if labels.numel() == rows:
        return {SAMPLE_LOSS: losses.reshape(rows)}
    # Another count means that the model added tokens or picked some, so positions are lost.
    fits = losses.numel() in (labels.numel(), labels.numel() - rows)
    return {TOKEN_LOSS: losses.reshape(rows, -1)} if fits else {}
