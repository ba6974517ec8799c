"""Follow a training run that batchlens.tap records, and go from a loss spike to its batch.

It only reads the folder, so the job may run on another machine, or may have ended.
Without a terminal it prints the spikes, each with the rows that most likely caused it.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from batchlens.cli import arguments, browse
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import request_from
from batchlens.core.errors import BatchlensError
from batchlens.files.remote.url import is_url
from batchlens.loaders.formats.registry import RUN
from batchlens.loaders.request import Request, RunPart
from batchlens.runs.format.folder import RunFolder, newest_run
from batchlens.settings.schema import Settings
from batchlens.tui.launch import has_terminal


def configure(parser: Parser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="the run's folder (default: the newest below here)"
    )
    arguments.add_run_part(parser)
    parser.add_setting("event_names", "names of event ids (default: the run's)", "FILE_OR_CODE")
    browse.configure_app(parser, "print the metrics, and the spikes with their ranked rows")
    # The rest of a project's batchlens.toml describes its stored data, not what a job was fed.
    parser.loader.config_names = ("tokenizer", "theme", "keys", "export_dir")


def run(args: CommandLine) -> None:
    attach(args.run, args.settings)


def attach(name: str | None, settings: Settings) -> None:
    folder = _find_run(name)
    settings = replace(settings, source=[str(folder.path)], format=RUN)
    if settings.json or not has_terminal():
        _summarise(folder, request_from(settings), settings.json)
    else:
        browse.open_app(settings, attach=True)


def _find_run(name: str | None) -> RunFolder:
    if is_url(name):
        raise BatchlensError("A run cannot be followed at a URL.", "Copy or mount its folder.")
    start = Path(name or ".").expanduser()
    if (found := newest_run(start)) is not None:
        return found
    cause = f"There is no recorded run in or below {start if name else 'this folder'}."
    raise BatchlensError(
        cause if start.exists() else f"{start} does not exist.",
        "Name the folder that batchlens.tap was given, or try `batchlens demo run`.",
    )


def _summarise(folder: RunFolder, request: Request, as_json: bool) -> None:
    from batchlens.cli import printing
    from batchlens.loaders.opening import open_dataset
    from batchlens.loaders.run.source import require_rank
    from batchlens.runs.history import RunReader
    from batchlens.scan.run_summary import summary_json, summary_lines

    part, dataset = request.part, None
    require_rank(folder, part.rank)
    state = RunReader(folder).read_all(part.rank)
    spikes = [spike for spike in state.spikes if part.covers(**spike.step_id._asdict())]
    with suppress(BatchlensError):  # A run that has no batch yet still has a state.
        dataset = open_dataset(replace(request, part=RunPart()), None)
    dataset = dataset and dataset.with_tokenizer(dataset.wanted_tokenizer())
    state = replace(state, spikes=spikes)
    if as_json:
        printing.print_json(summary_json(folder, state, dataset))
    else:
        printing.print_lines(summary_lines(folder, state, dataset, printing.width()))
