"""What `numpy.savez` writes, compressed or not: a zip of `.npy` files."""

from __future__ import annotations

import struct
import zipfile
from typing import Any

from batchlens.loaders.file import ByteStream, DataFile, Read, part_of
from batchlens.loaders.formats.compressed import DecodedFile, Inflater
from batchlens.loaders.formats.npy import read_npy
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.formats.token_stream import arrays_source
from batchlens.loaders.source import Source, Stage

_MAX_DEFLATE_RATIO = 1032


def read_npz(file: DataFile, read: Read, size: int) -> dict[str, Any]:
    """`read` gives the zip's bytes. That is `file`, or a member of it such as a tar's."""
    try:
        members = zipfile.ZipFile(ByteStream(read, size)).infolist()
    except zipfile.BadZipFile as error:
        raise file.damaged("its zip directory is missing or unreadable") from error
    return {
        member.filename.removesuffix(".npy"): _array(file, read, size, member)
        for member in members
        if member.filename.endswith(".npy")
    }


def _array(file: DataFile, read: Read, size: int, member: zipfile.ZipInfo) -> Any:
    at = member.header_offset
    if not 0 <= at <= size - 30 - member.compress_size:
        raise file.damaged(f"{member.filename} lies outside it")
    start = at + 30 + sum(struct.unpack("<HH", read(at + 26, at + 30)))
    stored = part_of(read, start, member.compress_size)
    if member.compress_type == zipfile.ZIP_STORED:
        return read_npy(stored, member.compress_size)
    unpacked = DecodedFile(file, lambda: Inflater(stored, raw_deflate=True))
    largest = member.compress_size * _MAX_DEFLATE_RATIO
    return read_npy(unpacked.read, min(member.file_size, largest))


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    return arrays_source("npz", read_npz(file, file.read, file.size), stage, window)
