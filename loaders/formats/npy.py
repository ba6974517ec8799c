"""What `numpy.save` writes: a matrix of ids, rows of any kind, or one flat stream."""

from __future__ import annotations

import io
import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.loaders.file import ByteStream, DataFile, Read, part_of
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES, FileArray, only_int_vector
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.formats.token_stream import FIELD, stream_source
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import RecordSplit
from batchlens.loaders.structure import source_of

_MAX_HEADER_BYTES = 1 << 14


@lru_cache(16)  # The members of a tar file repeat a few headers, which are slow to parse.
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    stream = io.BytesIO(header)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About headers that Python 2 wrote.
            if np.lib.format.read_magic(stream) == (1, 0):
                return np.lib.format.read_array_header_1_0(stream)
            return np.lib.format.read_array_header_2_0(stream)
    except Exception as error:  # It is parsed as Python, which fails in many ways.
        raise ValueError(f"its header cannot be read ({reason(error)})") from error


def read_npy(read: Read, size: int) -> Any:
    """The array of a `.npy` of `size` bytes, left on disk where its layout allows."""
    head = read(0, _MAX_HEADER_BYTES)
    length_end = 10 if head[6:8] == b"\1\0" else 12  # Version 1.0 has a shorter length field.
    start = length_end + int.from_bytes(head[8:length_end], "little")
    shape, fortran, dtype = _parse_header(head[:start])
    if dtype.hasobject:
        from batchlens.loaders.formats.pt.layouts import unpickle

        if size > MAX_VALUE_BYTES:
            raise ValueError(f"an array of objects is over the limit of {MAX_VALUE_BYTES >> 20} MB")
        return unpickle(ByteStream(part_of(read, start, size - start), size - start).read())
    if fortran and len(shape) > 1:  # A row is spread over the whole file.
        return FileArray(read, start, dtype, shape[::-1]).validated(size).load().T
    return FileArray(read, start, dtype, shape).validated(size)


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    array = read_npy(file.read, file.size)
    end = array.offset + array.nbytes if isinstance(array, FileArray) else file.size
    if end < file.size and file.read(end, end + 6) == np.lib.format.MAGIC_PREFIX:
        raise BatchlensError(f"{file.path} holds several arrays in a row.", "Save them as one.")
    if (ids := only_int_vector({"": array})) is not None:
        return stream_source("npy", {FIELD: ids}, window)
    if isinstance(array, FileArray) and array.dtype.names and array.axes:
        return Source.of("npy", RecordSplit(array))
    return source_of(array, "npy", stage)
