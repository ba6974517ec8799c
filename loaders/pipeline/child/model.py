"""The sizes of the user's `nn.Module`, which is built on the meta device where that works."""

from __future__ import annotations

import importlib
import importlib.util
import json
from contextlib import suppress
from typing import Any

from .naming import ArgumentInjector, UsageError, is_factory, resolve
from .trainers import TrainingData
from .vocabulary import VocabularyInjector
from .wire import is_instance


def describe(
    spec: str, given: ArgumentInjector, size: int | None, base_size: int | None
) -> dict[str, Any]:
    """`size` is the tokenizer's length, and `base_size` that without its added tokens."""
    arguments = VocabularyInjector(given, size, over_defaults=False)
    try:
        reply = _build(spec, arguments)
    except Exception:
        if size is None or (None, "default") not in arguments.origins.values():
            raise
        arguments = VocabularyInjector(given, size, over_defaults=True)
        reply = _build(spec, arguments)
    reply["arguments"] = [(name, *origin) for name, origin in arguments.origins.items()]
    if base_size != size and any(origin != "set" for _, origin in arguments.origins.values()):
        # The code may pad or resize what it is given, so only building it tells what would fit.
        smaller = VocabularyInjector(given, base_size, over_defaults=True)
        with suppress(Exception):  # Then no training runs with that size either.
            reply["smaller"] = _build(spec, smaller)
            reply["smaller"]["was_supplied"] = (base_size, "supplied") in smaller.origins.values()
    return reply


def _build(spec: str, arguments: ArgumentInjector) -> dict[str, Any]:
    # Import before entering the meta device, so that the module's own tensors are real.
    value = resolve(spec, arguments)

    def build() -> Any:
        return arguments.call(value) if is_factory(value) else value

    model = None
    if importlib.util.find_spec("torch"):
        with suppress(Exception), importlib.import_module("torch").device("meta"):
            model = build()
    model = build() if model is None else model  # Some models compute as they are built.
    parts = model if isinstance(model, tuple | list) else [model]
    if (module := next((p for p in parts if is_instance(p, "torch.nn", "Module")), None)) is None:
        raise UsageError(
            f"{spec} gave a value of type {type(model).__name__}, not a model.",
            "--model takes a hub name, a folder, or code that gives an nn.Module.",
        )
    return model_sizes(module)


def model_sizes(model: Any) -> dict[str, Any]:
    stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    plain = json.loads(json.dumps(stops, default=lambda value: value.tolist()))
    return {"config": _config(model), "weights": _weights(model), "stops": plain}


def trained_model(data: TrainingData) -> dict[str, Any] | None:
    """The name and sizes of a trainer's model."""
    if not is_instance(data.model, "torch.nn", "Module"):
        return None
    model = _unwrapped(data.model)
    sizes = model_sizes(model)
    if data.added_stop is not None and (stops := sizes["stops"]) is not None:
        sizes["stops"] = [*(stops if isinstance(stops, list) else [stops]), data.added_stop]
    return {"name": sizes["config"].get("_name_or_path") or type(model).__name__, **sizes}


def _unwrapped(model: Any) -> Any:
    """The model of transformers that has all its weights, as inside a LightningModule or DDP."""
    count = len(list(model.parameters()))
    stock = (
        m
        for m in model.modules()
        if is_instance(m, "transformers.modeling_utils", "PreTrainedModel")
    )
    inner = next(stock, None)
    return inner if inner is not None and len(list(inner.parameters())) == count else model


def _weights(model: Any) -> list[tuple[str, int, str]]:
    embedding_kinds = {}
    for kind in ("output", "input"):
        with suppress(AttributeError, NotImplementedError):
            embedding_kinds[id(getattr(model, f"get_{kind}_embeddings")())] = kind
    weights = []
    for name, module in model.named_modules(remove_duplicate=False):
        kinds = [k for k in ("Embedding", "Linear") if is_instance(module, "torch.nn", k)]
        weight: Any = getattr(module, "weight", None)
        if getattr(weight, "ndim", 0) == 2:
            rows = getattr(module, "out_features", weight.shape[0])  # A quantised one is packed.
            kind = embedding_kinds.get(id(module), "".join(kinds).lower())
            weights.append((name, int(rows), kind))
    return weights


def _config(model: Any) -> dict[str, Any]:
    """Only a configuration of transformers has names that can be relied on."""
    config: Any = getattr(model, "config", None)
    if not is_instance(config, "transformers", "PretrainedConfig"):
        return {}
    plain = json.loads(json.dumps(config.to_dict(), default=str))
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    is_stock = type(inner).__module__.startswith("transformers")
    return {**plain, "architectures": [type(inner).__name__] if is_stock else []}
