"""Run torch and transformers on the CPU, with their logs off and the hub token out of errors."""

from __future__ import annotations

import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from batchlens.core.errors import BatchlensError, reason
from batchlens.installation import extra_command

_NEEDED = (
    *("torch", "transformers", "peft", "onnx", "onnxscript", "onnxruntime"),
    *("jiwer", "soundfile", "soxr", "yaml"),
)


def require_speech_extra() -> None:
    if missing := [name for name in _NEEDED if find_spec(name) is None]:
        raise BatchlensError(
            f"`batchlens onnx` needs the extra `speech`. Missing: {', '.join(missing)}.",
            f"In a clone of batchlens, run: {extra_command('speech')}",
        )


@contextmanager
def libraries(threads: int) -> Iterator[None]:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Spin-waiting is slow on a busy machine.
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import torch
            from transformers.utils.logging import disable_progress_bar

            disable_progress_bar()
            torch.set_num_threads(threads)
            yield
    finally:
        logging.disable(logging.NOTSET)


def redact_token(text: str) -> str:
    """A library's error may quote a request, and with it the hub token."""
    # Piece by piece, because a stray line break in the token is escaped when it is quoted.
    for piece in re.findall(r"[\w-]{6,}", os.environ.get("HF_TOKEN", ""), re.ASCII):
        text = text.replace(piece, "***")
    return re.sub(r"\bhf_[A-Za-z0-9]{30,}", "***", text)


def redacted_reason(error: Exception) -> str:
    """As `reason`, but redacted before it is shortened, which could leave half of the token."""
    message = reason(error) if isinstance(error, OSError) and error.strerror else str(error)
    return reason(Exception(redact_token(message) or type(error).__name__))
