"""The way back from a row of a recorded batch to its sample in the user's dataset."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.printable import shortened
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.values import Array, leaves

_MOST_IDS = 32
_NAME_CHARACTERS = 64
# Not any `*_id`: that of a task or a label is shared by many samples.
_NAMING = re.compile(
    r"((sample|example|row|doc|document|record|data|dataset|item|orig|original|global)_)?"
    r"(ids?|idxs?|index|indices|uu?id|guid)|__key__|__index_level_0__",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Trail:
    field: tuple[str, int | str] | None = None
    """The row's own id or index, and the path of that."""
    ids: tuple[int, ...] = ()
    """Tokens that the stored sample has in a row, and that others are least likely to."""

    @property
    def name(self) -> str:
        if self.field is None:
            return ""
        return f"{self.field[0]} {shortened(str(self.field[1]), _NAME_CHARACTERS)}"

    @property
    def command(self) -> str:
        return f"batchlens find DATA --ids {' '.join(map(str, self.ids))}" if self.ids else ""


def trail(row: Reading, seen: tuple[Array, Array], peak: tuple[str | None, int | None]) -> Trail:
    """`seen` has in how many nearby rows each token is, and `peak` is where the loss is highest."""
    tracks = [track for track in row.tracks if track.path]
    stretches = [
        stretch
        for track in tracks
        for stretch in _stretches(row, track, peak[1] if track.path == peak[0] else None)
    ]
    windows = [_rarest(stretch, seen) for stretch in stretches if len(stretch)]
    return Trail(_naming_field(row), max(windows, default=(0, ()))[1])


def _naming_field(row: Reading) -> tuple[str, int | str] | None:
    entity = row.convention.roles.get(Role.ENTITY)
    found = []
    for path, value in leaves(row.sample.fields):
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        names = not row.convention.role_of(path) and _NAMING.fullmatch(path.rpartition(".")[2])
        if (names or path == entity) and type(value) in (int, str):
            found.append((path, value))
    return min(found, key=lambda field: field[0] == entity, default=None)


def _stretches(row: Reading, track: Track, peak: int | None) -> list[Array]:
    """Without what a collator does: masking, packing, padding, and special tokens at the ends."""
    ids = track.stored
    if row.convention.task is Task.MASKED_LM and track.targets is not None:
        ids = np.where(track.trained, track.targets, ids)
    parts = np.split(np.arange(len(ids)), track.documents)
    parts = [part for part in parts if peak is not None and peak in part] or parts
    specials = list(row.tokenizer.specials.ids) if row.tokenizer else []
    stretches = []
    for part in parts:
        own = ids[part[~track.padding[part]]]
        plain = np.flatnonzero(~np.isin(own, specials))
        stretches.append(own[plain[0] : plain[-1] + 1] if len(plain) else own)
    return stretches


def _rarest(ids: Array, seen: tuple[Array, Array]) -> tuple[float, tuple[int, ...]]:
    """A short row whole. Of a long one, the part that is neither a shared prompt nor a loop."""
    tokens, firsts = np.unique(ids.astype(np.int64), return_index=True)
    rows = np.zeros(len(tokens))
    _, ours, theirs = np.intersect1d(tokens, seen[0], assume_unique=True, return_indices=True)
    rows[ours] = seen[1][theirs]
    rarity = np.zeros(len(ids))
    rarity[firsts] = 1 / (1 + rows)
    span = min(_MOST_IDS, len(ids))
    sums = np.convolve(rarity, np.ones(span), "valid")
    start = int(sums.argmax())
    return float(sums[start]), tuple(ids[start : start + span].tolist())
