"""Browse built-in data: chats with planted faults, a shop's events, speech, or a training run."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from batchlens.cli import arguments, attach, browse
from batchlens.demo import demo_folder

_EVENTS = "batchlens.demo.events"
_SPEECH = "batchlens.demo.speech"


def configure(parser: arguments.Parser) -> None:
    parser.add_argument(
        "kind", nargs="?", choices=["text", "events", "speech", "run"], default="text"
    )
    browse.configure_app(parser)


def run(args: argparse.Namespace) -> int:
    args = argparse.Namespace(**arguments.source_defaults(), **vars(args), title="demo")
    args.scan = args.kind != "run"
    if args.kind == "events":  # A pipeline like anyone's, so that there is a collator to flip to.
        args.source, args.collate = [f"{_EVENTS}:Visits"], f"{_EVENTS}:Collator"
        args.event_names, args.python = f"{_EVENTS}:EVENT_NAMES", sys.executable
        return browse.run(args)
    if args.kind == "run":
        with demo_folder("run") as folder:
            args.run = str(folder)
            return attach.run(args)
    if args.kind == "speech":
        from batchlens.demo.speech import write_tokenizer

        args.source, args.collate = [f"{_SPEECH}:Clips"], f"{_SPEECH}:collate"
        with tempfile.TemporaryDirectory() as scratch:
            write_tokenizer(tokenizer := Path(scratch, "tiny-speech"))
            args.tokenizer, args.python, args.scan = str(tokenizer), sys.executable, True
            return browse.run(args)
    with demo_folder() as folder:
        args.source = [str(folder)]
        return browse.run(args)
