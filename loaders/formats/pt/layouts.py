"""The two layouts of `torch.save`, a zip and the legacy series of pickles, and a plain pickle."""

from __future__ import annotations

import io
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from batchlens.core.errors import BatchlensError, SampleError, reason
from batchlens.core.values import dtype_named
from batchlens.loaders.file import DataFile, LazyBytes, view_of
from batchlens.loaders.formats.pt.archive import ZipDirectory, ZipMember
from batchlens.loaders.formats.pt.limits import LimitError
from batchlens.loaders.formats.pt.unpickler import LIST_START, SafeUnpickler, resolve

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
MAX_UNPACKED_BYTES = 2 << 30
LONG_PICKLE_BYTES = 1 << 20


def load(file: DataFile) -> Any:
    """The saved object. For a long list, an iterator over its parts instead."""
    with _pickle_errors(file):
        if file.read(0, 2) == b"PK":
            saved = _TorchZip(file)
            return saved.parts() if saved.is_long_list else resolve(saved.load())
        with file.stream() as stream:
            return resolve(_load_pickles(stream, lambda: view_of(file.mapped())))


@contextmanager
def _pickle_errors(file: DataFile) -> Iterator[None]:
    try:
        yield
    except BatchlensError:
        raise
    except LimitError as error:
        raise BatchlensError(
            f"{file.path} exceeds a safety limit: its pickle {error}.", "It was not loaded."
        ) from None
    except zipfile.BadZipFile as error:
        raise file.damaged(reason(error)) from error
    except Exception as error:  # A pickle can fail in any way at all.
        raise file.damaged(f"its pickle cannot be read ({reason(error)})") from error


class _TorchZip:
    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._archive = ZipDirectory(file)
        pickles = (name for name in self._archive.names() if name.endswith("data.pkl"))
        if (name := next(pickles, None)) is None:
            raise BatchlensError(
                f"{file.path} is a zip archive, but not one that torch.save wrote.",
                "Unpack it, and open what it holds.",
            )
        self._root = name.removesuffix("data.pkl")
        self._unpacked: tuple[str, bytes] = ("", b"")

    def load(self) -> Any:
        with self._pickle() as stream:
            return self._unpickler(stream).load()

    @property
    def is_long_list(self) -> bool:
        if self._member("data.pkl").size < LONG_PICKLE_BYTES:
            return False
        with self._open("data.pkl") as stream:
            return stream.read(len(LIST_START)) == LIST_START

    def parts(self) -> Iterator[list[Any]]:
        with _pickle_errors(self._file), self._pickle() as stream:
            for items in self._unpickler(stream).parts():
                yield resolve(items)
                self._file.check()

    def _pickle(self) -> IO[bytes]:
        """Read in small steps, so that other threads get their turn during a long pickle."""
        return io.BufferedReader(self._open("data.pkl"), 1 << 18)  # type: ignore[type-var]

    def _unpickler(self, stream: IO[bytes]) -> SafeUnpickler:
        swapped = False
        if self._archive.find(f"{self._root}byteorder") is not None:
            with self._open("byteorder") as order:
                swapped = order.read() != sys.byteorder.encode()
        return SafeUnpickler(stream, self._storage, load_bytes, swapped)

    def _open(self, name: str) -> IO[bytes]:
        return self._archive.open(self._root + name, self._member(name))

    def _member(self, name: str) -> ZipMember:
        if (member := self._archive.find(self._root + name)) is None:
            raise self._file.damaged(f"it lacks the member {name}")
        if member.method and member.size > MAX_UNPACKED_BYTES:
            raise SampleError(f"{self._file.path} has a compressed member of over 2 GB.")
        return member

    def _storage(self, key: str) -> memoryview | LazyBytes:
        if not (member := self._member(f"data/{key}")).method:
            return view_of(self._file.mapped(), self._archive.span(member))
        if self._unpacked[0] != key:  # torch never compresses, but people zip its files again.
            with self._open(f"data/{key}") as stream:
                self._unpacked = key, stream.read()
        return memoryview(self._unpacked[1])


def load_bytes(data: bytes) -> Any:
    """In a plain pickle, each tensor storage is a complete file in the legacy layout."""
    return _load_pickles(io.BytesIO(data), lambda: memoryview(data))


def _load_pickles(stream: IO[bytes], content: Callable[[], memoryview | LazyBytes]) -> Any:
    spans: dict[str, slice] = {}

    def unpickler() -> SafeUnpickler:
        return SafeUnpickler(stream, lambda key: view_of(content(), spans[key]), load_bytes)

    first = unpickler().load()
    if type(first) is not int or first != _LEGACY_MAGIC:
        if stream.read(1) == b"\x80":
            raise BatchlensError(
                "The file holds several pickles in a row.", "Save them as one list."
            )
        return first
    unpickler().load()  # The protocol's version.
    unpickler().load()  # The sizes of C types.
    main = unpickler()
    value = main.load()
    keys, start = unpickler().load(), stream.tell()
    for key in keys:  # Each storage is a count of elements, then the elements.
        (count,) = struct.unpack("<q", content()[start : start + 8])
        dtype = main.dtypes[key]
        stop = start + 8 + count * (2 if dtype == "bfloat16" else dtype_named(dtype).itemsize)
        if not start + 8 <= stop <= len(content()):
            raise EOFError("a storage runs past the end of the file")
        spans[key], start = slice(start + 8, stop), stop
    return value


def unpickle(data: bytes) -> Any:
    """A pickle or a `torch.save` inside another file: a tar member, or an array of objects."""
    if not data.startswith(b"PK"):
        return resolve(load_bytes(data))
    archive = zipfile.ZipFile(io.BytesIO(data))
    if any(member.compress_type for member in archive.infolist()):
        raise ValueError("it is a compressed archive, which torch.save does not write")
    name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
    root = name.removesuffix("data.pkl")

    def storage(key: str) -> memoryview:
        return memoryview(archive.read(f"{root}data/{key}"))

    return resolve(SafeUnpickler(io.BytesIO(archive.read(name)), storage, load_bytes).load())
