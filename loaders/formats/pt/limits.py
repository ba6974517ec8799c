"""Limits on what a pickle may ask of Python's unpickler.

It allocates whatever size an opcode claims, so `CheckedPickle` checks the sizes first.

It hashes keys in C, with no limit on depth and no way to interrupt it. So `CheckedPickle` also
inserts a `persistent_load` call after each tuple, which passes it to `guard_tuple`.
"""

from __future__ import annotations

import io
import pickle
import re
from collections import deque
from collections.abc import Callable
from functools import cache, cached_property
from typing import IO, Any, NoReturn

from batchlens.core.values import PLAIN_TYPES, Opaque

MAX_KEY_PARTS = 256
MAX_KEY_DEPTH = 8
MAX_FLAT_KEY_PARTS = 1 << 17
MAX_ARGUMENTS = 4096
_BASE_COPIES = 1 << 24
_NESTING = frozenset({tuple, Opaque})
_PIECE_BYTES = 1 << 18
_SHORT_STRING_BYTES = 24
_MAX_LINE_BYTES = 16 << 20
_SMALL_PICKLE = 1 << 20
_TUPLES = b"t\x85\x86\x87\x91"  # The last is FROZENSET.
_CALL_PERSISTENT_LOAD = pickle.TUPLE1 + pickle.BINPERSID
_NO_ARGUMENT = b"(012NQR]abd}elos)u\x81\x88\x89\x8f\x90\x92\x93\x94\x97\x98"
_LINE_ARGUMENTS = {**dict.fromkeys(b"FILPSVgp", 1), **dict.fromkeys(b"ci", 2)}
# The bytes of the number that follows each: a length, or a place in the memo.
_SIZED = {
    **dict.fromkeys(b"UC\x8a\x8c", 1),
    **dict.fromkeys(b"TXB\x8br", 4),
    **dict.fromkeys(b"\x8d\x8e\x96\x95", 8),
}
_STOP, _APPENDS, _PUT, _LONG_PUT, _FRAME = b".epr\x95"


class LimitError(pickle.UnpicklingError):
    """Its message completes the sentence "its pickle ..."."""


class UnhashableTuple(tuple[Any, ...]):
    """Too large or too deep to hash safely, so it cannot be a dict key or a set member."""

    __slots__ = ()

    def __hash__(self) -> NoReturn:
        raise LimitError(
            f"has a key of over {MAX_KEY_PARTS} parts, or nested over {MAX_KEY_DEPTH} deep"
        )


