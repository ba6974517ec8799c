"""What the writers of subsets share: a sample's fields, and the refusal of one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.values import Opaque, normalise
from batchlens.loaders.source import Split


class UnfitError(Exception):
    """A format would change a value."""

    def __init__(self, why: str, instead: str | None = None) -> None:
        """`why` is a clause. `instead`: the formats that hold the value, if not the usual ones."""
        super().__init__(why)
        self.instead = instead


@contextmanager
def writing_field(format: str, name: object, instead: str) -> Iterator[None]:
    try:
        yield
    except UnfitError as error:
        raise BatchlensError(
            f"{format} cannot hold the field {name!r} unchanged: {error}.",
            f"Export to {error.instead or instead} instead.",
        ) from None


class Row(NamedTuple):
    fields: Mapping[Any, Any]
    """Under their stored keys, which a sample has turned into text."""
    original: Any
    """What `Split.original` gives."""


def read_row(split: Split, index: int) -> Row:
    sample, original = split.sample(index), split.original(index)
    if isinstance(original, dict) and not all(isinstance(key, str) for key in original):
        return Row(dict(normalise(original)), original)
    return Row(sample.everything, original)


def require_text_keys(record: Mapping[Any, Any]) -> None:
    for key in record:
        if not isinstance(key, str):
            raise UnfitError(f"the key {key!r} is not text", ".pt or .json")


def lacks_type(value: Any) -> UnfitError:
    if isinstance(value, np.ndarray):
        name = value.dtype.name
    else:
        name = value.name if isinstance(value, Opaque) else type(value).__name__
    if isinstance(value, bytes):
        instead = ".parquet or .pt"
    else:
        is_in_parquet = name.startswith(("date", "timedelta", "Decimal"))
        instead = ".parquet or .json" if is_in_parquet else ".json"
    return UnfitError(f"it has no type for {name}", instead)
