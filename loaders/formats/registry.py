"""The file formats and how each is recognised. docs/architecture.md shows how to add one."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import NamedTuple

from batchlens.core.errors import BatchlensError, reason
from batchlens.plugins import plugins


class Format(NamedTuple):
    module: str
    """It has `open_file`. Relative to this folder, or a plugin's full name. Imported on demand."""
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()
    """What its files start with. Content wins over the suffix."""
    magic_at: int = 0
    text: bool = False
    """Its loader is given UTF-8, whatever the file's encoding."""
    compressible: bool = False
    """Its loader reads from front to back, so it can be given a gzip or zstd file, decompressed."""
    single_sample: bool = False
    """A file may hold just one sample. A folder of such files is counted without opening each."""
    windowed: bool = False
    """It may hold a flat token stream, so its `open_file` also takes a `TokenWindow`."""
    raw: bool = False
    """Any bytes may start its files, so they are told by name, and never taken for gzip."""


class TokenWindow(NamedTuple):
    """`--seq-len` and `--dtype`: how a flat token stream is cut into samples."""

    length: int | None = None
    dtype: str | None = None


RUN = "run"
"""The `--format` of a recorded run, which is a folder and has no entry here."""
PICKLE_MAGIC = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_TORCH = (b"PK\x03\x04", *PICKLE_MAGIC)
_ARROW = (b"ARROW1", b"\xff" * 4)
LLM_C_MAGIC = tuple(magic.to_bytes(4, "little") for magic in (20240520, 20240801))
FORMATS = {
    "parquet": Format(".parquet", (".parquet", ".pq"), (b"PAR1",)),
    "arrow": Format(".arrow.ipc", (".arrow", ".arrows", ".feather", ".ipc"), _ARROW),
    "webdataset": Format(
        ".webdataset", (".tar", ".tgz"), (b"ustar",), magic_at=257, compressible=True
    ),
    "safetensors": Format(".safetensors", (".safetensors",), single_sample=True, windowed=True),
    "npy": Format(".npy", (".npy",), (b"\x93NUMPY",), windowed=True),
    "npz": Format(".npz", (".npz",), single_sample=True, windowed=True),
    "pt": Format(".pt", (".pt", ".pth", ".pkl", ".pickle"), _TORCH, single_sample=True),
    "megatron": Format(".megatron", (".idx",), (b"MMIDIDX\0\0", b"TNTIDX\0\0")),
    "tokens": Format(".token_stream", (".bin",), LLM_C_MAGIC, windowed=True, raw=True),
    "litgpt": Format(".litgpt", (), (b"LITPKDS",), windowed=True),
    "olmo": Format(".olmo", (), windowed=True, raw=True),
    "datatrove": Format(".datatrove", (".ds",), windowed=True, raw=True),
    "mds": Format(".shards.mds", (".mds",), raw=True),
    "litdata": Format(".shards.litdata", (), windowed=True, raw=True),
    "hdf5": Format(".hdf5", (".h5", ".hdf5", ".hdf"), (b"\x89HDF\r\n\x1a\n",), windowed=True),
    "jsonl": Format(".json.lines", (".jsonl", ".ndjson"), text=True, compressible=True),
    "json": Format(".json.document", (".json",), text=True, compressible=True, single_sample=True),
    "csv": Format(".csv.rows", (".csv", ".tsv"), text=True, compressible=True),
}
_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
_COMPRESSION_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd")

SHARD_INDEX = "index.json"
"""It describes the shards of MosaicML and of litdata."""
MDS_SHARD = r"(?i:.*\.mds(\.(zstd|gz|bz2|br|snappy))?)"
LITDATA_CHUNK = r"chunk-\d+-\d+(\.zstd(:\d+)?)?\.bin"
_OLMO_PAIRS = (("token_ids", "labels_mask"), ("input_ids", "label_mask"))


def olmo_pair(name: str) -> tuple[str, str] | None:
    """The names of the ids and of their loss mask, if this is one of them."""
    for pair in _OLMO_PAIRS:
        for start in pair:
            if name.startswith(start) and name.endswith(".npy"):
                return pair[0] + name[len(start) :], pair[1] + name[len(start) :]
    return None


@cache
def plugin_formats() -> Mapping[str, Format]:
    """Modules in the entry point group `batchlens.formats`, with `SUFFIXES` and maybe `MAGIC`."""
    formats = {}
    for name, path in plugins("batchlens.formats"):
        try:
            module = import_module(path)
            magic = getattr(module, "MAGIC", ())
            formats[name] = Format(path, tuple(module.SUFFIXES), tuple(magic))
        except Exception as error:
            raise BatchlensError(
                f"The format {name} of {path} cannot be loaded: {reason(error)}.",
                "Fix or uninstall the package that provides it.",
            ) from error
    return formats


def format_names() -> str:
    return ", ".join(["datasets", RUN, *FORMATS, *plugin_formats()])


def format_named(name: str) -> Format:
    if (format := FORMATS.get(name) or plugin_formats().get(name)) is None:
        raise BatchlensError(f"There is no format {name!r}.", f"Formats: {format_names()}.")
    return format


def format_by_suffix(name: str) -> str | None:
    """Built-in formats only. A suffix such as `.gz` is ignored."""
    lower = name.lower()
    if lower.endswith(_COMPRESSION_SUFFIXES):
        lower = lower.rpartition(".")[0]
    return _BY_SUFFIX.get(lower[lower.rfind(".") :])
