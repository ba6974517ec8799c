"""List the rules of `batchlens check`, or explain one."""

from __future__ import annotations

from batchlens.checks.registry import family_of, rule_named, rules
from batchlens.checks.text import rule_lines, rule_list, rule_reference
from batchlens.cli import printing
from batchlens.cli.arguments import CommandLine, Parser


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("name", nargs="?", metavar="NAME", help="the rule to explain")
    add("--json", action="store_true", help="print strict JSON")
    add("--markdown", action="store_true", help="print every rule's help as Markdown")


def run(args: CommandLine) -> None:
    named = rule_named(args.name) if args.name else None
    if args.json:
        described = [
            {"rule": r.name, "severity": r.severity, "family": family_of(r), **r.help._asdict()}
            for r in ([named] if named else rules().values())
        ]
        printing.print_json({"rules": described})
    elif args.markdown:
        print(rule_reference(), end="")
    elif named:
        printing.print_lines(rule_lines(named, printing.width()))
    else:
        printing.print_lines(rule_list(printing.width()))
