"""Draw each split's distributions: length, trained share, padding, tokens, events and floats."""

from __future__ import annotations

from batchlens.checks.report import TOKENIZED_BY
from batchlens.cli import printing, scanning
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.stderr import warn
from batchlens.core.printable import visible
from batchlens.scan.charts import overview_lines


def configure(parser: Parser) -> None:
    scanning.configure(parser)
    scanning.add_ignore(parser)


def run(args: CommandLine) -> None:
    settings = args.settings
    with scanning.scanned(settings, with_stats=True, context=False) as scan:
        overviews, name = scan.overviews(), scan.main.dataset.request.name
        left_out = scan.left_out()
        notes = [*scan.doubts, *scan.notes_on_tokens]
    for note in notes:
        warn(note)
    scanning.report_left_out(args, left_out)
    complete = scan.finished and not left_out
    if settings.json:
        result = {"source": name, "scanned": scan.scanned, "complete": complete}
        result["left_out"] = [each.as_json() for each in left_out]
        result["splits"] = [overview.as_json() for overview in overviews]
        is_rendered = any(overview.is_rendered for overview in overviews)
        printing.print_json(result | TOKENIZED_BY if is_rendered else result)
    else:
        lines = [[(visible(name), "heading"), ("" if complete else " · partial", "warning")]]
        for overview in overviews:
            lines += [[], *overview_lines(overview, printing.width())]
        printing.print_lines(lines)
