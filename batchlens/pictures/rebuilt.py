"""The pictures in a tensor of pixels, and which of a batch's pictures belong to a row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from batchlens.core.conventions.roles import is_named
from batchlens.core.errors import SampleError
from batchlens.core.model_inputs import Normalization, Processor
from batchlens.core.placeholders import needs_by_row
from batchlens.core.printable import counted
from batchlens.core.ragged import NO_OFFSETS, runs
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array, flattened, lookup, normalise, ragged_arrays, type_label
from batchlens.pictures import families
from batchlens.pictures.colours import normalization_of, true_colours
from batchlens.pictures.families import Tiled
from batchlens.pictures.picture import MAX_PICTURES, MAX_PIXELS, Picture
from batchlens.pictures.placeholders import placeholder_positions, placeholder_tokens

_MAX_BATCH_ROWS = 1024  # More rows than that are a dataset's columns, with a picture in each.
_MARKER_TOKENS = 16
_USUAL_PATCHES = (14, 16)


def placed(picture: Picture, positions: Array) -> Picture:
    if not len(positions):
        return picture
    span = range(int(positions[0]), int(positions[-1]) + 1)
    return replace(picture, placeholders=span, tokens=len(positions))


class PixelField:
    """One field of a sample. A batch may list the pictures of all its rows together in it."""

    def __init__(self, reading: Reading, path: str, processor: Processor) -> None:
        self._reading, self._path, self._processor = reading, path, processor
        self._tokens = placeholder_tokens(reading, guess=True)
        self._positions = placeholder_positions(reading, self._tokens)
        self._batch = (batch := reading.sample.batch) and batch.as_stored
        self._sample = reading.sample
        if self._batch is not None and self._batch is not batch:
            self._sample = self._batch.row(reading.sample.row)
            self._path = path.removeprefix("chosen.")
        self._is_shared = self._batch is not None and self._name in self._batch.shared
        self._is_listed = self._is_shared or self._may_be_listed()
        self._is_unshared = False
        self.own_rows: dict[str, Array] = {}
        """After `pictures`: the sample's part of the field, if the batch lists them together."""

    @property
    def _name(self) -> str:
        return self._path.partition(".")[0]

    def _may_be_listed(self) -> bool:
        """As many pictures as rows need not be one for each row."""
        if self._batch is None or self._batch.size > _MAX_BATCH_ROWS or "pixel" not in self._path:
            return False
        if not self._tokens:
            return False
        axes = getattr(self._sample.get(self._path), "ndim", 0)
        return axes == 3 or (axes == 4 and self._beside("image_sizes") in self._sample)

    def _beside(self, name: str) -> str:
        return "".join(self._path.rpartition(".")[:2]) + name

    def _value(self, path: str) -> Any:
        if self._is_listed and self._batch is not None and self._sample.get(path) is not None:
            is_loaded = path in self._batch.shared_fields
            return self._sample[path] if is_loaded else normalise(lookup(self._batch.columns, path))
        return self._sample.get(path)

    def _numbers(self, name: str, width: int) -> list[list[int]]:
        flat = flattened(self._value(self._beside(name)))
        if flat is None or flat.dtype.kind not in "iu" or len(flat) % width:
            return []
        return list(flat.reshape(-1, width).tolist())

    def pictures(self) -> list[Picture]:
        value = self._value(self._path)
        grids, sizes = self._numbers("image_grid_thw", 3), self._numbers("image_sizes", 2)
        if grids and is_named(self._path, "pixel_values"):
            return self._from_patches(value, grids)
        if families.is_patches(value):
            raise SampleError(f"{type_label(value)} is a list of patches, with no image_grid_thw")
        if not (tiles := list(families.planes(value))):
            raise SampleError(f"{type_label(value)} is not a known layout of pictures")
        if sizes and len(tiles) > len(sizes):
            return self._from_any_resolution(value, tiles, sizes)
        if self._is_listed:
            needs = [np.full(len(tiles), each) for each in self._tokens_per_tile(len(tiles))]
            own, counts = self._share(len(tiles), needs)
            self._keep(value, own.start, own.stop, len(tiles))
            return self._finish([(f"[{n}]", Tiled([tiles[n]])) for n in own], counts)
        return self._from_own_tiles(families.without_padding(tiles) if tiles[1:] else tiles)

    def _from_patches(self, value: Any, grids: list[list[int]]) -> list[Picture]:
        arrays = [a for _, a in ragged_arrays(value) if isinstance(a, np.ndarray) and a.ndim > 1]
        if not arrays or len({a.shape[-1] for a in arrays}) > 1 or not arrays[0].shape[-1]:
            raise SampleError(f"{type_label(value)} is not a list of patches")
        parts = [array.reshape(-1, array.shape[-1]) for array in arrays]
        rows, merge = np.concatenate(parts) if parts[1:] else parts[0], self._processor.merge
        patches = np.prod(grids, axis=1).clip(0)
        ends = [0, *np.cumsum(patches).tolist()]
        own, counts = self._share(len(grids), [patches // merge**2])
        self._keep(value, ends[own.start], ends[own.stop], len(rows))
        found = []
        for n in own[:MAX_PICTURES]:
            image = families.from_patches(rows[ends[n] : ends[n + 1]], grids[n], merge)
            found.append((f"[{ends[n]}:{ends[n + 1]}]", Tiled([image])))
        return self._finish(found, counts)

    def _from_any_resolution(
        self, value: Any, tiles: list[Array], sizes: list[list[int]]
    ) -> list[Picture]:
        if isinstance(value, list) and len(value) == len(sizes):
            groups = [list(families.planes(each)) for each in value]
        else:
            step = len(tiles) // len(sizes)
            groups = [tiles[n * step : (n + 1) * step] for n in range(len(sizes))]
        if not all(groups):
            raise SampleError(f"{type_label(value)} lacks tiles for some of image_sizes")
        tiled = list(map(families.overview_first, groups, sizes))
        needs = [
            np.array(
                [families.unpadded_tokens(*each, patch) for each in zip(tiled, sizes, strict=True)]
            )
            for patch in _USUAL_PATCHES
        ]
        own, counts = self._share(len(tiled), needs)
        self._keep(value, own.start, own.stop, len(tiled))
        is_indexed = self._is_listed or len(tiled) > 1
        return self._finish([(f"[{n}]" if is_indexed else "", tiled[n]) for n in own], counts)

    def _from_own_tiles(self, tiles: list[Array]) -> list[Picture]:
        if not tiles:
            return []
        needs = [np.full(len(tiles), each) for each in self._tokens_per_tile(len(tiles))]
        _, per_tile = self._share(len(tiles), needs)
        found, counts, first = [], [], 0
        for picture in families.overview_last(tiles, self._markers()):
            stop = first + len(picture.arrays)
            place = f"[{first}:{stop}]" if stop - first > 1 else f"[{first}]"
            found.append((place if tiles[1:] else "", picture))
            counts.append(sum(per_tile[first:stop]))
            first = stop
        return self._finish(found, counts)

    def _markers(self) -> list[str]:
        """The text before each run of placeholders."""
        reading, positions = self._reading, self._positions
        if reading.tokenizer is None or not len(positions):
            return []
        starts = positions[np.diff(positions, prepend=-2) > 1].tolist()
        return [
            reading.tokenizer.decode(reading.tracks[track].ids[max(at - _MARKER_TOKENS, 0) : at])
            for track, at in map(reading.locate, starts)
        ]

    def _runs(self) -> list[Array]:
        """For each row that the field covers, the lengths of its runs of placeholders."""
        if not self._tokens:
            return [NO_OFFSETS] * (self._batch.size if self._batch and self._is_listed else 1)
        reading = self._reading
        number = reading.locate(int(self._positions[0]))[0] if len(self._positions) else 0
        rows = [reading.tracks[number].ids]
        if self._is_listed:
            path = reading.tracks[number].path
            rows = self._value(path if path in self._sample else path.partition(".")[2])
        edges = (runs(np.isin(np.ravel(ids), self._tokens)) for ids in rows)
        return [stops - starts for starts, stops in edges]

    def _tokens_per_tile(self, tiles: int) -> list[int]:
        """The likely numbers, for a model that makes as many tokens of each."""
        by_row = self._runs()
        if not len(lengths := np.concatenate(by_row)):
            return []
        even = max(int(lengths.sum()) // tiles, 1)
        is_even = not any(each.sum() % even for each in by_row)
        values, counts = np.unique(lengths, return_counts=True)
        return [*([even] if is_even else []), int(values[counts == counts.max()][-1])]

    def _share(self, count: int, likely: Sequence[Array]) -> tuple[range, list[int]]:
        """Which of `count` pictures are the sample's, and the placeholders that each one takes.

        `likely` has guesses at the placeholders of every picture.
        """
        by_row, row = self._runs(), self._sample.row if self._is_listed else 0
        lengths, totals = np.concatenate(by_row), np.array([each.sum() for each in by_row])
        guesses = [
            *likely,
            np.ones(count, np.int64),
        ]  # Some models expand a placeholder themselves.
        needs = next((each for each in guesses if each.sum() == totals.sum()), None)
        if needs is None and len(lengths) == count:
            needs = lengths
        elif needs is None and len(lengths):
            needs = likely[-1]
        if not self._is_listed:
            return range(count), [] if needs is None else needs.tolist()
        if needs is not None and (shares := _shares(totals, needs)) is not None:
            edges = np.searchsorted(np.append(0, needs.cumsum()), np.append(0, shares.cumsum()))
            own = range(int(edges[row]), min(int(edges[row + 1]), count))
            return own, needs[own.start : own.stop].tolist()
        if self._batch is not None and count == self._batch.size:
            return range(row, row + 1), [len(self._positions)]
        self._is_unshared = True
        return range(count), []

    def _keep(self, value: Any, start: int, stop: int, length: int) -> None:
        is_rows = isinstance(value, np.ndarray) and len(value) == length
        if self._is_listed and is_rows and not self._is_unshared:
            self.own_rows[self._path] = value[start:stop]

    def _finish(self, found: list[tuple[str, Tiled]], counts: list[int]) -> list[Picture]:
        if not (found := found[:MAX_PICTURES]):
            return []
        arrays = [array for _, picture in found for array in picture.arrays]
        if sum(array.shape[0] * array.shape[1] for array in arrays) > MAX_PIXELS:
            raise SampleError(f"its pictures are over the limit of {MAX_PIXELS:,} pixels")
        normalization = normalization_of(arrays, self._processor.normalization)
        ends, pictures = np.cumsum([0, *counts]).tolist(), []
        for number, (place, tiled) in enumerate(found):
            picture = _coloured(self._path + place, tiled, normalization)
            if self._is_unshared:
                picture = replace(picture, problem="of the whole batch: its row is not known")
            elif counts:
                picture = placed(picture, self._positions[ends[number] : ends[number + 1]])
            pictures.append(picture)
        return pictures


def _shares(totals: Array, needs: Array) -> Array | None:
    """The placeholders that each row should have, which in a healthy batch are those it has."""
    ends = np.append(0, needs.cumsum())
    is_healthy = totals.sum() == ends[-1] and np.isin(totals.cumsum(), ends).all()
    return totals if is_healthy else needs_by_row(totals, [needs])


def _coloured(source: str, tiled: Tiled, normalization: Normalization) -> Picture:
    arrays, problems = zip(*(true_colours(a, normalization) for a in tiled.arrays), strict=True)
    tiles = arrays[: len(tiled.tiles)]
    pixels = families.mosaic(tiles, tiled.columns) if tiles[1:] else tiles[0]
    facts, parts = [normalization.name], {}
    if tiled.overview is not None:
        facts.insert(0, f"{counted(len(tiles), 'tile')} and an overview")
        parts = {"overview": arrays[-1], **dict(_named_tiles(tiles, tiled.columns))}
    size, problem = (pixels.shape[1], pixels.shape[0]), next(filter(None, problems), None)
    return Picture(source, pixels, size, tuple(facts), problem, parts)


def _named_tiles(tiles: Sequence[Array], columns: int) -> Iterator[tuple[str, Array]]:
    for number, tile in enumerate(tiles):
        yield f"tile at row {number // columns + 1}, column {number % columns + 1}", tile
