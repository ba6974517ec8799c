"""Write the source again, in its own format, without some samples of one split.

  batchlens drop chats.jsonl --idx 3 9 20:28 --out clean.jsonl
  batchlens drop data/sft --where 'errors > 0' --out data/clean
  batchlens drop chats.jsonl --against gsm8k.jsonl --out clean.jsonl

An expression is as in `find`. A sample goes if any of the three flags names it. A sample that
cannot be read stays, unless --idx or has("unreadable-sample") names it. The source is not changed.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchlens.cli import arguments, printing, scanning
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import chosen_indices, opened, request_from
from batchlens.cli.stderr import progress, warn
from batchlens.core.coverage import LeftOut, first_names, samples_left_out
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.indices import IndexRange, format_indices
from batchlens.core.printable import counted, visible
from batchlens.export.copy.drop import write_without
from batchlens.export.copy.plan import plan_for, require_files
from batchlens.loaders.dataset import Dataset
from batchlens.scan.options import Options
from batchlens.scan.walk import ScanProgress
from batchlens.search import expression
from batchlens.search.find import SearchUpdate, find, reasons_for
from batchlens.search.query import Query, term
from batchlens.search.validation import shadowed_fields
from batchlens.settings.schema import Settings

_UNREADABLE = "unreadable-sample"


class _Choice(NamedTuple):
    indices: list[int]
    reasons: dict[str, list[int]]
    left_out: list[LeftOut]


def configure(parser: Parser) -> None:
    parser.start_section("what to drop")
    add = parser.add_setting
    add("idx", "samples, such as 3 9 20:28", "N")
    add("where", "the samples that match an expression", "EXPR")
    add("scores", "the folder that `score` wrote, for an expression such as loss > 5", "D")
    add("ignore_case", "ignore case in text and regular expressions", also=["-i"])
    add("out", "the new file or, for a folder, the new folder", "PATH")
    force = "let --out replace a file, or an earlier copy of a folder (never the source)"
    parser.add_argument("--force", action="store_true", help=force)
    scanning.add_against(parser, "the samples that have a prompt of this held-out data")
    arguments.add_source(parser)
    arguments.add_reading(parser)
    parser.start_section("the scan")
    add("no_cache", "do not read or write cached scan results")
    add("workers", "the number of processes (default: up to 4)", "N")
    add("json", "print what was dropped as JSON")
    # In a settings file, these are meant for `show`, `find` and `export`.
    parser.loader.typed_only = ("idx", "where", "ignore_case", "out")


def run(args: CommandLine) -> None:
    settings = args.settings
    query = _query(settings.where, args.against)
    if not settings.idx and query is None:
        raise BatchlensError("Say what to drop.", "Give --idx, --where or --against.")
    if not settings.out:
        raise BatchlensError(
            "Say where to write the rest.", "Give --out. The source stays as it is."
        )
    out = Path(settings.out).expanduser()
    require_files(request_from(settings))
    with opened(settings, IndexRange(0, 3)) as dataset:
        plan_for(dataset, out, args.force)  # A refusal should come before a long search.
        held_out = scanning.held_out_for(dataset, args.against)
        options = replace(scanning.options_from(settings), held_out=held_out)
        choice = _choose(settings, dataset, query, options)
        with progress(lambda: f"Writing {out}"):
            result = write_without(dataset, choice.indices, out, args.force)
    for each in choice.left_out:
        is_kept = each.kind == "sample" and each.split == dataset.split_name
        warn(f"Kept {each.brief}: {each.why}. {each.hint}".rstrip() if is_kept else each)
    if result.warning:
        warn(result.warning)
    if settings.json:
        printing.print_json(_as_json(dataset, choice, out, result.not_copied))
    else:
        print(*map(visible, _summary(dataset, choice, out)), sep="\n", file=sys.stderr)


def _query(where: str | None, against: Sequence[str]) -> Query | None:
    """`--against` drops the leaks too, unless the expression says what to do with them."""
    query = None if where is None else Query(expression.parse(where))
    leaks = term("has", "eval-leak")
    if not against or (query is not None and leaks in query.parts):
        return query
    return Query(leaks if query is None else expression.any_of([query.test, leaks]))


def _choose(settings: Settings, dataset: Dataset, query: Query | None, options: Options) -> _Choice:
    named = sorted(set(chosen_indices(dataset, settings.idx)))
    reasons = {"--idx": named} if named else {}
    if query is None:
        return _Choice(named, reasons, [])
    is_collated = settings.stage == "batch" and bool(dataset.collator)
    query = replace(query, ignore_case=settings.ignore_case, collated=is_collated)
    for name in shadowed_fields(query, dataset):
        warn(f"{name} is batchlens's own. The data's field of that name is field(\"{name}\").")
    matches, last = _search(dataset, query, options)
    for note in last.notes:
        warn(note)
    # The files that the source leaves out are reported as not copied.
    left_out = [each for each in last.left_out if each.kind in ("sample", "field")]
    left_out += options.held_out.left_out if options.held_out else ()
    if spared := _unreadable(dataset, query, last, matches).difference(named):
        matches = [index for index in matches if index not in spared]
        hint = f'To drop them, add `or has("{_UNREADABLE}")`, or name them with --idx.'
        why = f"they cannot be read ({format_indices(sorted(spared))})"
        left_out.append(samples_left_out(dataset.split_name, len(spared), why, hint))
    by_rule = reasons_for(query, last.findings, matches)
    if rest := sorted(set(matches).difference(*by_rule.values())):
        by_rule[str(settings.where)] = rest
    return _Choice(sorted({*named, *matches}), reasons | by_rule, left_out)


def _search(dataset: Dataset, query: Query, options: Options) -> tuple[list[int], SearchUpdate]:
    matches: list[int] = []
    last = SearchUpdate((), ScanProgress.of(dataset, 0, None))
    with (
        progress(lambda: f"{'Checking' if last.checking else 'Searching'} {last.progress}"),
        closing(find(dataset, query, options)) as steps,
    ):
        for last in steps:
            matches += [match.place.index for match in last.matches]
    return matches, last


def _unreadable(
    dataset: Dataset, query: Query, last: SearchUpdate, matches: Sequence[int]
) -> set[int]:
    """The matches that only count as an error because nothing is known of them."""
    if term("has", _UNREADABLE) in query.parts:
        return set()
    flagged = (f.hits.indices for f in last.findings if f.rule == _UNREADABLE and f.hits)
    failed = set()
    for index in (index for each in flagged for index in np.intersect1d(each, matches).tolist()):
        try:
            dataset.split.sample(index)
        except SampleError:
            failed.add(index)
    return failed


def _summary(dataset: Dataset, choice: _Choice, out: Path) -> list[str]:
    total, count = dataset.split.known, len(choice.indices)
    others = [name for name in dataset.source.splits if name != dataset.split_name]
    where = f" in {dataset.split_name}" if others else ""
    lines = [f"Dropped {count:,} of {counted(total, 'sample')}{where}."]
    width = max((len(f"{len(indices):,}") for indices in choice.reasons.values()), default=0)
    for why, indices in choice.reasons.items():
        lines.append(f"  {len(indices):>{width},}  {why}: {format_indices(indices, most=8)}")
    unchanged = f", with {first_names(others)} unchanged" if others else ""
    return [*lines, f"Wrote the other {total - count:,} to {out}{unchanged}."]


def _as_json(
    dataset: Dataset, choice: _Choice, out: Path, not_copied: Sequence[str]
) -> dict[str, object]:
    return {
        "source": dataset.request.name,
        "split": dataset.split_name,
        "path": str(out),
        "dropped": len(choice.indices),
        "kept": dataset.split.known - len(choice.indices),
        "indices": choice.indices,
        "reasons": [{"why": why, "count": len(each)} for why, each in choice.reasons.items()],
        "left_out": [each.as_json() for each in choice.left_out],
        "not_copied": list(not_copied),
    }
