"""How to install an extra. A bare `pip` often belongs to another environment."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path


def extra_command(extra: str) -> str:
    """The command that installs `extra` where batchlens runs. It must be run in a clone."""
    if Path(sys.prefix, "pipx_metadata.json").exists():
        installer = "pipx install --force"
    elif Path(sys.prefix, "uv-receipt.toml").exists():
        installer = "uv tool install --force"
    else:
        installer = f"{shlex.quote(sys.executable)} -m pip install"
    return f"{installer} '.[{extra}]'"
