"""One token sequence of every row of a block, and what several rules need to know of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from batchlens.core.ragged import NOWHERE, Layout, Runs, leading, trailing
from batchlens.core.values import Array


@dataclass(frozen=True, eq=False)
class BlockTrack:
    """What `Track` is to one sample. Its arrays have one entry a place of `layout`."""

    name: str
    path: str
    layout: Layout
    ids: Array
    padding: Array
    mask_path: str | None = None
    """The field that says where the padding is. Without one, that was guessed."""
    documents: Array = field(default_factory=lambda: NOWHERE)
    """Where a document starts, other than the first of its row."""
    trained: Array | None = None
    targets: Array | None = None
    labels_path: str | None = None
    shift: int = 0
    """How far a stored label stands before the token that it is for."""
    overhang: Array | int = 0

    @cached_property
    def is_padded(self) -> bool:
        return bool(self.padding.any())

    @cached_property
    def real(self) -> Runs:
        """The runs that are not padding."""
        if self.is_padded:
            return self.layout.runs(~self.padding)
        rows = np.flatnonzero(self.layout.lengths)
        return Runs(self.layout.starts[rows], self.layout.stops[rows], rows)

    @cached_property
    def first(self) -> Array:
        """For each row, the place of its first real token."""
        first, runs = self.layout.starts.copy(), self.real[leading(self.real.rows)]
        first[runs.rows] = runs.starts
        return first

    @cached_property
    def end(self) -> Array:
        """For each row, the place after its last real token. It is `first` if there is none."""
        end, runs = self.layout.starts.copy(), self.real[trailing(self.real.rows)]
        end[runs.rows] = runs.stops
        return end

    @cached_property
    def tokens(self) -> Array:
        return np.asarray(self.layout.covered(self.real) - self.overhang)

    @cached_property
    def spans(self) -> Runs:
        """The runs that are trained."""
        if self.trained is None:
            return Runs(NOWHERE, NOWHERE)
        return self.layout.runs(self.trained)

    @cached_property
    def trained_tokens(self) -> Array:
        return self.layout.covered(self.spans)

    @cached_property
    def trained_padding(self) -> Runs:
        if (
            self.trained is None
            or not self.is_padded
            or not (both := self.trained & self.padding).any()
        ):
            return Runs(NOWHERE, NOWHERE)
        return self.layout.runs(both)

    @cached_property
    def openings(self) -> Array:
        """Where the real tokens of a row or of a document start."""
        return np.sort(np.concatenate([self.first[self.end > self.first], self.documents]))

    @cached_property
    def differs(self) -> Array:
        """Where a trained label is not the token that it stands for."""
        if self.targets is None or self.trained is None:
            return NOWHERE
        unequal = np.not_equal(self.targets, self.ids)
        unequal &= self.trained
        return np.flatnonzero(unequal) if unequal.any() else NOWHERE

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return (int(self.ids.min()), int(self.ids.max())) if len(self.ids) else (0, 0)

    def document_of(self, places: Array) -> Array:
        """A number for each, which rises with the row and with the document in it."""
        return self.layout.rows_of(places) + np.searchsorted(self.documents, places, side="right")

    def at(self, places: Array) -> Array:
        """The ids, for places that may lie a step outside the block."""
        return self.ids.take(places, mode="clip") if len(self.ids) else np.full(places.shape, -1)

    def wanted(self, places: Array) -> Array:
        """What the loss wants at these places or, where it wants nothing, what stands there."""
        if self.targets is None or self.trained is None or not len(self.differs):
            return self.at(places)
        trained, targets = (each.take(places, mode="clip") for each in (self.trained, self.targets))
        return np.where(trained, targets, self.at(places))

    def real_ids(self, row: int) -> Array:
        span = slice(self.first[row], self.end[row])
        return np.asarray(self.ids[span][~self.padding[span]])
