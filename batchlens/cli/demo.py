"""Browse built-in data: chats with planted faults, events, speech, pictures, a run, or RL."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from batchlens.cli import attach, browse
from batchlens.cli.arguments import CommandLine, Parser
from batchlens.demo import demo_folder
from batchlens.settings.schema import Settings

_EVENTS = "batchlens.demo.events"
_SPEECH = "batchlens.demo.speech"
_VISION = "batchlens.demo.vision"
_RUNS = ("run", "rl")


def configure(parser: Parser) -> None:
    kinds = ["text", "events", "speech", "vision", *_RUNS]
    parser.add_argument("kind", nargs="?", choices=kinds, default="text", help="default: text")
    browse.configure_app(parser)
    parser.loader.config_names = ()  # A project's settings describe its own data, not the demo.


def run(args: CommandLine) -> None:
    settings = replace(args.settings, title="demo", scan=args.kind not in _RUNS)
    if args.kind == "text":
        with demo_folder() as folder:
            browse.browse(replace(settings, source=[str(folder)]))
    elif args.kind in _RUNS:
        with demo_folder(args.kind) as folder:
            attach.attach(str(folder), settings)
    elif args.kind == "events":
        settings = replace(settings, event_names=f"{_EVENTS}:EVENT_NAMES")
        _browse_pipeline(settings, f"{_EVENTS}:Visits", f"{_EVENTS}:Collator")
    elif args.kind == "vision":
        from batchlens.demo.vision import write_processor

        with tempfile.TemporaryDirectory() as scratch:
            write_processor(processor := Path(scratch, "tiny-vision"))
            settings = replace(settings, tokenizer=str(processor))
            _browse_pipeline(settings, f"{_VISION}:Chats", f"{_VISION}:collate")
    else:
        from batchlens.demo.speech import write_tokenizer

        with tempfile.TemporaryDirectory() as scratch:
            write_tokenizer(tokenizer := Path(scratch, "tiny-speech"))
            settings = replace(settings, tokenizer=str(tokenizer))
            _browse_pipeline(settings, f"{_SPEECH}:Clips", f"{_SPEECH}:collate")


def _browse_pipeline(settings: Settings, source: str, collate: str) -> None:
    """These demos run as a user's code does, so that they have a collator to show."""
    browse.browse(replace(settings, source=[source], collate=collate, python=sys.executable))
