"""The bytes of a data file, local or remote. A format reads through `DataFile` and serves both."""

from __future__ import annotations

import io
import mmap
import os
import stat
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeAlias

from batchlens.core.errors import AccessDeniedError, BatchlensError, StoreError, reason
from batchlens.files.remote.path import Location, RemotePath

Read: TypeAlias = Callable[[int, int], bytes]
"""`DataFile.read`, or the same for a part of a file."""

_MAPPINGS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class DataFile(ABC):
    """A file as it was when it was opened. Bytes that are appended later are not seen."""

    path: Location
    size: int
    version: tuple[int, ...]
    """Changes when the content does, so it can key a cache."""

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes:
        """Like the slice `[start:stop]`: fewer bytes at the end of the file, and none past it."""

    def damaged(self, cause: str) -> BatchlensError:
        """The error to raise for invalid content. `cause` is a clause: "it has no header"."""
        return BatchlensError(
            f"{self.path} is cut short or damaged: {cause}.", "Copy or write it again."
        )

    def refuse_pointer(self) -> None:
        if self.read(0, 32).startswith(b"version https://git-lfs"):
            raise BatchlensError(
                f"{self.path} is a Git LFS pointer, not the data.", "Run `git lfs pull`."
            )

    def stream(self) -> IO[bytes]:
        """For a library that wants a file object. The caller closes it."""
        return io.BufferedReader(ByteStream(self.read, self.size))

    def mapped(self) -> mmap.mmap | LazyBytes:
        """The whole file, to slice. Call this or `check` before each use, and keep only copies."""
        return LazyBytes(self, range(self.size))

    def check(self) -> None:  # noqa: B027
        """Raise if the file has changed under data that was mapped or cached."""

    @property
    def stored(self) -> DataFile:
        """The file itself, or the compressed one that it is decoded from."""
        return self

    def with_suffix(self, suffix: str) -> DataFile | None:
        """The other half of a pair such as `.bin` and `.idx`, if it can be opened."""
        suffix = suffix.upper() if self.path.suffix.isupper() else suffix
        return self.beside(self.path.stem + suffix)

    def beside(self, name: str) -> DataFile | None:
        """Another file of its folder, if it can be opened."""
        try:
            return data_file(self.path.parent / name)
        except BatchlensError as error:
            # In an outage it may well exist. A refusal is how some stores say that it does not.
            if isinstance(error, StoreError) and not isinstance(error, AccessDeniedError):
                raise
            return None


def data_file(path: Location) -> DataFile:
    return RemoteFile(path) if isinstance(path, RemotePath) else LocalFile(path)


class LocalFile(DataFile):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise BatchlensError(
                f"Cannot open {path}: {reason(error)}.", "Check the path and its permissions."
            ) from error
        weakref.finalize(self, os.close, self._descriptor)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise BatchlensError(
                f"{path} is a pipe or a device, and batchlens needs to seek in its input.",
                "Save its content to a file first.",
            )
        self.size, self._mtime = status.st_size, status.st_mtime_ns
        self.version = self._mtime, status.st_ctime_ns  # `cp -p` can set mtime back, but not ctime.
        self._tail = self._last_bytes()

    def _last_bytes(self) -> bytes:
        return os.pread(self._descriptor, min(self.size, 64), max(self.size - 64, 0))

    def read(self, start: int, stop: int) -> bytes:
        self.check()
        return os.pread(self._descriptor, max(min(stop, self.size) - start, 0), start)

    def read_into(self, buffer: memoryview, start: int) -> None:
        self.check()
        if os.preadv(self._descriptor, [buffer], start) < buffer.nbytes:
            raise self.damaged("it ends early")

    def stream(self) -> IO[bytes]:
        return self.path.open("rb")

    def mapped(self) -> mmap.mmap:
        self.check()
        return self._mapping

    @cached_property
    def _mapping(self) -> mmap.mmap:
        _MAPPINGS.add(mapping := mmap.mmap(self._descriptor, self.size, access=mmap.ACCESS_READ))
        return mapping

    def check(self) -> None:
        """Touching a page past the end of a mapped file that shrank would kill the process."""
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) == (self.size, self._mtime):
            return
        if status.st_size <= self.size or self._last_bytes() != self._tail:
            raise BatchlensError(
                f"{self.path} has changed since it was opened.", "Open it again (r in the app)."
            )


def release_mappings() -> None:
    """Mapped pages count as the process's memory until this. They stay in the page cache."""
    for mapping in list(_MAPPINGS):
        mapping.madvise(mmap.MADV_DONTNEED)


class RemoteFile(DataFile):
    """It needs no `check`: each request verifies that the object is the one that was opened."""

    path: RemotePath

    def __init__(self, path: RemotePath) -> None:
        if (info := path.store.info(path)) is None or info.is_dir:
            raise BatchlensError(f"Cannot open {path}: no such file.", "Check the address.")
        self.path, self.size = path, info.st_size
        # If the store gives no version, a random one makes every cache miss.
        self.version = (path.version() or int.from_bytes(os.urandom(8), "big"),)

    def read(self, start: int, stop: int) -> bytes:
        return self.path.store.read_cached(self.path, start, stop, self.size)

    def damaged(self, cause: str) -> BatchlensError:
        """A library may report a failed request as a parse error. Blame the request then."""
        if (failure := self.path.store.failure) is not None:
            return copy(failure)
        return super().damaged(cause)


class FilePart(DataFile):
    """The `size` bytes at `offset` of a file, for the loader of a format that is embedded there."""

    def __init__(self, file: DataFile, offset: int, size: int) -> None:
        self._file, self._read = file, part_of(file.read, offset, size)
        self.path, self.size, self.version = file.path, size, file.version

    def read(self, start: int, stop: int) -> bytes:
        return self._read(start, stop)

    def damaged(self, cause: str) -> BatchlensError:
        return self._file.damaged(cause)


class LazyBytes:
    """Takes the place of a memory map for a file that cannot be mapped. Slicing it reads."""

    def __init__(self, file: DataFile, offsets: range) -> None:
        self.file, self.offsets = file, offsets

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice) -> bytes:
        return self.file.read(self.offsets[part].start, self.offsets[part].stop)


def view_of(
    content: memoryview | mmap.mmap | LazyBytes, part: slice = slice(None)
) -> memoryview | LazyBytes:
    """A slice that neither copies nor reads."""
    if isinstance(content, LazyBytes):
        return LazyBytes(content.file, content.offsets[part])
    return memoryview(content)[part]


def part_of(read: Read, offset: int, size: int) -> Read:
    """`read` for the `size` bytes at `offset`, such as a member of an archive."""
    return lambda start, stop: (
        read(offset + start, offset + min(stop, size)) if start < size else b""
    )


class ByteStream(io.RawIOBase):
    """A file object, for the libraries that want one."""

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("an offset points before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        """The inherited method would allocate `size` bytes, however few are left."""
        stop = self._size if size < 0 else min(self._position + size, self._size)
        data = self._read(self._position, stop) if stop > self._position else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
