"""A fault in the pixels costs the picture, and never the sample."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.reading.sample import read
from batchlens.loaders.samples.batches import batch_of
from batchlens.pictures.gallery import gallery_of

SHAPES = st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 12, 24]), max_size=5)
VALUES = st.sampled_from([0, 1, 200, -3.5, 1e300, np.nan, np.inf, True])
ARRAYS = st.builds(np.full, SHAPES.filter(lambda shape: np.prod(shape) < 1e5), VALUES)
NUMBERS = st.sampled_from([-1, 0, 1, 2, 4, 2**40])


def table(width):
    return st.lists(st.lists(NUMBERS, min_size=width, max_size=width), max_size=3)


@settings(max_examples=200)
@given(
    st.fixed_dictionaries(
        {"pixel_values": ARRAYS | st.lists(ARRAYS | st.none(), max_size=3)},
        optional={"image_grid_thw": table(3), "image_sizes": table(2)},
    ),
    st.lists(st.sampled_from([0, 1, 4, 5, 8]), min_size=1, max_size=3),
)
def test_any_shapes_and_values(fields, placeholders):
    ids = [[1, *[9] * count, *range(20, 32 - count)] for count in placeholders]
    batch = batch_of({"input_ids": np.array(ids), **fields}, len(ids))
    convention = Convention(Task.CAUSAL, {Role.INPUT: "input_ids"})
    for row in range(batch.size):
        for picture in gallery_of(read(batch.row(row), convention)).pictures:
            assert picture.problem or picture.pixels.shape == (*picture.size[::-1], 3)
