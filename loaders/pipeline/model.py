"""The sizes of a model, from whatever `--model` takes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from batchlens.core.errors import BatchlensError
from batchlens.core.model import ModelInfo, WeightInfo, describe_model
from batchlens.core.tokenizer import Tokenizer, token_ids
from batchlens.loaders.pipeline.child.model import model_sizes
from batchlens.loaders.pipeline.code import is_code
from batchlens.pretrained.model_files import read_model

if TYPE_CHECKING:
    from batchlens.loaders.pipeline.process import Process


def model_of(named: Any, process: Process | None, tokenizer: Tokenizer | None) -> ModelInfo:
    """From code, a hub name, a folder or a live `nn.Module`."""
    if process is not None and is_code(named):
        reply = process.ask("Building the model", "model", tokenizer.size if tokenizer else None)
    elif isinstance(named, str | os.PathLike):
        return read_model(os.fspath(named))
    elif hasattr(named, "named_modules"):
        named, reply = type(named).__name__, model_sizes(named)
    else:
        raise BatchlensError(
            f"A {type(named).__name__} is not a model.", "Pass an nn.Module or a name."
        )
    weights = [WeightInfo(*weight) for weight in reply["weights"]]
    return describe_model(named, reply["config"], weights, token_ids(reply["stops"]))
