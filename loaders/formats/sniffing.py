"""Opening one file: detect its format, by content first and then by suffix, and call its loader."""

from __future__ import annotations

import re
from importlib import import_module

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.remote.path import Location
from batchlens.files.text import decode, is_utf8
from batchlens.loaders.file import DataFile, data_file
from batchlens.loaders.formats.compressed import as_utf8, decompressed
from batchlens.loaders.formats.registry import (
    FORMATS,
    PICKLE_MAGIC,
    TokenWindow,
    format_by_suffix,
    format_named,
    format_names,
    plugin_formats,
)
from batchlens.loaders.source import NoSamplesError, Source, Stage

_HEAD_BYTES = 4096
_UNPACK = "Unpack it first."
_UNSUPPORTED = {
    b"version https://git-lfs": ("a Git LFS pointer, not the data", "Run `git lfs pull`."),
    **{b"BZh%d1AY" % level: ("compressed with bzip2", _UNPACK) for level in range(1, 10)},
    b"\xfd7zXZ": ("compressed with xz", _UNPACK),
}
_BINARY = re.compile(r"[\0-\x08]")
_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46"


def open_file(
    path: Location,
    format: str | None = None,
    stage: Stage | None = None,
    window: TokenWindow | None = None,
) -> Source:
    stored = data_file(path)
    file = stored if format == "tokens" else decompressed(stored)
    name = format if format and stored.size else detect_format(file)
    kind = format_named(name)
    if file is not stored and not kind.compressible:
        raise BatchlensError(f"{path} is compressed {name}, which needs random access.", _UNPACK)
    loader = import_module(kind.module, "batchlens.loaders.formats")
    options = (stage, window or TokenWindow()) if kind.windowed else (stage,)
    try:
        source: Source = loader.open_file(as_utf8(file) if kind.text else file, *options)
    except NoSamplesError as error:
        raise BatchlensError(f"{path} {error.cause}", error.hint) from None
    except BatchlensError as error:
        # Any bytes may be tokens, and "jsonl" is detected as "json".
        if format and name != "tokens" and not name.startswith(detected := detect_format(file)):
            raise BatchlensError(
                f"{path} is {detected}, not {name}.", "Leave out --format."
            ) from error
        raise
    except Exception as error:  # A damaged file can make a loader fail in any way.
        raise file.damaged(reason(error)) from error
    return source


def detect_format(file: DataFile) -> str:
    head, by_suffix = file.read(0, _HEAD_BYTES), format_by_suffix(file.path.name)
    may_be_tokens = by_suffix in ("tokens", "npy")  # OLMo's .npy files have no header.
    text = decode(head, "replace")
    # A stream of small uint16 ids is also valid UTF-16.
    is_text = not _BINARY.search(text) and (is_utf8(head) or not may_be_tokens)
    if is_text and len(head) < _HEAD_BYTES and not text.strip():
        raise BatchlensError(f"{file.path} is empty.", "Check the step that wrote it.")
    refuse_unsupported(file, head)
    if file.path.suffix == ".py":
        raise BatchlensError(
            f"{file.path} is code.", f"Name what to run, as in {file.path}:pipeline."
        )
    for name, format in () if by_suffix else plugin_formats().items():
        if head.startswith(format.magic) or file.path.name.lower().endswith(format.suffixes):
            return name
    if by_suffix == "tokens" and file.with_suffix(".idx") is not None:
        return "megatron"
    if by_magic := _format_by_magic(file, head, may_be_tokens):
        return by_magic
    if is_text and text.lstrip().startswith(("{", "[")):
        return "json"
    if may_be_tokens:
        return "tokens"
    if is_text and by_suffix != "csv":
        from batchlens.loaders.formats.csv.layout import looks_like_table

        if looks_like_table(as_utf8(file)):
            return "csv"
    if by_suffix is None:
        raise BatchlensError(
            f"{file.path} is not in a format that batchlens knows.",
            f"--format names one: {format_names()}.",
        )
    return "json" if by_suffix == "jsonl" else by_suffix  # The JSON loader tells the two apart.


def refuse_unsupported(file: DataFile, head: bytes) -> None:
    """Raise for a pointer to the data, or for a compression that batchlens cannot read."""
    for magic, (what, hint) in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise BatchlensError(f"{file.path} is {what}.", hint)


def _format_by_magic(file: DataFile, head: bytes, may_be_tokens: bool) -> str | None:
    if head[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if head.startswith(b"PK\x03\x04"):
        first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        return "npz" if first_member.endswith(b".npy") else "pt"
    # A pickle's two magic bytes are also a token id, so ask for its closing "." too.
    is_unsure = may_be_tokens and head.startswith(PICKLE_MAGIC) and _OLD_TORCH not in head[:32]
    if is_unsure and file.read(file.size - 1, file.size) != b".":
        return None
    return next((name for name, f in FORMATS.items() if head.startswith(f.magic, f.magic_at)), None)
