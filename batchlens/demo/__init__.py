"""Built-in data. It is written to the cache once, and then opened like any other data."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from batchlens.files.cache import cache_folder

_VERSION = 1  # Raise it when the data changes.


@contextmanager
def demo_folder(name: str = "tiny-chat") -> Iterator[Path]:
    cached = cache_folder() / f"demo-{_VERSION}" / name
    with suppress(OSError):  # An unwritable cache only costs the time to build it again.
        if not cached.is_dir():
            cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
                _build(Path(scratch, name)).rename(cached)
    if os.path.isdir(cached):  # noqa: PTH112 (Path.is_dir raises if permission is denied.)
        yield cached
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield _build(Path(scratch, name))


def _build(folder: Path) -> Path:
    from batchlens.demo.rl import write_rl_run
    from batchlens.demo.run import write_run
    from batchlens.demo.text import write_dataset

    folder.mkdir()
    {"run": write_run, "rl": write_rl_run}.get(folder.name, write_dataset)(folder)
    return folder
