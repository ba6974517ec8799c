"""Which loader reads a file: by its content first, and then by its suffix."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from batchlens.core.errors import BatchlensError, reason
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


_PICKLE = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_LLM_C = tuple(magic.to_bytes(4, "little") for magic in (20240520, 20240801))
FORMATS = {
    "parquet": Format(".parquet", (".parquet", ".pq"), (b"PAR1",)),
    "arrow": Format(".arrow", (".arrow", ".arrows", ".feather", ".ipc"), (b"ARROW1", b"\xff" * 4)),
    "webdataset": Format(".webdataset", (".tar", ".tgz"), (b"ustar",), 257, sequential=True),
    "safetensors": Format(".safetensors", (".safetensors",), whole=True, windowed=True),
    "npy": Format(".npy", (".npy",), (b"\x93NUMPY",), windowed=True),
    "npz": Format(".npz", (".npz",), whole=True, windowed=True),
    "pt": Format(".pt", (".pt", ".pth", ".pkl", ".pickle"), (b"PK\x03\x04", *_PICKLE), whole=True),
    "megatron": Format(".megatron", (".idx",), (b"MMIDIDX\0\0", b"TNTIDX\0\0")),
    "tokens": Format(".token_stream", (".bin",), _LLM_C, windowed=True),
    "jsonl": Format(".json_lines", (".jsonl", ".ndjson"), sequential=True),
    "json": Format(".json_document", (".json",), whole=True, sequential=True),
    "csv": Format(".csv_rows", (".csv", ".tsv"), sequential=True),
}
_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}

_PACKED = (b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_PACKED_SUFFIX = re.compile(r"\.(gz|gzip|zst|zstd)$")
_UNPACK = "Unpack it first."
_REFUSED = {
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run `git lfs pull`."),
    **{b"BZh%d1AY" % level: ("compressed with bzip2", _UNPACK) for level in range(1, 10)},
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
}
_BINARY = re.compile(rb"[\0-\x08]")
_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46"


@cache
def _plugged_in() -> Mapping[str, Format]:
    """Modules in the entry point group `batchlens.formats`, with `SUFFIXES` and maybe `MAGIC`."""
    from importlib.metadata import entry_points

    found = {}
    for point in entry_points(group="batchlens.formats"):
        try:
            module = import_module(point.module)
            magic = tuple(getattr(module, "MAGIC", ()))
            found[point.name] = Format(point.module, tuple(module.SUFFIXES), magic)
        except Exception as error:
            raise BatchlensError(
                f"The format {point.name} of {point.module} cannot be loaded: {reason(error)}.",
                "Mend or uninstall the package that provides it.",
            ) from error
    return found


def _names() -> str:
    return ", ".join(["datasets", *FORMATS, *_plugged_in()])


def format_named(name: str) -> Format:
    if (format := FORMATS.get(name) or _plugged_in().get(name)) is None:
        raise BatchlensError(f"There is no format {name!r}.", f"Formats: {_names()}.")
    return format


def format_by_suffix(name: str) -> str | None:
    """Among the built-in formats. A suffix of compression is looked past."""
    lower = name.lower()
    lower = _PACKED_SUFFIX.sub("", lower) if lower.endswith(("z", "zip", "zst", "zstd")) else lower
    return _BY_SUFFIX.get(lower[lower.rfind(".") :])


def without_partners(names: Iterable[str]) -> list[str]:
    """A `.bin` beside its `.idx` is read through that, and is no file of its own."""
    names = list(names)
    stems = {name[:-4] for name in names if name[-4:].lower() == ".idx"}
    return [n for n in names if not (n[:-4] in stems and n[-4:].lower() == ".bin")]


def partner(file: DataFile, suffix: str) -> DataFile | None:
    """The file of the same stem with another suffix, in the letter case of this one's."""
    suffix = suffix.upper() if file.path.suffix.isupper() else suffix
    try:
        return file.sibling(file.path.stem + suffix)
    except BatchlensError:
        return None


