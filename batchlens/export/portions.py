"""The samples of an export, a few at a time, so that memory does not grow with their number."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Generic, TypeVar

from batchlens.loaders.file import release_mappings

T = TypeVar("T")

PORTION_BYTES = 32 << 20
_ROW_BYTES = 1024  # Python's own objects.


class Portions(Generic[T]):
    """Lists of what `read` gives for each index. A second pass reads again, unless all fit in one.

    A portion is read by rising index whatever its order, since Parquet decodes only forwards.
    """

    def __init__(
        self, indices: Sequence[int], read: Callable[[int], T], bytes_of: Callable[[T], int]
    ) -> None:
        self._indices, self._read, self._bytes_of = indices, read, bytes_of
        self._only: list[T] | None = None

    def __iter__(self) -> Iterator[list[T]]:
        if self._only is not None:
            yield self._only
            return
        done, count = 0, len(self._indices)
        while done < len(self._indices):
            portion, count = self._portion(self._indices[done : done + count])
            if len(portion) == len(self._indices):
                self._only = portion
            done += len(portion)
            if portion:
                yield portion
            del portion
            release_mappings()

    def _portion(self, indices: Sequence[int]) -> tuple[list[T], int]:
        """The first of these that fit, and how many to try next."""
        rows: dict[int, T] = {}
        size = 0
        for index in sorted(set(indices)):
            rows[index] = self._read(index)
            size += self._bytes_of(rows[index]) + _ROW_BYTES
            if size > PORTION_BYTES:
                break
        portion = [rows[index] for index in takewhile(rows.__contains__, indices)]
        return portion, max(len(rows) * PORTION_BYTES * 7 // (8 * size), 1)


def examples_of(values: Sequence[T], describe: Callable[[list[T]], object]) -> list[T]:
    """A few of the values, of which `describe` says what it says of all, such as their type."""
    whole, examples = describe(list(values)), list(values[:1])
    so_far = describe(examples)
    for value in values[1:]:
        if so_far == whole:
            break
        if (with_it := describe([*examples, value])) != so_far:
            examples, so_far = [*examples, value], with_it
    return examples
