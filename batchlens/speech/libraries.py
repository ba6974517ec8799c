"""Load the heavy libraries: on the CPU, on few threads, and without their chatter."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from batchlens.core.errors import BatchlensError
from batchlens.installation import extra_command

_NEEDED = (
    *("torch", "transformers", "peft", "onnx", "onnxscript", "onnxruntime"),
    *("jiwer", "soundfile", "soxr", "yaml"),
)


def require_extra() -> None:
    if missing := [name for name in _NEEDED if find_spec(name) is None]:
        raise BatchlensError(
            f"`batchlens onnx` needs the extra `speech`. Missing: {', '.join(missing)}.",
            f"In a clone of batchlens, run: {extra_command('speech')}",
        )


@contextmanager
def libraries(threads: int) -> Iterator[None]:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Spinning crawls on a busy machine.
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
