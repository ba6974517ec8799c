"""Where a flag that was not typed may come from: the environment, `.env`, `batchlens.toml`."""

from __future__ import annotations

import io
import os
import sys
from dataclasses import field
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.frozen import frozen_value
from batchlens.storage.text_file import read_text

CONFIG_NAME = "batchlens.toml"
CONFIG_VERSION = 1
# A `.env` is shared with other programs, and may have been downloaded. Take only what is ours.
_ENV_PREFIXES = ("BATCHLENS_", "HF_HOME", "HF_HUB_", "HF_TOKEN", "CLICKHOUSE_", "NEO4J_")
_NAMES_CODE = ("BATCHLENS_COLLATE", "BATCHLENS_PYTHON", "BATCHLENS_EVENT_NAMES")


@frozen_value
class Config:
    path: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)
    """By the flag's name, with hyphens."""


def _parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def toml_value(text: str) -> Any:
    """`false`, `3` or `[1, 2]` as such, and anything else as the string that it is."""
    try:
        return _parse_toml(f"value = {text}")["value"]
    except ValueError:
        return text


def read_config(named: str | None) -> Config:
    path = Path(named or CONFIG_NAME).expanduser()
    if named is None and not path.is_file():
        return Config()
    try:
        values = _parse_toml(read_text(path))
    except (OSError, ValueError) as error:
        raise BatchlensError(
            f"Cannot read {path}: {reason(error)}.", "Mend it, or name another with --config."
        ) from error
    if (version := values.pop("version", CONFIG_VERSION)) != CONFIG_VERSION:
        raise BatchlensError(
            f"{path} has version {version!r}, and this batchlens reads {CONFIG_VERSION}.",
            "Upgrade batchlens.",
        )
    return Config(path, {name.replace("_", "-"): value for name, value in values.items()})


def load_dotenv() -> None:
    """Add the nearest `.env` to the environment, which keeps what it already has."""
    if (path := find_dotenv()) is None:
        return
    from dotenv import dotenv_values

    try:
        values = dotenv_values(stream=io.StringIO(read_text(path)))
    except (OSError, ValueError) as error:
        raise BatchlensError(
            f"Cannot read {path}: {reason(error)}.", "Make it a readable UTF-8 file."
        ) from error
    for name, value in values.items():
        is_code = name in _NAMES_CODE or (name == "BATCHLENS_MODEL" and ":" in (value or ""))
        ours = name.startswith(_ENV_PREFIXES) or name.endswith("_ADAPTER_PATH")
        if value is not None and ours and not is_code:
            os.environ.setdefault(name, value)


def find_dotenv() -> Path | None:
    """From the working directory up to the repository's root. Outside one, only here."""
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((n for n, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    return next((f / ".env" for f in folders[: top + 1] if (f / ".env").is_file()), None)
