"""Random access to a compressed or UTF-16 file, without keeping or writing all of it.

Decoding only goes forward. So a read resumes from the nearest decoder before its offset: one that a
recent read left, or a checkpoint from the first pass.
"""

from __future__ import annotations

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

from cachetools import FIFOCache

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.text import incremental_decoder, is_utf8
from batchlens.loaders.file import ByteStream, DataFile, Read

MAX_DOCUMENT_BYTES = 256 << 20
_GZIP = b"\x1f\x8b\x08"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # A frame, and a skippable one.
_PIECE_BYTES = 1 << 16
_CACHED_PIECES = 128
_RECENT_DECODERS = 3
_MAX_CHECKPOINTS = 512  # Each takes up to 100 kB.


class StreamDecoder(ABC):
    position = 0
    """How many bytes it has produced."""

    @abstractmethod
    def next_piece(self) -> bytes:
        """About `_PIECE_BYTES` at most. Empty at the end."""

    def clone(self) -> StreamDecoder | None:
        """A copy that resumes from the same position, if the codec allows one."""
        return None


class Inflater(StreamDecoder):
    """gzip, with any number of members, or the raw deflate stream of a zip member."""

    def __init__(self, read: Read, raw_deflate: bool = False) -> None:
        self._read, self._raw_deflate = read, raw_deflate
        self._offset, self._pending = 0, b""
        self._state = zlib.decompressobj(-15 if raw_deflate else 31)

    def next_piece(self) -> bytes:
        while not (self._raw_deflate and self._state.eof):
            if not self._pending:
                self._pending = self._read(self._offset, self._offset + _PIECE_BYTES)
                self._offset += len(self._pending)
            is_exhausted = not self._pending
            if self._state.eof:
                if is_exhausted:
                    break
                self._pending = self._pending.lstrip(b"\0")  # Padding after a member is allowed.
                self._state = zlib.decompressobj(31) if self._pending else self._state
                continue
            piece = self._state.decompress(self._pending, _PIECE_BYTES)
            state = self._state
            self._pending = state.unused_data if state.eof else state.unconsumed_tail
            if piece:
                return piece
            if is_exhausted and not state.eof:
                raise EOFError("its compressed data ends early")
        return b""

    def clone(self) -> StreamDecoder:
        clone = copy.copy(self)
        clone._state = self._state.copy()
        return clone


class ArrowDecoder(StreamDecoder):
    """For pyarrow's codecs, such as zstd."""

    def __init__(self, file: DataFile, codec: str) -> None:
        import pyarrow as pa

        compressed = pa.PythonFile(ByteStream(file.read, file.size), mode="r")
        self._stream = pa.CompressedInputStream(compressed, codec)

    def next_piece(self) -> bytes:
        return bytes(self._stream.read(_PIECE_BYTES))


class _Transcoder(StreamDecoder):
    """To UTF-8. A lone surrogate is passed on as invalid UTF-8, so only its own record fails."""

    def __init__(self, read: Read) -> None:
        self._read, self._offset = read, 0
        self._codec = incremental_decoder(read(0, 4), "surrogatepass")

    def next_piece(self) -> bytes:
        while raw := self._read(self._offset, self._offset + _PIECE_BYTES):
            self._offset += len(raw)
            if text := self._codec.decode(raw):
                return text.encode("utf-8", "surrogatepass")
        if self._codec.getstate()[0]:
            raise EOFError("it ends inside a character")
        return b""

    def clone(self) -> StreamDecoder:
        clone = copy.copy(self)
        clone._codec = copy.copy(self._codec)
        return clone


class DecodedFile(DataFile):
    """The decoded content of a file. Damage raises only when a read starts at or after it."""

    def __init__(self, encoded: DataFile, new_decoder: Callable[[], StreamDecoder]) -> None:
        self._encoded, self.path, self.version = encoded, encoded.path, encoded.version
        self._new_decoder = new_decoder
        self._recent: list[StreamDecoder] = []
        self._checkpoints: list[StreamDecoder] = []
        self._spacing = 1 << 20
        self._pieces: FIFOCache[range, bytes] = FIFOCache(_CACHED_PIECES)
        self._end: tuple[int, str] | None = None
        """Where the content stops and, if that is too early, why."""

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        """This decodes the whole file, so formats that are read record by record avoid it."""
        if self.read(MAX_DOCUMENT_BYTES, MAX_DOCUMENT_BYTES + 1) or self._end is None:
            raise BatchlensError(
                f"{self.path} is one value and unpacks to over {MAX_DOCUMENT_BYTES >> 20} MB.",
                "Unpack it first, or write it as JSON Lines.",
            )
        return self._end[0]

    @property
    def stored(self) -> DataFile:
        return self._encoded.stored

    def check(self) -> None:
        self.stored.check()

    def read(self, start: int, stop: int) -> bytes:
        self.check()
        parts = []
        while start < stop and (span := self._piece_at(start)) is not None:
            parts.append(self._pieces[span][start - span.start : stop - span.start])
            start = span.stop
        if not parts and start < stop and self._end and self._end[1]:
            raise self.stored.damaged(self._end[1])
        return b"".join(parts)

    def _piece_at(self, offset: int) -> range | None:
        if self._end is not None and offset >= self._end[0]:
            return None
        if cached := next((span for span in reversed([*self._pieces]) if offset in span), None):
            return cached
        decoder, span = self._decoder_before(offset), range(0)
        while decoder.position <= offset:
            try:
                piece = decoder.next_piece()
            except (EOFError, OSError, ValueError, zlib.error) as error:
                self._end = decoder.position, reason(error)
                return None
            if not piece:
                self._end = decoder.position, ""
                return None
            span = range(decoder.position, decoder.position + len(piece))
            decoder.position, self._pieces[span] = span.stop, piece
            self._add_checkpoint(decoder)
        self._recent = [*self._recent, decoder][-_RECENT_DECODERS:]
        return span

    def _decoder_before(self, offset: int) -> StreamDecoder:
        before = (each for each in (*self._recent, *self._checkpoints) if each.position <= offset)
        nearest = max(before, key=lambda each: each.position, default=None)
        if nearest is not None and nearest in self._recent:
            self._recent.remove(nearest)
            return nearest
        return (nearest and nearest.clone()) or self._new_decoder()

    def _add_checkpoint(self, decoder: StreamDecoder) -> None:
        last = self._checkpoints[-1].position if self._checkpoints else 0
        if decoder.position >= last + self._spacing and (clone := decoder.clone()):
            self._checkpoints.append(clone)
            if len(self._checkpoints) > _MAX_CHECKPOINTS:
                self._checkpoints, self._spacing = self._checkpoints[::2], self._spacing * 2


def decompressed(file: DataFile) -> DataFile:
    """The file itself, unless it is gzip or zstd."""
    head = file.read(0, 4)
    if head.startswith(_GZIP):
        return DecodedFile(file, lambda: Inflater(file.read))
    return DecodedFile(file, lambda: ArrowDecoder(file, "zstd")) if head in _ZSTD else file


def as_utf8(file: DataFile) -> DataFile:
    """The file itself, unless it is UTF-16 or UTF-32."""
    head = file.read(0, 4)
    is_zeroed = not any(head)  # As after a crash. That is one bad record, and not UTF-32.
    return file if is_utf8(head) or is_zeroed else DecodedFile(file, lambda: _Transcoder(file.read))
