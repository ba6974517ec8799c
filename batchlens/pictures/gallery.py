"""Finding the pictures among the fields of a sample."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from batchlens.core.conventions.roles import PICTURE_NAME, usual_role
from batchlens.core.errors import SampleError
from batchlens.core.model_inputs import Processor
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array, dtype_and_shape, leaves
from batchlens.files.named_file import named_file
from batchlens.pictures import encoded
from batchlens.pictures.picture import MAX_PICTURES, MAX_PIXELS, Picture
from batchlens.pictures.placeholders import placeholder_positions, placeholder_tokens
from batchlens.pictures.rebuilt import PixelField, placed

_MIN_SIDE = 8
_NOT_PIXELS = re.compile(r"mask|embed|feature|grid|size|hidden|logit|^rejected\.")


class Gallery(NamedTuple):
    pictures: Sequence[Picture]
    reading: Reading
    """With only the sample's own rows of the pixels that its batch lists together."""


def gallery_of(
    reading: Reading,
    processor: Processor | None = None,
    folder: Path | None = None,
    longest: int | None = None,
) -> Gallery:
    """`folder`: where the files that it names are. `longest`: the side to shrink those to."""
    pictures: list[Picture] = []
    own_rows: dict[str, Array] = {}
    for path, value in leaves(reading.sample.everything):
        if _is_pixels(path, value):
            field = PixelField(reading, path, processor or Processor())
            try:
                pictures += field.pictures()
            except SampleError as error:
                pictures.append(Picture(path, problem=error.cause))
            own_rows |= field.own_rows
    files = list(_decoded(reading.sample.fields, folder, longest))
    positions = placeholder_positions(reading, placeholder_tokens(reading))
    if not pictures and len(positions) == len(files):
        files = [placed(picture, positions[n : n + 1]) for n, picture in enumerate(files)]
    return Gallery([*pictures, *files][:MAX_PICTURES], _with_rows(reading, own_rows))


def _is_pixels(path: str, value: Any) -> bool:
    """By its name or, for an array such as the `x` of `(x, y)`, by its shape."""
    if not isinstance(value, np.ndarray | list) or _NOT_PIXELS.search(path):
        return False
    kind, shape = dtype_and_shape(value)
    if len(shape) < 2 or 0 in shape or not re.match("b?float|u?int|bool", kind):
        return False
    if path.rpartition(".")[2] == "pixel_values":
        return True
    sides = [_MIN_SIDE if side is None else side for side in shape[-3:]]
    is_named = PICTURE_NAME.search(path) is not None
    if len(sides) == 2:
        return is_named and kind in ("uint8", "int64") and min(sides) >= _MIN_SIDE
    channels, high, wide = sides if sides[0] in (1, 3) else sides[::-1]
    if min(high, wide) < _MIN_SIDE or channels not in (1, 3, 4):
        return False
    role = usual_role(path)
    is_free = len(shape) == 3 and (role is None or role.value == "input")
    return is_named or (is_free and (high == wide or (channels == 3 and kind == "uint8")))


def _decoded(
    fields: Mapping[str, Any], folder: Path | None, longest: int | None
) -> Iterator[Picture]:
    budget = MAX_PIXELS
    for path, content in islice(_files(fields, ""), MAX_PICTURES):
        if isinstance(content, Image.Image):
            yield Picture(path, encoded.rgb_of(content, longest), content.size, (content.mode,))
            continue
        if isinstance(content, str):
            if folder is None:
                continue
            try:
                path, content = content, named_file(folder / content)
            except SampleError as error:
                yield Picture(content, problem=error.cause)
                continue
        yield (picture := encoded.decoded(path, content, longest, budget))
        budget -= picture.size[0] * picture.size[1]


def _files(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each image file's bytes or name, and each live Pillow image, with its place."""
    if isinstance(value, Mapping):
        if value.keys() == {"bytes", "path"}:  # The `Image` feature of datasets, or its `Audio`.
            yield from _files(value["bytes"] or value["path"], path)
            return
        for name, part in value.items():
            yield from _files(part, f"{path}.{name}" if path else str(name))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _files(item, f"{path}[{number}]")
    elif isinstance(value, bytes):
        name = re.sub(r"\[\d+\]", "", path).rpartition(".")[2]
        is_meant = name in ("image", "images", "img") or f".{name}" in encoded.SUFFIXES
        if is_meant or encoded.is_image_file(value):
            yield path, value
    elif isinstance(value, str):
        is_file = value[-5:].lower().endswith(encoded.SUFFIXES) and "://" not in value
        if is_file and re.search(r"(^|\.)(images?|img|image_path|file_name)(\[\d+\])?$", path):
            yield path, value
    elif isinstance(value, Image.Image):
        yield path, value


def _with_rows(reading: Reading, own_rows: Mapping[str, Array]) -> Reading:
    sample, batch = reading.sample, reading.sample.batch
    if not own_rows or batch is None or not own_rows.keys() <= batch.columns.keys():
        return reading
    batch = replace(batch, shared=batch.shared.difference(own_rows))
    sample = replace(sample, fields={**sample.fields, **own_rows}, batch=batch)
    return replace(reading, sample=sample)
