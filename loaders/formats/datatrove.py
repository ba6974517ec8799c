"""What datatrove writes for nanotron: raw ids in a `.ds`, and files that describe them."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from batchlens.files.text import decode
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.file_array import FileArray
from batchlens.loaders.formats.raw_tokens import infer_dtype
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.formats.token_stream import (
    FIELD,
    DocumentSplit,
    integer_dtype,
    raw_ids,
    require_same_count,
    stream_source,
)
from batchlens.loaders.source import Source, Stage

_NO_TOKENIZER = "Unknown Tokenizer"


class _Metadata(NamedTuple):
    tokenizer: str | None = None
    token_bytes: int | None = None
    tokens: int | None = None


def _metadata(file: DataFile) -> _Metadata:
    """Its first line is `tokenizer|bytes a token`, or in old files the tokenizer alone."""
    lines = [line.strip() for line in decode(file.read(0, 1 << 14), "replace").splitlines()]
    first, count, *_ = *filter(None, lines), "", ""
    name, *widths = (part.strip() for part in first.split("|"))
    if widths and widths[-1] not in ("2", "4"):
        raise file.damaged(f"its first line gives {widths[-1]!r} bytes a token, and not 2 or 4")
    return _Metadata(
        None if name == _NO_TOKENIZER else name or None,
        int(widths[-1]) if widths else None,
        int(count) if count.isdecimal() else None,
    )


def _document_ends(index: DataFile) -> FileArray:
    if not index.size or index.size % 8:
        raise index.damaged(f"its {index.size:,} bytes are no list of 64-bit document ends")
    return FileArray(index.read, 0, np.dtype("<u8"), (index.size // 8,))


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    index, described, loss = (file.with_suffix(f".ds.{n}") for n in ("index", "metadata", "loss"))
    counts: dict[DataFile, int] = {}  # How many tokens each of these says that there are.
    for each in filter(None, (index, described, loss)):
        each.refuse_pointer()
    metadata = _metadata(described) if described else _Metadata()
    if index:
        counts[index] = int(_document_ends(index)[-1].load())
    if loss:
        counts[loss] = loss.size
    if described and metadata.tokens is not None:
        counts[described] = metadata.tokens

    fitting = (width for width in (2, 4) if file.size / width in counts.values())
    width = metadata.token_bytes or next(fitting, None)
    dtype = integer_dtype(window.dtype or (f"<u{width}" if width else infer_dtype(file)))
    ids = raw_ids(file, dtype)
    for other, count in counts.items():
        require_same_count(file, len(ids), other, count)

    fields = {FIELD: ids}
    if loss:
        fields["loss_mask"] = FileArray(loss.read, 0, np.dtype(bool), (loss.size,))
    # Shuffling chunks cuts documents apart, and the index then lists the pieces.
    if index and window.length is None and "chunk_shuffled" not in file.path.name:
        source = Source.of("datatrove", DocumentSplit(fields, _document_ends(index), index))
    else:
        source = stream_source(
            "datatrove", fields, window, None if window.dtype or width else dtype
        )
    return replace(source, tokenizer=metadata.tokenizer)
