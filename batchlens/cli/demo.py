"""Browse built-in data: a few thousand chats, with some faults planted in them."""

from __future__ import annotations

import argparse

from batchlens.cli import arguments, browse
from batchlens.demo import demo_folder


def configure(parser: arguments.Parser) -> None:
    parser.add_argument("kind", nargs="?", choices=["text"], default="text")
    browse.configure_app(parser)


def run(args: argparse.Namespace) -> int:
    with demo_folder() as folder:
        args.source, args.cache_dir, args.title = [str(folder)], None, "demo"
        return browse.run(args)
