"""Say how the data is read: its layout, which tokens are trained, and each field's role and why."""

from __future__ import annotations

from contextlib import suppress

from batchlens.cli import arguments, printing
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import opened
from batchlens.core.errors import SampleError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import visible
from batchlens.core.sample import Sample
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.detection_samples import DETECTION_SAMPLES
from batchlens.views.explanation import Explanation

_TITLES = {"sample": "The stored samples", "batch": "The collated rows"}


def configure(parser: Parser) -> None:
    arguments.add_source(parser)
    arguments.add_reading(parser)
    parser.start_section("the output")
    parser.add_setting("json", "print strict JSON")


def run(args: CommandLine) -> None:
    with opened(args.settings, IndexRange(0, 1)) as dataset:
        stages = _explanations(dataset)
    if args.settings.json:
        listed = [{"stage": stage, **each.as_json()} for stage, each in stages.items()]
        about = {"source": dataset.request.name, "split": dataset.split_name}
        printing.print_json({**about, "stages": listed})
        return
    lines = [
        [(visible(dataset.request.name), "heading"), (f" · {visible(dataset.split_name)}", "")]
    ]
    for stage, explanation in stages.items():
        lines += [[], [(_TITLES[stage], "focus")]] if len(stages) > 1 else [[]]
        lines += explanation.lines(printing.width())
    printing.print_lines(lines)


def _explanations(dataset: Dataset) -> dict[str, Explanation]:
    sample = _first_readable(dataset)
    stages: dict[str, Explanation] = {
        dataset.source.stage: Explanation.of(sample, dataset.convention)
    }
    if dataset.collator and dataset.request.stage != "sample":
        row, _ = dataset.collated_reading(sample.index, dataset.batch_at(sample.index))
        stages["batch"] = Explanation.of(row.sample, row.convention)
    return stages


def _first_readable(dataset: Dataset) -> Sample:
    for index in filter(dataset.split.reaches, range(DETECTION_SAMPLES)):
        with suppress(SampleError):
            return dataset.split.sample(index)
    return dataset.split.sample(0)
