"""Saved scores beside their source: what `--scores` opens."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.core.token_scores import TokenScores
from batchlens.core.values import Array
from batchlens.loaders.dataset import Dataset
from batchlens.scoring.digests import sample_digest
from batchlens.scoring.folder import Manifest, ScoreFolder, ScoreTable
from batchlens.scoring.inputs import trained_tokens

_SPOT_CHECKS = 8


class SavedScores(NamedTuple):
    folder: ScoreFolder
    manifest: Manifest
    table: ScoreTable

    @classmethod
    def of(cls, dataset: Dataset) -> SavedScores:
        """Raises if they are those of another split."""
        assert dataset.request.scores is not None
        folder = ScoreFolder(Path(dataset.request.scores).expanduser())
        manifest = folder.manifest()
        if manifest.split != dataset.split_name and manifest.split in dataset.source.splits:
            raise BatchlensError(
                f"{folder.path} has the scores of {manifest.split}, not {dataset.split_name}.",
                f"Pass --split {manifest.split}.",
            )
        return cls(folder, manifest, folder.table())

    def spot_check(self, dataset: Dataset) -> None:
        """The last is among them, since a row that was added or dropped moves all after it."""
        indices, split = self.table.indices, dataset.split
        if len(indices) and not split.on_demand:
            rows = np.linspace(0, len(indices) - 1, _SPOT_CHECKS).astype(int)
            for index in np.unique(indices[rows]).tolist():
                if not split.reaches(index):
                    raise self._mismatch(f"it has no sample {index}")
                self.require_unchanged([split.sample(index)])

    def require_unchanged(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            row = self.table.row_of(sample.index)
            if row is not None and int(self.table.sample_digests[row]) != sample_digest(sample):
                raise self._mismatch(f"its sample {sample.index} is not the one that was scored")

    def _mismatch(self, why: str) -> BatchlensError:
        return BatchlensError(
            f"The scores in {self.folder.path} do not fit this data: {why}.",
            f"They were made from {self.manifest.source}. If that has changed, score it again.",
        )

    def column(self, indices: Array) -> tuple[Array, Array]:
        """The loss of each of these samples, and which of them were not scored."""
        table, losses = self.table, np.full(len(indices), np.nan)
        rows = np.searchsorted(table.indices, indices)
        is_scored = rows < len(table.indices)
        is_scored[is_scored] = table.indices[rows[is_scored]] == indices[is_scored]
        losses[is_scored] = table.take(rows[is_scored]).hardness
        return losses, ~is_scored

    def loss_of(self, sample: Sample) -> float | None:
        """None if it was not scored, or trains no token. Raises if it has changed since."""
        self.require_unchanged([sample])
        row = self.table.row_of(sample.index)
        return None if row is None or not self.table.trained[row] else float(self.table.losses[row])

    def tokens_of(self, sample: Sample) -> TokenScores | None:
        """None if it was not scored. Raises if it has changed since."""
        if (row := self.table.row_of(sample.index)) is None:
            return None
        self.require_unchanged([sample])
        found = dict(self.folder.tokens(self.table.take(np.array([row])), self.manifest.guesses))
        return found.get(sample.index)


def with_scores(reading: Reading, scores: TokenScores) -> Reading | None:
    """None unless the scored tokens are found, once, among those that the reading trains.

    They are found by their ids, since a collator's padding and packing move them.
    """
    positions, tokens = trained_tokens(reading)
    if not len(scores.tokens):
        return replace(reading, scores=scores)
    shown, wanted = tokens.tobytes(), scores.tokens.astype(np.int64).tobytes()
    first, rest = divmod(start := shown.find(wanted), tokens.itemsize)
    if start < 0 or rest or start != shown.rfind(wanted):
        return None
    own = positions[first : first + len(scores.tokens)]
    return replace(reading, scores=scores._replace(positions=own))
