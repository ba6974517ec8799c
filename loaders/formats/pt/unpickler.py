"""An unpickler that imports nothing, and calls nothing that a file names.

A name in `_BUILDERS` is rebuilt by our own code. Any other becomes an inert placeholder.
"""

from __future__ import annotations

import datetime as dt
import gc
import io
import pickle
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from typing import IO, Any, ClassVar

from batchlens.core.values import Deferred, Opaque
from batchlens.loaders.file import LazyBytes
from batchlens.loaders.formats.pt import arrays
from batchlens.loaders.formats.pt.arrays import LazyTensor, TensorStorage
from batchlens.loaders.formats.pt.limits import (
    MAX_ARGUMENTS,
    CheckedPickle,
    CopyBudget,
    LimitError,
    guard_tuple,
)

STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
}
LIST_START = b"\x80\x02]q\x00("
"""How `torch.save` begins a list of several items."""
_MAPPING_CLASSES = re.compile(r".*\.(BatchEncoding|BatchFeature|UserDict)")


class _Placeholder(Deferred):
    """Takes whatever the pickle gives to an object, and does nothing with it."""

    name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]
    items: list[Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) + len(keywords) > MAX_ARGUMENTS:
            raise LimitError(f"gives an object over {MAX_ARGUMENTS:,} arguments")
        self = super().__new__(cls)
        self.arguments, self.state, self.entries, self.items = arguments, None, keywords, []
        return self

    def __call__(self, *arguments: Any) -> Any:
        return type(self)(self, *arguments)

    def __setstate__(self, state: Any) -> None:
        slotted = type(state) is tuple and len(state) == 2 and isinstance(state[1], dict)
        self.state = {**(state[0] or {}), **state[1]} if slotted else state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)

    def load(self) -> Any:
        """Subclasses of dict and list, and transformers' mappings, stand for their content."""
        if _MAPPING_CLASSES.fullmatch(self.name) and isinstance(self.state, dict):
            return self.state.get("data", self.state)
        if self.entries or self.items:
            return self.entries or self.items
        return Opaque(self.name, (self.arguments or None) if self.state is None else self.state)


class _PlaceholderClass(type(_Placeholder)):  # type: ignore[misc]
    def __repr__(cls) -> str:
        return str(cls.name)


