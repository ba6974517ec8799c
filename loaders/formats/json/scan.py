"""Where the elements of a JSON array or object lie, found without parsing them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchlens.core.values import Array
from batchlens.loaders.file import DataFile

WINDOW = 1 << 20
_MAX_BLANK_BYTES = 64 << 20
_QUOTE, _COMMA = ord('"'), ord(",")
_STRUCTURAL = bytes(byte in b'"[]{}' for byte in range(256))
_STEP = np.zeros(256, np.int64)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def separators(file: DataFile, start: int, stop: int) -> Iterator[tuple[Array, int | None]]:
    """For each window: the commas between elements, and the closing bracket once it is met.

    `start` is just inside the opening bracket, or just after one of those commas.
    """
    depth, quoted = 0, 0
    while start < stop:
        raw = file.read(start, min(start + WINDOW, stop))
        while raw.endswith(b"\\") and (more := file.read(start + len(raw), start + len(raw) + 64)):
            raw += more  # An escape must not straddle two windows.
        if b"\\" in raw:
            raw = raw.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        data = np.frombuffer(raw, np.uint8)
        marks = np.flatnonzero(np.frombuffer(raw.translate(_STRUCTURAL), np.bool_))
        # Entry n is the state between mark n-1 and mark n.
        quotes = np.cumsum(np.append(quoted, data[marks] == _QUOTE)) % 2
        depths = np.cumsum(np.append(depth, _STEP[data[marks]] * (1 - quotes[1:])))
        between = np.diff(marks, prepend=0, append=len(data))
        commas = np.flatnonzero(
            np.repeat((depths == 0) & (quotes == 0), between) & (data == _COMMA)
        )
        if len(closed := np.flatnonzero(depths < 0)):
            end = int(marks[closed[0] - 1])
            yield commas[commas < end] + start, end + start
            return
        yield commas + start, None
        depth, quoted, start = int(depths[-1]), int(quotes[-1]), start + len(raw)


def next_content(file: DataFile, start: int) -> tuple[int, bytes]:
    """The first byte from `start` on that is not white space, with its offset. At the end, b""."""
    limit = start + _MAX_BLANK_BYTES
    while raw := file.read(start, start + 4096):
        if start > limit:
            raise file.damaged(f"over {_MAX_BLANK_BYTES >> 20} MB of it are blank")
        if content := raw.lstrip():
            return start + len(raw) - len(content), content[:1]
        start += len(raw)
    return start, b""
