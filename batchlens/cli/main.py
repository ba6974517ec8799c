"""The entry point: choose the command, and turn failures into a message and a status."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from batchlens import __version__
from batchlens.cli import COMMANDS
from batchlens.cli.stderr import explain
from batchlens.core.errors import explained
from batchlens.core.indices import parse_indices

if TYPE_CHECKING:
    from batchlens.cli.arguments import Parser

FAILED = 2


def parser_for(name: str) -> Parser:
    from batchlens.cli import arguments

    command = import_module(f"batchlens.cli.{name}")
    parser = arguments.Parser(
        prog="batchlens" if name == "browse" else f"batchlens {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.configure(parser)
    if "config" not in parser.flags:
        parser.add_argument("--config", metavar="FILE", help="default: ./batchlens.toml")
    parser.add_argument(
        "--debug", action="store_true", help="print tracebacks, and your code's output"
    )
    parser.add_argument("--version", action="version", version=f"batchlens {__version__}")
    return parser


def _parse(name: str, words: Sequence[str]) -> argparse.Namespace:
    from batchlens.cli import arguments, layers

    parser = parser_for(name)
    args = parser.parse_intermixed_args(words)
    if hasattr(args, "source"):
        arguments.recover_source(args)
    if hasattr(args, "idx"):  # `init` reads no data, and must work while the settings are broken.
        layers.fill_in(args, parser)
        args.idx = parse_indices(args.idx or [])
    return args


def main(argv: Sequence[str]) -> int:
    name, words = (argv[0], argv[1:]) if argv and argv[0] in COMMANDS else ("browse", argv)
    debug, args = "--debug" in words, None
    try:
        command = import_module(f"batchlens.cli.{name}")
        args = _parse(name, words)
        debug = args.debug
        status: int = command.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return getattr(args, "status", 0)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if debug:
            import traceback

            traceback.print_exc()
        explain(explained(error))
        return FAILED
    return status


def run() -> None:
    # Before NumPy loads: on a large machine these would start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # Start-up makes many objects and no garbage. The default would walk them again and again.
    gc.set_threshold(400_000)
    # Each NumPy call of the screen lets go of the GIL, and waits this long to get it back.
    sys.setswitchinterval(0.001)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    statuses: list[int] = []
    atexit.register(_leave, statuses)  # The first to register runs last.
    statuses.append(main(sys.argv[1:]))
    sys.exit(statuses[0])


def _leave(statuses: list[int]) -> None:
    """Python's own shutdown takes 50 ms, and aborts if a thread is inside a C++ library."""
    if statuses:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(statuses[0])
