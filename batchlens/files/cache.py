"""The user's cache folder. Losing it, or being unable to write it, costs only time."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from batchlens.files.atomic import replacing

_DIGEST_CHARACTERS = 32


def cache_folder() -> Path:
    if folder := os.environ.get("BATCHLENS_CACHE_DIR"):
        return Path(folder).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("batchlens")


class DiskCache(NamedTuple):
    """Files by key, in one subfolder. The oldest are deleted when it outgrows its limit."""

    name: str
    version: int
    max_bytes: int = 128 << 20
    suffix: str = ".json"

    def path(self, key: object) -> Path:
        digest = hashlib.sha256(json.dumps([self.version, key]).encode()).hexdigest()
        return cache_folder() / self.name / f"{digest[:_DIGEST_CHARACTERS]}{self.suffix}"

    def get(self, key: object) -> Any:
        try:
            return json.loads(self.path(key).read_bytes())
        except (OSError, ValueError):
            return None

    def put(self, key: object, value: object) -> bool:
        return self.write(key, lambda stream: stream.write(json.dumps(value).encode()))

    def write(self, key: object, writer: Callable[[BinaryIO], object]) -> bool:
        """Returns whether it was stored."""
        path = self.path(key)
        try:
            with replacing(path) as stream:
                writer(stream)
        except OSError:
            return False
        with suppress(OSError):
            total = 0
            for entry in self.entries():
                total += entry.stat().st_size
                if total > self.max_bytes:
                    entry.unlink()
        return True

    def entries(self) -> list[Path]:
        """The newest first. BATCHLENS_CACHE_DIR may name a folder that holds other files too."""
        paths = (cache_folder() / self.name).glob("[0-9a-f]" * _DIGEST_CHARACTERS + self.suffix)
        return sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
