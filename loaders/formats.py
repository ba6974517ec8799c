"""Which loader reads a file: by its content first, and then by its suffix."""

from __future__ import annotations

import codecs
from dataclasses import dataclass
from importlib import import_module

from batchlens.core.errors import BatchlensError
from batchlens.loaders.file import DataFile, data_file
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.structure import NoSamplesError
from batchlens.storage.url import Location


@dataclass(frozen=True)
class Format:
    module: str
    """Has `open_file(file, stage)`. It is imported only when a file needs it."""
    suffixes: tuple[str, ...]
    magic: tuple[bytes, ...] = ()
    whole: bool = False
    """One file may be one sample."""


_PICKLE = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
FORMATS = {
    "parquet": Format("parquet", (".parquet", ".pq"), (b"PAR1",)),
    "arrow": Format("arrow", (".arrow", ".arrows", ".feather", ".ipc"), (b"ARROW1", b"\xff" * 4)),
    "pt": Format("pt", (".pt", ".pth", ".pkl", ".pickle"), (b"PK\x03\x04", *_PICKLE), whole=True),
    "jsonl": Format("json_lines", (".jsonl", ".ndjson")),
    "json": Format("json_document", (".json",), (b"{", b"["), whole=True),
}

_UNPACK = "Unpack it first."
_REFUSED = {
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run `git lfs pull`."),
    b"\x1f\x8b": ("compressed with gzip", _UNPACK),
    b"\x28\xb5\x2f\xfd": ("compressed with zstd", _UNPACK),
    b"BZh": ("compressed with bzip2", _UNPACK),
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
    codecs.BOM_UTF16_LE: ("UTF-16 text", "Convert it: iconv -f utf-16 -t utf-8."),
    codecs.BOM_UTF16_BE: ("UTF-16 text", "Convert it: iconv -f utf-16 -t utf-8."),
}


def format_by_suffix(name: str) -> str | None:
    lower = name.lower()
    return next((key for key, format in FORMATS.items() if lower.endswith(format.suffixes)), None)


def sniff(file: DataFile) -> str:
    head = file.read(0, 4096)
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not text and file.size <= len(head):
        raise BatchlensError(f"{file.path} is empty.", "Check the step that wrote it.")
    for magic, (what, hint) in _REFUSED.items():
        if head.startswith(magic):
            raise BatchlensError(f"{file.path} is {what}.", hint)
    for name, format in FORMATS.items():
        if (text if name == "json" and b"\0" not in head else head).startswith(format.magic):
            return name
    if file.path.suffix == ".py":
        raise BatchlensError(
            f"{file.path} is code.", f"Name what to run, as in {file.path}:pipeline."
        )
    if (named := format_by_suffix(file.path.name)) is None:
        raise BatchlensError(
            f"{file.path} is in no format that batchlens knows.",
            f"It reads datasets folders, {', '.join(FORMATS)}; --format names one.",
        )
    return "json" if named == "jsonl" else named


def open_file(path: Location, format: str | None = None, stage: Stage | None = None) -> Source:
    file = data_file(path)
    name = format if format and file.size else sniff(file)
    loader = import_module(f"batchlens.loaders.{FORMATS[name].module}")
    try:
        source: Source = loader.open_file(file, stage)
    except NoSamplesError as error:
        raise BatchlensError(f"{path} {error.cause}", error.hint) from None
    except BatchlensError as error:
        found = sniff(file)
        if not name.startswith(found):
            raise BatchlensError(
                f"{path} is {found}, not {name}.", "Leave out --format."
            ) from error
        raise
    return source
