"""The entry point: choose the command, and turn failures into a message and a status."""

from __future__ import annotations

import atexit
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from batchlens.cli import COMMANDS, DEFAULT_COMMAND, command_module
from batchlens.cli.stderr import print_error
from batchlens.core.errors import BatchlensError, as_batchlens_error, reason

FAILED = 2
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Terminated(KeyboardInterrupt):
    """Its argument is the signal's number."""


def _terminate(number: int, frame: object) -> None:
    raise _Terminated(number)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl+C, so that temporary files are removed."""
    # A signal that is ignored, as under nohup, stays ignored.
    signals = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is signal.SIG_DFL]
    for number in signals:
        signal.signal(number, _terminate)
    try:
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)


def _failure(error: Exception) -> BatchlensError:
    """Code that writes a file reports its own errors, so a full disk here means stdout's."""
    if isinstance(error, OSError) and error.errno in _DISK_FULL and error.filename is None:
        return BatchlensError(
            f"Cannot write the output: {reason(error)}.", "It is incomplete. Redirect it elsewhere."
        )
    return as_batchlens_error(error)


def main(argv: Sequence[str]) -> int:
    name, words = (argv[0], argv[1:]) if argv and argv[0] in COMMANDS else (DEFAULT_COMMAND, argv)
    debug, args = "--debug" in words, None
    try:
        if sys.stdout is None:
            raise BatchlensError("Standard output is closed.", "Send it to /dev/null instead.")
        from batchlens.cli.arguments import parser_for  # It loads NumPy, so `run` must come first.

        try:
            args = parser_for(name).parse_command_line(words)
            debug = args.debug
            with _stopping_cleanly():
                command_module(name).run(args)
        finally:
            sys.stdout.flush()  # Also after --help, which ends in SystemExit.
    except BrokenPipeError:  # The reader stopped early, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return args.status if args else 0
    except KeyboardInterrupt as stop:
        return 128 + int(stop.args[0] if isinstance(stop, _Terminated) else signal.SIGINT)
    except Exception as error:
        with suppress(OSError):  # Standard error may be on the same full disk.
            if debug:
                import traceback

                traceback.print_exc()
            print_error(_failure(error))
        return FAILED
    return args.status


def run() -> None:
    # Before NumPy loads: on a large machine these would start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # Start-up makes many objects and no garbage, so frequent collections would only slow it.
    gc.set_threshold(400_000)
    # Each NumPy call in the UI thread releases the GIL, and waits this long to get it back.
    sys.setswitchinterval(0.001)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    statuses: list[int] = []
    atexit.register(_exit_now, statuses)  # Registered first, so it runs last.
    statuses.append(main(sys.argv[1:]))
    sys.exit(statuses[0])


def _exit_now(statuses: list[int]) -> None:
    """Skip Python's shutdown: it takes 50 ms, and aborts if a thread is inside a C++ library."""
    if statuses:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        os._exit(statuses[0])
