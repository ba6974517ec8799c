"""Values between the two processes, which may differ in their versions of Python and NumPy.

A message is a pickle of built-in types. Arrays and foreign objects travel as calls to the two
functions below, which each side replaces with its own.
"""

from __future__ import annotations

import dataclasses
import datetime as dt
import enum
import importlib.util
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

_PLAIN = frozenset({str, int, float, bool, bytes, type(None), Decimal, dt.date, dt.timedelta})
_MAX_DEPTH = 64


def array(container: str, dtype: str, shape: tuple[int, ...], data: bytes) -> None:
    """A placeholder that `loads` replaces. `container` is "list", "array" or "tensor"."""


def foreign(name: str, text: str) -> None:
    """A placeholder that `loads` replaces."""


class PickledCall:
    """Unpickles as the result of calling `function`."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


def dumps(message: Any) -> bytes:
    return pickle.dumps(message, 4)


def loads(raw: bytes, builders: Mapping[str, Callable[..., Any]]) -> Any:
    class WireUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return builders[name] if module.endswith(".wire") else super().find_class(module, name)

    return WireUnpickler(io.BytesIO(raw)).load()


def named_fields(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict, a `BatchEncoding`, a named tuple or a dataclass."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` without importing the module: if it is not loaded, it has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def to_wire(value: Any, container: Callable[[Any], str] = lambda _: "array", depth: int = 0) -> Any:
    """The value in types that `dumps` can take. `container` says how an array was stored."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if depth > _MAX_DEPTH:
        raise ValueError(f"a value is nested more than {_MAX_DEPTH} deep, or contains itself")
    if (parts := named_fields(value)) is not None:
        if kind is dict and _PLAIN.issuperset(map(type, [*value, *value.values()])):
            return value
        return {_key(key): to_wire(part, container, depth + 1) for key, part in parts.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        flat = _PLAIN.issuperset(map(type, value))
        items = value if flat else (to_wire(item, container, depth + 1) for item in value)
        return tuple(items) if isinstance(value, tuple) else list(items)
    if is_instance(value, "torch", "Tensor"):
        return _tensor(value)
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "generic"):
        if value.dtype.names or value.dtype.kind in "OUST":
            return to_wire(value.tolist(), container, depth + 1)
        native = value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
        return PickledCall(array, container(value), value.dtype.name, value.shape, native.tobytes())
    if isinstance(value, dt.datetime):  # Its zone may be of a library that the other side lacks.
        zone = None if (offset := value.utcoffset()) is None else dt.timezone(offset)
        return dt.datetime.combine(value.date(), value.time(), zone)
    if isinstance(value, enum.Enum):
        return to_wire(value.value if isinstance(value, int | str) else value.name)
    if hasattr(value, "__array__") and hasattr(value, "dtype"):  # JAX, TensorFlow, pandas.
        return to_wire(sys.modules["numpy"].asarray(value), container, depth + 1)
    base = next((base for base in (str, int, float, bytes) if isinstance(value, base)), None)
    return base(value) if base else PickledCall(foreign, kind.__qualname__, str(value)[:10_000])


def _key(key: Any) -> Any:
    if is_instance(key, "numpy", "generic"):
        return key.item()
    return key if type(key) in _PLAIN else str(key)


def _tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided:
        return PickledCall(foreign, "Tensor", str(tensor))
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor.detach())
    data = flat.view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    dtype = str(tensor.dtype).removeprefix("torch.")
    return PickledCall(array, "tensor", dtype, tuple(tensor.shape), data)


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


STORED_BUILDERS: dict[str, Any] = {"array": stored_array, "foreign": lambda name, text: text}
"""For `loads`, where the samples of a file go to the user's collator."""
