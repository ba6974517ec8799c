"""The Hugging Face cache, read straight from disk, and fetching what it lacks."""

from __future__ import annotations

import atexit
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.cache import DiskCache

_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# The owners of the models that are still called by a bare name, such as gpt2 and t5-small.
_LEGACY_OWNERS = ("openai-community", "google-t5", "google-bert", "FacebookAI", "distilbert")
# For each snapshot, the time at which to ask for its configs again.
_NEXT_REQUESTS = DiskCache("hub-config-requests", version=1)
_RETRY_SECONDS = 24 * 3600


def is_hub_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and not name.endswith(".json")


def is_offline() -> bool:
    names = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
    return any(os.environ.get(name, "").upper() in ("1", "ON", "YES", "TRUE") for name in names)


def hub_cache() -> Path:
    """The same folder as huggingface_hub's, which is slow to import."""
    env = os.environ.get
    home = env("HF_HOME") or f"{env('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    folder = env("HF_HUB_CACHE") or env("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(folder)).expanduser()


def snapshots(name: str) -> list[Path]:
    """The cached snapshots of a model, that of the main branch first."""
    if not is_hub_name(name):
        return []
    names = [name] if "/" in name else [name, *(f"{owner}/{name}" for owner in _LEGACY_OWNERS)]
    found: list[Path] = []
    for full_name in names:
        repository = hub_cache() / f"models--{full_name.replace('/', '--')}"
        try:
            main = (repository / "refs" / "main").read_text().strip()
        except OSError:
            main = ""
        found += sorted(repository.glob("snapshots/*"), key=lambda folder: folder.name != main)
    return found


def cached_models() -> list[str]:
    return list(map(_model_name, sorted(hub_cache().glob("models--*"))))


def may_have(snapshot: Path, file: str) -> bool:
    """Whether the snapshot lacks a config that the hub may have, and it is time to ask."""
    absent = snapshot.parent.parent / ".no_exist" / snapshot.name / file  # The library's own note.
    if (snapshot / file).exists() or absent.exists() or is_offline():
        return False
    due = _NEXT_REQUESTS.get(str(snapshot))
    return not isinstance(due, int | float) or due < time.time()


def fetch_configs(snapshot: Path) -> None:
    """The hub is asked once. If it does not answer, it is asked again a day later."""
    # If the request cannot be noted, every start would wait for it.
    if not _NEXT_REQUESTS.put(str(snapshot), time.time() + _RETRY_SECONDS):
        return
    with suppress(BatchlensError):
        fetch("complete", _model_name(snapshot.parent.parent), snapshot.name)
        _NEXT_REQUESTS.put(str(snapshot), sys.maxsize)


def _model_name(repository: Path) -> str:
    return repository.name.removeprefix("models--").replace("--", "/")


def fetch(*arguments: str) -> None:
    """Run `fetch.py` in a child process, where slow imports, logs and hangs cannot hurt the UI."""
    script = Path(__file__).with_name("fetch.py")
    # The working directory may hold untrusted files, so take it off sys.path before any import.
    launch = (
        "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", launch, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
    ) as child:
        atexit.register(child.kill)
        try:
            output = child.communicate()[0].decode(errors="replace").strip()
        finally:
            child.kill()
            atexit.unregister(child.kill)
    if child.returncode:
        last_line = output.rpartition("\n")[2]
        raise BatchlensError(last_line or f"it ended with status {child.returncode}")
