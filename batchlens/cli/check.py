"""Run the rules over every sample of every split.

The exit status is 1 if there is a warning or an error, which includes data that was left out, and
2 if no selected rule could run. `batchlens rules` explains the rules.
"""

from __future__ import annotations

import argparse

from batchlens.checks.registry import chosen, rules_named
from batchlens.checks.report_text import report_lines
from batchlens.cli import arguments, printing, scanning
from batchlens.core.errors import BatchlensError


def configure(parser: arguments.Parser) -> None:
    add = scanning.configure(parser).add_argument
    add("--select", nargs="+", action="extend", metavar="RULE", help="report only these")
    add("--ignore", nargs="+", action="extend", metavar="RULE", help="report all but these")
    add("--verbose", action="store_true", help="name the rules that ran and that were skipped")
    add("--context", action="store_true", help="compare each sample's events with the table")
    add("--no-context", action="store_true", help="do not even run the queries in batchlens.toml")


def run(args: argparse.Namespace) -> int:
    rules = chosen(args.select or (), args.ignore or ())
    context = False if args.no_context else args.context or None
    with scanning.scanned(
        args, rules=rules, ignored=rules_named(args.ignore or ()), context=context
    ) as scan:
        report = scan.report()
    if not report.checked:  # A gate that checks nothing must not pass.
        reasons = "\n".join(f"{name}: {why}" for name, why in report.skipped.items())
        raise BatchlensError(
            "No selected rule can run on this data, so nothing was checked.",
            "\n".join([reasons, *map(str, report.left_out), *report.notes]),
        )
    args.status = int(not report.ok)  # It stands even if the reader closes the pipe.
    if args.json:
        printing.print_json(report.as_json())
    else:
        printing.print_lines(report_lines(report, printing.width(), args.verbose))
    return int(args.status)
