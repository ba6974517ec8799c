"""Follow a training run that batchlens.tap records, and go from a loss spike to its batch.

It only reads the folder, so the job may run on another machine, or may have ended.
Without a terminal it prints the spikes, each with its likeliest rows.
"""

from __future__ import annotations

import argparse
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from batchlens.cli import arguments, browse, layers
from batchlens.cli.opening import request_from
from batchlens.core.errors import BatchlensError
from batchlens.files.remote.url import is_url
from batchlens.loaders.formats.registry import RUN
from batchlens.loaders.request import Request, RunPart
from batchlens.runs.format.folder import RunFolder
from batchlens.runs.search import newest_run
from batchlens.tui.launch import has_terminal

# The rest of a project's batchlens.toml describes its stored data, and not what a job was fed.
_SETTINGS = ("tokenizer", "theme", "keys", "export-dir")


def configure(parser: arguments.Parser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="default: the newest run below here")
    arguments.add_run_part(parser)
    parser.add_argument("--event-names", metavar="FILE_OR_CODE", help="default: the run's own")
    browse.configure_app(parser)
    parser.flags["json"].help = "print the metrics, and the spikes with their ranked rows"


def run(args: argparse.Namespace) -> int:
    folder = _found(args.run)
    if not hasattr(args, "title"):
        configure(own := arguments.Parser())
        layers.fill_in_some(args, own, _SETTINGS)
    given = arguments.source_defaults() | vars(args) | {"source": [str(folder.path)], "format": RUN}
    request = request_from(argparse.Namespace(**given))
    if args.json or not has_terminal():
        _summarise(folder, request, args.json)
    else:
        browse.open_app(request, args, attach=True)
    return 0


def _found(name: str | None) -> RunFolder:
    if is_url(name):
        raise BatchlensError("A run cannot be followed at a URL.", "Copy or mount its folder.")
    near = Path(name or ".").expanduser()
    if (found := newest_run(near)) is not None:
        return found
    cause = f"There is no recorded run in or below {near if name else 'this folder'}."
    raise BatchlensError(
        cause if near.exists() else f"{near} does not exist.",
        "Name the folder that batchlens.tap was given, or try `batchlens demo run`.",
    )


def _summarise(folder: RunFolder, request: Request, as_json: bool) -> None:
    from batchlens.cli import printing
    from batchlens.loaders.opening import open_dataset
    from batchlens.loaders.run.source import require_rank
    from batchlens.runs.history import History
    from batchlens.scan.run_summary import summary_json, summary_lines

    part, like = request.part, None
    require_rank(folder, part.rank)
    standing = History(folder).whole(part.rank)
    asked = [spike for spike in standing.spikes if part.covers(**vars(spike.moment))]
    with suppress(BatchlensError):  # A run that has no batch yet still has a state.
        like = open_dataset(replace(request, part=RunPart()), None)
    like = like and like.with_tokenizer(like.wanted_tokenizer())
    standing = replace(standing, spikes=asked)
    if as_json:
        printing.print_json(summary_json(folder, standing, like))
    else:
        printing.print_lines(summary_lines(folder, standing, like, printing.width()))
