"""A warning for a loader's tap that is thrown away, which would else record nothing in silence."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from batchlens.runs.recorder.recorder import Recorder
from batchlens.runs.recorder.settings import warn

_WAITING: WeakSet[Recorder] = WeakSet()
_WARNED: set[Path] = set()
# After a fork, neither side knows whether the other uses the tap.
os.register_at_fork(before=_WAITING.clear)


def expect_use(recorder: Recorder) -> Recorder:
    _WAITING.add(recorder)
    return recorder


def excuse(recorder: Recorder) -> None:
    _WAITING.discard(recorder)


def dropped(recorder: Recorder) -> None:
    with suppress(Exception):
        if recorder not in _WAITING or recorder.started:
            return
        if (folder := recorder.settings.folder) not in _WARNED:
            _WARNED.add(folder)
            warn(
                f"The tap for {folder} was dropped unused, and recorded nothing. "
                "Loop over what it returns: loader = batchlens.tap(loader, ...)."
            )
