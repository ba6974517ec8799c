"""The scale of pictures and sound, from a few values of each row."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from batchlens.core.block import BlockColumn
from batchlens.core.values import Array

# Steps of the golden ratio spread evenly, and do not fall in step with a picture's rows.
_PLACES = np.arange(256) * (5**0.5 - 1) / 2 % 1
_LEVEL = 0.02  # Over 1/255 divided by any usual standard deviation.
_MAX_BANDS = 4  # Three channels, and padding.
_MIN_DISTINCT = 32  # 8 bits give at most six values in a band.


class Scale:
    """Each property has an entry for each of `rows`, which are those that hold finite values."""

    def __init__(self, column: BlockColumn) -> None:
        layout = column.layout
        rows = np.flatnonzero(layout.lengths)
        offsets = layout.starts[rows, None] + (layout.lengths[rows, None] * _PLACES).astype(
            np.int64
        )
        values = column.values[offsets].astype(np.float32)
        is_finite = np.isfinite(values).all(1)
        self.rows, self._values = rows[is_finite], np.sort(values[is_finite], axis=1)
        self.low, self.high = self._values[:, 0], self._values[:, -1]

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))

    @cached_property
    def deviation(self) -> Array:
        """The root mean square, without the zeros that pad a row."""
        counts = np.maximum(np.count_nonzero(self._values, axis=1), 1)
        return np.asarray(np.sqrt(np.square(self._values).sum(1) / counts))

    @property
    def is_squeezed(self) -> Array:
        """Each channel holds many values, all within one of the 256 levels of brightness."""
        gaps = np.diff(self._values, axis=1)
        between_bands = gaps > _LEVEL
        bands = between_bands.sum(1) + 1
        width = np.where(between_bands, 0, gaps).sum(1)
        is_narrow = (bands <= _MAX_BANDS) & (width <= 3 * _LEVEL)
        return np.asarray(is_narrow & (np.count_nonzero(gaps, axis=1) >= _MIN_DISTINCT))

    def within(self, low: float, high: float) -> Array:
        return np.asarray((self.low >= low) & (self.high <= high))
