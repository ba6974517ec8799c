"""The entry point: choose the command, and turn failures into a message and a status."""

from __future__ import annotations

import argparse
import atexit
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from batchlens import __version__
from batchlens.cli import COMMANDS
from batchlens.cli.stderr import explain
from batchlens.core.errors import BatchlensError, explained, reason
from batchlens.core.indices import parse_indices

if TYPE_CHECKING:
    from batchlens.cli.arguments import Parser

FAILED = 2
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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


class _Terminated(KeyboardInterrupt):
    """Its argument is the signal's number."""


def _terminate(number: int, frame: object) -> None:
    raise _Terminated(number)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A scheduler's SIGTERM and a lost connection act as Ctrl+C, so that drafts are removed."""
    # One that is ignored, as under nohup, stays so.
    endings = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is signal.SIG_DFL]
    for number in endings:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in endings:
            signal.signal(number, signal.SIG_DFL)


def _failure(error: Exception) -> BatchlensError:
    """Whatever writes a file explains its own failures, so a full disk here is the output's."""
    if isinstance(error, OSError) and error.errno in _FULL and error.filename is None:
        return BatchlensError(
            f"Cannot write the output: {reason(error)}.", "It is cut short. Send it elsewhere."
        )
    return explained(error)


def main(argv: Sequence[str]) -> int:
    name, words = (argv[0], argv[1:]) if argv and argv[0] in COMMANDS else ("browse", argv)
    debug, args = "--debug" in words, None
    try:
        if sys.stdout is None:
            raise BatchlensError("Standard output is closed.", "Send it to /dev/null instead.")
        command = import_module(f"batchlens.cli.{name}")
        try:
            args = _parse(name, words)
            debug = args.debug
            with _stopping_cleanly():
                status: int = command.run(args)
        finally:
            sys.stdout.flush()  # Also after --help, which ends in SystemExit.
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return getattr(args, "status", 0)
    except KeyboardInterrupt as stop:
        return 128 + int(stop.args[0] if isinstance(stop, _Terminated) else signal.SIGINT)
    except Exception as error:
        with suppress(OSError):  # Standard error may be on the same full disk.
            if debug:
                import traceback

                traceback.print_exc()
            explain(_failure(error))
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
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        os._exit(statuses[0])
