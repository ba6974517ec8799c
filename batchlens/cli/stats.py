"""Draw each split's distributions: length, trained share, padding, tokens, events and floats."""

from __future__ import annotations

import argparse

from batchlens.checks.charts import overview_lines
from batchlens.checks.report import NO_TOKENS
from batchlens.cli import arguments, printing, scanning
from batchlens.cli.stderr import warn
from batchlens.core.printable import visible


def configure(parser: arguments.Parser) -> None:
    scanning.configure(parser)


def run(args: argparse.Namespace) -> int:
    with scanning.scanned(args, measures=True, context=False) as scan:
        overviews, name = scan.overviews(), scan.main.dataset.request.name
    if scan.sees_no_tokens:
        warn(NO_TOKENS)
    if args.json:
        splits = [overview.as_json() for overview in overviews]
        printing.print_json(
            {"source": name, "scanned": scan.scanned, "complete": scan.complete, "splits": splits}
        )
        return 0
    printing.print_lines(
        [[(visible(name), "heading"), (" · partial" * (not scan.complete), "warning")]]
    )
    for overview in overviews:
        printing.print_lines([[], *overview_lines(overview, printing.width())])
    return 0