class _Builder:
    """One of our functions, wrapped so that a pickle cannot set its attributes."""

    __slots__ = ("__call__",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__call__ = function

    def __setstate__(self, state: object) -> None:
        raise pickle.UnpicklingError("it tries to change a function")


class _StateDict(dict[Any, Any]):
    def __setstate__(self, state: object) -> None:
        """Ignore the `_metadata` attribute of a state dict."""


def _tensor_v2(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> LazyTensor:
    return LazyTensor(storage, storage.dtype, offset, shape, strides, rest[2] if rest[2:] else None)


def _tensor_v3(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> LazyTensor:
    flags = rest[3] if rest[3:] else None
    return LazyTensor(storage, rest[2].__name__, offset, shape, strides, flags)


def _bytes(data: Any = b"", encoding: str = "") -> bytes:
    if not isinstance(data, bytes | str):
        raise pickle.UnpicklingError("it builds bytes from something that is not bytes or text")
    return data.encode("latin-1") if isinstance(data, str) else data


def _datetime(kind: type, *arguments: Any) -> Any:
    """A time with an unknown zone becomes a naive time with the zone's name beside it."""
    if len(arguments) == 2 and not isinstance(arguments[1], dt.tzinfo):
        return Opaque(f"datetime.{kind.__name__}", (kind(arguments[0]), arguments[1]))
    return kind(*arguments)


def _zone(key: str, *_: object) -> dt.tzinfo | Opaque:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(key)
    except (LookupError, OSError, ValueError):
        return Opaque("zoneinfo.ZoneInfo", key)


def _pytz_zone(key: str, offset: int | None = None, *_: object) -> dt.tzinfo | Opaque:
    return _zone(key) if offset is None else dt.timezone(dt.timedelta(seconds=offset), key)


def _as_name(value: Any) -> str:
    """The `str` of an arbitrary value could be enormous, so only text and integers pass."""
    if not isinstance(value, str | int):
        raise pickle.UnpicklingError("it has a name that is not text")
    return str(value)


def _within_budget(
    build: Callable[..., Any], budget: CopyBudget, read: CheckedPickle, *arguments: Any
) -> Any:
    if arguments:
        budget.spend(len(arguments[0]), read.bytes_read)
    return build(*arguments)


def _getattr(owner: Any, name: Any) -> Any:
    """Pickles spell a class method as `getattr(Class, "method")`."""
    if isinstance(owner, _PlaceholderClass):
        return _global(f"{owner!r}.{_as_name(name)}")
    return _global("getattr")(owner, name)


def _first(value: Any, *_: object) -> Any:
    return value


def _as_list(items: Any = ()) -> list[Any]:
    if not isinstance(items, list | tuple):
        raise pickle.UnpicklingError("a container is built from something that is not a list")
    return list(items)


def _ordered_dict(pairs: Any = ()) -> _StateDict:
    return _StateDict(_as_list(pairs))


_BUILDERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _first,
    "torch._utils._rebuild_device_tensor_from_numpy": _first,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, __: build(*arguments),
    "torch.Size": _as_list,
    "numpy.dtype": arrays.PickledDtype,
    "numpy._core.multiarray._reconstruct": arrays.PickledArray,
    "numpy._core.multiarray.scalar": arrays.scalar,
    "numpy._core.numeric._frombuffer": arrays.from_buffer,
    "collections.OrderedDict": _ordered_dict,
    "collections.defaultdict": lambda *_: {},
    "collections.Counter": _first,
    "builtins.set": _as_list,
    "builtins.frozenset": _as_list,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "builtins.complex": complex,
    "builtins.getattr": _getattr,
    "copyreg._reconstructor": lambda kind, _, state: kind() if state is None else kind(state),
    "_codecs.encode": _bytes,
    "datetime.datetime": partial(_datetime, dt.datetime),
    "datetime.time": partial(_datetime, dt.time),
    "datetime.date": dt.date,
    "datetime.timedelta": dt.timedelta,
    "datetime.timezone": dt.timezone,
    "decimal.Decimal": Decimal,
    "zoneinfo.ZoneInfo._unpickle": _zone,
    "pytz._UTC": lambda: dt.timezone.utc,
    "pytz._p": _pytz_zone,
}
_COPYING = {path for path, build in _BUILDERS.items() if build in (_as_list, _bytes, _ordered_dict)}
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg"}


def _global(path: str) -> Any:
    if path in _BUILDERS:
        return _Builder(_BUILDERS[path])
    return _PlaceholderClass(path.rpartition(".")[2], (_Placeholder,), {"name": path})


def resolve(value: Any, depth: int = 3, done: dict[tuple[int, int], Any] | None = None) -> Any:
    """Resolve the placeholders near the top of a file, where its shape is decided."""
    done = {} if done is None else done  # A shared value is resolved only once.
    if (key := (id(value), depth)) not in done:
        done[key] = value, _resolve(value, depth, done)
    return done[key][1]


def _resolve(value: Any, depth: int, done: dict[tuple[int, int], Any]) -> Any:
    if isinstance(value, _Placeholder):
        value = value.load()
    if not depth:
        return value
    if isinstance(value, Opaque):
        return Opaque(value.name, resolve(value.state, depth, done))
    if isinstance(value, dict):
        return {key: resolve(part, depth - 1, done) for key, part in value.items()}
    if isinstance(value, list | tuple) and value and isinstance(value[0], _Placeholder):
        return [part.load() if isinstance(part, _Placeholder) else part for part in value]
    return value


class SafeUnpickler(pickle.Unpickler):
    """`fetch` gives the bytes of a storage by its key, and `from_bytes` reads a nested save."""

    def __init__(
        self,
        stream: IO[bytes],
        fetch: Callable[[str], memoryview | LazyBytes],
        from_bytes: Callable[[bytes], Any],
        swapped: bool = False,
    ) -> None:
        self._stream, self._checked, self._copies = stream, CheckedPickle(stream), CopyBudget()
        super().__init__(io.BufferedReader(self._checked, 1 << 18), encoding="latin-1")
        self._fetch, self._from_bytes, self._swapped = fetch, from_bytes, swapped
        self.dtypes: dict[str, str] = {}
        """The element type of each storage that the pickle named."""

    def find_class(self, module: str, name: str) -> Any:
        module = _RENAMED.get(module, module).replace("numpy.core", "numpy._core")
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _Builder(self._from_bytes)
        if (path := f"{module}.{name}") in _COPYING:
            return _Builder(partial(_within_budget, _BUILDERS[path], self._copies, self._checked))
        return _global(path)

    def persistent_load(self, pid: Any) -> Any:
        if len(pid) == 1:  # From `CheckedPickle`.
            return guard_tuple(pid[0])
        if pid[0] != "storage":  # The old layout also stores the source code of modules.
            return pid[1]
        key = _as_name(pid[2])
        self.dtypes[key] = dtype = STORAGE_DTYPES.get(pid[1].__name__[: -len("Storage")], "uint8")
        return TensorStorage(self._fetch, key, dtype, self._swapped)

    def load(self) -> Any:
        self._checked.check()
        return self._load()

    def parts(self) -> Iterator[list[Any]]:
        """The items of a pickle that begins with `LIST_START`, in the groups that it appends.

        The unpickler is stopped after each group, and resumes with the memo that it has so far.
        """
        self._stream.read(len(LIST_START))
        self._checked.insert(LIST_START[:-1] + pickle.STOP)
        items, done = self._load(), 0
        self._checked.insert(pickle.BINGET + b"\0" + pickle.MARK)
        self._checked.pause_when(lambda: len(items) > done)
        while True:
            self._load()
            yield items[done:]
            if self._checked.has_ended:
                return
            done = len(items)
            self._checked.insert(pickle.BINGET + b"\0")

    def _load(self) -> Any:
        # The collector would walk the growing heap again and again, and find nothing to free.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().load()
        finally:
            if collecting:
                gc.enable()
