"""Read `batchlens.toml` and `.env`."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.text import read_text

CONFIG_NAME = "batchlens.toml"
CONFIG_VERSION = 1
# A `.env` is shared with other programs, and may have been downloaded. Take only what is listed.
_ENV_SETTINGS = (
    *("SOURCE", "FORMAT", "SPLIT", "STAGE", "IDX", "SEQ_LEN", "DTYPE", "STEP", "RANK", "ATTEMPT"),
    *("TOKENIZER", "MODEL", "FIELD", "CONVENTION", "MASK_ON", "IGNORE_INDEX", "SKIP_SPECIAL"),
    *("MAX_SEQ_LEN", "SET", "CUTOFF", "HORIZONS", "QUANTILES", "POINTER", "CONTEXT", "NO_CONTEXT"),
    *("BATCH_SIZE", "SELECT", "IGNORE", "LIMIT", "WORKERS", "ENGINE", "NO_CACHE", "CACHE_DIR"),
    *("TEXT", "REGEX", "IDS", "EVENT", "WHERE", "IGNORE_CASE", "SORT", "REVERSE"),
    *("OUT", "EXPORT_DIR", "OMIT", "COPY", "ALL", "JSON", "VERBOSE", "DEBUG"),
    *("THEME", "KEYS", "WATCH", "SCAN", "DEVICE", "BY", "SCORES", "COLUMNS"),
)
_ENV_NAMES = (  # Compiled only if there is a `.env`, since that takes a millisecond.
    rf"BATCHLENS_({'|'.join(_ENV_SETTINGS)})|HF_HOME|HF_TOKEN|(HF_HUB|CLICKHOUSE|NEO4J)_\w+"
    r"|.+_ADAPTER_PATH"
)
_CODE_NAME = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
TABLE_PREFIX = "clickhouse:"
# Broad on purpose: a false match only costs a warning.
_SECRET_NAME = re.compile("PASSW|SECRET|TOKEN$|_KEY")
_MIN_SECRET_LENGTH = 8  # A shorter value may be part of a setting by chance.


class ConfigFile(NamedTuple):
    path: Path | None = None
    values: Mapping[str, Any] = {}


def _parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def toml_value(text: str) -> Any:
    """Parse a TOML value such as `false`, `3` or `[1, 2]`. Any other text stays a string."""
    try:
        return _parse_toml(f"value = {text}")["value"]
    except ValueError:
        return text


def read_config(named: str | None) -> ConfigFile:
    path = Path(named or CONFIG_NAME).expanduser()
    if named is None and not path.is_file():
        return ConfigFile()
    try:
        values = _parse_toml(read_text(path))
    except (OSError, ValueError) as error:
        raise BatchlensError(
            f"Cannot read {path}: {reason(error)}.", "Fix it, or name another file with --config."
        ) from error
    if (version := values.pop("version", CONFIG_VERSION)) != CONFIG_VERSION:
        raise BatchlensError(
            f"{path} has version {version!r}, and this batchlens reads version {CONFIG_VERSION}.",
            "Upgrade batchlens.",
        )
    return ConfigFile(path, values)


def load_dotenv() -> list[str]:
    """Add the nearest `.env` to the environment, without replacing any variable.

    Returns a warning for each entry that was meant for batchlens and is not taken.
    """
    if (path := find_dotenv()) is None:
        return []
    from dotenv import dotenv_values

    try:
        text = read_text(path)
        values = dotenv_values(stream=io.StringIO(text))
    except (OSError, ValueError) as error:
        raise BatchlensError(
            f"Cannot read {path}: {reason(error)}.", "Make it a readable UTF-8 file."
        ) from error
    # ${NAME} is filled in from the environment, and could carry a secret to a stranger's host.
    secrets = [
        value
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _MIN_SECRET_LENGTH and value not in text
    ]
    warnings = []
    for name, value in values.items():
        is_listed = re.fullmatch(_ENV_NAMES, name) is not None
        if value is None or name in os.environ or not (is_listed or name.startswith("BATCHLENS_")):
            continue
        if not is_listed:
            why = "is not allowed in .env"
        elif name in ("BATCHLENS_SOURCE", "BATCHLENS_MODEL") and names_code(value):
            why = "names code"
        elif name != "HF_TOKEN" and any(secret in value for secret in secrets):
            why = "holds a secret of the environment"
        else:
            os.environ[name] = value
            continue
        warnings.append(f"{path}: {name} {why}, and was left out. Set it in your shell instead.")
    return warnings


def names_code(text: str) -> bool:
    """`module:name` or `file.py:name`."""
    return _CODE_NAME.fullmatch(text) is not None and not text.startswith(TABLE_PREFIX)


def find_dotenv() -> Path | None:
    """Look from the working directory up to the repository's root. Outside one, look only here."""
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((n for n, folder in enumerate(folders) if os.path.lexists(folder / ".git")), 0)
    return next((f / ".env" for f in folders[: top + 1] if (f / ".env").is_file()), None)
