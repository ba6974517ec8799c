"""Compressed or UTF-16 content, read at random without being held or written anywhere.

Decoding only goes forward, so a read starts from the nearest decoder that stands before it:
one that an earlier read left, or a copy that was set aside on the first pass.
"""

from __future__ import annotations

import codecs
import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

from batchlens.core.errors import BatchlensError, reason
from batchlens.loaders.byte_views import ByteStream, Read
from batchlens.loaders.file import DataFile

MAX_WHOLE_BYTES = 256 << 20
_PIECE = 1 << 16
_HELD_PIECES = 128
_LIVE_DECODERS = 3
_MARKS = 512  # Each takes up to 100 kB.


class Decoder(ABC):
    given = 0
    """The decoded bytes so far."""

    @abstractmethod
    def more(self) -> bytes:
        """The next piece, of about `_PIECE` bytes at most. Nothing at the end."""

    def twin(self) -> Decoder | None:
        """One that goes on from the same place, if this kind can be copied."""
        return None


class Inflater(Decoder):
    """gzip, with any number of members, or the bare deflate of a zip member."""

    def __init__(self, read: Read, bare: bool = False) -> None:
        self._read, self._bare = read, bare
        self._at, self._pending = 0, b""
        self._state = zlib.decompressobj(-15 if bare else 31)

    def more(self) -> bytes:
        while not (self._bare and self._state.eof):
            if not self._pending:
                self._pending = self._read(self._at, self._at + _PIECE)
                self._at += len(self._pending)
            starved = not self._pending
            if self._state.eof:
                if starved:
                    break
                self._pending = self._pending.lstrip(b"\0")  # Padding after a member is allowed.
                self._state = zlib.decompressobj(31) if self._pending else self._state
                continue
            piece = self._state.decompress(self._pending, _PIECE)
            state = self._state
            self._pending = state.unused_data if state.eof else state.unconsumed_tail
            if piece:
                return piece
            if starved and not state.eof:
                raise EOFError("its compressed data ends early")
        return b""

    def twin(self) -> Decoder:
        twin = copy.copy(self)
        twin._state = self._state.copy()
        return twin


class _Zstd(Decoder):
    def __init__(self, file: DataFile) -> None:
        import pyarrow as pa

        packed = pa.PythonFile(ByteStream(file.read, file.size), mode="r")
        self._stream = pa.CompressedInputStream(packed, "zstd")

    def more(self) -> bytes:
        return bytes(self._stream.read(_PIECE))


class _Utf16(Decoder):
    def __init__(self, read: Read) -> None:
        head = read(0, 2)
        big = head == codecs.BOM_UTF16_BE or head.startswith(b"\0")
        self._decode = codecs.utf_16_be_decode if big else codecs.utf_16_le_decode
        self._read, self._at = read, 0

    def more(self) -> bytes:
        raw = self._read(self._at, self._at + _PIECE)
        # Half a pair is passed on as invalid UTF-8, which costs only its own record.
        text, used = self._decode(raw, "surrogatepass", False)
        if raw and not used:
            raise EOFError("it ends inside a character")
        self._at += used
        return text.encode("utf-8", "surrogatepass")

    def twin(self) -> Decoder:
        return copy.copy(self)


class Unpacked(DataFile):
    """What `stored` decodes to. Damage raises only once all that is before it has been given."""

    def __init__(self, stored: DataFile, begin: Callable[[], Decoder]) -> None:
        self.stored: DataFile = getattr(stored, "stored", stored)
        self.path, self.modified = stored.path, stored.modified
        self._begin = begin
        self._live: list[Decoder] = []
        self._marks: list[Decoder] = []
        self._spacing = 1 << 20
        self._pieces: dict[range, bytes] = {}
        self._end: tuple[int, str] | None = None
        """Where the content stops and, if that is too early, why."""

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        """It takes a pass over all of it, so formats of records do not ask."""
        if self.read(MAX_WHOLE_BYTES, MAX_WHOLE_BYTES + 1) or self._end is None:
            raise BatchlensError(
                f"{self.path} is one value that unpacks to over {MAX_WHOLE_BYTES >> 20} MB.",
                "Unpack it first, or write it as JSON Lines.",
            )
        return self._end[0]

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

    def _piece_at(self, place: int) -> range | None:
        if self._end is not None and place >= self._end[0]:
            return None
        if held := next((span for span in reversed(self._pieces) if place in span), None):
            return held
        decoder, span = self._decoder_before(place), range(0)
        while decoder.given <= place:
            try:
                piece = decoder.more()
            except (EOFError, OSError, ValueError, zlib.error) as error:
                self._end = decoder.given, reason(error)
                return None
            if not piece:
                self._end = decoder.given, ""
                return None
            span = range(decoder.given, decoder.given + len(piece))
            decoder.given, self._pieces[span] = span.stop, piece
            if len(self._pieces) > _HELD_PIECES:
                del self._pieces[next(iter(self._pieces))]
            self._mark(decoder)
        self._live = [*self._live, decoder][-_LIVE_DECODERS:]
        return span

    def _decoder_before(self, place: int) -> Decoder:
        before = (each for each in (*self._live, *self._marks) if each.given <= place)
        nearest = max(before, key=lambda each: each.given, default=None)
        if nearest is not None and nearest in self._live:
            self._live.remove(nearest)
            return nearest
        return (nearest and nearest.twin()) or self._begin()

    def _mark(self, decoder: Decoder) -> None:
        last = self._marks[-1].given if self._marks else 0
        if decoder.given >= last + self._spacing and (twin := decoder.twin()):
            self._marks.append(twin)
            if len(self._marks) > _MARKS:
                self._marks, self._spacing = self._marks[::2], self._spacing * 2


def decompressed(file: DataFile) -> Unpacked:
    is_gzip = file.read(0, 1) == b"\x1f"
    return Unpacked(file, lambda: Inflater(file.read) if is_gzip else _Zstd(file))


def from_utf16(file: DataFile) -> Unpacked:
    return Unpacked(file, lambda: _Utf16(file.read))
