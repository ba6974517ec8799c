"""Ship Whisper's LoRA adapters as ONNX models, and show that their WER held.

  export   merge each adapter into Whisper, and write <paths.models>/onnx/<lang>/
  parity   transcribe --data with PyTorch and ONNX Runtime, and compare their WER

An adapter is at <LANG>_ADAPTER_PATH, else ./adapters/<lang>. The exit status is
1 if ONNX is worse by more than the tolerance, and 2 if a language or a clip
could not be done. No GPU is used.

A MANIFEST is JSON Lines, CSV or TSV with audio, text and maybe language. Paths
start at the manifest. Any source with input_features and labels serves too.

  {"audio": "clips/001.wav", "text": "good morning", "language": "en"}
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchlens.cli import arguments, printing
from batchlens.cli.stderr import progress, warn
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import visible
from batchlens.settings.files import load_dotenv
from batchlens.speech.libraries import require_extra

_THREADS = 4
_LOG_SECONDS = 10


def _points(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of WER points, such as 2")
    return float(text)


def _token(text: str) -> tuple[str, str]:
    language, _, token = text.rpartition("=")
    return language.lower(), token


def configure(parser: arguments.Parser) -> None:
    parser.add_argument("action", choices=["export", "parity"])
    add = parser.add_argument_group("the models").add_argument
    add("--config", metavar="FILE", help="default: configs/base_config.yaml")
    add("--model", metavar="NAME_OR_PATH", help="the base model; default: model.id")
    add("--out", metavar="D", help="default: paths.models")
    add(
        "--languages",
        nargs="+",
        action="extend",
        metavar="LANG",
        help="default: the config's languages, else all that are found",
    )
    add(
        "--language-token",
        action="append",
        type=_token,
        metavar="[LANG=]TOKEN",
        help="as in training, such as sw; default: language_tokens.<lang>, else detected",
    )
    add("--int8", action="store_true", help="export an int8 decoder, a quarter of the size")
    add("--force", action="store_true", help="write over a model that batchlens did not export")
    add("--threads", type=arguments.positive, metavar="N", help=f"default: up to {_THREADS}")
    add = parser.add_argument_group("parity").add_argument
    add("--data", metavar="MANIFEST", help="audio and text, or a source; default: parity.data")
    add("--split", metavar="NAME", help="of a source; default: train, else the first")
    add("--tolerance", type=_points, metavar="POINTS", help="of WER; default: 2")
    add("--json", action="store_true", help="print strict JSON")


def run(args: argparse.Namespace) -> int:
    require_extra()
    from batchlens.speech.jobs import Job, outcomes
    from batchlens.speech.project import Flags, read_project
    from batchlens.speech.report import outcome_lines

    for warning in load_dotenv():
        warn(warning)
    exporting = args.action == "export"
    if args.int8 and not exporting:
        raise BatchlensError("--int8 is for export.", "Parity measures what was exported.")
    flags = Flags(
        *(args.config, args.model, args.out, args.languages or (), dict(args.language_token or ())),
        *(args.data, args.split, args.tolerance, args.int8),
        threads=args.threads or min(_cores(), _THREADS),
        force=args.force,
    )
    project = read_project(flags, needs_data=not exporting)
    width = printing.width() if sys.stdout.isatty() else None  # A log is for grep.
    done = []
    with _stopping_cleanly(), _steps() as report:
        for outcome in outcomes(
            project, Job.export if exporting else Job.parity, report, args.debug
        ):
            report("")
            done.append(outcome)
            args.status = max(each.exit_status for each in done)
            if not args.json:
                printing.print_lines(outcome_lines(outcome, project, exporting, width))
                sys.stdout.flush()
    if args.json:
        printing.print_json({"languages": [outcome.as_json() for outcome in done]})
    if all(outcome.status == "skipped" for outcome in done):
        raise BatchlensError(
            "No adapter was found.", "Put one in ./adapters/<lang>, or set <LANG>_ADAPTER_PATH."
        )
    if failed := [outcome.language for outcome in done if outcome.exit_status == 2]:
        raise BatchlensError(f"Could not finish {', '.join(failed)}.")
    return int(args.status)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A scheduler's SIGTERM is taken as Ctrl+C, so that the draft of a model is removed."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _steps() -> Iterator[Callable[[str], None]]:
    """A live line on a terminal. A log gets a line now and then, since a run can take hours."""
    step, since, logged = "", time.monotonic(), -float("inf")

    def report(text: str) -> None:
        nonlocal step, logged
        step = text
        if live and not text:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
        elif text and not live and time.monotonic() - logged > _LOG_SECONDS:
            print(visible(text), file=sys.stderr, flush=True)
            logged = time.monotonic()

    with progress(lambda: step and f"{step} · {time.monotonic() - since:.0f} s") as live:
        yield report
