"""Install each of the two servers into an ignored folder of its own. Nothing here needs root."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".servers"
CLICKHOUSE = "chdb-core==26.9.0"
ARCADEDB = "arcadedb==26.11.1.dev2"


class Unavailable(Exception):
    """Why this machine has no such server."""


def clickhouse() -> Path:
    """The folder to import chdb from, which is ClickHouse's own wheel of its engine."""
    return _installed(CLICKHOUSE, "--no-deps")  # Only its data frames need the dependencies.


def arcadedb() -> Path:
    """The folder to import it from."""
    return _installed(ARCADEDB)


def _installed(requirement: str, *options: str) -> Path:
    if not (folder := FOLDER / requirement.replace("==", "-")).exists():
        print(f"Fetching {requirement} into {FOLDER}", file=sys.stderr)
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            draft = Path(scratch, folder.name)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
            command = [*pip, *options, "--target", str(draft), requirement]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                said = done.stderr.strip().rpartition("\n")[2]
                raise Unavailable(f"pip could not fetch {requirement}: {said}")
            with suppress(OSError):  # Another run was faster.
                draft.rename(folder)
    return folder


if __name__ == "__main__":
    for find in (clickhouse, arcadedb):
        try:
            find()
        except Unavailable as error:
            print(f"No {find.__name__}: {error}", file=sys.stderr)
