"""Folders that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Fill a folder beside `path`, which takes its place only if the block ends well."""
    path = path.resolve()
    scratch = path.with_name(f".batchlens-{os.urandom(6).hex()}.tmp")
    draft, previous = scratch / "new", scratch / "previous"
    draft.mkdir(parents=True)
    try:
        yield draft
        if path.is_dir():
            path.rename(previous)
        draft.rename(path)
    finally:
        if previous.exists() and not path.exists():  # It was stopped between the two moves.
            previous.rename(path)
        shutil.rmtree(scratch, ignore_errors=True)