def _by_content(file: DataFile, head: bytes, may_be_raw: bool) -> str | None:
    if head[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if head.startswith(b"PK\x03\x04"):
        first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        return "npz" if first_member.endswith(b".npy") else "pt"
    # Two bytes are also a token, so in a raw stream they prove nothing.
    weak = may_be_raw and head.startswith(_PICKLE) and _OLD_TORCH not in head[:32]
    if weak and file.read(file.size - 1, file.size) != b".":
        return None
    for name, format in FORMATS.items():
        if head.startswith(format.magic, format.magic_at):
            return name
    opens = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))
    return "json" if opens and not _BINARY.search(head) else None


def sniff(file: DataFile) -> str:
    head, named = file.read(0, 4096), format_by_suffix(file.path.name)
    if len(head) < 4096 and not head.removeprefix(codecs.BOM_UTF8).strip():
        raise BatchlensError(f"{file.path} is empty.", "Check the step that wrote it.")
    for magic, (what, hint) in _REFUSED.items():
        if head.startswith(magic):
            raise BatchlensError(f"{file.path} is {what}.", hint)
    if file.path.suffix == ".py":
        raise BatchlensError(
            f"{file.path} is code.", f"Name what to run, as in {file.path}:pipeline."
        )
    for name, format in () if named else _plugged_in().items():
        if head.startswith(format.magic) or file.path.name.lower().endswith(format.suffixes):
            return name
    if named == "tokens" and partner(file, ".idx") is not None:
        return "megatron"
    if found := _by_content(file, head, named in ("tokens", "npy")):
        return found
    if named in ("tokens", "npy"):  # OLMo's .npy files have no header.
        return "tokens"
    if named != "csv" and not _BINARY.search(head):
        from batchlens.loaders.csv_layout import looks_like_table

        named = "csv" if looks_like_table(file) else named
    if named is None:
        raise BatchlensError(
            f"{file.path} is in no format that batchlens knows.",
            f"--format names one: {_names()}.",
        )
    return "json" if named == "jsonl" else named


def _as_text(file: DataFile, format: str | None) -> DataFile:
    """The file without its compression, and in UTF-8."""
    if format == "tokens":
        return file
    if (head := file.read(0, 4)).startswith(_PACKED):
        from batchlens.loaders.unpacked import decompressed

        file = decompressed(file)
        head = file.read(0, 4)
    may_be_raw = format_by_suffix(file.path.name) in ("tokens", "npy")
    marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not may_be_raw and (marked or re.fullmatch(rb"[\[{]\0[ -~\s]\0|\0[\[{]\0[ -~\s]", head)):
        from batchlens.loaders.unpacked import from_utf16

        return from_utf16(file)
    return file


def open_file(
    path: Location,
    format: str | None = None,
    stage: Stage | None = None,
    window: Window | None = None,
) -> Source:
    stored = data_file(path)
    file = _as_text(stored, format)
    name = format if format and stored.size else sniff(file)
    kind = format_named(name)
    if file is not stored and not kind.sequential:
        raise BatchlensError(
            f"{path} is compressed or re-encoded {name}, which cannot be read at random.", _UNPACK
        )
    loader = import_module(kind.module, "batchlens.loaders")
    try:
        source: Source = loader.open_file(file, stage, *[window or Window()] * kind.windowed)
    except NoSamplesError as error:
        raise BatchlensError(f"{path} {error.cause}", error.hint) from None
    except BatchlensError as error:
        if format and (found := _other_format(file, name)):
            raise BatchlensError(
                f"{path} is {found}, not {name}.", "Leave out --format."
            ) from error
        raise
    except Exception as error:  # Damage can put any value in any place.
        raise file.damaged(reason(error)) from error
    return source


def _other_format(file: DataFile, name: str) -> str | None:
    found = sniff(file) if name != "tokens" else name
    return None if name.startswith(found) else found
