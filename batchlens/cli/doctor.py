"""Say what batchlens finds here: versions, settings, the terminal, caches and the databases."""

from __future__ import annotations

import argparse

from batchlens.cli import arguments, printing
from batchlens.cli.diagnosis import diagnose
from batchlens.core.printable import visible

_MARKS = {"ok": "ok", "off": "--", "problem": "!!"}


def configure(parser: arguments.Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print strict JSON")


def run(args: argparse.Namespace) -> int:
    results = diagnose(args.config)
    if args.json:
        report = {result.name: result.as_json() for result in results}
        printing.print_json(report)
        return 0
    for result in results:
        print(f"{_MARKS[result.state]} {result.name:<12}{visible(result.summary)}")
        if result.hint:
            print(f"{'':<15}{visible(result.hint)}")
    return 0
