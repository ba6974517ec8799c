"""Print samples: the decoded input and target, their lengths, and what the loss ignores."""

from __future__ import annotations

import argparse
import sys
from contextlib import suppress

from batchlens.cli import arguments
from batchlens.cli.opening import chosen_indices, count_up_to, open_dataset
from batchlens.core.errors import SampleError
from batchlens.core.indices import IndexRange
from batchlens.export import report
from batchlens.loaders.source import Split
from batchlens.storage import strict_json

# The printed form says "1,000+ samples" rather than read a huge file to its end.
_COUNTING_SECONDS = 0.5


def configure(parser: arguments.Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(parser, idx="samples, such as 3 9 20:28 (the first five)")
    parser.add_argument("--json", action="store_true", help="print strict JSON")


def run(args: argparse.Namespace) -> int:
    dataset = open_dataset(args)
    args.idx = args.idx or [IndexRange(0, report.SHOWN_BY_DEFAULT)]
    indices = chosen_indices(dataset, args)
    _require_readable(dataset.split, indices)
    if args.json:
        count_up_to(dataset.split, None)
        sys.stdout.buffer.write(strict_json.dumps(report.as_json(dataset, indices)) + b"\n")
    else:
        count_up_to(dataset.split, None, _COUNTING_SECONDS)
        report.print_samples(dataset, indices)
    return 0


def _require_readable(split: Split, indices: list[int]) -> None:
    """A bad sample is shown among the others. If there are no others, the command fails."""
    for index in indices[1:]:
        with suppress(SampleError):
            split.sample(index)
            return
    split.sample(indices[0])
