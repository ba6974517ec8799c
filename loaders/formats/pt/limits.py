"""Limits on what a pickle may ask of Python's unpickler.

The unpickler hashes keys in C, with no limit on depth and no way to interrupt it. So each tuple
passes through here as it is made, and one that would be costly to hash refuses to be.
"""

from __future__ import annotations

import pickle
from functools import cached_property
from typing import Any, NoReturn

from batchlens.core.values import PLAIN, Opaque

MAX_KEY_PARTS = 256
MAX_KEY_DEPTH = 8
MAX_FLAT_KEY_PARTS = 1 << 17
MAX_ARGUMENTS = 4096
_FREE_COPIES = 1 << 24
_NESTING = frozenset({tuple, Opaque})


class LimitError(pickle.UnpicklingError):
    """The argument is a clause about the pickle."""


class LargeTuple(tuple[Any, ...]):
    """A tuple in every way, except that it cannot be a key."""

    __slots__ = ()

    def __hash__(self) -> NoReturn:
        raise LimitError(
            f"has a key of over {MAX_KEY_PARTS} parts, or nested over {MAX_KEY_DEPTH} deep"
        )


class LongTuple(tuple[Any, ...]):
    """Of numbers or text, such as token ids in a set. It is hashed only once."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def limited(made: tuple[Any, ...] | frozenset[Any]) -> tuple[Any, ...]:
    """The tuples within it have passed through here, so the walk is short."""
    if type(made) not in (tuple, frozenset):
        raise pickle.UnpicklingError("it names a storage that is none")
    made = level = tuple(made)
    if len(made) <= MAX_KEY_PARTS and _NESTING.isdisjoint(map(type, made)):
        return made
    if len(made) <= MAX_FLAT_KEY_PARTS and PLAIN.issuperset(map(type, made)):
        return LongTuple(made)
    parts = 0
    for _ in range(MAX_KEY_DEPTH):
        if (parts := parts + len(level)) > MAX_KEY_PARTS or Opaque in map(type, level):
            break
        if not (level := tuple([part for each in level if type(each) is tuple for part in each])):
            return made
    return LargeTuple(made)


class CopyBudget:
    """A few bytes of a pickle can ask for another copy of its largest value, again and again."""

    def __init__(self) -> None:
        self._copied = 0

    def spend(self, items: int, bytes_read: int) -> None:
        self._copied += items
        if self._copied > _FREE_COPIES + 2 * bytes_read:
            raise LimitError(f"asks for over {_FREE_COPIES:,} copies of the values that it holds")
