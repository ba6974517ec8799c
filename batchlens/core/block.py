"""Many samples at once: each field as flat values and offsets. Scans work on these."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import NO_OFFSETS, RowLayout
from batchlens.core.sample import Sample
from batchlens.core.values import Array, flattened, is_float, leaves, vector


@dataclass(frozen=True, eq=False, repr=False)
class BlockColumn:
    """One numeric field of every row of a block."""

    layout: RowLayout
    dtype: np.dtype[Any]
    fetch: Callable[[], Array]
    """Called only when the values are first needed."""
    is_vector: bool = True
    """Each row is a vector, and not a scalar or a matrix."""

    @classmethod
    def of(cls, rows: Sequence[Array], is_vector: bool = True) -> BlockColumn:
        filled = [row for row in rows if row.size] or rows[:1]
        values = filled[0] if len(filled) == 1 else np.concatenate(filled)
        layout = RowLayout.of([row.size for row in rows])
        return cls(layout, values.dtype, lambda: values, is_vector)

    @cached_property
    def values(self) -> Array:
        return self.fetch()

    def row(self, row: int) -> Array:
        return self.values[self.layout.span(row)]

    def filter(self, keep: Array) -> BlockColumn:
        lengths = self.layout.lengths
        layout = RowLayout.of(lengths[keep])
        return replace(self, layout=layout, fetch=lambda: self.values[np.repeat(keep, lengths)])


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """Samples whose role fields have the same types. Their indices rise, maybe with gaps."""

    indices: Array
    columns: Mapping[str, BlockColumn]
    """The numeric fields that have a role, and all float fields, by dotted path."""
    fetch: Callable[[int], Sample]
    """A row as a whole sample. It is slow, so it is for the few that need a closer look."""
    cells: Callable[[str], Sequence[Any]]
    """Any field's value in each row, or None where a row lacks it."""
    from_batches: bool = False
    """The rows come from saved or collated batches, so each sample has its `batch`."""
    without_role: Mapping[str, BlockColumn] = field(default_factory=dict)
    """The numeric fields that have no role."""
    paths: Callable[[], Iterable[str]] | None = None
    """The fields of all its rows, if some may lack one that others have."""

    def __len__(self) -> int:
        return len(self.indices)

    def sample(self, row: int) -> Sample:
        sample, index = self.fetch(int(row)), int(self.indices[row])
        return sample if sample.index == index else replace(sample, index=index)

    def samples(self) -> Iterable[Sample]:
        return map(self.sample, range(len(self)))

    def filter(self, keep: Array) -> Block:
        rows = np.flatnonzero(keep).tolist()
        return replace(
            self,
            indices=self.indices[keep],
            columns={path: column.filter(keep) for path, column in self.columns.items()},
            without_role={path: column.filter(keep) for path, column in self.without_role.items()},
            fetch=lambda row: self.fetch(rows[row]),
            cells=lambda path: list(map(self.cells(path).__getitem__, rows)),
        )


class BlockSpec(NamedTuple):
    """Which columns a block needs, and how large it may be."""

    paths: Collection[str]
    """The fields that have a role."""
    rows: int = 1 << 14
    bytes: int = 8 << 20


class BlockRange(NamedTuple):
    """The samples from `start` to `stop`: blocks of those that were read, and errors by index."""

    start: int
    stop: int
    blocks: Sequence[Block]
    failures: Mapping[int, BatchlensError] = {}

    def moved(self, by: int) -> BlockRange:
        """With `by` added to every index."""
        blocks = [replace(block, indices=block.indices + by) for block in self.blocks]
        failures = {index + by: error for index, error in self.failures.items()}
        return BlockRange(self.start + by, self.stop + by, blocks, failures)


def block_of_one(sample: Sample, paths: Iterable[str]) -> Block:
    """One sample, with a column for each of these fields that is a vector."""
    vectors = {path: vector(sample.get(path)) for path in paths}
    columns = {path: BlockColumn.of([row]) for path, row in vectors.items() if row is not None}
    return Block(np.array([sample.index]), columns, lambda _: sample, lambda p: [sample.get(p)])


