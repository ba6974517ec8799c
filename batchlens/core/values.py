"""The values of fields: arrays with their true dtype, plain values, and nests of both."""

from __future__ import annotations

import dataclasses
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchlens.core.errors import SampleError

Array: TypeAlias = NDArray[Any]

MAX_DEPTH = 64
MAX_REPEATED_BYTES = 256 << 20
_CONTAINER_BYTES, _ITEM_BYTES = 512, 64
_SMALL_DICT = 64
PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
# A dict with more plain entries than this is a lookup table: one value, not many fields.
# So is one with a name like `address_to_index`.
_MAX_NESTED_FIELDS = 32
# A model reads these as text, where `[1, 2.5]` is not `[1.0, 2.5]`.
_SPELLED_OUT = frozenset({"tools", "tool_calls", "content", "chat_template_kwargs"})


class _Tagged(np.ndarray[Any, Any]):
    """An array whose class records the container that it was stored in."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # What is computed from a stored value was not itself stored, so it loses the tag.
        return array[()] if array.ndim == 0 else np.asarray(array)


class ListArray(_Tagged):
    """Stored as Python lists or, with no axes, as a Python number."""


class TensorArray(_Tagged):
    """Stored as a torch tensor."""


CONTAINERS: dict[str, type[Array]] = {"list": ListArray, "tensor": TensorArray, "array": np.ndarray}


def container_of(array: Array) -> str:
    """How the array was stored. A collator must get it back in the same container."""
    return next(name for name, kind in CONTAINERS.items() if isinstance(array, kind))


class Deferred(ABC):
    """A value that is still on disk. `normalise` fetches it."""

    __slots__ = ()

    @abstractmethod
    def load(self) -> Any: ...


class DeferredRows(Deferred):
    """An array or list on disk, whose rows can be fetched one by one."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of an array. A list has none."""
        return None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, row: int) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Opaque:
    """An object of a class that we did not import: its name, and the state that it held."""

    name: str
    state: Any = None

    def __repr__(self) -> str:
        return self.name if self.state is None else f"{self.name}({self.state!r})"


class HasDtype(Protocol):
    @property
    def dtype(self) -> np.dtype[Any]: ...


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes  # Slow to import, so only data that needs it pays.

        if not isinstance(kind := getattr(ml_dtypes, name, None), type):
            raise SampleError(f"NumPy cannot hold values of type {name}.") from None
        return np.dtype(kind)


def is_float(array: HasDtype) -> bool:
    return array.dtype.kind == "f" or (array.dtype.kind == "V" and "float" in array.dtype.name)


def is_integer(array: Array) -> bool:
    return array.dtype.kind in "iu"


def is_real(array: Array) -> bool:
    return array.dtype.kind in "iub" or is_float(array)


def real_array(value: Any) -> Array | None:
    """A number or an array of numbers, as an array. None for anything else."""
    array = np.asarray(value) if isinstance(value, np.ndarray | np.generic | int | float) else None
    return array if array is not None and is_real(array) else None


def vector(value: Any) -> Array | None:
    """A field as one number for each position. A tokenizer's `[1, L]` and a `[L, 1]` count."""
    if not isinstance(value, np.ndarray) or not is_real(value):
        return None
    is_row = value.ndim == 1 or (value.ndim == 2 and 1 in value.shape)
    return np.asarray(value).reshape(-1) if is_row else None


def is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a dict, a named tuple or a dataclass."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, Opaque):
        return value.state if isinstance(value.state, Mapping) else None
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def normalise(value: Any) -> Any:
    """Fetch what is deferred, and turn tensors and lists of numbers into tagged arrays."""
    return value if type(value) in PLAIN_TYPES else _Normaliser().value(value, 0)


