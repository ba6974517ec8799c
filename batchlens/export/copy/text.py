"""JSON Lines, JSON arrays and CSV. The dropped rows are cut out, and no value is parsed."""

from __future__ import annotations

import codecs
import gzip
import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any, TypeAlias

from batchlens.core.values import Array
from batchlens.files.text import without_bom
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.compressed import as_utf8, decompressed
from batchlens.loaders.formats.csv.rows import CsvSplit
from batchlens.loaders.formats.json.document import JsonArray
from batchlens.loaders.formats.json.lines import JsonLines

TextSplit: TypeAlias = JsonLines | JsonArray | CsvSplit

_PIECE_BYTES = 1 << 20
_GZIP_LEVEL = 6  # That of the gzip command. Python's 9 is much slower, for little gain.
_CODECS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}


def codec_named(name: str) -> str | None:
    return _CODECS.get(name[name.rfind(".") :].lower())


def codec_of(stored: DataFile) -> str | None:
    if decompressed(stored) is stored:
        return None
    return "gzip" if stored.read(0, 1) == b"\x1f" else "zstd"


def copy_text(split: TextSplit, keep: Array, out: IO[bytes], codec: str | None) -> None:
    unpacked = decompressed(split.file.stored)
    file = as_utf8(unpacked)
    # After damage, what is left cannot be read. The caller has made sure that it is to go.
    end = None if split.damage is None else split.chunks[-1].stop
    if isinstance(split, JsonArray):
        pieces = _between(file, _elements(split, keep), end)
    else:
        pieces = _with_one_bom(file, _between(file, _records(split, keep), end))
    if file is not unpacked:
        pieces = _encoded_as(unpacked.read(0, 4), pieces)
    with _compressing(out, codec) as stream:
        for piece in pieces:
            stream.write(piece)


def _records(split: TextSplit, keep: Array) -> Iterator[range]:
    """The bytes of the dropped rows."""
    for number, chunk in enumerate(split.chunks):
        rows = split.rows_of(number)
        if (kept := keep[rows.start : rows.stop]).all():
            continue
        # A comma may follow the last element of an array, with no record after it.
        spans = zip(split.record_spans(chunk)[: chunk.rows], kept.tolist(), strict=True)
        yield from (span for span, is_kept in spans if not is_kept)


def _elements(split: JsonArray, keep: Array) -> Iterator[range]:
    """An element goes with the comma after it or, if no later one is kept, the one before it."""
    last_kept = len(keep) - 1 - int(keep[::-1].argmax())
    for index, span in zip((~keep).nonzero()[0].tolist(), _records(split, keep), strict=True):
        if index < last_kept:
            yield range(span.start, span.stop + 1)
        elif index < len(keep) - 1:
            yield range(span.start - 1, span.stop)
        else:  # Leave the line break before the closing bracket.
            element = split.file.read(span.start, span.stop)
            yield range(span.start - 1, span.start + len(element.rstrip()))


def _between(file: DataFile, cuts: Iterable[range], end: int | None) -> Iterator[bytes]:
    start = 0
    for cut in cuts:
        yield from _pieces(file, start, cut.start)
        start = cut.stop
    yield from _pieces(file, start, end)


def _pieces(file: DataFile, start: int, stop: int | None) -> Iterator[bytes]:
    while stop is None or start < stop:
        size = _PIECE_BYTES if stop is None else min(_PIECE_BYTES, stop - start)
        if not (piece := file.read(start, start + size)):
            return
        yield piece
        start += len(piece)


def _with_one_bom(file: DataFile, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The byte order mark belongs to the file, and stays when the first row goes."""
    first = next(pieces, b"")
    has_bom = file.read(0, 3) == codecs.BOM_UTF8
    yield codecs.BOM_UTF8 + without_bom(first) if has_bom else first
    yield from pieces


def _encoded_as(head: bytes, utf8: Iterable[bytes]) -> Iterator[bytes]:
    """Back to the UTF-16 or UTF-32 of the file that starts with `head`, in its byte order."""
    encoding: str = json.detect_encoding(head)
    if encoding in ("utf-16", "utf-32"):  # These two names mean that it has a byte order mark.
        encoding += "-le" if head.startswith(codecs.BOM_LE) else "-be"
        yield "\ufeff".encode(encoding)
    for text in codecs.iterdecode(utf8, "utf-8", "surrogatepass"):
        yield text.encode(encoding, "surrogatepass")


def _compressing(out: IO[bytes], codec: str | None) -> AbstractContextManager[Any]:
    if codec == "gzip":  # With no name and no time in its header, the same rows give the same file.
        return gzip.GzipFile("", "wb", _GZIP_LEVEL, out, mtime=0)
    if codec == "zstd":
        import pyarrow as pa

        return pa.CompressedOutputStream(out, codec)  # type: ignore[no-any-return]
    return nullcontext(out)
