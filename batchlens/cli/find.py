"""Print the indices of the samples that match, one a line. Several conditions must all hold.

An expression may use length, trained (a share), trained_tokens, padding, index, findings, errors,
warnings, any scalar field, and text("..."), regex("..."), ids(1, 2), event("...") and has("rule"):

  batchlens find data/sft --where 'trained == 0 and length > 500'

The exit status is 1 if some of the data could not be searched.
"""

from __future__ import annotations

import argparse
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from batchlens.cli import arguments, printing, scanning
from batchlens.cli.opening import opened
from batchlens.cli.stderr import progress, warn
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted, visible
from batchlens.export import write
from batchlens.loaders.dataset import Dataset
from batchlens.runs.format.folder import origin_facts
from batchlens.scan.walk import Headway
from batchlens.search import expression
from batchlens.search.find import Found, Match, find, ordered
from batchlens.search.query import Query, ids_term, term
from batchlens.search.validation import shadowed_fields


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
    add("--force", action="store_true", help=arguments.FORCE_HELP)
    scanning.add_ignore(scanning.configure(parser))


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
) -> tuple[list[Match], int, Found]:
    """Matches are printed as they come, unless they must be held. Also how many, and the end."""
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
    return held, count, last


def run(args: argparse.Namespace) -> int:
    query = _query(args)
    with opened(args, IndexRange(0, 3)) as dataset:
        query = replace(query, collated=query.collated and bool(dataset.collator))
        if args.out and dataset.split.on_demand:
            raise BatchlensError(
                "An iterable cannot be read twice.", "Use `export --idx` after this."
            )
        out = Path(args.out).expanduser() if args.out else None
        if out is not None:
            write.require_target(dataset, out, args.force)
        for name in shadowed_fields(query, dataset):
            warn(f"{name} is batchlens's own. The data's field of that name is field(\"{name}\").")
        matches, count, last = _search(args, dataset, query)
        indices = [match.place.index for match in matches]
        is_finished = not dataset.split.reaches(last.headway.done)
        if out is not None and indices:
            write.export_to(dataset, indices, out, force=args.force)
    scanned, left_out = last.headway.done, last.left_out
    status = scanning.status_after(args, left_out)
    if args.json:
        about = {"source": dataset.request.name, "split": dataset.split_name, "scanned": scanned}
        about["complete"] = is_finished and not left_out
        about["left_out"] = [each.as_json() for each in left_out]
        places = [
            vars(m.place) | origin_facts(dataset.split.origin(m.place.index)) for m in matches
        ]
        printing.print_json({**about, "count": count, "indices": indices, "matches": places})
    elif indices:
        print(*indices, sep="\n")
    if sys.stderr.isatty() or args.out or left_out or not count:
        searched = counted(scanned - sum(e.count for e in left_out if e.was_scanned), "sample")
        searched = f"the {searched} searched" if left_out else searched
        told = f"{count:,} of {searched} in {dataset.split_name} match"
        if args.out:
            told += f", written to {args.out}" if count else ", so nothing was written"
        print(visible(f"{told}."), file=sys.stderr)
    return status
