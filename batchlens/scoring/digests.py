"""Digests that tell whether a stored score still belongs to its sample."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from batchlens.core.sample import Sample
from batchlens.core.values import Opaque, is_real

if TYPE_CHECKING:
    from batchlens.scoring.inputs import ModelInput


def sample_digest(sample: Sample) -> int:
    """Of its fields. Their order, their dtypes and the file's format do not count."""
    return _digest(sample.fields)


def input_digest(inputs: Iterable[ModelInput]) -> int:
    return _digest([list(each) for each in inputs])


def _digest(value: Any) -> int:
    return xxhash.xxh3_64_intdigest(b"\0".join(_parts(value)))


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping):
        for name in sorted(value, key=str):
            if value[name] is not None:  # Arrow gives every row every key.
                yield ascii(name).encode()
                yield from _parts(value[name])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
        yield b"]"
    elif isinstance(value, np.ndarray) and is_real(value):
        yield value.astype(np.float64).tobytes()
    elif isinstance(value, int | float) and abs(value) < 1e308:
        yield np.float64(value).tobytes()
    elif isinstance(value, Opaque):  # Its text may hold an address in memory.
        yield b"object"
    else:
        yield ascii(value).encode()