class HashOnceTuple(tuple[Any, ...]):
    """A long, flat tuple, such as token ids in a set. Its hash is cached."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def guard_tuple(value: tuple[Any, ...] | frozenset[Any]) -> tuple[Any, ...]:
    """The tuple, or a guarded copy. Nested ones are guarded already, so the walk is short."""
    if type(value) not in (tuple, frozenset):
        raise pickle.UnpicklingError("it has an invalid persistent id")
    value = level = tuple(value)
    if len(value) <= MAX_KEY_PARTS and _NESTING.isdisjoint(map(type, value)):
        return value
    if len(value) <= MAX_FLAT_KEY_PARTS and PLAIN_TYPES.issuperset(map(type, value)):
        return HashOnceTuple(value)
    parts = 0
    for _ in range(MAX_KEY_DEPTH):
        if (parts := parts + len(level)) > MAX_KEY_PARTS or Opaque in map(type, level):
            break
        if not (level := tuple([part for each in level if type(each) is tuple for part in each])):
            return value
    return UnhashableTuple(value)


class CopyBudget:
    """A few bytes of a pickle can ask for another copy of its largest value, again and again."""

    def __init__(self) -> None:
        self._copied = 0

    def spend(self, items: int, bytes_read: int) -> None:
        self._copied += items
        if self._copied > _BASE_COPIES + 2 * bytes_read:
            raise LimitError(f"asks for over {_BASE_COPIES:,} copies of the values that it holds")


@cache
def _harmless(large: bool, to_appends: bool) -> re.Pattern[bytes]:
    """A run of opcodes that claim no size worth checking. Going through them in Python is slow."""
    short = b"|".join(b"\\x%02x.{%d}" % (size, size) for size in range(_SHORT_STRING_BYTES))
    wide = b"|".join(b"\\x%02x\0\0\0.{%d}" % (size, size) for size in range(_SHORT_STRING_BYTES))
    bare = _NO_ARGUMENT.replace(pickle.APPENDS, b"") if to_appends else _NO_ARGUMENT
    number = b"(?:K.|M..)"
    kinds = (
        b"(?:M..|K.|J....){3,1000}",
        # A tensor's shape and strides are tuples of numbers, and need no check.
        b"%s(?:\x85|%s\x86)?" % (number, number),
        *(b"[hq\x80\x82].", b"\x83..", b"[%s]" % re.escape(bare), b"[Jj\x84]....", b"G.{8}"),
        b"r...\0" if large else b"r..[\0-\x0f]\0",
        *(b"X(?:%s)" % wide, b"[UC\x8a\x8c](?:%s)" % short),
    )
    return re.compile(b"(?:%s){0,1024}(?:X(....)|([%s]))?" % (b"|".join(kinds), _TUPLES), re.DOTALL)


class CheckedPickle(io.RawIOBase):
    """A stream of the checked opcodes of one pickle. The source is left just after that pickle."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._pieces: deque[bytes] = deque()
        self._data, self._emitted, self._at, self._bytes_before = b"", 0, 0, 0
        self._should_pause: Callable[[], bool] | None = None
        self.has_ended = False

    @property
    def bytes_read(self) -> int:
        return self._bytes_before + self._at

    def insert(self, opcodes: bytes) -> None:
        self._pieces.append(opcodes)

    def pause_when(self, should_pause: Callable[[], bool]) -> None:
        """Check only as the unpickler reads, and ask after each APPENDS whether to stop it."""
        self._should_pause = should_pause

    def check(self) -> None:
        frames_end = 0
        while True:
            self._skip_harmless()
            if self._data[self._at : self._at + 1] != b"." and self._refill(64):
                continue
            self._emit()
            if (code := self._take(1)[0]) == _STOP:
                break
            if code != _APPENDS:
                frames_end = max(frames_end, self._skip_argument(code))
            elif frames_end <= self.bytes_read:
                self._emit()
                return
        if frames_end > self.bytes_read:
            raise pickle.UnpicklingError("a frame runs past its end")
        self._emit()
        self.has_ended = True
        if unread := len(self._data) - self._at:
            self._stream.seek(-unread, io.SEEK_CUR)

    def _emit(self) -> None:
        if self._emitted < self._at:
            self._pieces.append(self._data[self._emitted : self._at])
        self._emitted = self._at

    def _skip_harmless(self) -> None:
        """Also skips strings that end within the buffer. This is the hot loop."""
        match = _harmless(self._bytes_before > _SMALL_PICKLE, self._should_pause is not None).match
        data, at = self._data, self._at
        pieces: list[bytes] = []
        while run := match(data, at):
            if length := run[1]:
                if (after := run.end() + int.from_bytes(length, "little")) > len(data):
                    at = run.end() - 5
                    break
            elif (after := run.end()) == at:
                break
            elif run[2]:
                pieces += data[self._emitted : after], _CALL_PERSISTENT_LOAD
                self._emitted = after
            at = after
        self._at = at
        self._pieces.append(b"".join(pieces))

    def _skip_argument(self, code: int) -> int:
        """For a frame, returns where it ends. Otherwise 0."""
        number = 0
        if code in _LINE_ARGUMENTS:
            lines = [self._line() for _ in range(_LINE_ARGUMENTS[code])]
            number = int(lines[0]) if code == _PUT else 0
        elif code in _SIZED:
            number = int.from_bytes(self._take(_SIZED[code]), "little")
        else:
            raise pickle.UnpicklingError(f"{bytes([code])!r} is not an opcode, or is cut short")
        # Drop frames: they are optional, and inserted opcodes change their lengths.
        if code == _FRAME:
            self._emitted = self._at
            return self.bytes_read + number
        if code not in (_PUT, _LONG_PUT):
            self._skip(number)
        elif number > self.bytes_read + _SMALL_PICKLE:
            raise pickle.UnpicklingError(f"it claims to hold {number:,} objects")
        return 0

    def _refill(self, wanted: int) -> bool:
        """Read more if fewer than `wanted` bytes are left. Returns whether it did."""
        if len(self._data) - self._at >= wanted or not (more := self._stream.read(_PIECE_BYTES)):
            return False
        self._emit()
        self._data = self._data[self._at :] + more
        self._bytes_before += self._at
        self._emitted = self._at = 0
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
                raise EOFError("a text argument has no end")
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
