"""Whether an exported model was made from the adapter and the base that it is compared with."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from batchlens.files.text import read_json_object
from batchlens.speech.adapters import CONFIG, WEIGHTS

# The settings that change what the same weights do. The rest vary from one save to the next.
_SCALING = ("r", "lora_alpha", "use_rslora", "use_dora", "rank_pattern", "alpha_pattern")
_CHUNK = 1 << 20


def fingerprint(adapter: Path) -> str | None:
    """The same for a copy in another folder. None if there are no weights to read."""
    config = read_json_object(adapter / CONFIG)
    scaling = {name: config[name] for name in _SCALING if config.get(name)}
    digest = hashlib.sha256(json.dumps(scaling, sort_keys=True).encode())
    try:
        with next(adapter / n for n in WEIGHTS if (adapter / n).is_file()).open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                digest.update(chunk)
    except (OSError, StopIteration):
        return None
    return digest.hexdigest()


def mismatches(export: Mapping[str, Any], model: str, adapter: Path) -> tuple[str, ...]:
    """`export` is from the model's report. An older one names its adapter, with no fingerprint."""
    found = []
    if (base := str(export.get("model") or model)) and _name(base) != _name(model):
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


def _name(model: str) -> str:
    return Path(model).name.lower()
