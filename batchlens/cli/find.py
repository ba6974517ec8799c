"""Print the indices of the samples that match, one a line. Several conditions must all hold.

An expression may use length, trained (a share), trained_tokens, padding, index, findings, errors,
warnings, any scalar field, and text("..."), regex("..."), ids(1, 2), event("...") and has("rule"):

  batchlens find data/sft --where 'trained == 0 and length > 500'
"""

from __future__ import annotations

import argparse
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from batchlens.checks import expression
from batchlens.checks.find import Found, Match, find, ordered
from batchlens.checks.query import Query, ids_term, term
from batchlens.checks.walk import Headway
from batchlens.cli import arguments, printing, scanning
from batchlens.cli.opening import opened
from batchlens.cli.stderr import progress
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted, visible
from batchlens.loaders.dataset import Dataset
from batchlens.storage.run_folder import origin_facts


def configure(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("what to find").add_argument
    add("--text", metavar="T", help="decoded text, also across tokens")
    add("--regex", nargs="?", const=True, metavar="R", help="a pattern; alone, --text is one")
    add("--ids", nargs="+", action="extend", metavar="ID", help="token ids, in a row")
    add("--event", metavar="TYPE", help="an event type")
    add("--where", metavar="EXPR", help="an expression")
    add("-i", "--ignore-case", action="store_true", help="for text and patterns")
    add("--sort", metavar="EXPR", help="order by this, such as length")
    add("--reverse", action="store_true", help="the largest first")
    add("--out", metavar="FILE", help="also export the matches, as `export` does")
    scanning.configure(parser)


def _query(args: argparse.Namespace) -> Query:
    tests = []
    if args.text is not None:
        tests.append(term("regex" if args.regex is True else "text", args.text))
    tests += [term("regex", args.regex)] if isinstance(args.regex, str) else []
    tests += [ids_term(" ".join(args.ids))] if args.ids else []
    tests += [term("event", args.event)] if args.event is not None else []
    tests += [expression.parse(args.where)] if args.where is not None else []
    if not tests and not args.sort:
        raise BatchlensError(
            "Say what to find.", "Give --text, --regex, --ids, --event or --where."
        )
    sort = expression.parse(args.sort or "index") if args.sort or args.reverse else None
    return Query(expression.all_of(tests or [True]), sort, args.ignore_case, args.stage == "batch")


def _search(
    args: argparse.Namespace, dataset: Dataset, query: Query
) -> tuple[list[Match], int, int]:
    """Matches are printed as they come, unless they must be held. Also how many, of how many."""
    streams = not (args.json or args.out or query.sort is not None)
    held: list[Match] = []
    count, last = 0, Found((), Headway.of(dataset, 0, args.limit))

    def state() -> str:
        return (
            f"Checking {last.headway}"
            if last.checking
            else f"Searching {last.headway} · {count:,} found"
        )

    with (
        progress(state) as shown,
        closing(find(dataset, query, scanning.options_from(args))) as steps,
    ):
        for last in steps:
            count += len(last.matches)
            if not streams:
                held += last.matches
            elif last.matches:
                print("\x1b[K" * shown, end="", file=sys.stderr, flush=True)
                print(*(match.place.index for match in last.matches), sep="\n", flush=True)
    if query.sort is not None:
        held = ordered(held, [match.key for match in held], args.reverse)
    return held, count, last.headway.done


def run(args: argparse.Namespace) -> int:
    query = _query(args)
    with opened(args, IndexRange(0, 3)) as dataset:
        query = replace(query, collated=query.collated and bool(dataset.collator))
        if args.out and dataset.split.on_demand:
            raise BatchlensError(
                "An iterable cannot be read twice.", "Use `export --idx` after this."
            )
        matches, count, scanned = _search(args, dataset, query)
        indices = [match.place.index for match in matches]
        if args.out and indices:
            from batchlens.export.write import export_to

            export_to(dataset, indices, Path(args.out).expanduser())
    if args.json:
        about = {"source": dataset.request.name, "split": dataset.split_name, "scanned": scanned}
        places = [
            vars(m.place) | origin_facts(dataset.split.origin(m.place.index)) for m in matches
        ]
        printing.print_json({**about, "count": count, "indices": indices, "matches": places})
    elif indices:
        print(*indices, sep="\n")
    if sys.stderr.isatty() or args.out or not count:
        written = (f", written to {args.out}" if count else ", so nothing was written") * bool(
            args.out
        )
        told = f"{count:,} of {counted(scanned, 'sample')} in {dataset.split_name} match{written}."
        print(visible(told), file=sys.stderr)
    return 0
