"""The entry point: choose the command, and turn failures into a message and a status."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from batchlens.core.errors import BatchlensError, explained
from batchlens.core.printable import visible

COMMANDS = ("demo", "show", "export")
FAILED = 2


def warn(message: object) -> None:
    print(f"batchlens: {visible(str(message))}", file=sys.stderr)


def main(argv: Sequence[str]) -> int:
    name, words = (argv[0], argv[1:]) if argv and argv[0] in COMMANDS else ("browse", argv)
    debug = "--debug" in words
    try:
        from batchlens.cli.arguments import parse

        command = import_module(f"batchlens.cli.{name}")
        args = parse(name, command, words)
        debug = args.debug
        status: int = command.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if debug:
            import traceback

            traceback.print_exc()
        failure: BatchlensError = explained(error)
        warn(failure.cause)
        if failure.hint:
            print(f"  {visible(failure.hint)}", file=sys.stderr)
        return FAILED
    return status


def run() -> None:
    # Before NumPy loads: on a large machine these would start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # Start-up makes many objects and no garbage. The default would walk them again and again.
    gc.set_threshold(400_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(main(sys.argv[1:]))
