"""The two layouts of `torch.save`: a zip, and the older run of pickles. Also a plain pickle."""

from __future__ import annotations

import io
import struct
import sys
import zipfile
from collections.abc import Callable
from typing import IO, Any

from batchlens.core.errors import BatchlensError, SampleError, reason
from batchlens.core.values import dtype_named
from batchlens.loaders.file import DataFile, Span, view_of
from batchlens.loaders.pt.unpickler import Unpickler, settled

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
MAX_UNPACKED_BYTES = 2 << 30


def load(file: DataFile) -> Any:
    try:
        with file.stream() as stream:
            if file.read(0, 2) == b"PK":
                return settled(_Zip(file, stream).load())
            return settled(_load_pickles(stream, lambda: view_of(file.mapped())))
    except BatchlensError:
        raise
    except zipfile.BadZipFile as error:
        cut = "not a zip file" in str(error)
        raise file.damaged("its zip directory is missing" if cut else reason(error)) from error
    except Exception as error:  # A pickle can fail in any way at all.
        raise file.damaged(f"its pickle cannot be read ({reason(error)})") from error


class _Zip:
    def __init__(self, file: DataFile, stream: IO[bytes]) -> None:
        self._file = file
        self._zip = zipfile.ZipFile(stream)
        pickles = (name for name in self._zip.namelist() if name.endswith("data.pkl"))
        if (name := next(pickles, None)) is None:
            raise BatchlensError(
                f"{file.path} is a zip archive, but not one that torch.save wrote.",
                "Unpack it, and open what it holds.",
            )
        self._root = name.removesuffix("data.pkl")
        self._unpacked: tuple[str, bytes] = ("", b"")

    def load(self) -> Any:
        order = f"{self._root}byteorder"
        swapped = order in self._zip.NameToInfo and self._zip.read(order) != sys.byteorder.encode()
        # Read in small steps, so that other threads get their turn during a long pickle.
        with self._zip.open(self._member("data.pkl")) as member:
            stream = io.BufferedReader(member, 1 << 18)  # type: ignore[type-var]
            return Unpickler(stream, self._storage, _from_bytes, swapped).load()

    def _member(self, name: str) -> zipfile.ZipInfo:
        if (member := self._zip.NameToInfo.get(self._root + name)) is None:
            raise self._file.damaged(f"it lacks the member {name}")
        if member.compress_type and member.file_size > MAX_UNPACKED_BYTES:
            raise SampleError(f"{self._file.path} has a compressed member of over 2 GB.")
        return member

    def _storage(self, key: str) -> memoryview | Span:
        member, data = self._member(f"data/{key}"), self._file.mapped()
        if member.compress_type:  # torch never compresses, but people zip its files again.
            if self._unpacked[0] != key:
                with self._file.stream() as stream, zipfile.ZipFile(stream) as archive:
                    self._unpacked = key, archive.read(member)
            return memoryview(self._unpacked[1])
        lengths = struct.unpack("<HH", data[member.header_offset + 26 : member.header_offset + 30])
        start = member.header_offset + 30 + sum(lengths)
        return view_of(data, slice(start, start + member.file_size))


def _from_bytes(data: bytes) -> Any:
    """A storage inside a plain pickle is a whole file of the old layout."""
    return _load_pickles(io.BytesIO(data), lambda: memoryview(data))


def _load_pickles(stream: IO[bytes], content: Callable[[], memoryview | Span]) -> Any:
    spans: dict[str, slice] = {}

    def unpickler() -> Unpickler:
        return Unpickler(stream, lambda key: view_of(content(), spans[key]), _from_bytes)

    first = unpickler().load()
    if type(first) is not int or first != _OLD_MAGIC:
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
        stop = start + 8 + count * _width(main.dtypes[key])
        if not start + 8 <= stop <= len(content()):
            raise EOFError("a storage runs past the end of the file")
        spans[key], start = slice(start + 8, stop), stop
    return value


def _width(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else dtype_named(dtype).itemsize
