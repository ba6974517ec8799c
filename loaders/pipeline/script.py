"""Read `--script` as a shell would read the command that starts training."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.loaders.pipeline.code import Script

_EXAMPLE = 'Give it as in --script "train.py --config sft.yaml".'
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_PYTHON = re.compile(r"python[\d.]*")
_REDIRECTION = re.compile(r"\|\|?|&&?|;|\d?>>?.*|&>.*|<")
_RANK_LAUNCHERS = ("torchrun", "deepspeed", "torch.distributed.run", "torch.distributed.launch")
_LAUNCHERS = (*_RANK_LAUNCHERS, "accelerate", "accelerate.commands.launch", "uv", "poetry", "srun")
_ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}


def parse_script(command: str) -> Script:
    """Variables before the command are set. A launcher and its options are left out."""
    words = _words(command)
    variables = {}
    while words and _ASSIGNMENT.match(words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value
    if not words:
        raise BatchlensError("--script names no script.", _EXAMPLE)
    first = Path(words[0]).name
    python = words[0] if _PYTHON.fullmatch(first) and first != words[0] else None
    is_launched = _PYTHON.fullmatch(first) or first in (*_LAUNCHERS, "-m")
    start = _start_of_script(words) if is_launched else 0
    if any(Path(word).name in _RANK_LAUNCHERS for word in words[:start]):
        variables = _ONE_RANK | variables
    name, *arguments = words[start:]
    if name.endswith((".sh", ".ipynb")) or name in ("bash", "sh", "sbatch"):
        raise BatchlensError(f"--script runs Python files, and {name} is not one.", _EXAMPLE)
    return Script(name, arguments, variables, _is_module(words, start), python)


def _words(command: str) -> list[str]:
    if os.path.isfile(command):  # noqa: PTH113 (Path's raises for a name that is too long.)
        return [command]
    try:
        words = shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        raise BatchlensError(f"Cannot read --script: {str(error).lower()}.", _EXAMPLE) from None
    unquoted = command.split()
    if sign := next(
        (word for word in words if _REDIRECTION.fullmatch(word) and word in unquoted), None
    ):
        raise BatchlensError(
            f"--script takes one command, and no shell runs it, so {sign} cannot work.", _EXAMPLE
        )
    return [os.path.expanduser(word) for word in words]  # noqa: PTH111


def _start_of_script(words: list[str]) -> int:
    for place, word in enumerate(words):
        if word.endswith(".py") or (_is_module(words, place) and word not in _LAUNCHERS):
            return place
    raise BatchlensError(f"--script names {words[0]}, but no .py file or -m MODULE.", _EXAMPLE)


def _is_module(words: list[str], place: int) -> bool:
    return place > 0 and words[place - 1] in ("-m", "--module")