class _Normaliser:
    """Limits shared references too: 40 levels of `[x, x]` would expand to 2**40 items."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, Any, int]] = {}
        """By `id`: the value (kept so that the id is not reused), its result, and its bytes."""
        self._bytes = self._repeated_bytes = 0
        self._is_spelled_out = False

    def value(self, value: Any, depth: int) -> Any:
        if type(value) in PLAIN_TYPES:
            return value
        if depth > MAX_DEPTH:
            raise SampleError(f"A value is nested more than {MAX_DEPTH} deep, or contains itself.")
        if type(value) is dict and len(value) < _SMALL_DICT and _is_flat(value):
            return value  # Most events are such dicts. Their list counts their bytes.
        if (seen := self._seen.get(id(value))) is not None:
            self._bytes += seen[2]
            self._repeated_bytes += seen[2]
            if self._repeated_bytes > MAX_REPEATED_BYTES:
                raise SampleError(
                    f"A value repeats its parts past the limit of {MAX_REPEATED_BYTES >> 20} MB."
                )
            return seen[1]
        before = self._bytes
        result = self._converted(value, depth)
        if isinstance(result, np.ndarray):
            self._bytes = max(self._bytes, before + result.nbytes)
        elif isinstance(result, list | dict):
            self._bytes += _ITEM_BYTES * len(result)
        self._bytes += _CONTAINER_BYTES
        self._seen[id(value)] = value, result, self._bytes - before
        return result

    def _converted(self, value: Any, depth: int) -> Any:
        if type(value) is dict and _is_flat(value):
            return value
        if isinstance(value, Deferred):
            return self.value(value.load(), depth + 1)
        if isinstance(value, np.ndarray | np.generic):
            return self._from_numpy(value, depth)
        if isinstance(value, Opaque):
            return Opaque(value.name, self.value(value.state, depth + 1))
        if (parts := as_mapping(value)) is not None:
            return self._from_mapping(parts, depth)
        if isinstance(value, list | tuple | set | frozenset | range):
            return self._from_list(list(value), depth)
        return _from_torch(value) if is_torch_tensor(value) else value

    def _from_mapping(self, parts: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
        if self._is_spelled_out or _SPELLED_OUT.isdisjoint(parts):
            return {key: self.value(part, depth + 1) for key, part in parts.items()}
        converted = {}
        for key, part in parts.items():
            self._is_spelled_out = key in _SPELLED_OUT
            converted[key] = self.value(part, depth + 1)
        self._is_spelled_out = False
        return converted

    def _from_numpy(self, value: Array | np.generic, depth: int) -> Any:
        array = value if isinstance(value, _Tagged) else np.asarray(value)
        if array.dtype.names:
            return {name: self.value(array[name], depth + 1) for name in array.dtype.names}
        if array.dtype.kind in "OUST":
            return self.value(array.tolist(), depth + 1)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def _from_list(self, items: list[Any], depth: int) -> Any:
        kinds = set(map(type, items))
        if kinds <= PLAIN_TYPES:
            numbers = None if self._is_spelled_out and len(kinds) > 1 else _numbers(items, kinds)
            return items if numbers is None else numbers.view(ListArray)
        parts = [self.value(item, depth + 1) for item in items]
        if all(issubclass(kind, np.generic) or kind is list or kind is ListArray for kind in kinds):
            stacked = stack(parts)
            return parts if stacked is None else stacked.view(ListArray)
        return parts


def _is_flat(record: dict[Any, Any]) -> bool:
    return PLAIN_TYPES.issuperset(map(type, record.values()))


def _numbers(items: list[Any], kinds: set[type]) -> Array | None:
    """The list as an array, if that changes none of its values."""
    if kinds == {bool} or kinds == {float}:
        return np.array(items, type(items[0]))
    if kinds <= {int}:
        try:  # In a third of the time that `np.array` takes.
            return np.frombuffer(struct.pack(f"{len(items)}q", *items), np.int64).copy()
        except struct.error:
            return None
    if kinds == {int, float} and all(abs(item) <= 2**53 for item in items if type(item) is int):
        return np.array(items, np.float64)
    return None


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided:
        return Opaque("torch.Tensor", str(tensor))
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    try:
        array = tensor.numpy()
    except TypeError:
        bits = tensor.view(getattr(torch, f"int{tensor.element_size() * 8}")).numpy()
        array = bits.view(dtype_named(str(tensor.dtype).removeprefix("torch.")))
    return array.view(TensorArray)


def stack(values: Sequence[Any]) -> Array | None:
    """One array, if the values are all arrays of one shape and dtype."""
    if not values or not all(isinstance(value, np.ndarray) for value in values):
        return None
    if len({(value.shape, value.dtype) for value in values}) > 1:
        return None
    return np.stack([np.asarray(value) for value in values])


def ragged_arrays(value: Any, at: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The arrays and numbers in nested lists, each with its address. Other values come too."""
    if isinstance(value, list):
        for number, item in enumerate(value):
            if item is not None:
                yield from ragged_arrays(item, (*at, number))
    else:
        yield at, np.asarray(value) if type(value) in (int, float, bool) else value


