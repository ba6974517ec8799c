"""Frozen dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which came to a tenth of the time
to the first frame. Here only `__init__` is compiled, and all classes share the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Callable[[T], T]:
        return lambda function: function


def _set_once(self: Any, name: str, value: object) -> None:
    if name in (state := self.__dict__) or name not in self.__dataclass_fields__:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")
    state[name] = value


def _repr(self: Any) -> str:
    parts = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(parts)})"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    """As `dataclass(frozen=True, eq=False)`: for what holds arrays, and equals only itself."""
    kind.__doc__ = kind.__doc__ or kind.__name__  # Else `dataclass` works out a signature for it.
    dataclass(kind, repr=False, eq=False)
    _provide(kind, __setattr__=_set_once)
    if kind.__repr__ is object.__repr__:
        _provide(kind, __repr__=_repr)
    return kind


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen_value(kind: type[T]) -> type[T]:
    """As `dataclass(frozen=True)`."""
    compared = [each.name for each in fields(frozen(kind)) if each.compare]  # type: ignore[arg-type]
    key = attrgetter(*compared)

    def equals(self: object, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    _provide(kind, __eq__=equals, __hash__=lambda self: hash(key(self)))
    return kind


def _provide(kind: type, **methods: object) -> None:
    for name in methods.keys() - vars(kind).keys():
        setattr(kind, name, methods[name])
