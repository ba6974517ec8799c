"""Open the data that the settings name."""

from __future__ import annotations

import difflib
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from batchlens.cli import COMMANDS
from batchlens.cli.stderr import progress, warn
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import visible
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_with_tokenizer, process_for
from batchlens.loaders.request import Request
from batchlens.loaders.source import Split
from batchlens.settings.schema import Settings

_DEFAULT_SOURCES = ("data/processed", "data/cache")


def request_from(settings: Settings) -> Request:
    if settings.script is not None:
        from batchlens.loaders.pipeline.script import parse_script

        return Request.from_settings(settings, parse_script(settings.script))
    if len(settings.source) > 1:
        return Request.from_settings(settings, *_common_folder(settings.source))
    candidates = [*settings.source, settings.cache_dir, *filter(os.path.isdir, _DEFAULT_SOURCES)]
    if (source := next(filter(None, candidates), None)) is None:
        raise BatchlensError(
            "Name the data to open, as in `batchlens data/train`.",
            "`batchlens demo` opens built-in data, and `batchlens --help` lists the commands.",
        )
    return Request.from_settings(settings, source)


def _common_folder(names: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The folder that holds all the paths, and each path relative to it."""
    for name in names:
        if not os.path.lexists(name):
            close = difflib.get_close_matches(name, COMMANDS, n=1)
            hint = f"Did you mean {close[0]}?" if close else "See `batchlens --help`."
            raise BatchlensError(f"{name} is neither a command nor a file.", hint)
    paths = [os.path.abspath(name) for name in names]  # noqa: PTH100 (It resolves "..".)
    root = os.path.commonpath([str(Path(path).parent) for path in paths])
    return os.path.relpath(root), tuple(os.path.relpath(path, root) for path in paths)


@contextmanager
def opened(settings: Settings, default: IndexRange, empty: bool = False) -> Iterator[Dataset]:
    """The user's code runs until the block ends. `empty` allows a source with no samples.

    `default` has the samples that are wanted if there is no `--idx`.
    """
    named = (range(span.start, span.stop or span.start + 1) for span in settings.idx or [default])
    indices = [index for span in named for index in islice(span, 8)]
    request = replace(request_from(settings), wanted_indices=indices)
    process = process_for(request)
    try:
        with progress(lambda: process and process.activity):
            dataset = open_with_tokenizer(request, process, empty)
            for note in dataset.source.notes:
                warn(note)
            yield dataset
            for note in dataset.unused_settings() if request.code.arguments else ():
                warn(note)
    finally:
        if process is not None:
            process.close()
            if settings.debug:
                print(*map(visible, process.output.splitlines()), sep="\n", file=sys.stderr)


def count_up_to(split: Split, stop: int | None, seconds: float = math.inf) -> None:
    """Count `stop` samples or all of them. An iterable may have no end, so it needs a `stop`."""
    if split.on_demand and stop is None:
        return
    wanted, deadline = math.inf if stop is None else stop, time.monotonic() + seconds
    with progress(lambda: f"Counting samples: {split.known:,}"):
        while not split.complete and split.known < wanted and time.monotonic() < deadline:
            split.advance()


def chosen_indices(dataset: Dataset, ranges: Sequence[IndexRange]) -> list[int]:
    for span in ranges:
        count_up_to(dataset.split, span.stop)
    return list(dataset.indices(ranges))
