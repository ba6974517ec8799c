"""A 64-bit hash for each row of a block."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array


def hash_slices(values: Array, starts: Array, stops: Array) -> Array:
    raw, width = np.ascontiguousarray(values).view(np.uint8), values.itemsize
    sizes = (stops - starts) * width
    if len(raw) and len(sizes) and (sizes * len(sizes) == len(raw)).all():  # Full rows, all alike.
        return hash_bytes(raw.reshape(len(sizes), -1), len(sizes))
    spans = map(slice, (starts * width).tolist(), (stops * width).tolist())
    return hash_bytes(map(raw.data.__getitem__, spans), len(sizes))


def hash_bytes(rows: Iterable[Any], count: int) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, rows), np.uint64, count)


def hash_tokens(track: BlockTrack) -> Array:
    return hash_slices(track.ids.astype(np.int32, copy=False), track.first, track.end)
