"""From parsed flags to the data that they name."""

from __future__ import annotations

import argparse
import difflib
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
from batchlens.core.conventions.convention import Overrides
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import visible
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_with_tokenizer, process_for
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.request import EventSettings, ExportSettings, Request, RunPart
from batchlens.loaders.source import Split
from batchlens.settings.databases import DatabaseSettings

_USUAL_PLACES = ("data/processed", "data/cache")


def request_from(args: argparse.Namespace) -> Request:
    source, only = _source(args)
    given = {"cache_dir": args.cache_dir, "max_seq_len": args.max_seq_len}
    arguments = {name.replace("-", "_"): value for name, value in args.set or []}
    arguments |= {name: value for name, value in given.items() if value is not None}
    return Request(
        source,
        only=only,
        split=args.split,
        tokenizer=args.tokenizer,
        model=args.model,
        format=args.format,
        stage=args.stage,
        seq_len=args.seq_len,
        dtype=args.dtype,
        overrides=Overrides.parse(dict(args.field or []), args.convention, args.ignore_index),
        batch_size=args.batch_size,
        skip_special=args.skip_special,
        title=getattr(args, "title", None),
        code=Code(args.collate, args.python, arguments, getattr(args, "watch", False)),
        events=EventSettings(
            args.event_names, args.horizons or (), args.quantiles or (), dict(args.pointer or [])
        ),
        export=ExportSettings(args.omit or (), dict(args.copy or [])),
        databases=getattr(args, "databases", DatabaseSettings()),
        cutoff=args.cutoff,
        part=RunPart(args.step, args.rank, args.attempt),
    )


def _source(args: argparse.Namespace) -> tuple[str, tuple[str, ...]]:
    if len(args.source) > 1:
        for name in args.source:
            if not os.path.lexists(name):
                close = difflib.get_close_matches(name, COMMANDS, n=1)
                hint = f"Did you mean {close[0]}?" if close else "See `batchlens --help`."
                raise BatchlensError(f"{name} is no command, and no such file exists.", hint)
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


@contextmanager
def opened(args: argparse.Namespace, default: IndexRange, empty: bool = False) -> Iterator[Dataset]:
    """The user's code ends with the block. It is only asked for the samples that were named."""
    named = (range(span.start, span.stop or span.start + 1) for span in args.idx or [default])
    request = replace(request_from(args), voters=[i for span in named for i in islice(span, 8)])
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
            if args.debug:
                print(*map(visible, process.output.splitlines()), sep="\n", file=sys.stderr)


def count_up_to(split: Split, stop: int | None, seconds: float = float("inf")) -> None:
    """Count `stop` samples or all of them. An iterable may have no end, so it needs a `stop`."""
    if split.on_demand and stop is None:
        return
    deadline = time.monotonic() + seconds
    with progress(lambda: f"Counting samples: {split.known:,}"):
        while (
            not split.complete
            and (stop is None or split.known < stop)
            and time.monotonic() < deadline
        ):
            split.advance()


def chosen_indices(dataset: Dataset, ranges: Sequence[IndexRange]) -> list[int]:
    for span in ranges:
        count_up_to(dataset.split, span.stop)
    return list(dataset.indices(ranges))
