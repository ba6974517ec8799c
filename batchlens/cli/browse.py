"""See what your model is really fed.

commands:
  batchlens [SOURCE]          browse samples in the terminal
  batchlens --script "FILE"   browse what a training script would train on
  batchlens demo              browse built-in data
  batchlens show [SOURCE]     print samples
  batchlens explain [SOURCE]  say how the fields are read, and why
  batchlens export [SOURCE]   write a batch to a file
  batchlens check [SOURCE]    run the rules over every sample
  batchlens stats [SOURCE]    draw the distributions of each split
  batchlens find [SOURCE]     print the indices that match a text or an expression
  batchlens drop [SOURCE]     write the data without some of its samples
  batchlens score [SOURCE]    compute the loss of each sample under a model
  batchlens rules [NAME]      list the rules, or explain one
  batchlens attach [RUN]      follow a recorded training run
  batchlens onnx export       merge Whisper adapters into ONNX models
  batchlens onnx parity       compare their WER with PyTorch's
  batchlens init              write a starting lens.py and batchlens.toml
  batchlens doctor            check versions, settings, the terminal and databases
  batchlens completion SHELL  print the Tab completion for bash, zsh or fish
"""

from __future__ import annotations

import os
from pathlib import Path

from batchlens.cli import arguments
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.cli.opening import request_from
from batchlens.loaders.request import Request
from batchlens.settings.schema import Settings
from batchlens.themes import THEME_NAMES
from batchlens.tui.keymap import DEFAULT_KEYS
from batchlens.tui.launch import has_terminal, launch
from batchlens.tui.preferences import Preferences
from batchlens.tui.state.table import TableSettings


def configure(parser: Parser) -> None:
    arguments.add_source(parser)
    configure_app(parser)
    parser.add_setting("scores", "the folder that `score` wrote: list and shade by loss", "D")


def configure_app(parser: Parser, json_help: str = "print what `show --json` prints") -> None:
    arguments.add_reading(parser, "the sample to start at")
    parser.start_section("the app")
    add = parser.add_setting
    add("columns", "the list's columns, with commas: fields, length, trained or loss", "A,B")
    add("sort", "order the list by a column or an expression, the smallest first", "EXPR")
    add("reverse", "put the largest first")
    add("watch", "reload your code when it is saved")
    add("scan", "start the full scan at once")
    add("export_dir", "where the export key writes (default: the working directory)", "D")
    add("device", "where the score key runs --model, such as cuda (default: cpu)", "NAME")
    add("theme", "the theme (default: the last one chosen with Ctrl+P)", choices=THEME_NAMES)
    add("keys", f"rebind a key, as in export=ctrl+s. Names: {', '.join(DEFAULT_KEYS)}", "NAME=KEY")
    add("json", json_help)


def run(args: CommandLine) -> None:
    browse(args.settings)


def browse(settings: Settings) -> None:
    if settings.json or not has_terminal():
        from batchlens.cli.show import show
        from batchlens.cli.stderr import warn

        if settings.sort:
            warn("--sort orders only the app's list. `batchlens find --sort` prints that order.")
        show(settings)
    else:
        open_app(settings)


def open_app(settings: Settings, attach: bool = False) -> None:
    request, start = request_from(settings), settings.idx[0].start if settings.idx else None
    if settings.scores is not None:
        from batchlens.scoring.folder import ScoreFolder

        ScoreFolder(Path(settings.scores).expanduser()).manifest()  # A typo is a plain error.
    export_folder = Path(settings.export_dir or ".").expanduser()
    preferences = Preferences.load(settings.theme, settings.keys)
    table = TableSettings.parse(settings.columns, settings.sort, settings.reverse)
    attach = attach or (start is None and _follows_steps(request, settings))
    launch(request, start, export_folder, preferences, settings.scan, attach, table=table)


def _follows_steps(request: Request, settings: Settings) -> bool:
    """Step logs open on their curve, unless a flag is about the rows of all steps."""
    if request.path is None or not os.path.isdir(request.path):  # noqa: PTH112 (Path may raise.)
        return False
    if any((settings.sort, settings.scan, settings.scores, settings.split)):
        return False
    from batchlens.loaders.run.finding import step_logs_of

    logs = step_logs_of(request) if settings.rank is None else None
    return logs is not None and bool(logs.files())
