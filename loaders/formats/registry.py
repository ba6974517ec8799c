"""The formats that there are, built in or plugged in, and how each is known."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from batchlens.core.errors import BatchlensError, reason
from batchlens.plugins import plugins


@dataclass(frozen=True)
class Format:
    module: str
    """Has `open_file(file, stage)`. It is imported only when a file needs it."""
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()
    magic_at: int = 0
    whole: bool = False
    """One file may be one sample."""
    windowed: bool = False
    """It may hold a flat stream, so its `open_file` also takes a `Window`."""
    sequential: bool = False
    """It is read from front to back, so it may be compressed."""


@dataclass(frozen=True)
class Window:
    """How the user wants a flat token stream cut into samples."""

    length: int | None = None
    dtype: str | None = None


RUN = "run"
"""For --format: a folder that the tap wrote."""
PICKLE_MAGIC = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_LLM_C = tuple(magic.to_bytes(4, "little") for magic in (20240520, 20240801))
FORMATS = {
    "parquet": Format(".parquet", (".parquet", ".pq"), (b"PAR1",)),
    "arrow": Format(
        ".arrow.ipc", (".arrow", ".arrows", ".feather", ".ipc"), (b"ARROW1", b"\xff" * 4)
    ),
    "webdataset": Format(".webdataset", (".tar", ".tgz"), (b"ustar",), 257, sequential=True),
    "safetensors": Format(".safetensors", (".safetensors",), whole=True, windowed=True),
    "npy": Format(".npy", (".npy",), (b"\x93NUMPY",), windowed=True),
    "npz": Format(".npz", (".npz",), whole=True, windowed=True),
    "pt": Format(
        ".pt", (".pt", ".pth", ".pkl", ".pickle"), (b"PK\x03\x04", *PICKLE_MAGIC), whole=True
    ),
    "megatron": Format(".megatron", (".idx",), (b"MMIDIDX\0\0", b"TNTIDX\0\0")),
    "tokens": Format(".token_stream", (".bin",), _LLM_C, windowed=True),
    "jsonl": Format(".json.lines", (".jsonl", ".ndjson"), sequential=True),
    "json": Format(".json.document", (".json",), whole=True, sequential=True),
    "csv": Format(".csv.rows", (".csv", ".tsv"), sequential=True),
}
_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
_PACKED_SUFFIX = re.compile(r"\.(gz|gzip|zst|zstd)$")


@cache
def plugged_in() -> Mapping[str, Format]:
    """Modules in the entry point group `batchlens.formats`, with `SUFFIXES` and maybe `MAGIC`."""
    found = {}
    for name, path in plugins("batchlens.formats"):
        try:
            module = import_module(path)
            found[name] = Format(path, tuple(module.SUFFIXES), tuple(getattr(module, "MAGIC", ())))
        except Exception as error:
            raise BatchlensError(
                f"The format {name} of {path} cannot be loaded: {reason(error)}.",
                "Mend or uninstall the package that provides it.",
            ) from error
    return found


def format_names() -> str:
    return ", ".join(["datasets", RUN, *FORMATS, *plugged_in()])


def format_named(name: str) -> Format:
    if (format := FORMATS.get(name) or plugged_in().get(name)) is None:
        raise BatchlensError(f"There is no format {name!r}.", f"Formats: {format_names()}.")
    return format


def format_by_suffix(name: str) -> str | None:
    """Among the built-in formats. A suffix of compression is looked past."""
    lower = name.lower()
    lower = _PACKED_SUFFIX.sub("", lower) if lower.endswith(("z", "zip", "zst", "zstd")) else lower
    return _BY_SUFFIX.get(lower[lower.rfind(".") :])
