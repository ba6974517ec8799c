"""Run the rules over every sample of every split.

The exit status is 1 if there is a warning or an error, which includes data that was left out, and
2 if no selected rule could run. `batchlens rules` explains the rules.
"""

from __future__ import annotations

from batchlens.checks.registry import rules_named, select_rules
from batchlens.checks.report import report_lines
from batchlens.cli import printing, scanning
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.core.errors import BatchlensError


def configure(parser: Parser) -> None:
    scanning.configure(parser)
    add = parser.add_setting
    add("select", "report only these rules", "RULE")
    add("ignore", "report all rules but these", "RULE")
    add("verbose", "list the rules that ran and those that were skipped")
    add("context", "compare each sample's events with the database table")
    add("no_context", "run no database query, not even those in batchlens.toml")
    scanning.add_against(parser, "held-out data whose prompts must not be here; may be repeated")


def run(args: CommandLine) -> None:
    settings = args.settings
    rules, ignored = select_rules(settings.select, settings.ignore), rules_named(settings.ignore)
    context = False if settings.no_context else settings.context or None
    with scanning.scanned(
        settings, args.against, rules=rules, ignored=ignored, context=context
    ) as scan:
        report = scan.report()
    if not report.checked:  # A CI gate that checks nothing must not pass.
        reasons = "\n".join(f"{name}: {why}" for name, why in report.skipped.items())
        raise BatchlensError(
            "No selected rule can run on this data, so nothing was checked.",
            "\n".join([reasons, *map(str, report.left_out), *report.notes]),
        )
    args.status = 0 if report.ok else 1
    if settings.json:
        printing.print_json(report.as_json())
    else:
        printing.print_lines(report_lines(report, printing.width(), settings.verbose))
