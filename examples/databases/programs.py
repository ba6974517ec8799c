"""Find the two server programs, or fetch them into an ignored folder. Nothing here needs root."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".servers"
ARCADEDB = "arcadedb==26.11.1.dev2"


class Unavailable(Exception):
    """Why this machine has no such server."""


@cache
def clickhouse() -> tuple[str, dict[str, str]]:
    """The program, and the variables that it needs."""
    if program := shutil.which("clickhouse-server"):
        return program, {}
    root = _fetched("clickhouse", _unpack_clickhouse)
    libraries = sorted({str(path.parent) for path in root.rglob("*.so*")})
    program = next(root.glob("usr/*bin/clickhouse-server"))
    return str(program), {"LD_LIBRARY_PATH": ":".join(libraries)}


@cache
def arcadedb() -> Path:
    """The folder to import it from."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
    return _fetched(ARCADEDB.replace("==", "-"), lambda to: _run(*pip, "--target", to, ARCADEDB))


def _fetched(name: str, fetch: Callable[[Path], object]) -> Path:
    if not (folder := FOLDER / name).exists():
        print(f"Fetching {name} into {FOLDER}", file=sys.stderr)
        FOLDER.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            fetch(draft := Path(scratch, name))
            with suppress(OSError):  # Another run was faster.
                draft.rename(folder)
    return folder


def _unpack_clickhouse(root: Path) -> None:
    if not shutil.which("apt-get"):
        raise Unavailable("clickhouse-server is not on PATH, and there is no apt-get to fetch it")
    # Package lists of our own: the system's may be stale or empty, and only root can renew them.
    scratch = root.parent
    (scratch / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
    _run(*apt, "update")
    plan = _run(*apt, "--simulate", "--no-install-recommends", "install", "clickhouse-server")
    packages = {"clickhouse-server", *re.findall(r"^Inst (\S+)", plan, re.MULTILINE)}
    _run(*apt, "download", *sorted(packages), cwd=scratch)
    for package in scratch.glob("*.deb"):
        _run("dpkg", "-x", package, root)


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2]
        raise Unavailable(f"{Path(command[0]).name} could not fetch the server: {said}")
    return done.stdout


if __name__ == "__main__":
    for find in (clickhouse, arcadedb):
        try:
            find()
        except Unavailable as error:
            print(f"No {find.__name__}: {error}", file=sys.stderr)
