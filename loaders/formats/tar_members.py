"""The members of a tar file, from any header on. `tarfile` itself would hold them all."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Iterator
from typing import NamedTuple

from batchlens.loaders.file import DataFile

_BLOCK = tarfile.BLOCKSIZE
_MAX_EXTENSION_BYTES = 1 << 20
_MAX_SEARCH_BYTES = 256 << 20
_PAX_ENTRY = re.compile(rb"^\d+ (path|size)=(.*)$", re.MULTILINE)


class Member(NamedTuple):
    name: str
    start: int
    """Of its first header."""
    data: range | None
    """None if its header is damaged."""


def _header(block: bytes) -> tarfile.TarInfo | None:
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return None
    return header if header.size >= 0 else None


def _name(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="surrogateescape")


def _next_header(file: DataFile, start: int) -> int | None:
    for at in range(start, start + _MAX_SEARCH_BYTES, 1 << 16):
        if not (raw := file.read(at, at + (1 << 16))):
            return None
        for place in (found.start() - 257 for found in re.finditer(b"ustar", raw)):
            if place % _BLOCK == 0 and _header(raw[place : place + _BLOCK]):
                return at + place
    raise file.damaged(f"no member follows byte {start:,}")


def members(file: DataFile, start: int) -> Iterator[Member]:
    """Its regular files. After a damaged header, it goes on at the next sound one."""
    at, extended = start, dict[bytes, bytes]()
    while True:
        if len(block := file.read(at, at + _BLOCK)) < _BLOCK:
            raise file.damaged("its tar archive has no end")
        if (header := _header(block)) is None:
            following = _next_header(file, at + _BLOCK)
            if any(block):
                yield Member(_name(block[:100]), start, None)
            if following is None:
                return
            start, at, extended = following, following, {}  # Or archives that `cat` joined.
            continue
        size = int(extended.get(b"size", header.size)) if header.isreg() else header.size
        data = range(at + _BLOCK, at + _BLOCK + max(size, 0))
        at = data.stop + -data.stop % _BLOCK
        if header.type in (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME):
            raw = file.read(data.start, min(data.stop, data.start + _MAX_EXTENSION_BYTES))
            is_pax = header.type == tarfile.XHDTYPE
            extended |= dict(_PAX_ENTRY.findall(raw)) if is_pax else {b"path": raw}
            continue
        if header.isreg():
            yield Member(_name(extended.get(b"path", b"")) or header.name, start, data)
        start, extended = at, {}
