"""A data file that may grow, shrink or be replaced while it is open."""

from __future__ import annotations

import mmap
import os
import stat
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from batchlens.core.errors import BatchlensError, RefusalError, StoreError, reason
from batchlens.files.remote.url import Location, Url

_MAPPINGS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def release_mappings() -> None:
    """Pages that were read count as our memory until this. The page cache keeps them anyway."""
    for mapping in list(_MAPPINGS):
        mapping.madvise(mmap.MADV_DONTNEED)


def data_file(path: Location) -> DataFile:
    if isinstance(path, Url):
        from batchlens.loaders.remote_file import RemoteFile

        return RemoteFile(path)
    return DataFile(path)


@dataclass(frozen=True)
class Span:
    """Stands for the mapping of a file that cannot be mapped. Slicing it reads."""

    file: DataFile
    offsets: range

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, part: slice) -> bytes:
        return self.file.read(self.offsets[part].start, self.offsets[part].stop)


def view_of(content: memoryview | mmap.mmap | Span, part: slice = slice(None)) -> memoryview | Span:
    """Neither a copy nor a read."""
    if isinstance(content, Span):
        return Span(content.file, content.offsets[part])
    return memoryview(content)[part]


class DataFile:
    """The file as it was when opened. Bytes that are added later are not seen."""

    changed: int | None = None
    """When its inode last changed. Unlike `modified`, a copy or an archive cannot set it back."""

    def __init__(self, path: Path) -> None:
        self.path: Location = path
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
                f"{path} is a pipe or a device, which cannot be read at random.",
                "Save its content to a file first.",
            )
        self.size = status.st_size
        self.modified, self.changed = status.st_mtime_ns, status.st_ctime_ns
        self._tail = self._last_bytes()

    def _last_bytes(self) -> bytes:
        return os.pread(self._descriptor, min(self.size, 64), max(self.size - 64, 0))

    def read(self, start: int, stop: int) -> bytes:
        self.check()
        return os.pread(self._descriptor, max(min(stop, self.size) - start, 0), start)

    def mapped(self) -> mmap.mmap | Span:
        """The whole file. Call this, or `check`, before each use, and keep only copies."""
        self.check()
        return self._mapping

    @cached_property
    def _mapping(self) -> mmap.mmap:
        _MAPPINGS.add(mapping := mmap.mmap(self._descriptor, self.size, access=mmap.ACCESS_READ))
        return mapping

    def stream(self) -> IO[bytes]:
        """For a library that wants a file object. The caller closes it."""
        assert isinstance(self.path, Path)
        return self.path.open("rb")

    def sibling(self, name: str) -> DataFile:
        """Another file of the same folder."""
        return data_file(self.path.parent / name)

    def check(self) -> None:
        """Touching a page past the end of a mapped file that shrank would kill the process."""
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) == (self.size, self.modified):
            return
        if status.st_size <= self.size or self._last_bytes() != self._tail:
            raise BatchlensError(
                f"{self.path} has changed since it was opened.", "Open it again (r in the app)."
            )

    def damaged(self, cause: str) -> BatchlensError:
        return BatchlensError(
            f"{self.path} is cut short or damaged: {cause}.", "Copy or write it again."
        )


def partner(file: DataFile, suffix: str) -> DataFile | None:
    """The file of the same stem with another suffix, in the letter case of this one's."""
    suffix = suffix.upper() if file.path.suffix.isupper() else suffix
    try:
        return file.sibling(file.path.stem + suffix)
    except BatchlensError as error:
        # In an outage it may well exist. A refusal is how some stores say that it does not.
        if isinstance(error, StoreError) and not isinstance(error, RefusalError):
            raise
        return None
