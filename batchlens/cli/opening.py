"""From parsed flags to the data that they name."""

from __future__ import annotations

import argparse
import os
import sys
import time
from pathlib import Path

from batchlens.cli.main import warn
from batchlens.core.convention import Overrides
from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset, Request, open_with_tokenizer
from batchlens.loaders.source import Split

_USUAL_PLACES = ("data/processed", "data/cache")
_PROGRESS_SECONDS = 0.25


def request_from(args: argparse.Namespace) -> Request:
    source, only = _source(args)
    return Request(
        source,
        only=only,
        split=args.split,
        tokenizer=args.tokenizer,
        model=args.model,
        format=getattr(args, "format", None),
        stage=getattr(args, "stage", None),
        overrides=Overrides.parse(dict(args.field or []), args.convention, args.ignore_index),
        batch_size=getattr(args, "batch_size", None) or Request.batch_size,
        skip_special=args.skip_special,
        title=getattr(args, "title", None),
    )


def _source(args: argparse.Namespace) -> tuple[str, tuple[str, ...]]:
    if len(args.source) > 1:
        for name in args.source:
            if not os.path.lexists(name):
                raise BatchlensError(f"{name} does not exist.", "See `batchlens --help`.")
        paths = [os.path.abspath(name) for name in args.source]  # noqa: PTH100 (It resolves "..".)
        root = os.path.commonpath([str(Path(path).parent) for path in paths])
        return os.path.relpath(root), tuple(os.path.relpath(path, root) for path in paths)
    found = [*args.source, args.cache_dir, *filter(os.path.isdir, _USUAL_PLACES)]
    if (source := next(filter(None, found), None)) is None:
        raise BatchlensError(
            "Name the data to open, as in `batchlens data/train`.",
            "`batchlens demo` opens built-in data, and `batchlens --help` lists the commands.",
        )
    return source, ()


def open_dataset(args: argparse.Namespace) -> Dataset:
    dataset = open_with_tokenizer(request_from(args))
    for note in dataset.source.notes:
        warn(note)
    return dataset


def count_up_to(split: Split, stop: int | None, seconds: float = float("inf")) -> None:
    """Count `stop` samples or all of them, with progress if that takes a while."""
    started = shown = time.monotonic()
    while not split.complete and (stop is None or split.known < stop):
        if (now := time.monotonic()) - started > seconds:
            break
        if now - shown > _PROGRESS_SECONDS and sys.stderr.isatty():
            print(f"\rCounting samples: {split.known:,}", end="", file=sys.stderr, flush=True)
            shown = now
        split.advance()
    if shown > started:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def chosen_indices(dataset: Dataset, args: argparse.Namespace) -> list[int]:
    for span in args.idx:
        count_up_to(dataset.split, span.stop)
    return list(dataset.indices(args.idx))