def flattened(value: Any) -> Array | None:
    """All the numbers of a value in one flat array. None if it holds anything else."""
    if isinstance(value, np.ndarray):
        return np.asarray(value).ravel() if is_real(value) else None
    if isinstance(value, list) and len({type(item) for item in value} & {bool, int, float}) > 1:
        return None  # One array would change some of them.
    parts = []
    for _, array in ragged_arrays(value):
        if not isinstance(array, np.ndarray) or not is_real(array):
            return None
        parts.append(np.asarray(array).ravel())
    if len({part.dtype for part in parts if part.size}) > 1:
        parts = [part.astype(np.float64) if is_float(part) else part for part in parts]
    parts = [part for part in parts if part.size] or parts[:1]
    return None if not parts else parts[0] if len(parts) == 1 else np.concatenate(parts)


def leaves(fields: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every field with its dotted path, nested ones too."""
    for name, value in fields.items():
        if isinstance(value, Mapping) and "_to_" not in str(name) and _holds_fields(value):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _holds_fields(value: Mapping[Any, Any]) -> bool:
    if not value or not all(isinstance(key, str) for key in value):
        return False
    return len(value) <= _MAX_NESTED_FIELDS or any(
        isinstance(part, np.ndarray) and part.ndim for part in value.values()
    )


def lookup(fields: Mapping[Any, Any], path: str) -> Any:
    """The value at a dotted path. A name may itself contain dots."""
    if path in fields:
        return fields[path]
    for name, value in fields.items():
        if isinstance(value, Mapping) and path.startswith(f"{name}."):
            try:
                return lookup(value, path[len(f"{name}.") :])
            except KeyError:
                continue
    raise KeyError(path)


def dtype_and_shape(value: Any) -> tuple[str, list[int | None]]:
    """What a value is. An axis whose length varies is None."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, list(value.shape)
    if isinstance(value, Opaque):
        return value.name.rpartition(".")[2], []
    if not isinstance(value, list):
        return "null" if value is None else type(value).__name__, []
    if not any(isinstance(item, np.ndarray | list) for item in value):
        names = {dtype_and_shape(item)[0] for item in {type(i): i for i in value}.values()}
        return _common_name(names), [len(value)]
    parts = [dtype_and_shape(item) for item in value if item is not None]
    inner: list[int | None] = []
    if len({len(shape) for _, shape in parts}) == 1:
        axes = zip(*(shape for _, shape in parts), strict=True)
        inner = [axis[0] if len(set(axis)) == 1 else None for axis in axes]
    # An empty list has no element type of its own, so it does not make the others "mixed".
    names = {name for name, shape in parts if shape != [0]} or {parts[0][0]}
    return _common_name(names), [len(value), *inner]


def _common_name(names: set[str]) -> str:
    named = names - {"null"} or {"null"}
    return next(iter(named)) if len(named) == 1 else "mixed"


def type_label(value: Any) -> str:
    """`int64[8,512]`."""
    name, shape = dtype_and_shape(value)
    axes = ",".join("*" if axis is None else str(axis) for axis in shape)
    return f"{name}[{axes}]" if shape else name
