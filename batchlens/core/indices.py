"""Sample indices, parsed from flags and formatted for messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from batchlens.core.errors import BatchlensError

_RANGE = re.compile(r"(\d[\d_]*)?:(\d[\d_]*)?")
_INDEX = re.compile(r"-?\d[\d_]*")


class IndexRange(NamedTuple):
    """Half-open. Without a stop it runs to the end of the split."""

    start: int
    stop: int | None


def parse_indices(words: Iterable[str]) -> list[IndexRange]:
    """Read `3 9 20:28` or `3,9,20:28`."""
    ranges = []
    for word in re.findall(r"[^\s,]+", " ".join(words)):
        if _INDEX.fullmatch(word):
            index = int(word.replace("_", ""))
            ranges.append(IndexRange(index, index + 1))
        elif match := _RANGE.fullmatch(word):
            start, stop = (int(end.replace("_", "")) if end else None for end in match.groups())
            if stop is not None and stop <= (start or 0):
                raise BatchlensError(
                    f"The range {word} is empty.", "Ranges are half-open: 20:28 is 20 to 27."
                )
            ranges.append(IndexRange(start or 0, stop))
        else:
            raise BatchlensError(
                f"{word!r} is not an index.", "Give numbers or half-open ranges, as in 3 9 20:28."
            )
    return ranges


def format_indices(indices: Sequence[int], most: int = 4) -> str:
    """`3, 9, 20-27`: the first `most` runs of consecutive indices, ends included."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and index == runs[-1][1] + 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs[:most]]
    return ", ".join([*words, "…"] if len(runs) > most else words)
