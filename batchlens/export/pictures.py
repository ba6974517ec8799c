"""The pictures of some samples as one PNG."""

from __future__ import annotations

from collections.abc import Sequence

from batchlens.core.errors import BatchlensError
from batchlens.core.values import Array
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.pictures import gallery_in
from batchlens.pictures.encoded import png, too_many_pixels
from batchlens.pictures.picture import MAX_PIXELS


def contact_sheet(dataset: Dataset, indices: Sequence[int]) -> bytes:
    """A row for each sample. With a collator, they are the pictures that come out of it."""
    is_collated = dataset.collator and dataset.request.stage != "sample"
    readings = dataset.collated_rows(indices) if is_collated else map(dataset.reading, indices)
    rows: list[list[Array]] = []
    total = 0
    for reading in readings:
        row = []
        for picture in gallery_in(dataset, reading).pictures:
            if picture.pixels is None:
                raise BatchlensError(f"Sample {reading.sample.index}: {picture}.")
            row.append(picture.pixels)
            total += picture.size[0] * picture.size[1]
        if total > MAX_PIXELS:
            raise too_many_pixels()
        rows += [row] if row else []
    if not rows:
        raise BatchlensError("These samples have no pictures.", "Export to .json instead.")
    return png(rows)
