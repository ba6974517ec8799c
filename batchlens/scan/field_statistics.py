"""What `stats` says of single fields: classes, commonest values, and columns of numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.tally import Tally, counter_of
from batchlens.core.block import Block, BlockColumn
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import is_printed_row
from batchlens.core.distributions import Frequencies, Moments
from batchlens.core.errors import BatchlensError
from batchlens.core.values import is_float, leaves
from batchlens.views.columns import ColumnStats, column_count, column_stats, compared

_VALUES, _SCALARS, _ARRAYS = "values/", "scalar column/", "array columns/"
_MAX_VALUE_CHARACTERS = 80
_MAX_UNNAMED_NUMBERS = 12
_TOP_VALUES = 20
_CLASS_TASKS = (Task.CLASSIFICATION, Task.TAGGING, Task.UNKNOWN)


def measure_fields(block: Inspection) -> None:
    rows, convention, tally = block.reading.all_rows, block.convention, block.tally
    if not len(rows) or convention.is_parity:
        return
    numeric = {**rows.columns, **rows.without_role}
    is_table = convention.task is Task.UNKNOWN and block.setting.rendered is None
    for path, column in numeric.items():
        if not column.layout.total:
            continue
        is_scalar = not column.is_vector and column.layout.lengths.max() == 1
        if counts := _count_numbers(path, column, convention, is_scalar):
            tally.add(_VALUES + path, Frequencies.of(counts))
        if is_table and is_scalar and not convention.classes_of(path):
            tally.add(_SCALARS + path, Moments.of(column.values.reshape(-1, 1)))
        elif is_table and not is_scalar:
            _measure_arrays(path, column, rows, convention, tally)
    first = dict(leaves(rows.sample(0).fields))
    for path in rows.paths() if rows.paths else first:
        if path not in numeric and convention.role_of(path) in (
            None,
            Role.LABELS,
            Role.SAMPLE_LABEL,
        ):
            # Reading a column of long texts is slow, and its first cell gives most of them away.
            tally.add(
                _VALUES + path,
                _count_texts(rows, path) if _is_short(first.get(path)) else Frequencies(),
            )


def _count_numbers(
    path: str, column: BlockColumn, convention: Convention, is_scalar: bool
) -> Counter[int] | None:
    role = convention.role_of(path)
    is_class = role is Role.LABELS and convention.task in _CLASS_TASKS
    names = convention.classes_of(path)
    if is_float(column):
        if not (is_class and len(names) > 1 and (column.layout.lengths == len(names)).all()):
            return None
        return counter_of(np.flatnonzero(column.values == 1) % len(names))  # A flag for each class.
    is_class &= is_scalar or convention.task is Task.TAGGING
    if is_class or names or (is_scalar and role in (None, Role.SAMPLE_LABEL)):
        values = column.values
        return counter_of(values if is_scalar else values[values != convention.ignore])
    return None


def _is_short(value: Any) -> bool:
    return value is None or (isinstance(value, str) and len(value) <= _MAX_VALUE_CHARACTERS)


def _count_texts(rows: Block, path: str) -> Frequencies:
    try:
        counts = Counter(rows.cells(path))
    except (TypeError, BatchlensError):  # It holds a list, or is damaged.
        return Frequencies()
    del counts[None]
    is_category = all(_is_short(value) and not is_printed_row(value) for value in counts)
    return Frequencies.of(counts) if is_category else Frequencies()


def _measure_arrays(
    path: str, column: BlockColumn, rows: Block, convention: Convention, tally: Tally
) -> None:
    """The key holds the width, so a field whose rows differ in it is seen to have no columns."""
    lengths = column.layout.lengths
    sample = rows.sample(int(np.argmax(lengths > 0)))
    if (count := column_count(path, sample, convention)) is None:
        tally.add(f"{_ARRAYS}0/{path}", 0)
        return
    is_one_row = np.ndim(sample[path]) == 1 and np.size(sample[path]) == count
    if (lengths[lengths > 0] != count if is_one_row else lengths % count).any():
        tally.add(f"{_ARRAYS}0/{path}", 0)
    else:
        tally.add(f"{_ARRAYS}{count}/{path}", Moments.of(column.values.reshape(-1, count)))


class FieldValues(NamedTuple):
    path: str
    counts: list[tuple[str, int]]
    """The commonest first. A class that no sample has is there too, with 0."""

    @property
    def total(self) -> int:
        return sum(count for _, count in self.counts)

    def as_json(self, limit: int | None = _TOP_VALUES) -> dict[str, Any]:
        values = [{"value": value, "count": count} for value, count in self.counts[:limit]]
        distinct = sum(count > 0 for _, count in self.counts)
        return {"field": self.path, "total": self.total, "distinct": distinct, "values": values}


def field_values(
    tally: Tally, convention: Convention
) -> tuple[FieldValues | None, list[FieldValues]]:
    """The classes, and the other fields whose values repeat."""
    roles = convention.roles
    label = (
        roles.get(Role.LABELS) if convention.task in _CLASS_TASKS else roles.get(Role.SAMPLE_LABEL)
    )
    classes, others = None, []
    for path, frequencies in tally.with_prefix(_VALUES).items():
        if not (counts := frequencies.counts):
            continue
        names = convention.classes_of(path)
        are_numbers = not any(isinstance(value, str) for value in counts)
        is_measure = are_numbers and len(counts) > _MAX_UNNAMED_NUMBERS and path != label
        if not names and (is_measure or 2 * len(counts) > counts.total() + 2 * (path == label)):
            continue
        named = Counter(dict.fromkeys(names, 0))
        for value, count in counts.items():
            named[convention.class_name(value, path)] += count
        values = FieldValues(path, sorted(named.items(), key=lambda pair: (-pair[1], pair[0])))
        if path == label:
            classes = values
        else:
            others.append(values)
    return classes, others


def columns_in(tally: Tally, convention: Convention) -> Iterator[ColumnStats]:
    """A field's columns are compared with each other, and so are the fields of one number."""
    scalars = {
        path: next(column_stats([path], moments))
        for path, moments in tally.with_prefix(_SCALARS).items()
    }
    target = scalars.pop(convention.roles.get(Role.LABELS, ""), None)
    yield from compared(list(scalars.values()))
    arrays = [(key.partition("/")[2], part) for key, part in tally.with_prefix(_ARRAYS).items()]
    widths = Counter(path for path, _ in arrays)
    for path, moments in sorted(arrays, key=lambda pair: pair[0]):
        if widths[path] == 1 and isinstance(moments, Moments):
            count = len(moments.counts)
            names = [f"{path}[{number}]" for number in range(count)] if count > 1 else [path]
            yield from compared(list(column_stats(names, moments)))
    if target is not None and target.name in tally.with_prefix("not finite/"):
        yield target
