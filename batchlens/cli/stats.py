"""Draw each split's distributions: length, trained share, padding, tokens, events and floats."""

from __future__ import annotations

import argparse

from batchlens.checks.report import NO_TOKENS
from batchlens.cli import arguments, printing, scanning
from batchlens.cli.stderr import warn
from batchlens.core.printable import visible
from batchlens.scan.charts import overview_lines


def configure(parser: arguments.Parser) -> None:
    scanning.add_ignore(scanning.configure(parser))


def run(args: argparse.Namespace) -> int:
    with scanning.scanned(args, measures=True, context=False) as scan:
        overviews, name = scan.overviews(), scan.main.dataset.request.name
        left_out = scan.left_out()
    if scan.sees_no_tokens:
        warn(NO_TOKENS)
    status, complete = scanning.status_after(args, left_out), scan.finished and not left_out
    if args.json:
        about = {"source": name, "scanned": scan.scanned, "complete": complete}
        splits = [overview.as_json() for overview in overviews]
        printing.print_json(
            {**about, "left_out": [e.as_json() for e in left_out], "splits": splits}
        )
        return status
    printing.print_lines(
        [[(visible(name), "heading"), ("" if complete else " · partial", "warning")]]
    )
    for overview in overviews:
        printing.print_lines([[], *overview_lines(overview, printing.width())])
    return status
