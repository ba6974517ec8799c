"""A model's configuration and the shapes in its safetensors headers. No weight is read."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.model import ModelInfo, WeightInfo, describe_model
from batchlens.files.remote.url import is_url
from batchlens.files.text import read_json_object
from batchlens.pretrained import hub
from batchlens.pretrained.generation import GENERATION_FILE, generation_stops
from batchlens.pretrained.processor import PROCESSOR_FILE, read_processor

_CONFIG, _ADAPTER = "config.json", "adapter_config.json"
_GENERATIVE = re.compile("CausalLM|LMHead|ConditionalGeneration")
_PROCESSOR_KEYS = {"vision_config", "image_size", "num_channels", "conv_stride"}
_MAX_HEADER_BYTES = 32 << 20
_HINT = "--model takes a hub name, a folder that holds config.json, or module:name."


def read_model(name: str, download: bool = True) -> ModelInfo:
    if is_url(name):
        raise BatchlensError("A model cannot be read from a URL.", _HINT)
    folder = model_folder(name, download)
    config, weights = read_json_object(folder / _CONFIG), _weights(folder)
    base = adapter_base(folder)
    generates = _GENERATIVE.search(str(config.get("architectures")))
    wanted = {GENERATION_FILE: generates, PROCESSOR_FILE: _PROCESSOR_KEYS & config.keys()}
    may_fetch = download and folder in hub.snapshots(name)
    if may_fetch and any(hub.may_have(folder, file) for file in wanted if wanted[file]):
        hub.fetch_configs(folder)
    stops, processor = generation_stops(folder), read_processor(folder)
    if not config and base is not None:  # A name that comes from a file is never downloaded.
        base_folder = model_folder(base, download=False)
        config = read_json_object(base_folder / _CONFIG)
        stops = stops or generation_stops(base_folder)
        processor = processor or read_processor(base_folder)
    if not config:
        raise BatchlensError(f"{folder / _CONFIG} is not a model's configuration.", _HINT)
    return replace(describe_model(name, config, weights, stops), processor=processor)


def adapter_base(folder: Path) -> str | None:
    """The name of the model that the folder's adapter goes on, if it holds one."""
    base = read_json_object(folder / _ADAPTER).get("base_model_name_or_path")
    return base if isinstance(base, str) else None


def model_folder(name: str, download: bool) -> Path:
    """The one that holds its configuration. Nothing else is downloaded."""
    path = Path(name).expanduser()
    path = path.parent if path.is_file() else path

    def find() -> Path | None:
        folders = [path, *hub.snapshots(name)]
        usable = (f for f in folders if (f / _CONFIG).is_file() or (f / _ADAPTER).is_file())
        return next(usable, None)

    why = "is not a folder that holds config.json"
    if find() is None and hub.is_hub_name(name) and not path.exists():
        why = "is not a folder, and is not in the hub cache"
        if download and not hub.is_offline():
            try:
                hub.fetch("download", name, _CONFIG)
            except BatchlensError as error:
                why = f"is not a folder, and {reason(error)}"
    if (folder := find()) is None:
        raise BatchlensError(f"Model not found: {name} {why}.", _HINT)
    return folder


def _weights(folder: Path) -> list[WeightInfo]:
    weights = []
    for file in sorted(folder.glob("*.safetensors")):
        # If the weights cannot be read, the configuration alone describes the model.
        with suppress(AttributeError, OSError, TypeError, ValueError), file.open("rb") as stream:
            size = min(int.from_bytes(stream.read(8), "little"), _MAX_HEADER_BYTES)
            weights += [
                WeightInfo(name.removesuffix(".weight"), int(entry["shape"][0]))
                for name, entry in json.loads(stream.read(size)).items()
                if name.endswith(".weight") and len(entry.get("shape", ())) == 2
            ]
    return weights
