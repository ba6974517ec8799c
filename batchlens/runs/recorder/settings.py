"""The arguments of `batchlens.tap`, as plain data that can be pickled to another process."""

from __future__ import annotations

import json
import logging
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError, reason

KEEP = 64
MAX_BYTES = 2 << 30
_SPECIAL_TOKENS = ("bos", "eos", "pad", "unk", "mask", "sep", "cls")
_LAUNCHERS = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}


def warn(text: str) -> None:
    # Not `warnings`, which `-W error` would turn into the end of the job.
    logging.getLogger("batchlens").warning("batchlens: %s Training goes on.", text)


@dataclass(frozen=True)
class TapSettings:
    folder: Path
    keep: int
    max_bytes: int
    rank: int | None
    metadata: Mapping[str, Any]
    files: Mapping[str, str] = field(repr=False)
    """The tokenizer's files, by name. `metadata["tokenizer"]` is the folder to save them in."""

    @classmethod
    def of(
        cls,
        folder: str | os.PathLike[str],
        keep: int = KEEP,
        *,
        tokenizer: Any = None,
        event_names: Any = None,
        max_bytes: int = MAX_BYTES,
        rank: int | None = None,
    ) -> TapSettings:
        _require_integer("keep", keep, 1)
        _require_integer("max_bytes", max_bytes, 1)
        if rank is not None:
            _require_integer("rank", rank, 0)
        metadata: dict[str, Any] = {}
        files: dict[str, str] = {}
        try:
            if tokenizer is not None:
                metadata["tokenizer"], files = _tokenizer(tokenizer)
        except Exception as error:
            warn(f"The run will not remember its tokenizer: {reason(error)}.")
        try:
            if event_names is not None:
                metadata["event_names"] = _event_names(event_names)
        except Exception as error:
            warn(f"The run will not remember its event names: {reason(error)}.")
        return cls(Path(folder).expanduser().absolute(), keep, max_bytes, rank, metadata, files)

    def find_rank(self) -> tuple[int, bool]:
        """This process's rank, and whether there may be others. Called at the first batch."""
        if self.rank is not None:
            return self.rank, True
        group: Any = sys.modules.get("torch.distributed")
        if group is not None and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size() > 1
        for rank, size in _LAUNCHERS.items():
            if os.environ.get(rank, "").isdecimal():
                return int(os.environ[rank]), os.environ.get(size) != "1"
        return 0, False


def _require_integer(name: str, value: object, minimum: int) -> None:
    if not isinstance(value, int) or value < minimum:
        raise BatchlensError(f"{name} is {value!r}.", f"Give a whole number from {minimum} up.")


def _tokenizer(tokenizer: Any) -> tuple[str, dict[str, str]]:
    """Its name, or a folder and its files. An object is saved whole: it may have added tokens."""
    if isinstance(tokenizer, str | os.PathLike):
        path = Path(tokenizer).expanduser()
        return str(path.absolute()) if path.exists() else os.fspath(tokenizer), {}
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    name = getattr(tokenizer, "name_or_path", "")
    if not hasattr(backend, "to_str"):
        if not name:
            raise TypeError(f"a {type(tokenizer).__name__} has no tokenizer.json and no name")
        return _tokenizer(name)
    tokens = {role: getattr(tokenizer, f"{role}_token", None) for role in _SPECIAL_TOKENS}
    config = {f"{role}_token": str(token) for role, token in tokens.items() if token is not None}
    config["tokenizer_class"] = type(tokenizer).__name__
    folder = "tokenizers/" + (re.sub(r"[^\w.-]", "-", Path(name).name).strip(".") or "recorded")
    return folder, {"tokenizer_config.json": json.dumps(config), "tokenizer.json": backend.to_str()}


def _event_names(names: Any) -> Any:
    if isinstance(names, str | os.PathLike):
        names = json.loads(Path(names).expanduser().read_bytes())
    if not isinstance(names, Mapping):
        names = dict(enumerate(names))
    pairs = ((k, v) if isinstance(v, str) else (v, k) for k, v in names.items())
    return {str(int(number)): str(getattr(name, "name", name)) for number, name in pairs}
