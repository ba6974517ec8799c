"""The sizes of a model, from whatever `--model` takes."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from batchlens.core.errors import BatchlensError
from batchlens.core.model import ModelInfo, SizeArgument, WeightInfo, describe_model
from batchlens.core.tokenizer import Tokenizer, token_ids
from batchlens.loaders.pipeline.child.model import model_sizes
from batchlens.loaders.pipeline.code import is_code
from batchlens.pretrained.model_files import read_model
from batchlens.pretrained.processor import processor_named

if TYPE_CHECKING:
    from batchlens.loaders.pipeline.process import Process


def model_of(named: Any, process: Process | None, tokenizer: Tokenizer | None) -> ModelInfo:
    """From code, a hub name, a folder or a live `nn.Module`."""
    if process is not None and is_code(named):
        return _built_model(named, process, tokenizer)
    if isinstance(named, str | os.PathLike):
        return read_model(os.fspath(named))
    if hasattr(named, "named_modules"):
        return described_model(type(named).__name__, model_sizes(named))
    raise BatchlensError(
        f"A {type(named).__name__} is not a model.", "Pass an nn.Module or a name."
    )


def described_model(name: str, reply: dict[str, Any]) -> ModelInfo:
    weights = [WeightInfo(*weight) for weight in reply["weights"]]
    model = describe_model(name, reply["config"], weights, token_ids(reply["stops"]))
    return replace(model, processor=processor_named(reply["config"].get("_name_or_path") or ""))


def _built_model(name: str, process: Process, tokenizer: Tokenizer | None) -> ModelInfo:
    sizes = (tokenizer.size, tokenizer.base_size) if tokenizer else (None, None)
    reply = process.ask("Building the model", "model", *sizes)
    arguments = tuple(SizeArgument(*each) for each in reply["arguments"])
    model = replace(described_model(name, reply), size_arguments=arguments)
    if tokenizer is None or "smaller" not in reply:
        return model
    is_supplied = any(argument.origin == "supplied" for argument in arguments)
    if model.embedding == tokenizer.size and not is_supplied:
        return model  # Its own defaults count the added tokens.
    if not reply["smaller"]["was_supplied"]:  # The size is inside a default configuration.
        return replace(model, rows_if_base_size=tokenizer.base_size)
    smaller = described_model(name, reply["smaller"])
    pairs = (smaller.embedding, model.embedding), (smaller.head, model.head)
    shrunk = [rows for rows, before in pairs if rows and before and rows < before]
    return replace(model, rows_if_base_size=min(shrunk, default=None))
