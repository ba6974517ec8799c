"""How to find a row of a recorded batch in the user's dataset: by its id, or by its tokens."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.printable import shortened
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.values import Array, leaves

_MAX_IDS = 32
_NAME_CHARACTERS = 64
# Not any `*_id`: that of a task or a label is shared by many samples.
_ID_FIELD = re.compile(
    r"((sample|example|row|doc|document|record|data|dataset|item|orig|original|global)_)?"
    r"(ids?|idxs?|index|indices|uu?id|guid)|__key__|__index_level_0__",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Trail:
    """How to find a recorded row in the user's dataset: by its id, or else by its tokens."""

    field: tuple[str, int | str] | None = None
    """The path and the value of the row's own id or index."""
    ids: tuple[int, ...] = ()
    """Consecutive tokens of the stored sample that other samples are least likely to have."""

    @property
    def name(self) -> str:
        if self.field is None:
            return ""
        return f"{self.field[0]} {shortened(str(self.field[1]), _NAME_CHARACTERS)}"

    @property
    def command(self) -> str:
        return f"batchlens find DATA --ids {' '.join(map(str, self.ids))}" if self.ids else ""


def trail(
    row: Reading, row_counts: tuple[Array, Array], peak: tuple[str | None, int | None]
) -> Trail:
    """`row_counts` says how many nearby rows hold each token. `peak` is the highest loss."""
    tracks = [track for track in row.tracks if track.path]
    windows = []
    for track in tracks:
        documents = _documents(row, track, peak[1] if track.path == peak[0] else None)
        windows += [_rarest_window(ids, row_counts) for ids in documents if len(ids)]
    return Trail(_id_field(row), max(windows, default=(0, ()))[1])


def _id_field(row: Reading) -> tuple[str, int | str] | None:
    entity = row.convention.roles.get(Role.ENTITY)
    found = []
    for path, value in leaves(row.sample.fields):
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        is_id = not row.convention.role_of(path) and _ID_FIELD.fullmatch(path.rpartition(".")[2])
        if (is_id or path == entity) and type(value) in (int, str):
            found.append((path, value))
    return min(found, key=lambda field: field[0] == entity, default=None)


def _documents(row: Reading, track: Track, peak: int | None) -> list[Array]:
    """Undoes what a collator does: masking, packing, padding, and special tokens at the ends."""
    ids = track.stored
    if row.convention.task is Task.MASKED_LM and track.targets is not None:
        ids = np.where(track.trained, track.targets, ids)
    parts = np.split(np.arange(len(ids)), track.documents)
    parts = [part for part in parts if peak is not None and peak in part] or parts
    specials = list(row.tokenizer.specials.ids) if row.tokenizer else []
    documents = []
    for part in parts:
        unpadded = ids[part[~track.padding[part]]]
        ordinary = np.flatnonzero(~np.isin(unpadded, specials))
        documents.append(unpadded[ordinary[0] : ordinary[-1] + 1] if len(ordinary) else unpadded)
    return documents


def _rarest_window(ids: Array, row_counts: tuple[Array, Array]) -> tuple[float, tuple[int, ...]]:
    """The rarity and the ids of the window with the rarest tokens: not a shared prompt or loop."""
    tokens, firsts = np.unique(ids.astype(np.int64), return_index=True)
    rows = np.zeros(len(tokens))
    known, counts = row_counts
    _, in_tokens, in_known = np.intersect1d(tokens, known, assume_unique=True, return_indices=True)
    rows[in_tokens] = counts[in_known]
    rarity = np.zeros(len(ids))
    rarity[firsts] = 1 / (1 + rows)
    span = min(_MAX_IDS, len(ids))
    sums = np.convolve(rarity, np.ones(span), "valid")
    start = int(sums.argmax())
    return float(sums[start]), tuple(ids[start : start + span].tolist())
