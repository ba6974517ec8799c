"""A pickle's sizes, checked before Python's unpickler allocates whatever they say.

Each tuple that may hold another is also handed to `persistent_load`, for `limits.py` to look at.
"""

from __future__ import annotations

import io
import pickle
import re
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import IO, Any

_PIECE = 1 << 18
_SHORT = 24
_MAX_LINE_BYTES = 16 << 20
_SMALL_PICKLE = 1 << 20
_TUPLES = b"t\x85\x86\x87\x91"  # The last is FROZENSET.
_HAND_OVER = pickle.TUPLE1 + pickle.BINPERSID
_BARE = b"(012NQR]abd}elos)u\x81\x88\x89\x8f\x90\x92\x93\x94\x97\x98"
_LINES = {**dict.fromkeys(b"FILPSVgp", 1), **dict.fromkeys(b"ci", 2)}
# The bytes of the number that follows each: a length, or a place in the memo.
_SIZED = {
    **dict.fromkeys(b"UC\x8a\x8c", 1),
    **dict.fromkeys(b"TXB\x8br", 4),
    **dict.fromkeys(b"\x8d\x8e\x96\x95", 8),
}
_STOP, _APPENDS, _PUT, _LONG_PUT, _FRAME = b".epr\x95"


@cache
def _harmless(large: bool, to_appends: bool) -> re.Pattern[bytes]:
    """A run of opcodes that claim no size worth checking. Going through them in Python is slow."""
    short = b"|".join(b"\\x%02x.{%d}" % (size, size) for size in range(_SHORT))
    wide = b"|".join(b"\\x%02x\0\0\0.{%d}" % (size, size) for size in range(_SHORT))
    bare = _BARE.replace(pickle.APPENDS, b"") if to_appends else _BARE
    number = b"(?:K.|M..)"
    kinds = (
        b"(?:M..|K.|J....){3,1000}",
        # A tensor's shape and strides are tuples of numbers, and need no look.
        b"%s(?:\x85|%s\x86)?" % (number, number),
        *(b"[hq\x80\x82].", b"\x83..", b"[%s]" % re.escape(bare), b"[Jj\x84]....", b"G.{8}"),
        b"r...\0" if large else b"r..[\0-\x0f]\0",
        *(b"X(?:%s)" % wide, b"[UC\x8a\x8c](?:%s)" % short),
    )
    return re.compile(b"(?:%s){0,1024}(?:X(....)|([%s]))?" % (b"|".join(kinds), _TUPLES), re.DOTALL)


class CheckedPickle(io.RawIOBase):
    """The next pickle of a stream, which is left just after it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._pieces: deque[bytes] = deque()
        self._data, self._given, self._at, self._passed = b"", 0, 0, 0
        self._should_pause: Callable[[], bool] | None = None
        self.has_ended = False

    @property
    def bytes_read(self) -> int:
        return self._passed + self._at

    def insert(self, opcodes: bytes) -> None:
        self._pieces.append(opcodes)

    def pause_when(self, should_pause: Callable[[], bool]) -> None:
        """Check only as the unpickler reads, and ask after each APPENDS whether to stop it."""
        self._should_pause = should_pause

    def check(self) -> None:
        frames_end = 0
        while True:
            self._pass_harmless()
            if self._data[self._at : self._at + 1] != b"." and self._refill(64):
                continue
            self._give()
            if (code := self._take(1)[0]) == _STOP:
                break
            if code != _APPENDS:
                frames_end = max(frames_end, self._argument(code))
            elif frames_end <= self.bytes_read:
                self._give()
                return
        if frames_end > self.bytes_read:
            raise pickle.UnpicklingError("a frame runs past its end")
        self._give()
        self.has_ended = True
        if unread := len(self._data) - self._at:
            self._stream.seek(-unread, io.SEEK_CUR)

    def _give(self) -> None:
        if self._given < self._at:
            self._pieces.append(self._data[self._given : self._at])
        self._given = self._at

    def _pass_harmless(self) -> None:
        """Also strings that end within the piece. This loop is where the time goes."""
        match = _harmless(self._passed > _SMALL_PICKLE, self._should_pause is not None).match
        data, at = self._data, self._at
        handed: list[bytes] = []
        while run := match(data, at):
            if length := run[1]:
                if (after := run.end() + int.from_bytes(length, "little")) > len(data):
                    at = run.end() - 5
                    break
            elif (after := run.end()) == at:
                break
            elif run[2]:
                handed += data[self._given : after], _HAND_OVER
                self._given = after
            at = after
        self._at = at
        self._pieces.append(b"".join(handed))

    def _argument(self, code: int) -> int:
        """Pass an opcode's argument. For a frame, returns where it ends."""
        number = 0
        if code in _LINES:
            lines = [self._line() for _ in range(_LINES[code])]
            number = int(lines[0]) if code == _PUT else 0
        elif code in _SIZED:
            number = int.from_bytes(self._take(_SIZED[code]), "little")
        else:
            raise pickle.UnpicklingError(f"{bytes([code])!r} is no opcode, or is cut short")
        if code == _FRAME:  # The unpickler needs no frames, and ours would have other lengths.
            self._given = self._at
            return self.bytes_read + number
        if code not in (_PUT, _LONG_PUT):
            self._skip(number)
        elif number > self.bytes_read + _SMALL_PICKLE:
            raise pickle.UnpicklingError(f"it claims to hold {number:,} objects")
        return 0

    def _refill(self, wanted: int) -> bool:
        """Says whether it read more, which it does only if fewer than `wanted` bytes are left."""
        if len(self._data) - self._at >= wanted or not (more := self._stream.read(_PIECE)):
            return False
        self._give()
        self._data, self._passed = self._data[self._at :] + more, self._passed + self._at
        self._given = self._at = 0
        return True

    def _skip(self, count: int) -> None:
        while count > (left := len(self._data) - self._at):
            count, self._at = count - left, len(self._data)
            if not self._refill(1):
                raise EOFError("it ends inside a value")
        self._at += count

    def _take(self, count: int) -> bytes:
        self._refill(count)
        taken = self._data[self._at : self._at + count]
        self._skip(count)
        return taken

    def _line(self) -> bytes:
        while (end := self._data.find(b"\n", self._at)) < 0:
            if not self._refill(len(self._data) + 1) or len(self._data) > _MAX_LINE_BYTES:
                raise EOFError("a line of it has no end")
        return self._take(end + 1 - self._at)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """A piece at a time, so that other threads get their turn and what was read is freed."""
        while self._pieces or (self._should_pause and not self.has_ended):
            if not self._pieces and self._should_pause and self._should_pause():
                self.insert(pickle.STOP)
            elif not self._pieces:
                self.check()
            if piece := self._pieces.popleft():
                size = min(len(buffer), len(piece))
                buffer[:size] = piece[:size]
                self._pieces.appendleft(piece[size:])
                return size
        return 0
