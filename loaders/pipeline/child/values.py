"""Samples for a collator: of the types that the dataset gave, and its own to change."""

from __future__ import annotations

import copy
import dataclasses
import importlib
import importlib.util
from collections.abc import MutableMapping
from typing import Any

from .wire import is_a

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


def fresh(value: Any) -> Any:
    """As `deepcopy`, but quicker, and a row of a large tensor does not bring the rest along."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict or kind is list:
        if _IMMUTABLE.issuperset(map(type, value.values() if kind is dict else value)):
            return value.copy()
        return {k: fresh(v) for k, v in value.items()} if kind is dict else list(map(fresh, value))
    if isinstance(value, tuple):
        return kind(*map(fresh, value)) if hasattr(value, "_fields") else kind(map(fresh, value))
    if is_a(value, "torch", "Tensor"):
        return value.detach().clone()
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value)
        mapping.update({key: fresh(part) for key, part in value.items()})
        return mapping
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, fresh(getattr(value, field.name)))
        return record
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # It holds a file or a lock.
        return value


def stored_array(container: str, dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    """An array of a data file, as the library that wrote the file would load it."""
    if container == "tensor" and importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        if not data:
            return torch.empty(shape, dtype=getattr(torch, dtype))
        return torch.frombuffer(bytearray(data), dtype=getattr(torch, dtype)).reshape(shape)
    numpy = importlib.import_module("numpy")
    if not hasattr(numpy, dtype.partition("[")[0]) and dtype != "bool":
        importlib.import_module("ml_dtypes")
    array = numpy.frombuffer(bytearray(data), dtype).reshape(shape)
    return array.tolist() if container == "list" else array[()]
