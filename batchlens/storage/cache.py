"""The user's cache folder. Losing it, or being unable to write it, costs only time."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchlens.storage.atomic import replacing

MAX_SHELF_BYTES = 128 << 20


def cache_folder() -> Path:
    if folder := os.environ.get("BATCHLENS_CACHE_DIR"):
        return Path(folder).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("batchlens")


@dataclass(frozen=True)
class Shelf:
    """JSON values by key, in one subfolder. The oldest go when it outgrows its bound."""

    name: str
    version: int

    def path(self, key: object) -> Path:
        digest = hashlib.sha256(json.dumps([self.version, key]).encode()).hexdigest()[:32]
        return cache_folder() / self.name / f"{digest}.json"

    def get(self, key: object) -> Any:
        try:
            return json.loads(self.path(key).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, key: object, value: object) -> bool:
        """Says whether the value was stored."""
        path = self.path(key)
        try:
            with replacing(path) as stream:
                stream.write(json.dumps(value).encode())
        except OSError:
            return False
        with suppress(OSError):
            _prune(path.parent)
        return True


def _prune(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.iterdir()]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MAX_SHELF_BYTES:
            path.unlink()
