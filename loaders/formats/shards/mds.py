"""MosaicML's streaming format. Its library imports torch, so the shards are read directly."""

from __future__ import annotations

from decimal import Decimal
from functools import cache, partial
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.files import strict_json
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.compressed import DecodedFile, StreamDecoder
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES
from batchlens.loaders.formats.shards.index import Shard, index_errors, index_for, sharded_split
from batchlens.loaders.formats.shards.items import (
    Decode,
    ItemSplit,
    item_offsets,
    item_reader,
    unpacked,
    unpickled,
    values_of,
)
from batchlens.loaders.source import Source, Split, Stage

_CODECS = {"zstd": "zstd", "gz": "gzip", "bz2": "bz2", "br": "brotli"}
# A type's code is its width in bits, plus 1 if it is signed and 2 if it is a float.
_DTYPES = {
    bits + number: np.dtype(f"<{kind}{bits // 8}")
    for bits in (8, 16, 32, 64)
    for number, kind in enumerate("uif" if bits > 8 else "ui")
}
_DECODERS: dict[str, Decode] = {
    "str": bytes.decode,
    "int": partial(int.from_bytes, byteorder="little", signed=True),
    "str_int": int,
    "str_float": float,
    "str_decimal": lambda raw: Decimal(raw.decode()),
    "json": strict_json.parse,
    "pkl": unpickled,
}
_TOKEN_COLUMNS = ("tokens", "input_ids", "labels")


class _Snappy(StreamDecoder):
    """It has no streaming form, so the shard is one piece."""

    def __init__(self, file: DataFile, size: int) -> None:
        self._file, self._size = file, size

    def next_piece(self) -> bytes:
        import pyarrow as pa

        if self.position:
            return b""
        if max(self._size, self._file.size) > MAX_VALUE_BYTES:
            raise ValueError(f"with snappy, the limit is {MAX_VALUE_BYTES >> 20} MB a shard")
        packed = self._file.read(0, self._file.size)
        return bytes(pa.decompress(packed, self._size, "snappy", asbytes=True))


def _array(raw: bytes, dtype: str = "", shape: str = "") -> Any:
    """Whatever the column's encoding does not state comes before the values."""
    kind, at = (np.dtype(dtype), 0) if dtype else (_DTYPES[raw[0]], 1)
    if shape:
        axes = np.array(shape.split(","), int)
    else:
        ndim, width = divmod(raw[at], 4)
        axes = np.frombuffer(raw, f"<u{1 << width}", ndim, at + 1)
        at += 1 + axes.nbytes
    return np.frombuffer(raw, kind, offset=at).reshape(axes.tolist()).copy()


def _token_bytes(raw: bytes) -> Any:
    """LLM Foundry stored int64 ids as bytes. Bytes that are no such ids stay as they are."""
    ids = np.frombuffer(raw, "<i8", len(raw) // 8)
    return raw if len(raw) % 8 or (abs(ids) >= 1 << 24).any() else ids.copy()


@cache
def _decoder(name: str, encoding: str) -> Decode:
    """Pictures, and encodings that are not known, stay bytes."""
    kind, *options = encoding.split(":")
    if kind == "ndarray":
        return lambda raw: _array(raw, *options[:2])
    if kind in (dtype.name for dtype in _DTYPES.values()):
        return lambda raw: np.frombuffer(raw, kind)[0]
    if kind == "bytes" and name in _TOKEN_COLUMNS:
        return _token_bytes
    return _DECODERS.get(kind, bytes)


def _content(shard: Shard, file: DataFile) -> DataFile:
    if shard.names[0].endswith(file.path.name):
        return file
    codec = shard.entry["compression"].partition(":")[0]
    if codec == "snappy":
        return DecodedFile(file, partial(_Snappy, file, int(shard.entry["raw_data"]["bytes"])))
    if codec not in _CODECS:
        raise BatchlensError(f"{file.path} is compressed with {codec}, which is not known.")
    return unpacked(file, _CODECS[codec])


def _open_shard(index: DataFile, shard: Shard, file: DataFile) -> Split:
    with index_errors(index):
        names, sizes = shard.entry["column_names"], list(shard.entry["column_sizes"])
        decoders = list(map(_decoder, names, shard.entry["column_encodings"]))
        content = _content(shard, file)

    def record(raw: bytes) -> dict[str, Any]:
        columns = zip(names, decoders, list(values_of(raw, sizes)), strict=True)
        return {name: decode(value) for name, decode, value in columns}

    item = item_reader(content, item_offsets(content, shard.rows))
    return ItemSplit(file, shard.rows, item, record)


def open_file(file: DataFile, stage: Stage | None) -> Source:
    index = index_for(file)
    if others := {str(shard.entry.get("format")) for shard in index.shards} - {"mds"}:
        raise BatchlensError(
            f"{index.file.path} lists shards in the format {min(others)}, and only mds is read.",
            "Name the shards themselves, with a glob.",
        )
    counts = [shard.rows for shard in index.shards]
    return Source.of("mds", sharded_split(index, counts, partial(_open_shard, index.file)))
