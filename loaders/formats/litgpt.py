"""The packed chunks of lit-gpt, lit-llama and TinyLlama: a short header, then a token stream."""

from __future__ import annotations

import struct

from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.formats.token_stream import FIELD, counted_ids, stream_source
from batchlens.loaders.source import Source, Stage

_HEADER = struct.Struct("<7sQBQ")  # Magic, version, type and tokens.
_DTYPES = dict(enumerate(("u1", "i1", "<i2", "<i4", "<i8", "<f4", "<f8", "<u2"), 1))


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    if file.size < _HEADER.size:
        raise file.damaged("it ends inside its header")
    magic, version, code, count = _HEADER.unpack(file.read(0, _HEADER.size))
    if (magic, version) != (b"LITPKDS", 1) or code not in _DTYPES:
        raise file.damaged(f"its header has the version {version} and the dtype code {code}")
    ids = counted_ids(file, _HEADER.size, _DTYPES[code], count)
    return stream_source("litgpt", {FIELD: ids}, window)
