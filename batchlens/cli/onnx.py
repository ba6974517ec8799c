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
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from batchlens.cli import arguments, printing
from batchlens.cli.stderr import clear_progress, progress, warn
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import visible
from batchlens.settings.files import load_dotenv
from batchlens.settings.schema import positive
from batchlens.speech.libraries import require_speech_extra

if TYPE_CHECKING:
    from batchlens.speech.parity.clips import Clip

_THREADS = 4
_LOG_SECONDS = 10


def _points(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of WER points, such as 2")
    return float(text)


def _threads(text: str) -> int:
    try:
        return positive(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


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
    add("--threads", type=_threads, metavar="N", help=f"default: up to {_THREADS}")
    add = parser.add_argument_group("parity").add_argument
    add("--data", metavar="MANIFEST", help="audio and text, or a source; default: parity.data")
    add("--split", metavar="NAME", help="of a source; default: train, else the first")
    add("--tolerance", type=_points, metavar="POINTS", help="of WER; default: 2")
    add("--json", action="store_true", help="print strict JSON")


def run(args: argparse.Namespace) -> None:
    require_speech_extra()
    from batchlens.speech.jobs import LanguageJob, run_languages
    from batchlens.speech.project import ExportFlags, read_project
    from batchlens.speech.report import result_lines

    for warning in load_dotenv():
        warn(warning)
    exporting = args.action == "export"
    if args.int8 and not exporting:
        raise BatchlensError("--int8 is for export.", "Parity measures what was exported.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    flags = ExportFlags(
        config=args.config,
        model=args.model,
        out=args.out,
        languages=args.languages or (),
        language_tokens=dict(args.language_token or ()),
        data=args.data,
        tolerance=args.tolerance,
        int8=args.int8,
        threads=args.threads or min(cores or 1, _THREADS),
        force=args.force,
    )
    project = read_project(flags, needs_data=not exporting)
    width = printing.width() if sys.stdout.isatty() else None  # Logs stay unwrapped, for grep.
    done = []
    work = LanguageJob.export if exporting else LanguageJob.parity
    with ExitStack() as cleanup, _steps() as report:
        # The data is opened first, so that a broken manifest is reported before a long export.
        clips = _open_clips(project.data, args.split, cleanup) if project.data else []
        for result in run_languages(project, clips, work, report, args.debug):
            report("")
            done.append(result)
            args.status = max(each.exit_status for each in done)
            if not args.json:
                printing.print_lines(result_lines(result, project, exporting, width))
                sys.stdout.flush()
    if args.json:
        printing.print_json({"languages": [result.as_json() for result in done]})
    if all(result.status == "skipped" for result in done):
        raise BatchlensError(
            "No adapter was found.", "Put one in ./adapters/<lang>, or set <LANG>_ADAPTER_PATH."
        )
    if failed := [result.language for result in done if result.exit_status == 2]:
        raise BatchlensError(f"Could not finish {', '.join(failed)}.")


def _open_clips(data: str, split_name: str | None, cleanup: ExitStack) -> list[Clip]:
    """From a manifest, or from any source. `cleanup` ends the user's code, if that runs."""
    from batchlens.core.conventions.convention import Role
    from batchlens.loaders.opening import open_dataset, process_for
    from batchlens.loaders.request import Request
    from batchlens.speech.parity.clips import manifest_clips, sample_clips
    from batchlens.speech.parity.manifest import is_manifest

    if is_manifest(path := Path(data).expanduser()):
        return manifest_clips(path)
    request = Request(data, split_name)
    if (process := process_for(request)) is not None:
        cleanup.callback(process.close)
    dataset = open_dataset(request, process)
    split, roles = dataset.split, dataset.convention.roles
    if not roles.keys() >= {Role.FEATURES, Role.LABELS}:
        raise BatchlensError(
            f"{request.name} has no input_features and labels.",
            "--data takes such a source, or JSON Lines or CSV with audio and text.",
        )
    if split.on_demand:
        raise BatchlensError(
            f"{request.name} is an iterable, which may have no end.", "Save some of it to a file."
        )
    return sample_clips(dataset.split_name, split.count(), split.sample, roles)


@contextmanager
def _steps() -> Iterator[Callable[[str], None]]:
    """Progress: one updating line on a terminal, and an occasional line in a log."""
    step, since, logged = "", time.monotonic(), -float("inf")

    def report(text: str) -> None:
        nonlocal step, logged
        step = text
        if not text:
            clear_progress()
        elif not live and time.monotonic() - logged > _LOG_SECONDS:
            print(visible(text), file=sys.stderr, flush=True)
            logged = time.monotonic()

    with progress(lambda: step and f"{step} · {time.monotonic() - since:.0f} s") as live:
        yield report
