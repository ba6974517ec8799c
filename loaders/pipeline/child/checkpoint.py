"""Load a language model with its weights: a checkpoint, an adapter on its base, or code."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

from .dataset import copy_sample
from .naming import ArgumentInjector, UsageError, is_factory, resolve
from .pipeline import load_tokenizer

_OWN_LOADER = "Load it in a function of your own, and pass --model file.py:function."
_NEEDS_LANGUAGE_MODEL = "score takes a causal or seq2seq language model."


def library(name: str) -> Any:
    if importlib.util.find_spec(name) is None:
        raise UsageError(
            f"Scoring with this model needs {name}, which {sys.executable} does not have.",
            "Activate your training environment, or name it with --python.",
        )
    return importlib.import_module(name)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}".rstrip(".")


def load_model(setup: Mapping[str, Any]) -> Any:
    """In evaluation mode, on its device."""
    device = _device(setup["device"])
    model = _built(setup) if setup["model"] else _loaded(setup, device)
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise UsageError(f"{setup['name']} adds virtual tokens, which score cannot place.", "")
    is_placed = getattr(model, "hf_device_map", None) or getattr(model, "is_quantized", False)
    return (model if is_placed else model.to(device)).eval()


def _device(name: str) -> Any:
    torch = library("torch")
    try:
        torch.zeros(1, device=name).item()
    except Exception as error:
        raise UsageError(
            f"The device {name} cannot be used: {first_line(error)}.",
            f"--device takes cpu, cuda, cuda:1 and so on. The interpreter is {sys.executable}.",
        ) from None
    return torch.device(name)


def _built(setup: Mapping[str, Any]) -> Any:
    factories = {name: functools.partial(copy_sample, v) for name, v in setup["arguments"].items()}
    if setup["tokenizer"] is not None:
        factories.setdefault("tokenizer", functools.partial(load_tokenizer, setup["tokenizer"]))
    arguments = ArgumentInjector(factories)
    value = resolve(setup["model"], arguments)
    value = arguments.call(value) if is_factory(value) else value
    parts = value if isinstance(value, tuple | list) else [value]
    model = next((part for part in parts if hasattr(part, "get_output_embeddings")), None)
    if model is None:
        kind = type(value).__name__
        raise UsageError(f"{setup['name']} gave a {kind}, not a model of transformers.", "")
    _require_generative(setup["name"], model.config)
    return model


def _loaded(setup: Mapping[str, Any], device: Any) -> Any:
    transformers, name, place = library("transformers"), setup["name"], setup["checkpoint"]
    transformers.logging.disable_progress_bar()
    options = {"trust_remote_code": setup["trust_remote_code"]}
    try:
        if transformers.utils.find_adapter_config_file(place) is None:
            return _pretrained(name, place, device, options)
        return _adapted(name, place, device, options)
    except UsageError:
        raise
    except Exception as error:
        if "trust_remote_code" in str(error) and not setup["trust_remote_code"]:
            raise UsageError(
                f"{name} needs code of its own, which was not run.",
                "If you trust it, use `batchlens score --trust-remote-code`.",
            ) from None
        raise UsageError(f"Cannot load {name}: {first_line(error)}.", _OWN_LOADER) from None


def _pretrained(name: str, place: str, device: Any, options: Mapping[str, Any]) -> Any:
    transformers = library("transformers")
    config = transformers.AutoConfig.from_pretrained(place, **options)
    _require_generative(name, config)
    kind = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder and "CausalLM" not in str(config.architectures):
        kind = transformers.AutoModelForSeq2SeqLM
    elif type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        kind = transformers.AutoModelForImageTextToText
    dtype = "torch_dtype" if transformers.__version__.startswith("4.") else "dtype"
    model, loading = kind.from_pretrained(
        place,
        output_loading_info=True,
        attn_implementation=None,  # A config may name a kernel on the hub, which is code too.
        **{dtype: library("torch").float32 if device.type == "cpu" else "auto"},
        **options,
    )
    if missing := sorted(loading["missing_keys"]):  # transformers has made them up at random.
        raise UsageError(f"{name} has no weights for {missing[0]}.", _NEEDS_LANGUAGE_MODEL)
    return model


def _adapted(name: str, place: str, device: Any, options: Mapping[str, Any]) -> Any:
    peft = library("peft")
    config = peft.PeftConfig.from_pretrained(place)
    if config.task_type not in (None, "CAUSAL_LM", "SEQ_2_SEQ_LM"):
        raise UsageError(f"{name} is an adapter for {config.task_type}.", _NEEDS_LANGUAGE_MODEL)
    base = config.base_model_name_or_path
    try:  # A name that comes from a file starts no download.
        model = _pretrained(base, base, device, {**options, "local_files_only": True})
    except OSError:
        raise UsageError(
            f"{name} is an adapter for {base}, whose weights are not on this machine.",
            "Download them, or correct base_model_name_or_path in adapter_config.json.",
        ) from None
    _fit_vocabulary(model, peft.load_peft_weights(place, device="cpu"))
    return peft.PeftModel.from_pretrained(model, place, torch_device="cpu")


def _fit_vocabulary(model: Any, saved: Mapping[str, Any]) -> None:
    """An adapter that was trained with added tokens has saved the resized embedding."""
    embedding = model.get_input_embeddings()
    names = [name for name, module in model.named_modules() if module is embedding]
    for key, weight in saved.items():
        is_embedding = key.replace(".base_layer", "").endswith(f".{names[0]}.weight")
        if is_embedding and len(weight) != len(embedding.weight):
            model.resize_token_embeddings(len(weight), mean_resizing=False)
            return


def _require_generative(name: str, config: Any) -> None:
    """transformers would load an encoder as a causal model that sees the token to predict."""
    is_masked_lm = type(config) in library("transformers").MODEL_FOR_MASKED_LM_MAPPING
    if is_masked_lm and not (config.is_encoder_decoder or getattr(config, "is_decoder", False)):
        raise UsageError(f"{name} is an encoder.", _NEEDS_LANGUAGE_MODEL)
