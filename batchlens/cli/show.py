"""Print samples: the decoded input and target, their lengths, and what the loss ignores."""

from __future__ import annotations

import argparse
from contextlib import suppress

from batchlens.cli import arguments, printing
from batchlens.cli.opening import chosen_indices, count_up_to, opened
from batchlens.cli.stderr import warn
from batchlens.core.errors import SampleError
from batchlens.core.indices import IndexRange
from batchlens.export import printout, shown_samples
from batchlens.loaders.source import Split

# The printed form says "1,000+ samples" rather than read a huge file to its end.
_COUNTING_SECONDS = 0.5
_COUNTED_CHEAPLY = ("arrow", "datasets", "parquet")  # Counting another may download all of it.


def configure(parser: arguments.Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(parser, idx="samples, such as 3 9 20:28 (the first five)")
    parser.add_argument("--context", action="store_true", help="also ask the databases")
    parser.add_argument("--json", action="store_true", help="print strict JSON")


def run(args: argparse.Namespace) -> int:
    first = IndexRange(0, shown_samples.SHOWN_BY_DEFAULT)
    with opened(args, first) as dataset:
        indices = chosen_indices(dataset, args.idx or [first])
        _require_readable(dataset.split, indices)
        if not dataset.source.remote or (args.json and dataset.source.format in _COUNTED_CHEAPLY):
            count_up_to(dataset.split, None, float("inf") if args.json else _COUNTING_SECONDS)
        for each in dataset.source.left_out_of([dataset.split_name]):
            warn(each)
        entries = shown_samples.entries(dataset, indices, getattr(args, "context", False))
    if args.json:
        printing.print_json(shown_samples.as_json(dataset, entries))
    else:
        printout.print_samples(dataset, entries)
    return 0


def _require_readable(split: Split, indices: list[int]) -> None:
    """A bad sample is shown among the others. If there are no others, the command fails."""
    for index in indices[1:]:
        with suppress(SampleError):
            split.sample(index)
            return
    split.sample(indices[0])
