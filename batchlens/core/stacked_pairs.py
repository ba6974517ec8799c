"""A `[2B, L]` batch of chosen rows and then rejected rows, as B samples that hold both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from batchlens.core.conventions.convention import PAIR_SIDES, Convention, Role
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Batch
from batchlens.core.values import dtype_and_shape

_ROW_ROLES = (Role.INPUT, Role.ATTENTION_MASK, Role.LABELS, Role.LOSS_MASK)


@dataclass(frozen=True, eq=False, kw_only=True)
class PairBatch(Batch):
    """A field of the rows, such as `labels`, is here `chosen.labels` and `rejected.labels`."""

    stacked: Batch

    @property
    def as_stored(self) -> Batch:
        return self.stacked

    def take(self, rows: Sequence[int]) -> Batch:
        both = self.stacked.take([*rows, *(row + self.size for row in rows)])
        pairs = super().take(rows).columns
        of_pairs = {name: pairs[name] for name in self.stacked.shared - self.shared}
        return _paired(replace(both, columns={**both.columns, **of_pairs}), self.shared)


def pair_batch(batch: Batch | None) -> PairBatch:
    if batch is None or batch.size % 2:
        raise BatchlensError(
            "Its batch has an odd number of rows, so they are not chosen and rejected answers.",
            "--convention causal reads each row by itself.",
        )
    shapes = {name: dtype_and_shape(value)[1] for name, value in batch.shared_fields.items()}
    of_pairs = {name for name, shape in shapes.items() if shape[:1] == [batch.size // 2]}
    return _paired(batch, batch.shared - of_pairs)


def _paired(batch: Batch, shared: frozenset[str]) -> PairBatch:
    half = batch.size // 2
    columns = {}
    for side, first in zip(PAIR_SIDES, (0, half), strict=True):
        rows = batch.take(range(first, first + half)).columns
        columns[side] = {name: column for name, column in rows.items() if name not in batch.shared}
    columns |= {n: value for n, value in batch.shared_fields.items() if n not in PAIR_SIDES}
    return PairBatch(columns, half, shared, batch.collated, form=batch.form, stacked=batch)


def pair_convention(rows: Convention) -> Convention:
    """From the convention of the stacked rows, that of the pairs."""
    roles = {
        role: f"{side}.{rows.roles[of_row]}"
        for side, side_roles in PAIR_SIDES.items()
        for role, of_row in zip(side_roles, _ROW_ROLES, strict=True)
        if of_row in rows.roles
    }
    if Role.PROMPT_LENGTH in rows.roles:
        roles[Role.PROMPT_LENGTH] = rows.roles[Role.PROMPT_LENGTH]
    return replace(rows, roles=roles, packed=False, of_rows=rows)
