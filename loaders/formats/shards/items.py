"""A shard of items: their count, the offset of each and of the end, and then their bytes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.compressed import ArrowDecoder, DecodedFile
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Split

Decode = Callable[[bytes], Any]


def unpacked(file: DataFile, codec: str) -> DataFile:
    return DecodedFile(file, lambda: ArrowDecoder(file, codec))


def read_exactly(file: DataFile, start: int, size: int) -> bytes:
    if not 0 <= size <= MAX_VALUE_BYTES:
        limit = f"{MAX_VALUE_BYTES >> 20} MB"
        raise file.stored.damaged(f"an item claims {size:,} bytes, and the limit is {limit}")
    if len(raw := file.read(start, start + size)) != size:
        raise file.stored.damaged("it ends before its items do")
    return raw


def item_offsets(file: DataFile, rows: int) -> Array:
    """They are read once, since jumping back to them in a compressed shard would be slow."""
    count = int.from_bytes(read_exactly(file, 0, 4), "little")
    if count != rows:
        raise file.stored.damaged(f"it counts {count:,} items, and its index {rows:,}")
    return np.frombuffer(read_exactly(file, 4, 4 * (rows + 1)), "<u4")


def item_reader(file: DataFile, offsets: Array) -> Callable[[int], bytes]:
    def item(index: int) -> bytes:
        start, stop = offsets[index : index + 2].tolist()
        return read_exactly(file, start, stop - start)

    return item


def values_of(raw: bytes, sizes: Sequence[int | None]) -> Iterator[bytes]:
    """An item starts with the sizes that are not fixed. Its values follow, end to end."""
    count = sizes.count(None)
    stored, at = iter(struct.unpack_from(f"<{count}I", raw)), 4 * count
    for fixed in sizes:
        size = next(stored) if fixed is None else fixed
        yield raw[at : at + size]
        at += size
    if at != len(raw):
        raise ValueError(f"an item has {len(raw):,} bytes, and its values {at:,}")


def unpickled(raw: bytes) -> Any:
    from batchlens.loaders.formats.pt.layouts import unpickle

    return unpickle(raw)


class ItemSplit(Split):
    def __init__(
        self, file: DataFile, rows: int, item: Callable[[int], bytes], decode: Decode
    ) -> None:
        self._file, self.known, self._item, self._decode = file, rows, item, decode

    def read(self, index: int) -> Sample:
        try:
            return sample_of(index, self._decode(self._item(index)))
        except BatchlensError:
            raise
        except Exception as error:  # Damaged bytes can make a decoder fail in any way.
            raise self._file.stored.damaged(reason(error)) from error
