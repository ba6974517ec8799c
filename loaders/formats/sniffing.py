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
    LITDATA_CHUNK,
    LLM_C_MAGIC,
    MDS_SHARD,
    PICKLE_MAGIC,
    SHARD_INDEX,
    TokenWindow,
    format_by_suffix,
    format_named,
    format_names,
    olmo_pair,
    plugin_formats,
)
from batchlens.loaders.source import NoSamplesError, Source, SplitFiles, Stage
from batchlens.loaders.splits import ConcatSplit

_HEAD_BYTES = 4096
_BINARY = re.compile(r"[\0-\x08]")
_OLD_TORCH = b"\x8a\x0a\x6c\xfc\x9c\x46"
_INDEX_KEYS = {"mds": r'"(raw_data|column_names)"|"shards":\s*\[\]', "litdata": '"chunk_bytes"'}


def open_file(
    path: Location,
    format: str | None = None,
    stage: Stage | None = None,
    window: TokenWindow | None = None,
) -> Source:
    stored, window = data_file(path), window or TokenWindow()
    named = (format or _format_by_name(stored)) if stored.size else None
    is_raw = named is not None and format_named(named).raw
    if is_raw:
        stored.refuse_pointer()
    file = stored if is_raw else decompressed(stored)
    name = named or detect_format(file)
    if name == "tokens" and not (named or window.dtype):
        _require_tokens(file)
    kind = format_named(name)
    if file is not stored and not kind.compressible:
        raise BatchlensError(
            f"{path} is compressed {name}, which needs random access.", "Unpack it first."
        )
    loader = import_module(kind.module, "batchlens.loaders.formats")
    options = (stage, window) if kind.windowed else (stage,)
    try:
        source: Source = loader.open_file(as_utf8(file) if kind.text else file, *options)
    except NoSamplesError as error:
        raise BatchlensError(f"{path} {error.cause}", error.hint) from None
    except BatchlensError as error:
        # Any bytes may be raw, and "jsonl" is detected as "json".
        if format and not kind.raw and not name.startswith(detected := detect_format(file)):
            raise BatchlensError(
                f"{path} is {detected}, not {name}.", "Leave out --format."
            ) from error
        raise
    except Exception as error:  # A damaged file can make a loader fail in any way.
        raise file.damaged(reason(error)) from error
    for split in source.splits.values():
        if not isinstance(split, ConcatSplit):
            split.files = SplitFiles(path.parent, [path.name])
    return source


def _format_by_name(file: DataFile) -> str | None:
    """The formats that have no magic, and are made of several files."""
    name = file.path.name
    if file.path.suffix.lower() == ".ds":
        return "datatrove"
    if re.fullmatch(MDS_SHARD, name):
        return "mds"
    if re.fullmatch(LITDATA_CHUNK, name) and file.beside(SHARD_INDEX):
        return "litdata"
    if (pair := olmo_pair(name)) and (name.startswith("token_ids_part") or file.beside(pair[1])):
        return "olmo"
    return None


def _require_tokens(file: DataFile) -> None:
    from batchlens.loaders.formats.raw_tokens import why_not_tokens

    if not file.read(0, 4).startswith(LLM_C_MAGIC) and (why := why_not_tokens(file)):
        raise BatchlensError(
            f"{file.path} does not look like a stream of token ids: {why}.",
            "--format tokens reads all of its bytes as ids anyway, and --dtype names their type.",
        )


def detect_format(file: DataFile) -> str:
    head, by_suffix = file.read(0, _HEAD_BYTES), format_by_suffix(file.path.name)
    may_be_tokens = by_suffix in ("tokens", "npy")  # OLMo's .npy files have no header.
    text = decode(head, "replace")
    # A stream of small uint16 ids is also valid UTF-16.
    is_text = not _BINARY.search(text) and (is_utf8(head) or not may_be_tokens)
    if is_text and len(head) < _HEAD_BYTES and not text.strip():
        raise BatchlensError(f"{file.path} is empty.", "Check the step that wrote it.")
    file.refuse_pointer()
    if file.path.suffix == ".py":
        raise BatchlensError(
            f"{file.path} is code.",
            f"Name what to run, as in {file.path}:pipeline, or a training script with --script.",
        )
    for name, format in () if by_suffix else plugin_formats().items():
        if head.startswith(format.magic) or file.path.name.lower().endswith(format.suffixes):
            return name
    if by_suffix == "tokens" and file.with_suffix(".idx") is not None:
        return "megatron"
    if by_magic := _format_by_magic(file, head, may_be_tokens):
        if by_magic == "pt" and by_suffix is None:  # A spreadsheet is a zip file too.
            _refuse_unsupported(file, head)
        return by_magic
    for name, keys in _INDEX_KEYS.items() if file.path.name.endswith(SHARD_INDEX) else ():
        if re.search(keys, text):
            return name
    if is_text and text.lstrip().startswith(("{", "[")):
        return "json"
    _refuse_unsupported(file, head)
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


def _refuse_unsupported(file: DataFile, head: bytes) -> None:
    from batchlens.loaders.formats.unsupported import unsupported_by_content, unsupported_by_name

    if kind := unsupported_by_content(head) or unsupported_by_name(file.path.name):
        raise kind.error(file.path)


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
