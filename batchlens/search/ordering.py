"""A whole split in the order of an expression, or in groups. It takes a few numbers a sample."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import xxhash

from batchlens.core.coverage import LeftOut
from batchlens.core.rollouts.measures import PROMPT_GROUP
from batchlens.core.values import Array
from batchlens.loaders.dataset import Dataset
from batchlens.scan.executors import executor_for
from batchlens.scan.options import Options
from batchlens.scan.walk import ScanProgress
from batchlens.search.expression import Name
from batchlens.search.find import find
from batchlens.search.query import Query
from batchlens.search.rollout_groups import RolloutGroups, rollout_groups

_KEPT_CHARACTERS = 200
_NUMBER, _TEXT, _MISSING = range(3)


class Ordered(NamedTuple):
    indices: Array
    numbers: Array | None
    """In that order, what was sorted by: NaN where it is no number. None if it is text."""
    group_starts: Array
    group_values: Sequence[Any]
    left_out: Sequence[LeftOut]


class PromptOrder(NamedTuple):
    groups: RolloutGroups
    ordered: Ordered


class _Keys:
    """The values of one expression. They are ranked as `sort_matches` ranks them."""

    def __init__(self) -> None:
        self.left_out: Sequence[LeftOut] = ()
        self._all_flags = True
        self._texts: dict[str, int] = {}
        self._indices: list[Array] = [np.empty(0, np.int64)]
        self._kinds: list[Array] = [np.empty(0, np.int8)]
        self._numbers: list[Array] = [np.empty(0)]
        self._remainders: list[Array] = [np.empty(0, np.int16)]
        """What a float lacks of a 64-bit id or time."""

    def read(self, dataset: Dataset, node: Any, options: Options) -> Iterator[ScanProgress]:
        with closing(find(dataset, Query(True, node), options, only_keys=True)) as updates:
            for update in updates:
                for indices, keys in update.keys:
                    self._add(indices, keys)
                self.left_out = update.left_out
                yield update.progress
        self._finish()

    @classmethod
    def of_prompts(cls, rollouts: RolloutGroups) -> _Keys:
        keys, indices = cls(), np.arange(rollouts.samples)
        keys._add(indices, rollouts.column(PROMPT_GROUP, indices)[0].astype(np.float64))
        keys._finish()
        return keys

    def _finish(self) -> None:
        self.indices, rows = np.unique(np.concatenate(self._indices), return_index=True)
        self.kinds, self.numbers, self.remainders = (
            np.concatenate(parts)[rows] for parts in (self._kinds, self._numbers, self._remainders)
        )
        del self._indices, self._kinds, self._numbers, self._remainders
        self._sorted_texts = sorted(self._texts)
        ranks = np.argsort([self._texts[text] for text in self._sorted_texts])
        is_text = self.kinds == _TEXT
        self.numbers[is_text] = ranks[self.numbers[is_text].astype(np.int64)]

    def _add(self, indices: Array, keys: Array) -> None:
        if keys.dtype.kind == "f":
            self._all_flags, is_missing = False, np.isnan(keys)
            kinds, numbers = np.where(is_missing, _MISSING, _NUMBER), np.where(is_missing, 0, keys)
            remainders = np.zeros(len(keys))
        else:
            coded = np.array(list(map(self._coded, keys.tolist())), np.float64)
            kinds, numbers, remainders = coded.reshape(-1, 3).T
        self._indices.append(indices.astype(np.int64))
        self._kinds.append(kinds.astype(np.int8))
        self._numbers.append(numbers.astype(np.float64))
        self._remainders.append(remainders.astype(np.int16))

    def _coded(self, key: Any) -> tuple[int, float, int]:
        self._all_flags &= key is None or isinstance(key, bool)
        if isinstance(key, float):
            return (_NUMBER, key, 0) if key == key else (_MISSING, 0, 0)
        if isinstance(key, int) and abs(key) <= 2**64:
            return _NUMBER, key, key - int(float(key))
        if key is None or isinstance(key, list | dict) or getattr(key, "size", 1) != 1:
            return _MISSING, 0, 0
        if len(text := str(key)) > _KEPT_CHARACTERS:  # Dates sort as their text does.
            digest = xxhash.xxh64_hexdigest(text.encode(errors="replace"))
            text = f"{text[:_KEPT_CHARACTERS]}… {digest}"
        return _TEXT, self._texts.setdefault(text, len(self._texts)), 0

    def order(self, descending: bool = False) -> Array:
        sign = -1 if descending else 1
        return np.lexsort((sign * self.remainders, sign * self.numbers, self.kinds))

    def value(self, row: int) -> Any:
        number = float(self.numbers[row])
        if self.kinds[row] != _NUMBER:
            return self._sorted_texts[int(number)] if self.kinds[row] == _TEXT else None
        if self._all_flags:
            return bool(number)
        return int(number) + int(self.remainders[row]) if number.is_integer() else number


def ordered(
    dataset: Dataset,
    sort: Any,
    descending: bool,
    group: Any,
    within: Array | None,
    options: Options,
    rollouts: RolloutGroups | None = None,
) -> Generator[ScanProgress | Ordered, None, None]:
    """Its progress, and then the result. `sort` and `group` are expressions, and one may be None.

    The largest group comes first, and ties stay in index order. `within`: only these indices.
    The groups of rollouts have one size, so each stands where its first row would.
    `rollouts`: those groups, if they are known.
    """
    keys = groups = None
    is_by_prompt = group == Name(PROMPT_GROUP) and dataset.convention.rollouts
    if sort is not None:
        yield from (keys := _Keys()).read(dataset, sort, options)
    if is_by_prompt and rollouts is not None and rollouts.is_complete:
        groups = _Keys.of_prompts(rollouts)
    elif group is not None:
        yield from (groups := _Keys()).read(dataset, group, options)
    yield _arranged(keys, descending, groups, within, by_size=not is_by_prompt)


def by_prompt(
    dataset: Dataset, options: Options
) -> Generator[ScanProgress | PromptOrder, None, None]:
    """Its progress, and the order of the rollouts so far. The last one has them all."""
    with (executor := executor_for(dataset, options)).running():
        walk = options.walk(dataset, 0, None)
        with closing(rollout_groups(walk, executor, options.limit, early=True)) as updates:
            for update in updates:
                if isinstance(update, ScanProgress):
                    yield update
                else:
                    keys = _Keys.of_prompts(update)
                    yield PromptOrder(update, _arranged(None, False, keys, None, by_size=False))


def _arranged(
    keys: _Keys | None, descending: bool, groups: _Keys | None, within: Array | None, by_size: bool
) -> Ordered:
    first = keys or groups
    assert first is not None
    rows = np.arange(len(first.indices)) if keys is None else keys.order(descending)
    if within is not None:
        rows = rows[np.isin(first.indices[rows], within)]
    starts, values = np.empty(0, np.int64), []
    if groups is not None:
        rows = rows[np.isin(first.indices[rows], groups.indices)]  # A file may grow meanwhile.
        places = np.searchsorted(groups.indices, first.indices[rows])
        _, examples, members, sizes = np.unique(
            _group_numbers(groups)[places],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        order = np.argsort(-sizes if by_size else examples, kind="stable")
        rows = rows[np.argsort(np.argsort(order)[members], kind="stable")]
        starts = np.cumsum(sizes[order]) - sizes[order]
        values = list(map(groups.value, places[examples[order]].tolist()))
    numbers = None
    if keys is not None and not (keys.kinds == _TEXT).any():
        numbers = np.where(keys.kinds == _NUMBER, keys.numbers, np.nan)[rows]
    return Ordered(first.indices[rows], numbers, starts, values, first.left_out)


def _group_numbers(keys: _Keys) -> Array:
    """For each row, the rank of its value among the distinct ones."""
    order = keys.order()
    changes = np.zeros(len(order), np.bool_)
    for part in (keys.kinds[order], keys.numbers[order], keys.remainders[order]):
        changes[1:] |= part[1:] != part[:-1]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(changes)
    return numbers
