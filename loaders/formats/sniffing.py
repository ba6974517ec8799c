"""Which loader reads a file: by its content first, and then by its suffix."""

from __future__ import annotations

import codecs
import re
from importlib import import_module

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.remote.url import Location
from batchlens.loaders.file import DataFile, data_file, partner
from batchlens.loaders.formats.registry import (
    FORMATS,
    PICKLE_MAGIC,
    Window,
    format_by_suffix,
    format_named,
    format_names,
    plugged_in,
)
from batchlens.loaders.source import NoSamplesError, Source, Stage

_PACKED = (b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_UNPACK = "Unpack it first."
_REFUSED = {
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run `git lfs pull`."),
    **{b"BZh%d1AY" % level: ("compressed with bzip2", _UNPACK) for level in range(1, 10)},
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
}
_BINARY = re.compile(rb"[\0-\x08]")
_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46"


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
    loader = import_module(kind.module, "batchlens.loaders.formats")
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


def sniff(file: DataFile) -> str:
    head, named = file.read(0, 4096), format_by_suffix(file.path.name)
    if len(head) < 4096 and not head.removeprefix(codecs.BOM_UTF8).strip():
        raise BatchlensError(f"{file.path} is empty.", "Check the step that wrote it.")
    refuse_stand_in(file, head)
    if file.path.suffix == ".py":
        raise BatchlensError(
            f"{file.path} is code.", f"Name what to run, as in {file.path}:pipeline."
        )
    for name, format in () if named else plugged_in().items():
        if head.startswith(format.magic) or file.path.name.lower().endswith(format.suffixes):
            return name
    if named == "tokens" and partner(file, ".idx") is not None:
        return "megatron"
    if found := _by_content(file, head, named in ("tokens", "npy")):
        return found
    if named in ("tokens", "npy"):  # OLMo's .npy files have no header.
        return "tokens"
    if named != "csv" and not _BINARY.search(head):
        from batchlens.loaders.formats.csv.layout import looks_like_table

        named = "csv" if looks_like_table(file) else named
    if named is None:
        raise BatchlensError(
            f"{file.path} is in no format that batchlens knows.",
            f"--format names one: {format_names()}.",
        )
    return "json" if named == "jsonl" else named


def refuse_stand_in(file: DataFile, head: bytes) -> None:
    """For a file that only points at the data, or has it in a form that we cannot unpack."""
    for magic, (what, hint) in _REFUSED.items():
        if head.startswith(magic):
            raise BatchlensError(f"{file.path} is {what}.", hint)


def _by_content(file: DataFile, head: bytes, may_be_raw: bool) -> str | None:
    if head[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if head.startswith(b"PK\x03\x04"):
        first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        return "npz" if first_member.endswith(b".npy") else "pt"
    # Two bytes are also a token, so in a raw stream they prove nothing.
    weak = may_be_raw and head.startswith(PICKLE_MAGIC) and _OLD_TORCH not in head[:32]
    if weak and file.read(file.size - 1, file.size) != b".":
        return None
    for name, format in FORMATS.items():
        if head.startswith(format.magic, format.magic_at):
            return name
    opens = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))
    return "json" if opens and not _BINARY.search(head) else None


def _as_text(file: DataFile, format: str | None) -> DataFile:
    """The file without its compression, and in UTF-8."""
    if format == "tokens":
        return file
    if (head := file.read(0, 4)).startswith(_PACKED):
        from batchlens.loaders.formats.compressed import decompressed

        file = decompressed(file)
        head = file.read(0, 4)
    may_be_raw = format_by_suffix(file.path.name) in ("tokens", "npy")
    marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not may_be_raw and (marked or re.fullmatch(rb"[\[{]\0[ -~\s]\0|\0[\[{]\0[ -~\s]", head)):
        from batchlens.loaders.formats.compressed import from_utf16

        return from_utf16(file)
    return file


def _other_format(file: DataFile, name: str) -> str | None:
    found = sniff(file) if name != "tokens" else name
    return None if name.startswith(found) else found
