"""Many samples at once: each field as flat values and offsets. Scans work on these."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.roles import vector
from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import NOWHERE, Layout
from batchlens.core.sample import Sample
from batchlens.core.values import Array, flattened, is_float, leaves


@dataclass(frozen=True, eq=False)
class Column:
    layout: Layout
    dtype: np.dtype[Any]
    fetch: Callable[[], Array]
    """Called when the values are first needed, and not at all if they never are."""
    is_vector: bool = True
    """Each row is one number a position, and not a scalar or a matrix."""

    @classmethod
    def of(cls, rows: Sequence[Array], is_vector: bool = True) -> Column:
        filled = [row for row in rows if row.size] or rows[:1]
        values = filled[0] if len(filled) == 1 else np.concatenate(filled)
        return cls(Layout.of([row.size for row in rows]), values.dtype, lambda: values, is_vector)

    @cached_property
    def values(self) -> Array:
        return self.fetch()

    def row(self, row: int) -> Array:
        return self.values[self.layout.span(row)]

    def only(self, kept: Array) -> Column:
        lengths = self.layout.lengths
        layout = Layout.of(lengths[kept])
        return replace(self, layout=layout, fetch=lambda: self.values[np.repeat(kept, lengths)])


@dataclass(frozen=True, eq=False)
class Block:
    """Samples whose role fields have the same types. Their indices rise, maybe with gaps."""

    indices: Array
    columns: Mapping[str, Column]
    """The numeric fields that have a role, and all float fields, by dotted path."""
    fetch: Callable[[int], Sample]
    """A row as a whole sample: the slow way, for the few that need a closer look."""
    cells: Callable[[str], Sequence[Any]]
    """Any field's value in each row, or None where a row lacks it."""
    shared: bool = False
    """The rows are of saved or collated batches, and know them."""
    others: Mapping[str, Column] = field(default_factory=dict)
    """The numeric fields that have no role."""

    def __len__(self) -> int:
        return len(self.indices)

    def sample(self, row: int) -> Sample:
        sample, index = self.fetch(int(row)), int(self.indices[row])
        return sample if sample.index == index else replace(sample, index=index)

    def only(self, kept: Array) -> Block:
        rows = np.flatnonzero(kept).tolist()
        return replace(
            self,
            indices=self.indices[kept],
            columns={path: column.only(kept) for path, column in self.columns.items()},
            others={path: column.only(kept) for path, column in self.others.items()},
            fetch=lambda row: self.fetch(rows[row]),
            cells=lambda path: list(map(self.cells(path).__getitem__, rows)),
        )


class Cut(NamedTuple):
    """How to cut a split into blocks."""

    paths: Collection[str]
    """The fields that have a role."""
    rows: int = 1 << 14
    bytes: int = 8 << 20


@dataclass(frozen=True, eq=False)
class Stretch:
    """The samples from `start` to `stop`: those that could be read, and why the rest could not."""

    start: int
    stop: int
    blocks: Sequence[Block]
    failures: Mapping[int, BatchlensError] = field(default_factory=dict)

    def moved(self, by: int) -> Stretch:
        blocks = [replace(block, indices=block.indices + by) for block in self.blocks]
        failures = {index + by: error for index, error in self.failures.items()}
        return Stretch(self.start + by, self.stop + by, blocks, failures)


def blocks_of(samples: Sequence[Sample], paths: Collection[str]) -> list[Block]:
    """One block, unless some of them lack a role's field or a vector, or differ in its type."""
    groups: dict[object, list[tuple[Sample, dict[str, Array]]]] = {}
    for sample in samples:
        numbers, types = {}, []
        for path in paths:
            value = sample.get(path)
            if value.shape == (0,) if isinstance(value, np.ndarray) else value == []:
                value = NOWHERE  # An empty row's type says nothing.
            if (flat := flattened(value)) is not None:
                numbers[path] = flat
                types.append((path, flat.dtype, vector(value) is not None))
        for path, value in leaves(sample.fields):
            if path not in paths and (flat := flattened(value)) is not None:
                numbers[path] = flat
                if flat.size > 1 and vector(value) is not None:
                    types.append((path, flat.dtype, True))
        groups.setdefault((sample.batch is None, *types), []).append((sample, numbers))
    return [_block(members, paths, key[1:]) for key, members in groups.items()]  # type: ignore[index]


def _block(
    members: list[tuple[Sample, dict[str, Array]]],
    paths: Collection[str],
    types: Any,
) -> Block:
    samples, nothing = [sample for sample, _ in members], np.empty(0)
    vectors = {path for path, _, is_vector in types if is_vector}
    columns = {
        path: Column.of([numbers.get(path, nothing) for _, numbers in members], path in vectors)
        for path in dict.fromkeys(path for _, numbers in members for path in numbers)
    }
    return block_of_columns(
        np.array([sample.index for sample in samples], np.int64),
        columns,
        paths,
        samples.__getitem__,
        lambda path: [sample.get(path) for sample in samples],
        shared=samples[0].batch is not None,
    )


def block_of_columns(
    indices: Array,
    numeric: Mapping[str, Column],
    paths: Collection[str],
    fetch: Callable[[int], Sample],
    cells: Callable[[str], Sequence[Any]],
    shared: bool = False,
) -> Block:
    """`paths`: those of the numeric fields that have a role."""
    columns = {path: each for path, each in numeric.items() if path in paths or is_float(each)}
    others = {path: each for path, each in numeric.items() if path not in paths}
    return Block(indices, columns, fetch, cells, shared, others)


def stacked_block(
    start: int, arrays: Mapping[str, Array], paths: Collection[str], fetch: Callable[[int], Sample]
) -> Block:
    """From arrays whose first axis is the rows."""
    size = len(next(iter(arrays.values())))
    columns = {
        path: Column(
            Layout.of([array[0].size] * size),
            array.dtype,
            np.asarray(array).ravel,
            vector(array[0, ...]) is not None,
        )
        for path, array in arrays.items()
    }

    def cells(path: str) -> list[Any]:
        return list(arrays[path]) if path in arrays else [None] * size

    return block_of_columns(np.arange(start, start + size), columns, paths, fetch, cells)


def weight(sample: Sample) -> int:
    """Roughly the bytes that a sample takes."""
    values = (value for _, value in leaves(sample.fields))
    return sum(
        v.nbytes if isinstance(v, np.ndarray) else 256 * len(v) if isinstance(v, list) else 64
        for v in values
    )
