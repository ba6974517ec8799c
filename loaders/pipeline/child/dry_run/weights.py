"""Build models on the meta device, and save no checkpoint of them."""

from __future__ import annotations

import copy
import inspect
import os
import sys
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ..patching import stub, when_imported, wrap
from ..wire import is_instance

# Small models stay real. Their initialisation draws random numbers, and so may decide the splits.
_REAL_BYTES = 256 << 20
_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
_GPU_OPTIONS = ("device_map", "quantization_config", "load_in_4bit", "load_in_8bit", "tp_plan")


class Weights:
    """`on_use` is called when a module whose weights were skipped is run. It must not return."""

    def __init__(self, skips: bool, on_use: Callable[[], None]) -> None:
        self.skipped_bytes = 0
        self._skips, self._on_use = skips, on_use
        self._real: dict[int, int] = {}
        """The bytes of each parameter that was kept, by its id."""
        self._real_bytes = 0
        self._is_pretrained = False

    def install(self) -> None:
        pretrained = "transformers.modeling_utils:PreTrainedModel"
        wrap(f"{pretrained}.from_pretrained", self._from_pretrained)
        stub(f"{pretrained}.save_pretrained")
        stub("peft.peft_model:PeftModel.save_pretrained")
        wrap("torch:save", _save_unless_weights)
        if self._skips:
            when_imported("torch", self._add_hooks)
            wrap("torch:nn.Module._apply", _apply_keeping_meta)
            wrap("torch:load", _load_lazily)
            wrap(f"{pretrained}.resize_token_embeddings", _resize)

    def _add_hooks(self, torch: Any) -> None:
        torch.nn.modules.module.register_module_parameter_registration_hook(self._on_parameter)
        torch.nn.modules.module.register_module_forward_pre_hook(self._on_forward)

    def _on_parameter(self, module: Any, name: str, value: Any) -> Any:
        kind = sys.modules["torch"].nn.Parameter
        if type(value) is not kind or value.is_meta:
            return None
        size = value.numel() * value.element_size()
        if not self._is_pretrained:
            if self._real.get(id(value)) == size:  # It is being tied to a second module.
                return None
            if self._real_bytes + size <= _REAL_BYTES:
                self._real[id(value)] = size
                self._real_bytes += size
                return None
        self.skipped_bytes += size
        return kind(value.to("meta"), value.requires_grad)

    def _on_forward(self, module: Any, inputs: Any) -> None:
        if self.skipped_bytes and any(each.is_meta for each in module.parameters(recurse=False)):
            self._on_use()

    def _from_pretrained(
        self, load: Callable[..., Any], kind: Any, *args: Any, **kwargs: Any
    ) -> Any:
        kwargs = {key: value for key, value in kwargs.items() if key not in _GPU_OPTIONS}
        config = kwargs.get("config")
        attention = kwargs.get("attn_implementation") or getattr(config, "_attn_implementation", "")
        if is_flash := "flash" in str(attention):
            kwargs["attn_implementation"] = "eager"
        model = None
        if self._skips and not kwargs.get("output_loading_info"):
            with suppress(OSError):  # Without a config, as in an adapter's folder, `load` decides.
                model = self._without_weights(kind, *args, **kwargs)
        if model is None:
            model = load(kind, *args, **kwargs)
        if is_flash and self._skips:  # TRL decides by it whether it may pack.
            model.config._attn_implementation = attention
        return model

    def _without_weights(
        self, kind: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any
    ) -> Any:
        name, config = pretrained_model_name_or_path, kwargs.pop("config", None)
        hub = {key: kwargs[key] for key in _HUB_OPTIONS if key in kwargs}
        dtypes = [kwargs.pop(key, None) for key in ("dtype", "torch_dtype")]
        attention = kwargs.pop("attn_implementation", None)
        if hasattr(config, "to_dict"):
            config = copy.deepcopy(config)
        else:
            load_config = kind.config_class.from_pretrained
            config, kwargs = load_config(config or name, return_unused_kwargs=True, **kwargs)
        config.name_or_path = name
        if attention is not None:
            config._attn_implementation = attention
        taken = inspect.signature(kind.__init__).parameters
        before, self._is_pretrained = self._is_pretrained, True
        try:
            model = kind(config, *args, **{k: v for k, v in kwargs.items() if k in taken})
        finally:
            self._is_pretrained = before
        if model.can_generate():
            with suppress(OSError):  # Then it keeps the one that it made from its config.
                model.generation_config = type(model.generation_config).from_pretrained(name, **hub)
        dtype = next((each for each in dtypes if is_instance(each, "torch", "dtype")), None)
        return (model if dtype is None else model.to(dtype)).eval()


def _apply_keeping_meta(
    apply: Callable[..., Any], module: Any, fn: Callable[[Any], Any], *args: Any, **kwargs: Any
) -> Any:
    """`model.to(device)` and its kin change only the dtype of a meta tensor."""

    def convert(tensor: Any) -> Any:
        return (
            tensor.to(fn(tensor.new_empty(0, device="cpu")).dtype) if tensor.is_meta else fn(tensor)
        )

    is_nested = getattr(fn, "__code__", None) is convert.__code__
    return apply(module, fn if is_nested else convert, *args, **kwargs)


def _resize(resize: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    if "mean_resizing" in inspect.signature(resize).parameters:  # The mean needs the weights.
        args, kwargs = args[:2], kwargs | {"mean_resizing": False}
    return resize(model, *args, **kwargs)


def _load_lazily(load: Callable[..., Any], f: Any, *args: Any, **kwargs: Any) -> Any:
    is_file = isinstance(f, str | os.PathLike) and zipfile.is_zipfile(f)
    if is_file and os.path.getsize(f) > _REAL_BYTES:  # noqa: PTH202
        f, kwargs = os.fspath(f), kwargs | {"mmap": True}
    return load(f, *args, **kwargs)


def _save_unless_weights(
    save: Callable[..., None], obj: Any, f: Any, *args: Any, **kwargs: Any
) -> None:
    if isinstance(f, str | os.PathLike) and _holds_weights(obj):
        print(f"batchlens: the model was not saved to {os.fspath(f)}.", file=sys.stderr)
    else:
        save(obj, f, *args, **kwargs)


def _holds_weights(value: Any, depth: int = 3) -> bool:
    is_state_dict = isinstance(value, dict) and hasattr(value, "_metadata")
    if is_state_dict or is_instance(value, "torch.nn", "Module"):
        return True
    if depth and isinstance(value, Mapping):
        return any(_holds_weights(part, depth - 1) for part in value.values())
    return is_instance(value, "torch", "Tensor") and bool(value.is_meta)
