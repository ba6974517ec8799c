"""What `check`, `stats` and `find` share: their flags, and a scan with progress."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from batchlens.checks.finding import NOT_CHECKED
from batchlens.checks.leaks.held_out import HeldOut
from batchlens.checks.registry import rules_named
from batchlens.cli import arguments
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import opened
from batchlens.cli.stderr import progress, warn
from batchlens.core.coverage import LeftOut
from batchlens.core.indices import IndexRange
from batchlens.loaders.dataset import Dataset
from batchlens.scan.against import read_held_out
from batchlens.scan.executors.local import default_workers
from batchlens.scan.options import ENGINES, Options
from batchlens.scan.source_scan import Scan, new_scan
from batchlens.settings.schema import Settings


def configure(parser: Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(parser)
    parser.start_section("the scan")
    add = parser.add_setting
    add("limit", "scan only the first N samples of each split", "N")
    add("no_cache", "do not read or write cached scan results")
    add("workers", "the number of processes (default: up to 4)", "N")
    add("engine", "scan on this machine (the default), or on a Ray cluster", choices=ENGINES)
    add("json", "print strict JSON")


def add_ignore(parser: Parser) -> None:
    """For `find` and `stats`, whose only rule is `not-checked`."""
    parser.add_setting("ignore", "with not-checked: exit with 0 even if data was left out", "RULE")


def add_against(parser: Parser, help: str) -> None:
    """It must be typed, since a source may be code and a settings file may be a stranger's."""
    parser.add_argument("--against", action="append", default=[], metavar="PATH", help=help)


def held_out_for(dataset: Dataset, against: Sequence[str]) -> HeldOut | None:
    with progress(lambda: "Reading the held-out data"):
        return read_held_out(dataset, against) if against else None


def options_from(settings: Settings) -> Options:
    return Options(
        split=settings.split,
        limit=settings.limit,
        workers=settings.workers or default_workers(),
        cache=not settings.no_cache,
        engine=settings.engine or "local",
    )


@contextmanager
def scanned(settings: Settings, against: Sequence[str] = (), **options: Any) -> Iterator[Scan]:
    """A finished scan. `options` are fields of `Options`."""
    with opened(settings, IndexRange(0, 3), empty=True) as dataset:
        options["held_out"] = held_out_for(dataset, against)
        scan = new_scan(dataset, replace(options_from(settings), **options))
        if not settings.limit and any(split.on_demand for split in dataset.source.splits.values()):
            warn("An iterable may have no end. --limit N stops after N samples.")
        with progress(lambda: f"Scanning {scan.progress} · {scan.scanned:,} samples"):
            scan.finish()
        yield scan


def report_left_out(args: CommandLine, left_out: Sequence[LeftOut]) -> None:
    """For `find` and `stats`: warn of data that was left out, and set the exit status to 1."""
    for each in left_out:
        warn(each)
    is_accepted = NOT_CHECKED in rules_named(args.settings.ignore)
    args.status = 1 if left_out and not is_accepted else 0
