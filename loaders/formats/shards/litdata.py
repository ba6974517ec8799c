"""The chunks of litdata. Its library imports torch, so they are read directly."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.loaders.file import DataFile, FilePart
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES, FileArray
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.formats.shards.index import (
    Shard,
    ShardIndex,
    index_errors,
    index_for,
    sharded_split,
)
from batchlens.loaders.formats.shards.items import (
    Decode,
    ItemSplit,
    item_offsets,
    item_reader,
    read_exactly,
    unpacked,
)
from batchlens.loaders.formats.shards.litdata_values import item_decoder, vector_dtype
from batchlens.loaders.formats.token_stream import DEFAULT_LENGTH, FIELD, WindowSplit, stream_notes
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Split, Stage

_ARROW_TRAILER, _ARROW_MAGIC = struct.Struct("<I8s"), b"LDARW01\0"
_FRAMED_HEADER, _FRAMED_MAGIC = struct.Struct("<8sHHIII"), b"LDFZ01\0\0"
_FRAME = np.dtype("<u4, <u4, <u8, <u4, <u4")  # First item, items, offset, bytes and plain bytes.
_LOADERS = (None, "PyTreeLoader", "TokensLoader")  # Old versions name none.


def _content(file: DataFile) -> DataFile:
    return unpacked(file, "zstd") if ".zstd" in file.path.name else file


def _token_chunk(dtype: np.dtype[Any], length: int, shard: Shard, file: DataFile) -> Split:
    """Like `TokensLoader`, it ignores where documents end, and starts anew in each chunk."""
    offsets = item_offsets(content := _content(file), shard.rows)
    ids = FileArray(content.read, 4 + offsets.nbytes, dtype, (shard.entry["dim"],))
    if ids.offset + ids.nbytes != (file.size if content is file else offsets[-1]):
        raise file.damaged(f"its size does not fit the {len(ids):,} tokens that its index counts")
    return WindowSplit({FIELD: ids}, length)


def _arrow_chunk(shard: Shard, file: DataFile) -> Split | None:
    """Items that are plain JSON are stored as an Arrow file, at the end of the chunk."""
    end = max(file.size - _ARROW_TRAILER.size, 0)
    size, magic = _ARROW_TRAILER.unpack(read_exactly(file, end, _ARROW_TRAILER.size))
    if magic != _ARROW_MAGIC or size > end:
        return None
    from batchlens.loaders.formats.arrow import ipc

    split = ipc.open_file(FilePart(file, end - size, size), None).splits[DEFAULT_SPLIT]
    if split.count() != shard.rows:
        raise split.damage or file.damaged(f"it has {split.known:,} items, not {shard.rows:,}")
    return split


def _framed_items(file: DataFile, rows: int) -> Callable[[int], bytes]:
    """Each few hundred items are one zstd frame. The offsets count through the plain bytes."""
    *_, count, frame_rows, frames = _FRAMED_HEADER.unpack(
        read_exactly(file, 0, _FRAMED_HEADER.size)
    )
    if count != rows or not frame_rows or frames != -(-rows // frame_rows):
        raise file.damaged(f"its header does not fit the {rows:,} items that its index counts")
    offsets = np.frombuffer(read_exactly(file, _FRAMED_HEADER.size, 4 * (rows + 1)), "<u4")
    table = read_exactly(file, _FRAMED_HEADER.size + offsets.nbytes, frames * _FRAME.itemsize)

    @lru_cache(2)
    def frame(number: int) -> Callable[[int], bytes]:
        _, _, start, size, _ = np.frombuffer(table, _FRAME)[number].tolist()
        inside = offsets[number * frame_rows : (number + 1) * frame_rows + 1]
        return item_reader(unpacked(FilePart(file, start, size), "zstd"), inside - inside[0])

    return lambda index: frame(index // frame_rows)(index % frame_rows)


def _inflated(raw: bytes) -> bytes:
    import pyarrow as pa

    stream, pieces = pa.CompressedInputStream(pa.BufferReader(raw), "zstd"), []
    for piece in iter(partial(stream.read, 1 << 20), b""):
        pieces.append(piece)
        if len(pieces) > MAX_VALUE_BYTES >> 20:
            raise ValueError(f"an item is over the limit of {MAX_VALUE_BYTES >> 20} MB")
    return b"".join(pieces)


def _item_chunk(decode: Decode, each_is_compressed: bool, shard: Shard, file: DataFile) -> Split:
    if file.read(0, len(_FRAMED_MAGIC)) == _FRAMED_MAGIC:
        return ItemSplit(file, shard.rows, _framed_items(file, shard.rows), decode)
    if (split := _arrow_chunk(shard, file)) is not None:
        return split
    offsets = item_offsets(content := _content(file), shard.rows)
    if shard.rows and offsets[0] == offsets[-1]:
        raise file.damaged("the Arrow table with its items has no end")
    item = item_reader(content, offsets)
    return ItemSplit(
        file, shard.rows, (lambda n: _inflated(item(n))) if each_is_compressed else item, decode
    )


def _require_readable(index: ShardIndex) -> None:
    if index.config.get("encryption"):
        raise BatchlensError(
            f"{index.file.path} lists encrypted litdata chunks, which batchlens does not read.",
            "Open them from your own code, with module:name.",
        )
    if (loader := index.config.get("item_loader")) not in _LOADERS:
        raise BatchlensError(
            f"{index.file.path} is for litdata's {loader}, which batchlens does not read.",
            "Name the files themselves if they are Parquet, or your own code with module:name.",
        )


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    index = index_for(file)
    _require_readable(index)
    config, shards = index.config, index.shards
    with index_errors(index.file):
        if any(shard.entry.get("dim") for shard in shards):
            length = window.length or DEFAULT_LENGTH
            counts = [len(range(0, shard.entry["dim"] or 0, length)) for shard in shards]
            chunk = partial(_token_chunk, vector_dtype(config["data_format"][0]), length)
            return Source.of("litdata", sharded_split(index, counts, chunk), stream_notes(window))
        decode = item_decoder(config) if shards else bytes
    chunk = partial(_item_chunk, decode, config.get("compression_level") == "sample")
    return Source.of("litdata", sharded_split(index, [shard.rows for shard in shards], chunk))
