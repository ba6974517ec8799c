"""Follow a training run that batchlens.tap records, and go from a loss spike to its batch.

It also follows a folder of the step logs that TRL, verl, slime or prime-rl write.
It only reads the folder, so the job may run on another machine, or may have ended.
Without a terminal it prints the spikes, each with the rows that most likely caused it.
With --data it names those rows in your own file, and prints the command that drops them.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from batchlens.cli import arguments, browse
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import request_from
from batchlens.core.errors import BatchlensError
from batchlens.files.remote.url import is_url
from batchlens.loaders.formats.registry import RUN
from batchlens.loaders.request import Request, RunPart
from batchlens.runs.format.folder import RunFolder, newest_run
from batchlens.settings.schema import Settings
from batchlens.tui.launch import has_terminal, launch
from batchlens.tui.preferences import Preferences
from batchlens.tui.state.table import TableSettings

if TYPE_CHECKING:
    from batchlens.loaders.dataset import Dataset
    from batchlens.runs.format.folder import StepId
    from batchlens.runs.history import RunState
    from batchlens.scan.source_summary import SourceRows


def configure(parser: Parser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="the run's folder (default: the newest below here)"
    )
    data = "the data that the job read, raw or tokenized: name its samples (--split picks a split)"
    parser.add_argument("--data", metavar="PATH", help=data)
    arguments.add_run_part(parser)
    parser.add_setting("event_names", "names of event ids (default: the run's)", "FILE_OR_CODE")
    browse.configure_app(parser, "print the metrics, and the spikes with their ranked rows")
    # The rest of a project's batchlens.toml describes its stored data, not what a job was fed.
    parser.loader.config_names = ("tokenizer", "theme", "keys", "export_dir")


def run(args: CommandLine) -> None:
    attach(args.run, args.settings, args.data)


def attach(name: str | None, settings: Settings, data: str | None = None) -> None:
    folder, source = _find_run(name), None
    if data is not None:  # A run has one split, so --split is about the data.
        source, settings = Request(data, settings.split), replace(settings, split=None)
    settings = replace(settings, source=[str(folder.path)], format=RUN)
    if settings.rank is not None and not folder.exists:
        raise BatchlensError(
            "attach shows the ranks of step logs together, since a group may span them.",
            f"Leave out --rank, or open one with `batchlens {folder.path} --rank {settings.rank}`.",
        )
    if settings.json or not has_terminal():
        _summarise(folder, request_from(settings), source, settings.json)
    else:
        exports = Path(settings.export_dir or ".").expanduser()
        preferences = Preferences.load(settings.theme, settings.keys)
        start = settings.idx[0].start if settings.idx else 0
        table = TableSettings.parse(settings.columns, settings.sort, settings.reverse)
        request = request_from(settings)
        launch(request, start, exports, preferences, settings.scan, True, source, table)


def _find_run(name: str | None) -> RunFolder:
    if is_url(name):
        raise BatchlensError("A run cannot be followed at a URL.", "Copy or mount its folder.")
    start = Path(name or ".").expanduser()
    if (found := newest_run(start)) is not None:
        return found
    from batchlens.loaders.run.finding import newest_step_logs

    if (logs := newest_step_logs(start)) is not None:
        return RunFolder(logs.path)
    cause = f"There is no recorded run in or below {start if name else 'this folder'}."
    raise BatchlensError(
        cause if start.exists() else f"{start} does not exist.",
        "Name the folder of batchlens.tap or of step logs, or try `batchlens demo run`.",
    )


def _summarise(folder: RunFolder, request: Request, source: Request | None, as_json: bool) -> None:
    from batchlens.cli import printing
    from batchlens.loaders.opening import open_dataset
    from batchlens.loaders.run.source import require_rank
    from batchlens.runs.history import RunReader
    from batchlens.scan.run_summary import summary_json, summary_lines
    from batchlens.scan.step_log_reader import run_reader

    part, dataset = request.part, None
    require_rank(folder, part.rank)
    reader = run_reader(request)
    if isinstance(reader, RunReader):
        state = reader.read_all(part.rank) if as_json else reader.read_ends(part.rank)
    with suppress(BatchlensError):  # A run that has no batch yet still has a state.
        dataset = open_dataset(replace(request, part=RunPart()), None)
    dataset = dataset and dataset.with_tokenizer(dataset.wanted_tokenizer())
    if not isinstance(reader, RunReader):
        state = reader.read_all(dataset)
    spikes = [spike for spike in state.spikes if part.covers(**spike.step_id._asdict())]
    every_spike = {spike.step_id for spike in state.spikes}
    state = replace(state, spikes=spikes)
    data = _name_rows(source, state, dataset, every_spike) if source else None
    if as_json:
        printing.print_json(summary_json(folder, state, dataset, data))
    else:
        printing.print_lines(summary_lines(folder, state, dataset, data, printing.width()))


def _name_rows(
    request: Request, state: RunState, run: Dataset | None, spikes: Collection[StepId]
) -> SourceRows:
    from batchlens.cli.stderr import progress, warn
    from batchlens.scan.executors.local import default_workers
    from batchlens.scan.options import Options
    from batchlens.scan.recorded_step import spike_steps
    from batchlens.scan.source_rows import SourceSearch, find_parts, open_source
    from batchlens.scan.source_summary import SourceRows

    source, update = open_source(request, run.tokenizer if run else None), None
    try:
        if not (steps := spike_steps(state, run) if run else []):
            return SourceRows(source, {}, ())
        search = SourceSearch(steps, spikes)
        with progress(lambda: update and f"Searching {request.name}: {update.progress}"):
            for update in find_parts(source, search.texts, Options(workers=default_workers())):
                if update.parts is not None:
                    rows = SourceRows(source, search.members(update.parts), update.left_out)
    finally:
        if source.process is not None:
            source.process.close()
    for note in (*source.source.notes, *rows.left_out):
        warn(note)
    return rows
