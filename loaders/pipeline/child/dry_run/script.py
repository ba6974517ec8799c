"""Run the user's script as `__main__`, as `python` would."""

from __future__ import annotations

import importlib.util
import os
import runpy
import shutil
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from .. import runtime
from ..naming import UsageError
from .guard import DryRun


class ScriptEnded(UsageError):
    """It came to its end, so there is no traceback. `place` is the last line that it ran."""

    place: list[traceback.FrameSummary]


def run(script: Mapping[str, Any], dry_run: DryRun) -> NoReturn:
    """It either raises, or is stopped by `dry_run`. `script` is the parent's `Script`."""
    name = script["name"]
    dry_run.guard_script()
    for key, value in script["variables"].items():  # That removed those about ranks.
        os.environ.setdefault(key, value)
    sys.argv = [name, *script["arguments"]]
    main: list[FrameType] = []

    def remember_main(frame: FrameType, *_: Any) -> None:
        if frame.f_globals.get("__name__") == "__main__":
            main.append(frame)
            sys.settrace(None)

    try:
        if script["is_module"]:
            _require_module(name)
            sys.settrace(remember_main)
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            file = _find(name)
            sys.path[0] = str(file.resolve().parent)
            sys.settrace(remember_main)
            runpy.run_path(str(file), run_name="__main__")
    except SystemExit as error:
        status = error.code
        if not isinstance(status, int | None):
            print(status, file=sys.stderr)
        how = f"exited with status {status}" if isinstance(status, int) and status else "exited"
        ended = UsageError(f"{name} {how} before it reached a trainer or a DataLoader.", "")
        raise ended.with_traceback(error.__traceback__) from None
    ended = ScriptEnded(*_why_it_ended(name, dry_run))
    ended.place = list(map(runtime.summary_of, main))
    raise ended


def _why_it_ended(name: str, dry_run: DryRun) -> tuple[str, str]:
    if dry_run.has_trainer:
        return (
            f"{name} built a trainer, and ended without starting it.",
            "It may need an argument such as --do_train.",
        )
    return (
        f"{name} ended before it reached a trainer or a DataLoader.",
        "Give --script the arguments that you train with, all inside one pair of quotes.",
    )


def _find(name: str) -> Path:
    """A file, or a command that a Python package installed."""
    file = Path(name).expanduser()
    if file.is_file():
        return file.absolute()
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if (command := shutil.which(name, path=folders)) is None:
        raise UsageError(f"{name} does not exist.", "Check the path in --script.")
    with Path(command).open("rb") as stream:
        start = stream.read(512)
    if not (start.startswith(b"#!") and b"python" in start):
        raise UsageError(f"{name} is not a Python program.", "Give --script the one that it runs.")
    return Path(command)


def _require_module(name: str) -> None:
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        raise UsageError(
            f"There is no module {name} here, or in {sys.executable}.",
            "Run batchlens from the project's root, or name its interpreter with --python.",
        )
