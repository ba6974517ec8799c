"""A flat stream of ids, as nanoGPT, llm.c and OLMo write it. Its windows are the samples."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np

from batchlens.core.block import Block, BlockColumn, BlockRange, BlockSpec
from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import RowLayout
from batchlens.core.sample import Sample
from batchlens.core.values import Array, normalise
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES, FileArray, only_int_vector
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.source import NoSamplesError, Source, Split, Stage
from batchlens.loaders.structure import source_of

FIELD = "input_ids"
DEFAULT_LENGTH = 1024
_LLM_C = {20240520: "<u2", 20240801: "<u4"}
_LLM_C_HEADER_BYTES = 1024
_PROBE_BYTES = 1 << 15
_MAX_SAMPLE_TOKENS = 1 << 17


def token_range(start: int, lengths: Array, ids: Array, split: Split) -> BlockRange:
    """One block of samples that are one row of ids each, back to back."""
    column, rows = BlockColumn(RowLayout.of(lengths), ids.dtype, lambda: ids), range(len(lengths))
    block = Block(
        np.arange(start, start + len(rows)),
        {FIELD: column},
        lambda row: split.read(start + row),
        lambda path: [column.row(row) if path == FIELD else None for row in rows],
    )
    return BlockRange(start, start + len(rows), [block])


class _WindowSplit(Split):
    """Windows do not overlap, and the last may be short: every token is in exactly one."""

    def __init__(self, ids: FileArray, length: int) -> None:
        self._ids, self._length = ids, length
        self.known = -(-len(ids) // length)

    def _tokens(self, start: int, stop: int) -> Array:
        return np.asarray(normalise(self._ids[start * self._length : stop * self._length]))

    def read(self, index: int) -> Sample:
        return Sample(index, {FIELD: self._tokens(index, index + 1)})

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        rows = min(spec.rows, spec.bytes // (4 * self._length) + 1)
        stop = min(stop, self.known, start + rows)
        try:
            ids = self._tokens(start, stop)
        except BatchlensError:
            return super().read_range(start, stop, spec)
        lengths = np.minimum(len(ids) - np.arange(stop - start) * self._length, self._length)
        return token_range(start, lengths, ids, self)


def stream_source(
    format: str, ids: FileArray, window: TokenWindow, guessed: bool = False
) -> Source:
    length = window.length or DEFAULT_LENGTH
    guesses = []
    if guessed:
        guesses.append(f"as {ids.dtype.name}, guessed from its values (--dtype)")
    if window.length is None:
        guesses.append(f"in windows of {length:,} tokens (--seq-len)")
    notes = [f"The token stream is read {', '.join(guesses)}."] if guesses else []
    return Source.of(format, _WindowSplit(ids, length), notes)


def arrays_source(
    format: str, arrays: Mapping[str, Any], stage: Stage | None, window: TokenWindow
) -> Source:
    """Named arrays are columns. A lone vector that is too long for a sample is a stream."""
    ids = only_int_vector(arrays)
    if ids is not None and (window.length or len(ids) > _MAX_SAMPLE_TOKENS):
        return stream_source(format, ids, window)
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


def _infer_dtype(file: DataFile) -> str:
    """Ids stay under about a million, so the upper 16 bits of a uint32 id are 0, or nearly."""
    offsets = sorted({0, file.size // 16 * 8, max(file.size - _PROBE_BYTES, 0) // 8 * 8})
    probes = (file.read(offset, offset + _PROBE_BYTES) for offset in offsets)
    words = np.frombuffer(b"".join(raw[: len(raw) // 8 * 8] for raw in probes), "<u4")
    nonzero = words[words != 0]
    if not len(nonzero):
        return "<u2"
    if not words[1::2].any():
        return "<i8"
    # Two uint16 ids of a tiny vocabulary also look like one uint32, but with a small lower half.
    limit = 1 << 20 if (nonzero & 0xFFFF).max() > 255 else 1 << 16
    return "<u4" if (nonzero < limit).mean() > 0.99 else "<u2"


def _integer_dtype(dtype: str) -> np.dtype[Any]:
    with suppress(SyntaxError, TypeError, ValueError):
        if (found := np.dtype(dtype)).kind in "iu":
            return found
    raise BatchlensError(f"{dtype!r} is not an integer dtype.", "--dtype takes uint16, uint32, …")


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    magic, _, count = struct.unpack("<iiI", file.read(0, 12).ljust(12, b"\0"))
    if magic in _LLM_C:
        ids = FileArray(file.read, _LLM_C_HEADER_BYTES, np.dtype(_LLM_C[magic]), (count,))
        if ids.offset + ids.nbytes != file.size:
            raise file.damaged(f"its size does not fit the {count:,} tokens that its header counts")
        return stream_source("tokens", ids, window)
    dtype = _integer_dtype(window.dtype or _infer_dtype(file))
    if file.size % dtype.itemsize:
        raise BatchlensError(
            f"{file.path} is cut short, or not {dtype.name}: it has {file.size:,} bytes.",
            "Name its type with --dtype, or copy it again.",
        )
    ids = FileArray(file.read, 0, dtype, (file.size // dtype.itemsize,))
    return stream_source("tokens", ids, window, guessed=window.dtype is None)
