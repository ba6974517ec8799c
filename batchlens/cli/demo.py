"""Browse built-in data: chats with planted faults, a shop's event streams, or a training run."""

from __future__ import annotations

import argparse
import sys

from batchlens.cli import arguments, attach, browse
from batchlens.demo import demo_folder

_EVENTS = "batchlens.demo.events"


def configure(parser: arguments.Parser) -> None:
    parser.add_argument("kind", nargs="?", choices=["text", "events", "run"], default="text")
    browse.configure_app(parser)


def run(args: argparse.Namespace) -> int:
    defaults = arguments.Parser()
    arguments.add_source(defaults)
    args = argparse.Namespace(**vars(defaults.parse_args([])), **vars(args), title="demo")
    args.scan = args.kind != "run"
    if args.kind == "events":  # A pipeline like anyone's, so that there is a collator to flip to.
        args.source, args.collate = [f"{_EVENTS}:Visits"], f"{_EVENTS}:Collator"
        args.event_names, args.python = f"{_EVENTS}:EVENT_NAMES", sys.executable
        return browse.run(args)
    if args.kind == "run":
        with demo_folder("run") as folder:
            args.run = str(folder)
            return attach.run(args)
    with demo_folder() as folder:
        args.source = [str(folder)]
        return browse.run(args)
