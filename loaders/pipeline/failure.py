"""Error messages for the user's code, with its own frames and without any secrets."""

from __future__ import annotations

import linecache
import os
import re
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import shortened
from batchlens.loaders.pipeline.child.clients import passwords
from batchlens.loaders.pipeline.child.runtime import is_library

Frame: TypeAlias = tuple[str, int, str, "str | None"]
"""The file, the line's number, the function and the line."""

_SECRET_NAME = re.compile(r"PASSWORD|SECRET|TOKEN$|API_KEY")
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_CHILD = str(Path(__file__).resolve().with_name("child"))
_SHORT_SECRET = 6
_LAST_LINES = 5
END_OF_PROCESS = "\n[batchlens: this process has ended]\n"


class CodeError(BatchlensError):
    """The user's code raised."""


class StoppedError(CodeError):
    """The user's code crashed, exited or was cancelled, and its process is gone."""


def without_secrets(text: str) -> str:
    named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    for secret in sorted({*passwords(), *(v for v in named if len(v) >= 4)}, key=len, reverse=True):
        pattern = re.escape(secret)
        if len(secret) < _SHORT_SECRET:  # Masking it inside words would give it away.
            pattern = rf"(?<!\w){pattern}(?!\w)"
        text = re.sub(pattern, "***", text)
    return text


def short_path(file: str) -> str:
    return file.rpartition("site-packages/")[2].removeprefix(f"{Path.cwd()}/")


def _last_lines(output: str) -> str:
    """Of a progress bar, which redraws after a carriage return, only its last state."""
    lines = output.rpartition(END_OF_PROCESS)[2].split("\n")
    shown = (line.rstrip().rpartition("\r")[2] for line in lines)
    return "\n".join(list(filter(None, shown))[-_LAST_LINES:])


def _with_frames(error: CodeError, frames: Iterable[Frame]) -> CodeError:
    lines = []
    for file, number, function, line in frames:
        error.user_frame = without_secrets(f"{short_path(file)}:{number} in {function}")
        lines.append(error.user_frame)
        if line:
            lines.append(f"    {without_secrets(line.strip())}")
    if lines:
        error.detail = "\n".join(lines)
    return error


def refused(cause: str, hint: str, frames: list[Frame], output: str = "") -> CodeError:
    """A script's `output` may say why it ended, as argparse's does."""
    error = _with_frames(CodeError(cause, hint), frames)
    if printed := _last_lines(output):
        error.detail = "\n".join(filter(None, (error.detail, "It last printed:", printed)))
    return error


def weights_needed(size: int, frames: list[Frame]) -> CodeError:
    return refused(
        f"The script uses its model before it trains, and batchlens does not load {size / 1e9:,.0f}"
        " GB of weights beside a running job.",
        'Skip that line while os.environ.get("BATCHLENS_DRY_RUN") is set.',
        frames,
    )


def raised(python: str | None, kind: str, text: str, frames: list[Frame]) -> CodeError:
    """`python` is None for code that ran in this process."""
    message = shortened(" ".join(without_secrets(text).split()), 600).rstrip(".")
    hint = ""
    if python is not None and kind == "ModuleNotFoundError":
        hint = f"It ran in {python}: activate your environment, or name it with --python."
    elif python is not None and ("CUDA" in text or "NVIDIA" in text):
        hint = "batchlens hides the GPU from your code: use the CPU there."
    elif python is not None and kind == "KeyError" and re.search("RANK|WORLD_SIZE", text):
        hint = 'If a launcher sets it, name that too, as in --script "torchrun train.py".'
    cause = f"Your code raised {kind}: {message}." if message else f"Your code raised {kind}."
    return _with_frames(CodeError(cause, hint), frames)


def stopped(status: int | None, output: str) -> CodeError:
    """A status of None means cancelled. The frames come from faulthandler's dump in `output`."""
    if status is None:
        cause = "Your code was cancelled."
    elif status >= 0:
        cause = f"Your code exited with status {status}."
    else:
        cause = f"Your code crashed: {signal.strsignal(-status)}."
    output = output.rpartition(END_OF_PROCESS)[2]
    _, found, dump = output.rpartition("(most recent call first):")
    frames = [
        (file, int(number), function, _line(file, int(number)))
        for file, number, function in _DUMPED_FRAME.findall(dump if found else "")
        if not is_library(file) and not file.startswith(_CHILD)
    ]
    last = "" if status is None else _last_lines(output)
    hint = "It may have run out of memory." if status == -signal.SIGKILL else ""
    error = StoppedError(cause, hint, last)
    error.cancelled = status is None
    return _with_frames(error, reversed(frames[:12]))


def _line(file: str, number: int) -> str:
    linecache.checkcache(file)
    return linecache.getline(file, number)
