"""The lanes of the timeline, and how they fall into a row of cells."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from batchlens.core.ragged import Runs, runs
from batchlens.core.reading.sample import Reading
from batchlens.core.reading.turns import turns
from batchlens.core.values import Array

LaneKind = Literal["track", "speaker", "trained", "documents", "padding", "event", "others"]


@dataclass(frozen=True, eq=False)
class Lane:
    """Half-open spans, in order. Only events at one moment overlap."""

    name: str
    kind: LaneKind
    starts: Array
    stops: Array
    amount: str = ""
    """Shown in place of the count, for a lane of something other than tokens or events."""

    @property
    def count(self) -> int:
        if self.kind == "documents":
            return len(self.starts)
        return int((self.stops - self.starts).sum())

    def coverage(self, edges: Array) -> Array:
        """The share of each cell that the lane covers: above 0 however small the span."""
        lows, highs = edges[:-1], np.maximum(edges[1:], edges[:-1] + 1)
        return np.asarray(Runs(self.starts, self.stops).overlap(lows, highs) / (highs - lows))


def cell_edges(start: int, span: int, cells: int) -> Array:
    """The first position of each cell, and the end. With spare cells, positions repeat."""
    return start + np.arange(cells + 1) * span // cells


def lanes(reading: Reading) -> list[Lane]:
    tracks = list(zip(reading.tracks, reading.offsets, strict=False))
    if not tracks:
        return []
    by_speaker: dict[str, list[tuple[int, int]]] = {}
    documents: list[tuple[int, int]] = []
    found = []
    for track, offset in tracks:
        for speaker, start, stop in turns(track.row, reading.tokenizer):
            by_speaker.setdefault(speaker, []).append((offset + start, offset + stop))
        starts, stops = runs(~track.padding)
        found.append(Lane(track.name, "track", starts + offset, stops + offset))
        if len(track.documents):
            edges = (np.append(track.documents, stops[-1]) + offset).tolist()
            documents += pairwise(edges)
    if len(tracks) == 1 and (by_speaker or documents):
        found.clear()
    found += [Lane(name, "speaker", *np.array(spans).T) for name, spans in by_speaker.items()]
    if reading.trained is not None:
        trained = np.concatenate([track.trained for track in reading.tracks])
        found.append(Lane("trained", "trained", *runs(trained)))
    if documents:
        found.append(Lane("documents", "documents", *np.array(documents).T))
    padding = np.concatenate([track.padding for track, _ in tracks])
    if padding.any():
        found.append(Lane("padding", "padding", *runs(padding)))
    return found
