"""A flat stream of ids, as nanoGPT, llm.c and OLMo write it. Its windows are the samples."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Protocol, cast

import numpy as np

from batchlens.core.block import BlockColumn, BlockRange, BlockSpec, block_of_columns
from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import RowLayout
from batchlens.core.sample import Sample
from batchlens.core.values import Array, normalise
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES, FileArray, only_int_vector
from batchlens.loaders.formats.raw_tokens import infer_dtype
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.source import NoSamplesError, Source, Split, Stage
from batchlens.loaders.structure import source_of

FIELD = "input_ids"
DEFAULT_LENGTH = 1024
_LLM_C = {20240520: "<u2", 20240801: "<u4"}
_LLM_C_HEADER_BYTES = 1024
MAX_SAMPLE_TOKENS = 1 << 17


class Vector(Protocol):
    """One value a token, on disk. `normalise` reads a slice of it."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> Any: ...


def token_range(
    start: int, lengths: Array, fields: Mapping[str, Array], paths: Collection[str], split: Split
) -> BlockRange:
    """One block of samples whose fields have one value a token, back to back."""
    layout, rows = RowLayout.of(lengths), range(len(lengths))
    columns = {name: BlockColumn(layout, flat.dtype, flat.view) for name, flat in fields.items()}
    block = block_of_columns(
        np.arange(start, start + len(rows)),
        columns,
        {FIELD, *paths},
        lambda row: split.read(start + row),
        lambda path: [columns[path].row(row) if path in columns else None for row in rows],
    )
    return BlockRange(start, start + len(rows), [block])


