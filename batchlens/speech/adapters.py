"""Which languages there are, where each one's adapter is, and whether it is for this model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.text import read_json_object
from batchlens.pretrained.hub import is_hub_name

_FOLDER = Path("adapters")
_SUFFIX = "_ADAPTER_PATH"
CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_USUAL = ("bambara", "fula")


class MissingAdapterError(BatchlensError):
    """The language is skipped, which is no failure."""


def variable(language: str) -> str:
    return language.upper().replace("-", "_") + _SUFFIX


def _found_languages() -> list[str]:
    folders = [path.name for path in sorted(_FOLDER.glob("[!.]*")) if path.is_dir()]
    named = [name for name in sorted(os.environ) if name.endswith(_SUFFIX) and os.environ[name]]
    return [*folders, *(name.removesuffix(_SUFFIX).lower() for name in named)]


def known_languages() -> list[str]:
    names: dict[str, str] = {}
    for name in (*_found_languages(), *_USUAL):
        names.setdefault(variable(name), name)
    return sorted(name for name in names.values() if name.strip("./"))


def foreign_languages(mentioned: Iterable[str]) -> tuple[str, ...]:
    """The usual ones, in a project that has adapters for others and no sign of either."""
    found = _found_languages()
    signs = {*map(variable, (*found, *mentioned)), *os.environ}
    return _USUAL if found and signs.isdisjoint(map(variable, _USUAL)) else ()


def find_adapter(language: str, others: Sequence[str]) -> Path:
    """peft saves an adapter that has a name in a folder of that name."""
    named = os.environ.get(variable(language))
    folder = Path(named).expanduser() if named else _FOLDER / language
    folder = folder.parent if folder.name in (CONFIG, *WEIGHTS) else folder
    for place in (folder / language, folder):
        if (place / CONFIG).is_file():
            return place
    inner = sorted(file.parent for file in folder.glob(f"*/{CONFIG}"))
    inner = [place for place in inner if place.name not in (*others, *_USUAL)]
    if len(inner) > 1:
        raise BatchlensError(
            f"{folder} holds several adapters: {', '.join(place.name for place in inner)}.",
            f"Point {variable(language)} at one.",
        )
    if not inner:
        origin = f"which {variable(language)} names" if named else f"and no {variable(language)}"
        raise MissingAdapterError(f"There is no adapter in {folder}, {origin}.")
    return inner[0]


def check_adapter(adapter: Path, model: str) -> list[str]:
    """Returns warnings. Shapes do not tell all: those of large-v2 and large-v3 are the same."""
    config = read_json_object(adapter / CONFIG)
    if "peft_type" not in config:
        raise BatchlensError(f"{adapter / CONFIG} is damaged.", "Save the adapter again.")
    if not any((adapter / name).is_file() for name in WEIGHTS):  # peft would ask the hub for it.
        raise BatchlensError(f"{adapter} has no {WEIGHTS[0]}.", "Save the adapter again.")
    base = str(config.get("base_model_name_or_path") or model)
    if Path(base).name.lower() == Path(model).name.lower():
        return []
    cause = f"The adapter in {adapter} was trained on {base}, not on {model}."
    if all(map(_is_published, (base, model))):
        raise BatchlensError(cause, f"Pass --model {base}.")
    return [f"{cause} A folder's name proves nothing, so only the shapes were checked."]


def _is_published(name: str) -> bool:
    return is_hub_name(name) and "/" in name and not Path(name).exists()
