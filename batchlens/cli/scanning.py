"""What `check`, `stats` and `find` share: their flags, and a scan with progress."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from batchlens.checks.registry import rules_named
from batchlens.checks.report import NOT_CHECKED
from batchlens.cli import arguments
from batchlens.cli.opening import opened
from batchlens.cli.stderr import progress, warn
from batchlens.core.coverage import LeftOut
from batchlens.core.indices import IndexRange
from batchlens.scan.executors.local import default_workers
from batchlens.scan.options import ENGINES, Options
from batchlens.scan.source_scan import Scan, scan_of


def configure(parser: arguments.Parser) -> argparse._ArgumentGroup:
    arguments.add_source(parser)
    arguments.add_reading(parser, idx=None)
    group = parser.add_argument_group("the scan")
    add = group.add_argument
    add("--limit", type=arguments.positive, metavar="N", help="only the first N samples of a split")
    add("--no-cache", action="store_true", help="neither use nor keep the results of a scan")
    add("--workers", type=arguments.positive, metavar="N", help="processes; default: up to 4")
    add("--engine", choices=ENGINES, help="this machine, or a Ray cluster; default: local")
    add("--json", action="store_true", help="print strict JSON")
    return group


def add_ignore(group: argparse._ArgumentGroup) -> None:
    """For `find` and `stats`, which report no other rule."""
    help = "not-checked: exit with 0 although data was left out"
    group.add_argument("--ignore", nargs="+", action="extend", metavar="RULE", help=help)


def options_from(args: argparse.Namespace) -> Options:
    return Options(
        split=args.split,
        limit=args.limit,
        workers=args.workers or default_workers(),
        cache=not args.no_cache,
        engine=args.engine or "local",
    )


@contextmanager
def scanned(args: argparse.Namespace, **options: object) -> Iterator[Scan]:
    with opened(args, IndexRange(0, 3), empty=True) as dataset:
        scan = scan_of(dataset, replace(options_from(args), **options))  # type: ignore[arg-type]
        if not args.limit and any(split.on_demand for split in dataset.source.splits.values()):
            warn("An iterable may have no end. --limit N stops after N samples.")
        with progress(lambda: f"Scanning {scan.headway} · {scan.scanned:,} samples"):
            scan.finish()
        yield scan


def status_after(args: argparse.Namespace, left_out: Sequence[LeftOut]) -> int:
    """For `find` and `stats`: say what their answer lacks. The status is 1 if there is any."""
    for each in left_out:
        warn(each)
    is_accepted = NOT_CHECKED in rules_named(args.ignore or ())
    args.status = int(bool(left_out) and not is_accepted)  # It outlasts a closed pipe.
    return int(args.status)
