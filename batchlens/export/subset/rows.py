"""What the subset writers share: reading a row, and refusing a field."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from batchlens.core.block import value_bytes
from batchlens.core.errors import BatchlensError
from batchlens.core.values import Opaque, normalise
from batchlens.export.portions import Portions
from batchlens.loaders.source import Split


class LossyValueError(Exception):
    """The format cannot store a value without changing it."""

    def __init__(self, why: str, instead: str | None = None) -> None:
        """`why` ends the message. `instead` overrides the formats that the hint suggests."""
        super().__init__(why)
        self.instead = instead


@contextmanager
def writing_field(format: str, name: object, instead: str) -> Iterator[None]:
    """Turn a `LossyValueError` into a message that names the field, and formats to use instead."""
    try:
        yield
    except LossyValueError as error:
        raise BatchlensError(
            f"{format} cannot hold the field {name!r} unchanged: {error}.",
            f"Export to {error.instead or instead} instead.",
        ) from None


def stored_fields(split: Split, index: int) -> Mapping[Any, Any]:
    """With the keys as stored. A `Sample` would have turned them into strings."""
    sample, original = split.sample(index), split.original(index)
    if isinstance(original, dict) and not all(isinstance(key, str) for key in original):
        return dict(normalise(original))
    return sample.everything


def portions_of_fields(split: Split, indices: Sequence[int]) -> Portions[Mapping[Any, Any]]:
    return Portions(indices, partial(stored_fields, split), value_bytes)


def require_text_keys(record: Mapping[Any, Any]) -> None:
    for key in record:
        if not isinstance(key, str):
            raise LossyValueError(f"the key {key!r} is not text", ".pt or .json")


def unsupported_type(value: Any) -> LossyValueError:
    if isinstance(value, np.ndarray):
        name = value.dtype.name
    else:
        name = value.name if isinstance(value, Opaque) else type(value).__name__
    if isinstance(value, bytes):
        instead = ".parquet or .pt"
    else:
        is_in_parquet = name.startswith(("date", "timedelta", "Decimal"))
        instead = ".parquet or .json" if is_in_parquet else ".json"
    return LossyValueError(f"it has no type for {name}", instead)
