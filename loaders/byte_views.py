"""A file's bytes in the forms that other readers want."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any, TypeAlias

Read: TypeAlias = Callable[[int, int], bytes]
"""The bytes from a start to a stop: fewer at the end, and none past it."""


def part_of(read: Read, offset: int, size: int) -> Read:
    return lambda start, stop: (
        read(offset + start, offset + min(stop, size)) if start < size else b""
    )


class ByteStream(io.RawIOBase):
    """A file object, for the libraries that want one."""

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (place := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError("an offset points before the start")
        self._at = place
        return place

    def read(self, size: int = -1) -> bytes:
        """Unlike the inherited one, it allocates no more than there is."""
        stop = self._size if size < 0 else min(self._at + size, self._size)
        data = self._read(self._at, stop) if stop > self._at else b""
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
