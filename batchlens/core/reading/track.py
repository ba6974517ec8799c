"""One token sequence of every row of a block: its input, its target, or one side of a pair."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from batchlens.core.ragged import NO_OFFSETS, RowLayout, Runs, first_of_group, is_in, last_of_group
from batchlens.core.values import Array


@dataclass(frozen=True, eq=False, repr=False)
class BlockTrack:
    """Its arrays have one entry for each offset of `layout`, unless they say otherwise."""

    name: str
    path: str
    """The field that holds the ids."""
    layout: RowLayout
    ids: Array
    padding: Array
    mask_path: str | None = None
    """The attention mask that marks the padding. None if the padding was guessed."""
    boundaries: Array = field(default_factory=lambda: NO_OFFSETS)
    """The offsets at which a packed document starts, except the first of each row."""
    trained: Array | None = None
    """Whether the model is trained to predict the token. None if the data does not say."""
    targets: Array | None = None
    """The label for the token, after any shift."""
    labels_path: str | None = None
    shift: int = 0
    """1 if the labels are pre-shifted: each is stored one position before its token."""
    overhang: Array | int = 0
    """For each row, 1 if `ids` ends with its last pre-shifted label, which the input lacks."""
    kept: Array | None = None
    """Which stored labels are neither ignored nor masked. A first one counts, though untrained."""
    loss_masks: tuple[Callable[[], Array], ...] = ()
    """Their product is the loss weight. They are not shifted, and lazy since scans need none."""

    @cached_property
    def is_trained(self) -> Array:
        """`trained`, or all False if the data does not say."""
        return np.zeros(len(self.ids), np.bool_) if self.trained is None else self.trained

    @cached_property
    def weights(self) -> Array | None:
        """The loss weight on predicting each token."""
        if self.trained is None:
            return None
        weights = self.trained.astype(np.float64)
        for mask in self.loss_masks:
            # After a shift, the nth trained token still belongs to the nth kept label.
            weights[self.trained] *= mask()[self.kept if self.shift else self.trained]
        return weights

    @cached_property
    def is_padded(self) -> bool:
        return bool(self.padding.any())

    @cached_property
    def unpadded_runs(self) -> Runs:
        if self.is_padded:
            return self.layout.runs(~self.padding)
        rows = np.flatnonzero(self.layout.lengths)
        return Runs(self.layout.starts[rows], self.layout.stops[rows], rows)

    @cached_property
    def first(self) -> Array:
        """For each row, the offset of its first token that is not padding."""
        first, runs = self.layout.starts.copy(), self.unpadded_runs
        runs = runs[first_of_group(runs.rows)]
        first[runs.rows] = runs.starts
        return first

    @cached_property
    def end(self) -> Array:
        """For each row, the offset after its last token that is not padding, or else `first`."""
        end, runs = self.layout.starts.copy(), self.unpadded_runs
        runs = runs[last_of_group(runs.rows)]
        end[runs.rows] = runs.stops
        return end

    @cached_property
    def tokens(self) -> Array:
        """For each row, how many stored tokens are not padding."""
        return self.layout.count_in_runs(self.unpadded_runs) - self.overhang

    @cached_property
    def trained_runs(self) -> Runs:
        return self.layout.runs(self.is_trained)

    @cached_property
    def trained_tokens(self) -> Array:
        return self.layout.count_in_runs(self.trained_runs)

    @cached_property
    def trained_padding(self) -> Runs:
        if self.is_padded and (both := self.is_trained & self.padding).any():
            return self.layout.runs(both)
        return Runs(NO_OFFSETS, NO_OFFSETS)

    @cached_property
    def document_starts(self) -> Array:
        """The first token of every document. A row that is not packed is one document."""
        return np.sort(np.concatenate([self.first[self.end > self.first], self.boundaries]))

    @cached_property
    def label_mismatches(self) -> Array:
        """The offsets at which a trained label is not the token itself."""
        if self.targets is None:
            return NO_OFFSETS
        unequal = np.not_equal(self.targets, self.ids)
        unequal &= self.is_trained
        return np.flatnonzero(unequal) if unequal.any() else NO_OFFSETS

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The lowest and the highest id."""
        return (int(self.ids.min()), int(self.ids.max())) if len(self.ids) else (0, 0)

    def find(self, tokens: frozenset[int]) -> Array:
        """The offsets of these tokens, outside the padding."""
        low, high = self.bounds
        if not (possible := [token for token in tokens if low <= token <= high]):
            return NO_OFFSETS
        found = is_in(self.ids, possible)
        return np.flatnonzero(found > self.padding if self.is_padded else found)

    def document_of(self, offsets: Array) -> Array:
        """A number for the document of each offset. It rises through the block."""
        return self.layout.rows_of(offsets) + np.searchsorted(self.boundaries, offsets, "right")

    def ids_at(self, offsets: Array) -> Array:
        """Offsets outside the block are clipped, so a rule can look at neighbours freely."""
        return self.ids.take(offsets, mode="clip") if len(self.ids) else np.full(offsets.shape, -1)

    def targets_at(self, offsets: Array) -> Array:
        """The label of each trained token, and the id of each other one."""
        if self.targets is None or not len(self.label_mismatches):
            return self.ids_at(offsets)
        trained = self.is_trained.take(offsets, mode="clip")
        return np.where(trained, self.targets.take(offsets, mode="clip"), self.ids_at(offsets))

    def unpadded_ids(self, row: int) -> Array:
        span = slice(self.first[row], self.end[row])
        return self.ids[span][~self.padding[span]]
