"""Print samples: the decoded input and target, their lengths, and what the loss ignores."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from batchlens.cli import arguments, printing
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import chosen_indices, count_up_to, opened
from batchlens.cli.stderr import warn
from batchlens.core.errors import SampleError
from batchlens.core.indices import IndexRange
from batchlens.export import printout, shown_samples
from batchlens.export.shown_samples import ShownSample
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import Split
from batchlens.settings.schema import Settings

# The printed form says "1,000+ samples" rather than read a huge file to its end.
_COUNTING_SECONDS = 0.5
# Counting a remote source of any other format may download all of it.
_COUNTED_CHEAPLY = ("arrow", "datasets", "parquet")


def configure(parser: Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(parser, "samples, such as 3 9 20:28 (default: the first five)")
    parser.start_section("the output")
    parser.add_setting("context", "add what the databases held at each sample's cutoff")
    parser.add_setting("scores", "add each sample's loss, from the folder that `score` wrote", "D")
    parser.add_setting("json", "print strict JSON")


def run(args: CommandLine) -> None:
    show(args.settings)


def show(settings: Settings) -> None:
    first = IndexRange(0, shown_samples.SHOWN_BY_DEFAULT)
    with opened(settings, first) as dataset:
        indices = chosen_indices(dataset, settings.idx or [first])
        _require_readable(dataset.split, indices)
        is_cheap = dataset.source.format in _COUNTED_CHEAPLY
        is_local = not dataset.source.remote and dataset.source.format != "clickhouse"
        if is_local or (settings.json and is_cheap):
            count_up_to(dataset.split, None, float("inf") if settings.json else _COUNTING_SECONDS)
        for each in dataset.source.left_out_of([dataset.split_name]):
            warn(each)
        entries = shown_samples.read_samples(dataset, indices, settings.context)
        if settings.scores is not None:
            entries = _with_losses(dataset, entries)
    if settings.json:
        printing.print_json(shown_samples.as_json(dataset, entries))
    else:
        printout.print_samples(dataset, entries)


def _with_losses(dataset: Dataset, entries: list[ShownSample]) -> list[ShownSample]:
    from batchlens.scoring.saved import SavedScores

    scores = SavedScores.of(dataset)
    return [
        entry
        if isinstance(entry.content, SampleError)
        else replace(entry, loss=scores.loss_of(dataset.split.sample(entry.index)))
        for entry in entries
    ]


def _require_readable(split: Split, indices: list[int]) -> None:
    """A bad sample is shown among the others. If there are no others, the command fails."""
    for index in indices[1:]:
        with suppress(SampleError):
            split.sample(index)
            return
    split.sample(indices[0])
