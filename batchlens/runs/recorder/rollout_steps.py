"""Add up the rollouts of a step into its metrics. This runs on the writer thread."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import REWARD_PARTS, ROLLOUT_NAMES
from batchlens.core.values import is_torch_tensor

if TYPE_CHECKING:
    from batchlens.core.conventions.convention import Convention
    from batchlens.core.rollouts.metrics import StepTotals

NEW_GROUPS = "_new_groups"
"""Set in a batch whose groups the tap has named: how many of them no earlier batch had."""
_REWARD_NAMES = frozenset(ROLLOUT_NAMES[Role.REWARD])
_ROW_FIELDS = frozenset(
    name
    for role, names in ROLLOUT_NAMES.items()
    for name in names
    if role is not Role.STEP and "." not in name
)


def take_row_fields(values: dict[str, Any]) -> dict[str, Any]:
    """Remove from a log what describes each rollout. One number is a metric, as any other is."""
    for name in [name for name in _REWARD_NAMES if isinstance(values.get(name), dict)]:
        values.update({f"{name}.{key}": part for key, part in values.pop(name).items()})
    least = 1 if "group" in values else 2
    names = (name for name in values if name in _ROW_FIELDS or name.startswith(REWARD_PARTS))
    names = (name for name in names if _length(values[name]) >= least)
    return {name: _as_column(values.pop(name)) for name in list(names)}


def _length(value: Any) -> int:
    has_rows = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return len(value) if has_rows else 0


def _as_column(value: Any) -> Any:
    """A reward function may return None for a rollout that it does not judge."""
    if isinstance(value, list | tuple) and all(v is None or type(v) is float for v in value):
        return np.array(value, float)
    return list(value) if isinstance(value, tuple) else value


def has_reward(batch: Any) -> bool:
    """By its names alone, so that other batches cost nothing."""
    if not isinstance(batch, dict):
        return False
    return any(name in _REWARD_NAMES or str(name).startswith(REWARD_PARTS) for name in batch)


class StepRollouts(NamedTuple):
    metrics: dict[str, float]
    prompts: int


class _HeldBatch(NamedTuple):
    serial: int
    columns: dict[str, Any]
    size: int
    new_groups: int | None


class RolloutTally:
    """The rollouts since the last log. Only their sums are kept, since a step may be gigabytes."""

    def __init__(self, stops: frozenset[int]) -> None:
        self._stops = stops
        self._conventions: dict[tuple[str, ...], Convention] = {}
        self._totals: StepTotals | None = None
        self._groups: set[int] = set()
        self._new_groups = 0
        self._held: _HeldBatch | None = None
        self._counted_serial = -1

    def hold(self, serial: int, batch: Mapping[str, Any], new_groups: int | None = None) -> None:
        """The newest batch is not counted yet, since a log may bring it again with more fields."""
        if self._held is not None and self._held.serial != serial:
            self._count_held()
        self._held = _HeldBatch(serial, *_columns(batch), new_groups)

    def _count_held(self) -> None:
        from batchlens.core.block import blocks_of
        from batchlens.core.conventions.convention import Overrides
        from batchlens.core.detection.detect import detect
        from batchlens.core.reading.block import BlockReading
        from batchlens.core.rollouts.block import Rollouts
        from batchlens.core.rollouts.metrics import StepTotals
        from batchlens.core.sample import Batch
        from batchlens.core.tokenizer import SpecialTokens

        assert self._held is not None
        (serial, columns, size, new_groups), self._held = self._held, None
        if serial == self._counted_serial:
            new_groups = 0
        self._counted_serial = serial
        if not (samples := list(map(Batch(columns, size).row, range(size)))):
            return
        if (names := tuple(columns)) not in self._conventions:
            self._conventions[names] = detect(samples, Overrides(), strict=False)
        if not (convention := self._conventions[names]).rollouts:
            return
        specials = SpecialTokens(ids=self._stops, stops=self._stops, eos=self._stops)
        self._totals = self._totals or StepTotals()
        for block in blocks_of(samples, set(convention.roles.values())):
            rollouts = Rollouts(BlockReading(block, convention, specials))
            self._totals.add(rollouts)
            if new_groups is None:
                self._groups.update(rollouts.group_keys.tolist())
        self._new_groups += new_groups or 0

    def pop(self) -> StepRollouts | None:
        if self._held is not None:
            self._count_held()
        if self._totals is None:
            return None
        step = StepRollouts(self._totals.metrics(), self._new_groups + len(self._groups))
        self._totals, self._groups, self._new_groups = None, set(), 0
        return step


def _columns(batch: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """The fields that have a value for each reward, and the number of those."""
    fields: dict[str, Any] = {}
    for name, value in batch.items():
        parts = {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {}
        fields |= parts or {str(name): value}
    sizes = {name: _length(value) for name, value in fields.items() if _length(value)}
    size = next((size for name, size in sizes.items() if has_reward({name: None})), 0)
    # Pictures, and candidates for each token, say nothing about the metrics.
    used = (name for name in sizes if sizes[name] == size and getattr(fields[name], "ndim", 1) < 3)
    return {name: _without_torch(fields[name]) for name in used}, size


def _without_torch(value: Any) -> Any:
    """A copy, since the tensor is reused. NumPy alone has no bfloat16."""
    if isinstance(value, list | tuple):
        return [_without_torch(each) if is_torch_tensor(each) else each for each in value]
    if not is_torch_tensor(value):
        return value
    value = value.cpu()
    return np.array((value.float() if value.is_floating_point() else value).numpy())
