"""Find each language's LoRA adapter, and check it against the base model and an earlier export."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.files.text import read_json_object
from batchlens.pretrained.hub import is_hub_name

_FOLDER = Path("adapters")
_SUFFIX = "_ADAPTER_PATH"
CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_DEFAULT_LANGUAGES = ("bambara", "fula")
# The settings that change what the same weights do. The rest vary from one save to the next.
_SCALING_SETTINGS = ("r", "lora_alpha", "use_rslora", "use_dora", "rank_pattern", "alpha_pattern")


class MissingAdapterError(BatchlensError):
    """Nobody named a path, and the default one has no adapter. The language is skipped."""


def adapter_variable(language: str) -> str:
    return language.upper().replace("-", "_") + _SUFFIX


def _found_languages() -> list[str]:
    folders = [path.name for path in sorted(_FOLDER.glob("[!.]*")) if path.is_dir()]
    named = [name for name in sorted(os.environ) if name.endswith(_SUFFIX) and os.environ[name]]
    return [*folders, *(name.removesuffix(_SUFFIX).lower() for name in named)]


def known_languages() -> list[str]:
    names: dict[str, str] = {}
    for name in (*_found_languages(), *_DEFAULT_LANGUAGES):
        names.setdefault(adapter_variable(name), name)
    return sorted(name for name in names.values() if name.strip("./"))


def unused_defaults(mentioned_languages: Iterable[str]) -> tuple[str, ...]:
    """The default languages, if the project has adapters for others and mentions none of them."""
    found = _found_languages()
    evidence = {*map(adapter_variable, (*found, *mentioned_languages)), *os.environ}
    is_unused = found and evidence.isdisjoint(map(adapter_variable, _DEFAULT_LANGUAGES))
    return _DEFAULT_LANGUAGES if is_unused else ()


def find_adapter(language: str, others: Sequence[str]) -> Path:
    """Subfolders are searched too: peft saves a named adapter in a subfolder of that name."""
    named = os.environ.get(variable := adapter_variable(language))
    folder = Path(named).expanduser() if named else _FOLDER / language
    folder = folder.parent if folder.name in (CONFIG, *WEIGHTS) else folder
    for candidate in (folder / language, folder):
        if (candidate / CONFIG).is_file():
            return candidate
    nested = sorted(file.parent for file in folder.glob(f"*/{CONFIG}"))
    nested = [path for path in nested if path.name not in (*others, *_DEFAULT_LANGUAGES)]
    if len(nested) > 1:
        names = ", ".join(candidate.name for candidate in nested)
        cause = f"{folder} holds several adapters: {names}."
        raise BatchlensError(cause, f"Point {variable} at one.")
    if not nested and named:
        problem = "holds no adapter for " + language if folder.exists() else "does not exist"
        raise BatchlensError(
            f"{folder}, which {variable} names, {problem}.",
            f"Correct the path, or unset {variable} to skip {language}.",
        )
    if not nested:
        raise MissingAdapterError(f"There is no adapter in {folder}, and {variable} is not set.")
    return nested[0]


def check_adapter(adapter: Path, model: str) -> list[str]:
    """Returns warnings. It compares names, since large-v2 and large-v3 have the same shapes."""
    config = read_json_object(adapter / CONFIG)
    if "peft_type" not in config:
        raise BatchlensError(f"{adapter / CONFIG} is damaged.", "Save the adapter again.")
    if not any((adapter / name).is_file() for name in WEIGHTS):  # peft would ask the hub for it.
        raise BatchlensError(f"{adapter} has no {WEIGHTS[0]}.", "Save the adapter again.")
    base = str(config.get("base_model_name_or_path") or model)
    if _short_name(base) == _short_name(model):
        return []
    cause = f"The adapter in {adapter} was trained on {base}, not on {model}."
    if all(is_hub_name(name) and "/" in name and not Path(name).exists() for name in (base, model)):
        raise BatchlensError(cause, f"Pass --model {base}.")
    return [f"{cause} A local folder can have any name, so only the shapes were checked."]


def fingerprint(adapter: Path) -> str | None:
    """A hash of the weights and their scaling, not of the path. None if there are no weights."""
    config = read_json_object(adapter / CONFIG)
    scaling = {name: config[name] for name in _SCALING_SETTINGS if config.get(name)}
    digest = hashlib.sha256(json.dumps(scaling, sort_keys=True).encode())
    try:
        with next(adapter / n for n in WEIGHTS if (adapter / n).is_file()).open("rb") as stream:
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
    except (OSError, StopIteration):
        return None
    return digest.hexdigest()


def mismatches(export: Mapping[str, Any], model: str, adapter: Path) -> tuple[str, ...]:
    """`export` comes from the model's report. An older report has no fingerprint, only a path."""
    found = []
    if _short_name(base := str(export.get("model") or model)) != _short_name(model):
        found.append(f"The model was exported from the base {base}, and is compared with {model}.")
    used = Path(str(export.get("adapter") or adapter))
    if (export.get("adapter_fingerprint") or fingerprint(used)) != fingerprint(adapter):
        found.append(
            f"The files of the adapter {adapter} have changed since the model was exported."
            if used.resolve() == adapter.resolve()
            else f"The model was exported from the adapter {used}, and is compared with a "
            f"different one, {adapter}."
        )
    return tuple(found)


def _short_name(model: str) -> str:
    return Path(model).name.lower()
