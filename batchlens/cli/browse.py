"""See what your model is really fed.

commands:
  batchlens [SOURCE]          browse samples in the terminal
  batchlens demo              browse built-in data
  batchlens show [SOURCE]     print samples
  batchlens export [SOURCE]   write a batch to a file
  batchlens check [SOURCE]    run the rules over every sample
  batchlens stats [SOURCE]    draw the distributions of each split
  batchlens find [SOURCE]     print the indices that match a text or an expression
  batchlens rules [NAME]      list the rules, or explain one
  batchlens attach [RUN]      follow a recorded training run
  batchlens onnx export       merge Whisper adapters into ONNX models
  batchlens onnx parity       compare their WER with PyTorch's
  batchlens init              write a starting lens.py and batchlens.toml
  batchlens doctor            versions, terminal, tokenizer cache and databases
  batchlens completion SHELL  print the Tab completion for bash, zsh or fish
"""

from __future__ import annotations

import argparse
from pathlib import Path

from batchlens.cli import arguments
from batchlens.cli.opening import request_from
from batchlens.loaders.request import Request
from batchlens.themes import THEME_NAMES
from batchlens.tui.keymap import USUAL
from batchlens.tui.launch import has_terminal, launch
from batchlens.tui.preferences import Preferences


def configure(parser: arguments.Parser) -> None:
    arguments.add_source(parser)
    configure_app(parser)


def configure_app(parser: arguments.Parser) -> None:
    arguments.add_reading(parser, idx="the sample to start at")
    add = parser.add_argument_group("the app").add_argument
    add("--watch", action="store_true", help="reload your code when it is saved")
    add("--scan", action="store_true", help="start the full scan at once")
    add("--export-dir", metavar="D", help="where e writes (the working directory)")
    add("--theme", choices=THEME_NAMES, help="default: the last one chosen with Ctrl+P")
    add(
        "--keys",
        action="append",
        type=arguments.assignment,
        metavar="NAME=KEY",
        help=f"move a key, as in export=ctrl+s. Names: {', '.join(USUAL)}",
    )
    add("--json", action="store_true", help="print what `show --json` does")


def run(args: argparse.Namespace) -> int:
    if args.json or not has_terminal():
        from batchlens.cli import show

        return show.run(args)
    open_app(request_from(args), args)
    return 0


def open_app(request: Request, args: argparse.Namespace, attach: bool = False) -> None:
    start, exports = args.idx[0].start if args.idx else 0, Path(args.export_dir or ".")
    preferences = Preferences.load(args.theme, dict(args.keys or []))
    launch(request, start, exports.expanduser(), preferences, args.scan, attach)
