"""One block under the rules: what they share, and how they say what they found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from batchlens.checks.setting import Setting
from batchlens.checks.tally import LISTED, ByWidth, Hits, Tally
from batchlens.core.block import Block
from batchlens.core.ragged import NOWHERE, among
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.spelling import Spelled
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

T = TypeVar("T")
Note: TypeAlias = "str | Callable[[int], str]"
"""Words on the first sample at fault, or a function of its place among those that were given."""
Numbers: TypeAlias = "Array | Sequence[int]"


class Inspection:
    def __init__(self, block: Block, setting: Setting, most: int = LISTED) -> None:
        self.setting = setting
        self.convention = setting.convention
        self.reading = BlockReading(block, setting.convention, setting.specials)
        self.tally = Tally()
        self.excused: Sequence[str] = ()
        """Keys whose samples the current rule leaves alone, since they have their cause."""
        self._most = most
        self._flagged: dict[str, Array] = {}
        self._shared: dict[object, Any] = {}

    def once(self, compute: Callable[..., T], *arguments: Any) -> T:
        """`compute(self, *arguments)`, for what several rules need."""
        if (key := (compute, *arguments)) not in self._shared:
            self._shared[key] = compute(self, *arguments)
        return self._shared[key]  # type: ignore[no-any-return]

    @cached_property
    def widths(self) -> Array:
        """For each row, the length that a truncation would have limited."""
        reading = self.reading
        if not reading.scored:
            return reading.lengths
        widths = np.maximum.reduce([t.end - t.first - t.overhang for t in reading.scored])
        is_pair = len(reading.tracks) > len(reading.scored) > 1
        return np.asarray(widths + reading.tracks[0].tokens if is_pair else widths)

    def places_of(self, track: BlockTrack, tokens: frozenset[int]) -> Array:
        """Where these tokens stand, outside the padding."""
        return self.once(_places_of, track, tokens)

    def spelled(self, track: BlockTrack) -> Spelled:
        return self.once(_spelled, track)

    def flag_samples(
        self,
        key: str,
        indices: Numbers,
        path: str | None = None,
        positions: Numbers | None = None,
        note: Note = "",
        widths: Array | None = None,
    ) -> None:
        """A sample counts once for a key, at the first place that it was flagged."""
        if not len(indices):
            return
        indices, given = np.asarray(indices), np.arange(len(indices))
        if (indices[1:] <= indices[:-1]).any():
            indices, given = np.unique(indices, return_index=True)
        earlier = [self._flagged[k] for k in (key, *self.excused) if k in self._flagged]
        if earlier:
            new = ~np.isin(indices, np.concatenate(earlier))
            indices, given = indices[new], given[new]
        if not len(indices):
            return
        self._flagged[key] = np.append(self._flagged.get(key, NOWHERE), indices)

        def hits(which: Array | slice) -> Hits:
            if not len(own := given[which]):
                return Hits()
            at = None if positions is None else np.asarray(positions)[own]
            words = note if isinstance(note, str) else note(int(own[0]))
            return Hits.of(indices[which], path, at, words, self._most)

        if widths is None:
            self.tally.add(key, hits(slice(None)))
        else:
            widest = widths[given] == (width := int(widths[given].max()))
            self.tally.add(key, ByWidth(width, hits(widest), hits(~widest)))

    def flag_rows(
        self,
        key: str,
        rows: Numbers,
        path: str | None = None,
        positions: Numbers | None = None,
        note: Note = "",
        widths: Array | None = None,
    ) -> None:
        """By row of the readable block."""
        if len(rows):
            self.flag_samples(key, self.reading.block.indices[rows], path, positions, note, widths)

    def flag_places(
        self,
        key: str,
        track: BlockTrack,
        places: Array,
        note: Note = "",
        label: bool = False,
        widths: Array | None = None,
    ) -> None:
        """By place in a track. `label`: the fault is in the label for that token."""
        if not len(places):
            return
        rows = track.layout.rows_of(places)
        positions, path = places - track.layout.starts[rows], track.path
        if label and track.labels_path is not None:
            positions, path = np.maximum(positions - track.shift, 0), track.labels_path
        self.flag_rows(key, rows, path, positions, note, widths)


def _places_of(_: Inspection, track: BlockTrack, tokens: frozenset[int]) -> Array:
    low, high = track.bounds
    if not (wanted := [token for token in tokens if low <= token <= high]):
        return NOWHERE
    found = among(track.ids, wanted)
    return np.flatnonzero(found > track.padding if track.is_padded else found)


def _spelled(inspection: Inspection, track: BlockTrack) -> Spelled:
    return inspection.setting.speller.find(track.ids, track.layout)
