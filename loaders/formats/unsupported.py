"""What batchlens recognises and does not read, so that it can be refused by its name."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.files.remote.path import Location
from batchlens.loaders.formats.registry import plugin_formats

_CONVERT = "Convert it to Parquet or JSON Lines, or open it from your own code with module:name."
_UNPACK = "Unpack it first."
_MAX_NAMES = 256


class Unsupported(NamedTuple):
    what: str
    """It follows "is"."""
    name: str = ""
    """A pattern for the end of its file or folder name, in lower case."""
    magic: bytes = b""
    """A pattern for its first bytes."""
    hint: str = _CONVERT

    def error(self, path: object) -> BatchlensError:
        return BatchlensError(f"{path} is {self.what}, which batchlens does not read.", self.hint)


ENCRYPTED_PARQUET = Unsupported(
    "encrypted Parquet", r"\.parquet\.encrypted", b"PARE", "Decrypt it with its keys first."
)
_ZARR = Unsupported("Zarr", r"\.zarr(\.zip)?|(^|/)zarr\.json")
_TFRECORD = Unsupported("TFRecord", r"\.(tfrecords?|tfrec|tf_record)(-\d+-of-\d+)?(\.gz)?")
_KINDS = (
    ENCRYPTED_PARQUET,
    _ZARR,
    _TFRECORD,
    Unsupported("Lance", r"\.lance"),
    Unsupported("SQLite", r"\.sqlite3?", b"SQLite format 3\0"),
    Unsupported("DuckDB", r"\.duckdb", b".{8}DUCK..\0{6}"),
    Unsupported("LMDB", r"\.l?mdb", b"\0{8}.{8}\xde\xc0\xef\xbe"),
    Unsupported("ORC", r"\.orc", b"ORC[\0-\x1f].*[\0-\x08]"),
    Unsupported("Avro", r"\.avro", b"Obj\1"),
    Unsupported("Vortex", r"\.vortex", b"VTXF"),
    Unsupported("ArrayRecord", r"\.array_?record(-\d+-of-\d+)?"),
    Unsupported("RecordIO", r"\.rec", b"\x0a\x23\xd7\xce"),
    Unsupported("an FFCV file", r"\.beton"),
    Unsupported("a spreadsheet", r"\.(xlsx?|ods)", hint="Save it as CSV."),
    Unsupported("a GGUF model", r"\.gguf", b"GGUF[\1-\x08]\0", "Name the training data instead."),
    Unsupported("compressed with bzip2", magic=b"BZh[1-9]1AY", hint=_UNPACK),
    Unsupported("compressed with xz", magic=b"\xfd7zXZ", hint=_UNPACK),
)


def unsupported_by_name(name: str) -> Unsupported | None:
    """`name` may be a path, and then its folders count too."""
    lower = name.lower()
    return next((k for k in _KINDS if k.name and re.search(f"({k.name})(/|$)", lower)), None)


def unsupported_by_content(head: bytes) -> Unsupported | None:
    if _has_length_checksum(head):
        return _TFRECORD
    return next((k for k in _KINDS if k.magic and re.match(k.magic, head, re.DOTALL)), None)


def _has_length_checksum(head: bytes) -> bool:
    """TFRecord has no magic. A record starts with its length, and the masked CRC-32C of that."""
    crc = 0xFFFFFFFF
    for byte in head[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    masked = (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF
    return head[8:12] == masked.to_bytes(4, "little")


def refuse_unsupported_folder(root: Location, names: Collection[str]) -> None:
    """For a folder in which no file has the suffix of a built-in format."""
    added = tuple(suffix for format in plugin_formats().values() for suffix in format.suffixes)
    if any(name.lower().endswith(added) for name in names):
        return
    ordered = sorted(names)
    for name in ordered[:_MAX_NAMES] + ordered[-_MAX_NAMES:]:
        if kind := unsupported_by_name(name):
            raise kind.error(root / name)
    # Zarr 2 marks its folders with hidden files, and its chunks have no magic.
    for folder in ("", *(name.rpartition("/")[0] for name in ordered[:1] + ordered[-1:])):
        if any((root / folder / name).is_file() for name in (".zgroup", ".zarray")):
            raise _ZARR.error(root / folder)
