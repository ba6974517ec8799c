"""What other packages have registered with batchlens."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def plugins(group: str) -> list[tuple[str, str]]:
    """The name and the module of each entry point."""
    # `importlib.metadata` takes ten times as long to find that there is none.
    if not any(group.encode() in text for text in _entry_point_files()):
        return []
    from importlib.metadata import entry_points

    return [(point.name, point.module) for point in entry_points(group=group)]


def _entry_point_files() -> Iterator[bytes]:
    for folder in sys.path:
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(folder or ".")  # noqa: PTH208 (Making Path objects is slow.)
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                with suppress(OSError):
                    yield Path(folder, name, "entry_points.txt").read_bytes()