_Schema = tuple[tuple[str, "np.dtype[Any]", bool], ...]  # Path, dtype, and whether it is a vector.


def blocks_of(samples: Sequence[Sample], paths: Collection[str]) -> list[Block]:
    """One block, unless the samples differ in their role fields or vectors, or in their types."""
    groups: dict[tuple[bool, _Schema], list[tuple[Sample, dict[str, Array]]]] = {}
    for sample in samples:
        arrays, schema = {}, []
        for path in paths:
            value = sample.get(path)
            is_empty = value.shape == (0,) if isinstance(value, np.ndarray) else value == []
            value = NO_OFFSETS if is_empty else value  # An empty row's dtype is arbitrary.
            if (flat := flattened(value)) is not None:
                arrays[path] = flat
                schema.append((path, flat.dtype, vector(value) is not None))
        for path, value in leaves(sample.fields):
            if path not in paths and (flat := flattened(value)) is not None:
                arrays[path] = flat
                if flat.size > 1 and vector(value) is not None:
                    schema.append((path, flat.dtype, True))
        groups.setdefault((sample.batch is None, tuple(schema)), []).append((sample, arrays))
    return [_block(members, paths, schema) for (_, schema), members in groups.items()]


def _block(
    members: list[tuple[Sample, dict[str, Array]]], paths: Collection[str], schema: _Schema
) -> Block:
    samples, empty = [sample for sample, _ in members], np.empty(0)
    vectors = {path for path, _, is_vector in schema if is_vector}
    columns = {
        path: BlockColumn.of([arrays.get(path, empty) for _, arrays in members], path in vectors)
        for path in dict.fromkeys(path for _, arrays in members for path in arrays)
    }
    block = block_of_columns(
        np.array([sample.index for sample in samples], np.int64),
        columns,
        paths,
        samples.__getitem__,
        lambda path: [sample.get(path) for sample in samples],
        from_batches=samples[0].batch is not None,
    )
    return replace(block, paths=lambda: {path for s in samples for path, _ in leaves(s.fields)})


def block_of_columns(
    indices: Array,
    numeric: Mapping[str, BlockColumn],
    paths: Collection[str],
    fetch: Callable[[int], Sample],
    cells: Callable[[str], Sequence[Any]],
    from_batches: bool = False,
) -> Block:
    """`paths`: those of the numeric fields that have a role."""
    columns = {path: each for path, each in numeric.items() if path in paths or is_float(each)}
    without_role = {path: each for path, each in numeric.items() if path not in paths}
    return Block(indices, columns, fetch, cells, from_batches, without_role)


def stacked_block(
    start: int, arrays: Mapping[str, Array], paths: Collection[str], fetch: Callable[[int], Sample]
) -> Block:
    """From arrays whose first axis is the rows."""
    size = len(next(iter(arrays.values())))

    def column(array: Array) -> BlockColumn:
        layout, is_vector = RowLayout.of([array[0].size] * size), vector(array[0, ...]) is not None
        return BlockColumn(layout, array.dtype, np.asarray(array).ravel, is_vector)

    def cells(path: str) -> list[Any]:
        return list(arrays[path]) if path in arrays else [None] * size

    columns = {path: column(array) for path, array in arrays.items()}
    return block_of_columns(np.arange(start, start + size), columns, paths, fetch, cells)


def estimate_bytes(sample: Sample) -> int:
    return value_bytes(sample.fields)


def value_bytes(value: Any) -> int:
    """About the memory that it takes. A long list is judged by a few of its items."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, str | bytes):
        return 64 + len(value)
    if isinstance(value, list):
        some = value[:: len(value) // 16 + 1]
        return len(value) * max(sum(map(value_bytes, some)) // max(len(some), 1), 256)
    return sum(map(value_bytes, value.values())) if isinstance(value, Mapping) else 64
