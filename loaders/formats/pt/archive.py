"""A zip's directory, read only as far as the members that are asked for.

torch writes a member for each tensor, and `zipfile` takes 4 ms for every thousand before it gives
out the first.
"""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from batchlens.loaders.file import DataFile

_END = struct.Struct("<4s8xLL2x")
_ZIP64_LOCATOR = struct.Struct("<4s4xQ4x")
_ZIP64_END = struct.Struct("<4s36xQQ")
_ENTRY = struct.Struct("<4s6xH4xLLLHHH8xL")
_LONGEST_COMMENT = 0xFFFF
_IN_ZIP64_FIELD = 0xFFFFFFFF
_PIECE_BYTES = 1 << 18  # More than any one entry.
_ENTRIES_AT_ONCE = 512


class ZipMember(NamedTuple):
    method: int
    crc: int
    size: int
    packed_size: int
    header: int


class ZipDirectory:
    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._found: dict[str, ZipMember] = {}
        self._at, self._stop = self._directory()

    def _directory(self) -> tuple[int, int]:
        file, longest = self._file, _ZIP64_LOCATOR.size + _END.size + _LONGEST_COMMENT
        tail = file.read(max(file.size - longest, 0), file.size)
        if (end := tail.rfind(b"PK\5\6", 0, len(tail) - _END.size + 4)) < 0:
            raise file.damaged("its zip directory is missing")
        _, size, start = _END.unpack_from(tail, end)
        if end >= _ZIP64_LOCATOR.size and tail.startswith(b"PK\6\7", end - _ZIP64_LOCATOR.size):
            at = _ZIP64_LOCATOR.unpack_from(tail, end - _ZIP64_LOCATOR.size)[1]
            large = file.read(min(at, file.size), at + _ZIP64_END.size)
            if not large.startswith(b"PK\6\6"):
                raise file.damaged("its zip directory is missing")
            _, size, start = _ZIP64_END.unpack(large)
        if start + size > file.size:
            raise file.damaged("its zip directory runs past its end")
        return start, start + size

    def names(self) -> Iterator[str]:
        yield from list(self._found)
        while self._at < self._stop:
            yield from self._read_more()

    def find(self, name: str) -> ZipMember | None:
        while name not in self._found and self._at < self._stop:
            self._read_more()
        return self._found.get(name)

    def _read_more(self) -> list[str]:
        raw, at = self._file.read(self._at, min(self._at + _PIECE_BYTES, self._stop)), 0
        found: dict[str, ZipMember] = {}
        while (name_start := at + _ENTRY.size) <= len(raw) and len(found) < _ENTRIES_AT_ONCE:
            entry = _ENTRY.unpack_from(raw, at)
            signature, method, crc, packed, size, name, extra, comment, header = entry
            if signature != b"PK\1\2" or (after := name_start + name + extra + comment) > len(raw):
                break
            values = [size, packed, header]
            if _IN_ZIP64_FIELD in values:
                values = _zip64_values(values, raw[name_start + name : after - comment])
            path = raw[name_start : name_start + name].decode(errors="replace")
            found[path] = ZipMember(method, crc, *values)
            at = after
        if not at:
            raise self._file.damaged("its zip directory has a broken entry")
        self._found |= found
        self._at += at
        return list(found)

    def span(self, member: ZipMember) -> slice:
        """The member's byte range in the file."""
        header = self._file.read(min(member.header, self._file.size), member.header + 30)
        if len(header) < 30 or not header.startswith(b"PK\3\4"):
            raise self._file.damaged("a member of its zip is not where the directory says")
        start = member.header + 30 + sum(struct.unpack("<HH", header[26:]))
        return slice(start, start + member.packed_size)

    def open(self, name: str, member: ZipMember) -> IO[bytes]:
        """Unpacked, and checked against its checksum once it has been read to the end."""
        info = zipfile.ZipInfo(name)
        info.compress_type, info.CRC, info.file_size, info.compress_size = member[:4]
        start, stream = self.span(member).start, self._file.stream()
        stream.seek(start)
        return zipfile.ZipExtFile(stream, "r", info, close_fileobj=True)  # type: ignore[return-value]


def _zip64_values(values: list[int], extra: bytes) -> list[int]:
    """Sizes and offsets of 4 GB and more are in the Zip64 extra field, whose tag is 1."""
    while (tag := struct.unpack_from("<HH", extra))[0] != 1:
        extra = extra[4 + tag[1] :]
    wide = iter(struct.unpack_from(f"<{values.count(_IN_ZIP64_FIELD)}Q", extra, 4))
    return [next(wide) if value == _IN_ZIP64_FIELD else value for value in values]