class _StreamSplit(Split):
    """The ids and any masks beside them, cut so that every token is in exactly one sample."""

    def __init__(self, fields: Mapping[str, Vector]) -> None:
        self._fields, self._tokens = fields, len(fields[FIELD])

    @abstractmethod
    def _offsets(self, start: int, stop: int) -> Array:
        """Where each of these samples starts, and where the last one ends."""

    def _values(self, offsets: Array) -> dict[str, Array]:
        span = slice(int(offsets[0]), int(offsets[-1]))
        return {name: np.asarray(normalise(flat[span])) for name, flat in self._fields.items()}

    def read(self, index: int) -> Sample:
        return Sample(index, self._values(self._offsets(index, index + 1)))

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        try:
            offsets = self._offsets(start, min(stop, self.known, start + spec.rows))
            offsets = offsets[: np.searchsorted(offsets, offsets[0] + spec.bytes // 4, "right") + 1]
            fields = self._values(offsets)
        except BatchlensError:
            return super().read_range(start, stop, spec)
        return token_range(start, np.diff(offsets), fields, spec.paths, self)


class WindowSplit(_StreamSplit):
    """Windows do not overlap, and the last may be short."""

    def __init__(self, fields: Mapping[str, Vector], length: int) -> None:
        super().__init__(fields)
        self._length = min(length, max(self._tokens, 1))
        self.known = -(-self._tokens // self._length)

    def _offsets(self, start: int, stop: int) -> Array:
        return np.minimum(np.arange(start, stop + 1) * self._length, self._tokens)


class DocumentSplit(_StreamSplit):
    """`ends` has the offset after each document, and comes from the file `index`."""

    def __init__(self, fields: Mapping[str, Vector], ends: Vector, index: DataFile) -> None:
        super().__init__(fields)
        self._ends, self._index, self.known = ends, index, len(ends)

    def _offsets(self, start: int, stop: int) -> Array:
        ends = np.asarray(normalise(self._ends[max(start - 1, 0) : stop]), np.int64)
        offsets = ends if start else np.append(0, ends)
        if offsets[0] < 0 or offsets[-1] > self._tokens or (offsets[1:] < offsets[:-1]).any():
            raise self._index.damaged("its document ends are out of order")
        return offsets


def stream_notes(window: TokenWindow, guessed: np.dtype[Any] | None = None) -> list[str]:
    guesses = []
    if guessed is not None:
        guesses.append(f"as {guessed.name}, guessed from its values (--dtype)")
    if window.length is None:
        guesses.append(f"in windows of {DEFAULT_LENGTH:,} tokens (--seq-len)")
    return [f"The token stream is read {', '.join(guesses)}."] if guesses else []


def stream_source(
    format: str,
    fields: Mapping[str, Vector],
    window: TokenWindow,
    guessed: np.dtype[Any] | None = None,
) -> Source:
    """`guessed` is the type of the ids, if only their values tell it."""
    split = WindowSplit(fields, window.length or DEFAULT_LENGTH)
    return Source.of(format, split, stream_notes(window, guessed))


def arrays_source(
    format: str, arrays: Mapping[str, Any], stage: Stage | None, window: TokenWindow
) -> Source:
    """Named arrays are columns. A lone vector that is too long for a sample is a stream."""
    ids = only_int_vector(arrays)
    if ids is not None and (window.length or len(ids) > MAX_SAMPLE_TOKENS):
        return stream_source(format, {FIELD: ids}, window)
    parts, content = tuple(arrays.values()), cast(Any, dict(arrays))
    if parts and list(arrays) == [f"arr_{n}" for n in range(len(parts))]:  # NumPy's own names.
        content = parts if parts[1:] else parts[0]
    source = source_of(content, format, stage)
    # An array that is not a column is read whole with each sample.
    counts = {(split.known,) for split in source.splits.values()} - {(1,)}
    shared = (a for a in parts if isinstance(a, FileArray) and a.axes[:1] not in counts)
    if sum(array.nbytes for array in shared) > MAX_VALUE_BYTES:
        raise NoSamplesError(
            f"holds one sample that is over the limit of {MAX_VALUE_BYTES >> 20} MB.",
            "If these are a model's weights, pass their folder to --model.",
        )
    return source


def integer_dtype(dtype: str) -> np.dtype[Any]:
    with suppress(SyntaxError, TypeError, ValueError):
        if (found := np.dtype(dtype)).kind in "iu":
            return found
    raise BatchlensError(f"{dtype!r} is not an integer dtype.", "--dtype takes uint16, uint32, …")


def raw_ids(file: DataFile, dtype: np.dtype[Any]) -> FileArray:
    """The whole file as ids."""
    if file.size % dtype.itemsize:
        raise BatchlensError(
            f"{file.path} is cut short, or not {dtype.name}: it has {file.size:,} bytes.",
            "Name its type with --dtype, or copy it again.",
        )
    return FileArray(file.read, 0, dtype, (file.size // dtype.itemsize,))


def require_same_count(file: DataFile, tokens: int, other: DataFile, count: int) -> None:
    """Blames the file that covers fewer tokens."""
    if tokens != count:
        shorter, longer = (other, file) if count < tokens else (file, other)
        few, many = sorted((tokens, count))
        raise shorter.damaged(f"it covers {few:,} tokens, and {longer.path.name} {many:,}")


def counted_ids(file: DataFile, start: int, dtype: str, count: int) -> FileArray:
    """The ids after a header that counts them."""
    ids = FileArray(file.read, start, np.dtype(dtype), (count,))
    if ids.offset + ids.nbytes != file.size:
        raise file.damaged(f"its size does not fit the {count:,} tokens that its header counts")
    return ids


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    magic, _, count = struct.unpack("<iiI", file.read(0, 12).ljust(12, b"\0"))
    if magic in _LLM_C:
        ids = counted_ids(file, _LLM_C_HEADER_BYTES, _LLM_C[magic], count)
        return stream_source("tokens", {FIELD: ids}, window)
    dtype = integer_dtype(window.dtype or infer_dtype(file))
    guessed = None if window.dtype else dtype
    return stream_source("tokens", {FIELD: raw_ids(file, dtype)}, window, guessed)
