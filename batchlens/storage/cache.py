"""The user's cache folder. Losing it, or being unable to write it, costs only time."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from batchlens.core.frozen import frozen_value
from batchlens.storage.atomic import replacing

MAX_SHELF_BYTES = 128 << 20


def cache_folder() -> Path:
    if folder := os.environ.get("BATCHLENS_CACHE_DIR"):
        return Path(folder).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("batchlens")


@frozen_value
class Shelf:
    """Files by key, in one subfolder. The oldest go when it outgrows its bound."""

    name: str
    version: int
    most_bytes: int = MAX_SHELF_BYTES
    suffix: str = ".json"

    def path(self, key: object) -> Path:
        digest = hashlib.sha256(json.dumps([self.version, key]).encode()).hexdigest()[:32]
        return cache_folder() / self.name / f"{digest}{self.suffix}"

    def get(self, key: object) -> Any:
        try:
            return json.loads(self.path(key).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, key: object, value: object) -> bool:
        return self.write(key, lambda stream: stream.write(json.dumps(value).encode()))

    def write(self, key: object, writer: Callable[[BinaryIO], object]) -> bool:
        """Says whether it was stored."""
        path = self.path(key)
        try:
            with replacing(path) as stream:
                writer(stream)
        except OSError:
            return False
        with suppress(OSError):
            _prune(path.parent, self.most_bytes)
        return True


def _prune(folder: Path, most_bytes: int) -> None:
    entries = [(path.stat(), path) for path in folder.iterdir()]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > most_bytes:
            path.unlink()
