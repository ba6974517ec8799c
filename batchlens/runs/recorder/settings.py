"""The arguments of `batchlens.tap`, as plain data that can be pickled to another process."""

from __future__ import annotations

import json
import logging
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.live_tokenizer import LiveTokenizer
from batchlens.core.tokenizer import is_ctc, token_ids

KEEP = 64
MAX_BYTES = 2 << 30
_GENERATION_FILE = "generation_config.json"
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
    stops: frozenset[int] = frozenset()
    """The tokens that end a rollout, if the tokenizer is an object."""

    @classmethod
    def of(
        cls,
        folder: str | os.PathLike[str],
        keep: int = KEEP,
        *,
        tokenizer: Any = None,
        model: Any = None,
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
        stops: tuple[int, ...] = ()
        try:
            if tokenizer is not None:
                metadata["tokenizer"], files = _tokenizer(tokenizer, model)
                stops = token_ids(getattr(tokenizer, "eos_token_id", None))
                stops += token_ids(
                    json.loads(files.get(_GENERATION_FILE, "{}")).get("eos_token_id")
                )
        except Exception as error:
            warn(f"The run will not remember its tokenizer: {reason(error)}.")
        try:
            if event_names is not None:
                metadata["event_names"] = _event_names(event_names)
        except Exception as error:
            warn(f"The run will not remember its event names: {reason(error)}.")
        path = Path(folder).expanduser().absolute()
        return cls(path, keep, max_bytes, rank, metadata, files, frozenset(stops))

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


def _tokenizer(tokenizer: Any, model: Any) -> tuple[str, dict[str, str]]:
    """Its name, or a folder and its files. An object is saved whole: it may have added tokens."""
    if isinstance(tokenizer, str | os.PathLike):
        path = Path(tokenizer).expanduser()
        return str(path.absolute()) if path.exists() else os.fspath(tokenizer), {}
    live = LiveTokenizer.of(tokenizer)
    if (text := live.to_json()) is None:
        if not live.name:
            raise TypeError(f"a {type(live.backend).__name__} has no tokenizer.json and no name")
        return _tokenizer(live.name, model)
    files = {"tokenizer_config.json": json.dumps(live.config)}
    files["vocab.json" if is_ctc(live.config) else "tokenizer.json"] = text
    if stops := token_ids(_generation_config(model, live.name).get("eos_token_id")):
        files[_GENERATION_FILE] = json.dumps({"eos_token_id": stops})
    name = re.sub(r"[^\w.-]", "-", Path(live.name).name).strip(".")
    return f"tokenizers/{name or 'recorded'}", files


def _generation_config(model: Any, name: str) -> dict[str, Any]:
    """The model's, or else the one in the folder or cached hub model that the tokenizer is from."""
    with suppress(AttributeError, TypeError):
        return dict(vars(model.generation_config))
    with suppress(KeyError, OSError, TypeError, ValueError):
        file = Path(name, _GENERATION_FILE).expanduser()
        if not (name and file.is_file()):
            file = sys.modules["huggingface_hub"].try_to_load_from_cache(name, _GENERATION_FILE)
        return dict(json.loads(Path(file).read_bytes()))
    return {}


def _event_names(names: Any) -> Any:
    if isinstance(names, str | os.PathLike):
        names = json.loads(Path(names).expanduser().read_bytes())
    if not isinstance(names, Mapping):
        names = dict(enumerate(names))
    pairs = ((k, v) if isinstance(v, str) else (v, k) for k, v in names.items())
    return {str(int(number)): str(getattr(name, "name", name)) for number, name in pairs}
