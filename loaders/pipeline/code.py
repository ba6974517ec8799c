"""Which of the user's code to run, with what, and in which interpreter."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.settings.files import TABLE_PREFIX, names_code


class Script(NamedTuple):
    """What `--script` names. It runs as `__main__` until it starts to train."""

    name: str
    arguments: list[str]
    variables: dict[str, str]
    is_module: bool = False
    python: str | None = None
    """The interpreter, if the command gave its path."""


def is_code(name: object) -> bool:
    """`module:name` or `file.py:name`, unless a file really has that name."""
    return isinstance(name, str) and names_code(name) and not os.path.lexists(name)


def is_table(name: object) -> bool:
    return isinstance(name, str) and name.startswith(TABLE_PREFIX) and not os.path.lexists(name)


@dataclass(frozen=True, eq=False, repr=False)
class Code:
    collate: str | Callable[[list[Any]], Any] | None = None
    """Its name or, from Python, the collator itself."""
    python: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """From `--set`, `--cache-dir` and `--max-seq-len`."""
    watch: bool = False

    @property
    def is_live(self) -> bool:
        return callable(self.collate)

    @property
    def collator_name(self) -> str | None:
        if not callable(self.collate):
            return self.collate
        from batchlens.loaders.pipeline.child.dataset import collator_name

        return collator_name(self.collate)

    def __post_init__(self) -> None:
        if not (self.collate is None or self.is_live or is_code(self.collate)):
            raise BatchlensError(
                f"{self.collate!r} does not name a collator.", "Give module:name or file.py:name."
            )


def interpreter(named: str | None) -> str:
    """The Python of --python, else of the active virtual or conda environment, else our own."""
    if named is None:
        folders = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
        found = (shutil.which(Path(folder, "bin", "python")) for folder in folders)
        return str(next(filter(None, found), sys.executable))
    path = Path(named).expanduser()
    program = str(path / "bin" / "python") if path.is_dir() else os.path.expanduser(named)  # noqa: PTH111
    if (python := shutil.which(program)) is None:
        raise BatchlensError(
            f"{named} is not a Python interpreter.", "Give --python a program, or an environment."
        )
    return python
