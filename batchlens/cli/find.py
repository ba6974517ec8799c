"""Print the indices of the samples that match, one per line. All conditions must hold.

An expression may use length, trained (0 to 1), trained_tokens, padding, index, findings, errors,
warnings, any scalar field, and text("..."), regex("..."), ids(1, 2), event("...") and has("rule").
Seq2seq samples also have input_length and target_length, and --scores adds loss. Rollouts have
reward, rewards.NAME, advantage, completion_length, ended, logprob_gap, prompt_group, group_mean,
group_spread, group_size and group_flat. For example:

  batchlens find data/sft --where 'trained == 0 and length > 500'

The exit status is 1 if some of the data could not be searched.
"""

from __future__ import annotations

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from batchlens.checks.leaks.held_out import HeldOut
from batchlens.checks.report import TOKENIZED_BY
from batchlens.checks.tally import Place
from batchlens.cli import arguments, printing, scanning
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import opened
from batchlens.cli.stderr import clear_progress, progress, warn
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted, visible
from batchlens.export import write
from batchlens.loaders.dataset import Dataset
from batchlens.runs.format.folder import origin_json
from batchlens.scan.walk import ScanProgress
from batchlens.search import expression
from batchlens.search.find import SearchUpdate, find, sort_matches
from batchlens.search.query import Query, ids_term, term
from batchlens.search.validation import shadowed_fields
from batchlens.settings.schema import Settings


def configure(parser: Parser) -> None:
    parser.start_section("what to find")
    add = parser.add_setting
    add("text", "decoded text, which may span tokens", "T")
    add("regex", "a regular expression over the decoded text", "R")
    add("ids", "consecutive token ids", "ID")
    add("event", "an event type", "TYPE")
    add("where", "an expression, as described above", "EXPR")
    add("ignore_case", "ignore case in text and regular expressions", also=["-i"])
    add("sort", "order the matches by an expression, such as length", "EXPR")
    add("scores", "the folder that `score` wrote. It gives each sample a loss", "D")
    scanning.add_against(parser, 'held-out data, for has("eval-leak")')
    add("reverse", "put the largest first")
    add("out", "also export the matches, as `export` does", "FILE")
    parser.add_argument("--force", action="store_true", help=arguments.FORCE_HELP)
    scanning.configure(parser)
    scanning.add_ignore(parser)


def _query(settings: Settings) -> Query:
    values = {"text": settings.text, "regex": settings.regex}
    conditions = [term(kind, value) for kind, value in values.items() if value is not None]
    if settings.ids:
        conditions.append(ids_term(" ".join(settings.ids)))
    if settings.event is not None:
        conditions.append(term("event", settings.event))
    if settings.where is not None:
        conditions.append(expression.parse(settings.where))
    if not conditions and not settings.sort:
        raise BatchlensError(
            "Say what to find.", "Give --text, --regex, --ids, --event or --where."
        )
    sort = expression.parse(settings.sort or "index") if settings.sort or settings.reverse else None
    test = expression.all_of(conditions or [True])
    return Query(test, sort, settings.ignore_case, settings.stage == "batch")


def _search(
    settings: Settings, dataset: Dataset, query: Query, held_out: HeldOut | None
) -> tuple[list[int], dict[int, Place], int, SearchUpdate]:
    """The indices that were not printed, their places for JSON, the count, and the last update.

    Matches are printed as they come, unless they are needed for sorting, JSON or a file.
    """
    is_streaming = not (settings.json or settings.out or query.sort is not None)
    indices: list[int] = []
    keys: list[object] = []
    places: dict[int, Place] = {}
    count, last = 0, SearchUpdate((), ScanProgress.of(dataset, 0, settings.limit))

    def status() -> str:
        if last.checking:
            return f"Checking {last.progress}"
        return f"Searching {last.progress} · {count:,} found"

    options = replace(scanning.options_from(settings), held_out=held_out)
    with progress(status), closing(find(dataset, query, options)) as steps:
        for last in steps:
            count += len(last.matches)
            if not is_streaming:
                indices += (match.place.index for match in last.matches)
                keys += (match.key for match in last.matches)
                if settings.json:
                    places |= {match.place.index: match.place for match in last.matches}
            elif last.matches:
                clear_progress()
                print(*(match.place.index for match in last.matches), sep="\n", flush=True)
    if query.sort is not None:
        indices = sort_matches(indices, keys, settings.reverse)
    return indices, places, count, last


def run(args: CommandLine) -> None:
    settings = args.settings
    query = _query(settings)
    with opened(settings, IndexRange(0, 3)) as dataset:
        query = replace(query, collated=query.collated and bool(dataset.collator))
        if settings.out and dataset.split.on_demand:
            raise BatchlensError(
                "An iterable cannot be read twice.", "Use `export --idx` after this."
            )
        out = Path(settings.out).expanduser() if settings.out else None
        if out is not None:
            write.require_target(dataset, out, args.force)
        for name in shadowed_fields(query, dataset):
            warn(f"{name} is batchlens's own. The data's field of that name is field(\"{name}\").")
        held_out = scanning.held_out_for(dataset, args.against)
        indices, places, count, last = _search(settings, dataset, query, held_out)
        is_finished = not dataset.split.reaches(last.progress.done)
        if out is not None and indices:
            write.export_to(dataset, indices, out, force=args.force)
    scanned, left_out = (
        last.progress.done,
        [*last.left_out, *(held_out.left_out if held_out else ())],
    )
    for note in last.notes:
        warn(note)
    scanning.report_left_out(args, left_out)
    if settings.json:
        about = {"source": dataset.request.name, "split": dataset.split_name, "scanned": scanned}
        about["complete"] = is_finished and not left_out
        about["left_out"] = [each.as_json() for each in left_out]
        about |= TOKENIZED_BY if last.notes else {}
        matches = [vars(places[n]) | origin_json(dataset.split.origin(n)) for n in indices]
        printing.print_json({**about, "count": count, "indices": indices, "matches": matches})
    elif indices:
        print(*indices, sep="\n")
    if sys.stderr.isatty() or settings.out or left_out or not count:
        searched = counted(scanned - sum(e.count for e in left_out if e.was_scanned), "sample")
        searched = f"the {searched} searched" if left_out else searched
        summary = f"{count:,} of {searched} in {dataset.split_name} match"
        if settings.out:
            summary += f", written to {settings.out}" if count else ", so nothing was written"
        print(visible(f"{summary}."), file=sys.stderr)
