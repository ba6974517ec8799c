"""The `.bin` and `.idx` pair of Megatron and fairseq. A sequence is a sample."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Any

import numpy as np

from batchlens.core.block import BlockRange, BlockSpec
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.file_array import FileArray
from batchlens.loaders.formats.token_stream import FIELD, token_range
from batchlens.loaders.source import Source, Split, Stage

_MAGIC, _OLD_MAGIC = b"MMIDIDX\0\0", b"TNTIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, type, sequences and, for Megatron, documents.
_MEGATRON_DTYPES = dict(enumerate(("u1", "i1", "<i2", "<i4", "<i8", "<f8", "<f4", "<u2"), 1))
_FAIRSEQ_DTYPES = _MEGATRON_DTYPES | {7: "<f8", 9: "<u4", 10: "<u8"}


class _MegatronSplit(Split):
    def __init__(
        self, index: DataFile, data: DataFile, start: int, count: int, dtype: np.dtype[Any]
    ) -> None:
        self._data, self._dtype = data, dtype
        self._lengths = FileArray(index.read, start, np.dtype("<i4"), (count,))
        self._offsets = FileArray(index.read, start + 4 * count, np.dtype("<i8"), (count,))
        self.known = count

    def _values(self, offset: int, length: int) -> FileArray:
        inside = length >= 0 and 0 <= offset <= self._data.size - length * self._dtype.itemsize
        if not inside or offset % self._dtype.itemsize:
            raise self._data.damaged(f"it lacks the {length:,} tokens at byte {offset:,}")
        return FileArray(self._data.read, offset, self._dtype, (length,))

    def sequence(self, index: int) -> FileArray:
        return self._values(int(self._offsets[index].load()), int(self._lengths[index].load()))

    def read(self, index: int) -> Sample:
        return Sample(index, {FIELD: self.sequence(index).load()})

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        stop = min(stop, self.known, start + spec.rows)
        with suppress(BatchlensError):
            if len(lengths := self._contiguous_lengths(start, stop, spec.bytes // 4)):
                ids = self._values(int(self._offsets[start].load()), int(lengths.sum())).load()
                return token_range(start, lengths, {FIELD: ids}, spec.paths, self)
        return super().read_range(start, stop, spec)

    def _contiguous_lengths(self, start: int, stop: int, tokens: int) -> Array:
        """The lengths of about `tokens` worth of sequences. Empty unless they are contiguous."""
        lengths = self._lengths[start:stop].load().astype(np.int64)
        lengths = lengths[: np.searchsorted(np.cumsum(lengths), tokens) + 1]
        steps = np.diff(self._offsets[start : start + len(lengths)].load())
        sizes = lengths * self._dtype.itemsize
        is_contiguous = (sizes >= 0).all() and (steps == sizes[:-1]).all()
        return lengths if is_contiguous else lengths[:0]


def _pair(file: DataFile) -> tuple[DataFile, DataFile]:
    is_index = file.path.suffix.lower() == ".idx" or file.read(0, 9) == _MAGIC
    suffix = ".bin" if is_index else ".idx"
    if (other := file.with_suffix(suffix)) is None:
        raise BatchlensError(
            f"{file.path} is half of a pair, and {file.path.stem}{suffix} cannot be opened.",
            "Put both files in one folder.",
        )
    return (file, other) if is_index else (other, file)


def open_file(file: DataFile, stage: Stage | None) -> Source:
    index, data = _pair(file)
    for half in (index, data):
        half.refuse_pointer()
    head = index.read(0, _HEADER.size).ljust(_HEADER.size, b"\0")
    if head.startswith(_OLD_MAGIC):
        raise BatchlensError(
            f"{index.path} has fairseq's old lazy layout.", "Write it with --dataset-impl mmap."
        )
    magic, version, code, count, documents = _HEADER.unpack(head)
    if (magic, version) != (_MAGIC, 1):
        raise BatchlensError(
            f"{index.path} is damaged, or not a Megatron or fairseq index.",
            f"--format tokens reads {data.path.name} without it.",
        )
    # Megatron and fairseq share the magic, so the size tells them apart. Multimodal data has one
    # more byte per row.
    rest = index.size - _HEADER.size - 12 * count
    if rest == -8:
        start, types = _HEADER.size - 8, _FAIRSEQ_DTYPES
    elif rest - 8 * documents in (0, count):
        start, types = _HEADER.size, _FAIRSEQ_DTYPES | _MEGATRON_DTYPES
    else:
        raise index.damaged(f"its size does not fit the {count:,} sequences that it counts")
    if code not in types:
        raise index.damaged(f"{code} is not a known dtype code")
    split = _MegatronSplit(index, data, start, count, np.dtype(types[code]))
    if count:
        split.sequence(count - 1)  # A .bin that was cut is refused at once.
    return Source.of("megatron", split)
