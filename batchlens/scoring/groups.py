"""The loss by the values of a field."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.values import Array, leaves
from batchlens.scoring.folder import ScoreTable
from batchlens.scoring.rows import ModelRow

LENGTH = "length"
_MAX_CATEGORIES = 20
_MAX_CATEGORY_CHARACTERS = 40
_MAX_CHOSEN_FIELDS = 3
_BINS = 5


class Group(NamedTuple):
    value: Any
    """None for the samples that lack the field. A range of numbers is a text, as `10 to 49`."""
    samples: int
    trained: int
    loss: float
    """The mean over its trained tokens."""


class GroupLabels:
    """Collects each sample's values. With no `fields`, it takes those that look like categories."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._asked = fields
        self._values: dict[str, dict[int, Any]] = {name: {} for name in fields}
        self._distinct: dict[str, set[Any]] = {}
        self._is_first = True

    def require_fields(self, rows: Sequence[ModelRow]) -> None:
        """A misspelled name should fail before the model has run for an hour."""
        known = {LENGTH: None} | {path: v for row in rows for path, v in leaves(row.sample.fields)}
        for name in self._asked if rows else ():
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"They have {', '.join(known)}."
                raise BatchlensError(f"The first samples have no field {name}.", hint)
            if known[name] is not None and _label(known[name]) is None:
                raise BatchlensError(f"{name} holds many values, and --by needs one a sample.")

    def add(self, index: int, row: ModelRow) -> None:
        if self._is_first and not self._asked:
            texts = [path for path, value in leaves(row.sample.fields) if isinstance(value, str)]
            self._values, self._distinct = {n: {} for n in texts}, {n: set() for n in texts}
        self._is_first = False
        for name in list(self._values):
            is_length = name == LENGTH and name not in row.sample
            value = row.reading.tokens if is_length else _label(row.sample.get(name))
            self._values[name][index] = value
            if (distinct := self._distinct.get(name)) is not None:
                distinct.add(value)
                if len(distinct) > _MAX_CATEGORIES or len(str(value)) > _MAX_CATEGORY_CHARACTERS:
                    del self._values[name]

    def summarise(self, table: ScoreTable) -> dict[str, list[Group]]:
        """Of the samples with a finite loss. The hardest group comes first, but ranges rise."""
        table = table.take(np.isfinite(table.losses))
        names = list(self._values)
        if not self._asked:
            names = [n for n in names if 1 < len(self._distinct[n]) <= len(table.indices) / 3]
            del names[_MAX_CHOSEN_FIELDS:]
        return {name: _groups(self._values[name], table) for name in names}


def _label(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else None
    if isinstance(value, list | dict) or value is None or value != value:
        return None
    return value if isinstance(value, str | int | float) else str(value)


def _groups(values: dict[int, Any], table: ScoreTable) -> list[Group]:
    members: dict[Any, list[int]] = {}
    for row, index in enumerate(table.indices.tolist()):
        members.setdefault(values.get(index), []).append(row)
    numbers = sorted(value for value in members if isinstance(value, int | float))
    is_binned = len(numbers) > _MAX_CATEGORIES
    if is_binned:
        members = dict(_binned(numbers, members)) | members
    groups = [_group(value, table.take(np.array(rows))) for value, rows in members.items()]
    return groups if is_binned else sorted(groups, key=lambda group: -group.loss)


def _binned(
    numbers: Sequence[float], members: dict[Any, list[int]]
) -> Iterator[tuple[str, list[int]]]:
    """Ranges with about as many samples each. It takes their values out of `members`."""
    sizes: Array = np.array([len(members[number]) for number in numbers])
    bins = (np.cumsum(sizes) - sizes) * _BINS // sizes.sum()
    for number in np.unique(bins):
        own = [numbers[at] for at in np.flatnonzero(bins == number).tolist()]
        ends = (f"{end:.4g}" if isinstance(end, float) else str(end) for end in (own[0], own[-1]))
        yield " to ".join(ends), [row for value in own for row in members.pop(value)]


def _group(value: Any, table: ScoreTable) -> Group:
    loss = float(np.average(table.losses, weights=table.trained))
    return Group(value, len(table.indices), int(table.trained.sum()), loss)
