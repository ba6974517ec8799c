"""The stored format: a folder with `scores.json`, and Parquet files with a row for each sample.

A file appears whole or not at all, so a run that is killed loses only what it had not yet written.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.token_scores import TokenScores
from batchlens.core.values import Array
from batchlens.files import atomic
from batchlens.files.text import read_json_object

MANIFEST = "scores.json"
_FORMAT, _VERSION = "batchlens-scores", 1
_PARTS = "scores-*.parquet"
_ROW_GROUP_TOKENS = 1 << 16
_SAMPLE_COLUMNS = {
    "index": pa.int64(),
    "loss": pa.float64(),
    "trained": pa.int64(),
    "sample_digest": pa.uint64(),
    "input_digest": pa.uint64(),
}
# In the order of `TokenScores`.
_TOKEN_COLUMNS = {
    "positions": pa.int32(),
    "tokens": pa.int32(),
    "losses": pa.float32(),
    "guesses": pa.int32(),
    "probabilities": pa.float32(),
}


class Manifest(NamedTuple):
    """What was scored, and with what."""

    source: str
    split: str
    collator: str | None
    max_seq_len: int | None
    model: str
    fingerprint: str
    is_seq2seq: bool
    vocabulary: int
    max_positions: int | None
    guesses: int


class ScoredSample(NamedTuple):
    index: int  # type: ignore[assignment]
    sample_digest: int
    input_digest: int
    scores: TokenScores


class ScoreTable(NamedTuple):
    """A row for each scored sample, by rising index."""

    indices: Array
    losses: Array
    """NaN where no token is trained."""
    trained: Array
    sample_digests: Array
    input_digests: Array
    parts: Array
    """The name of the file that has its tokens."""

    def row_of(self, index: int) -> int | None:
        row = int(np.searchsorted(self.indices, index))
        return row if row < len(self.indices) and self.indices[row] == index else None

    def take(self, rows: Array) -> ScoreTable:
        return ScoreTable(*(column[rows] for column in self))

    @property
    def hardness(self) -> Array:
        """The losses to sort and compare by. One that the model gave as NaN counts as infinite."""
        return np.where(np.isnan(self.losses) & (self.trained > 0), np.inf, self.losses)


class ScoreFolder(NamedTuple):
    path: Path

    def manifest(self) -> Manifest:
        stored = read_json_object(self.path / MANIFEST)
        if stored.get("format") != _FORMAT:
            raise BatchlensError(
                f"{self.path} holds no scores."
                if self.path.exists()
                else f"{self.path} is missing.",
                "Name a folder that `batchlens score --out` wrote.",
            )
        if stored.get("version") != _VERSION:
            raise BatchlensError(
                f"{self.path} has scores of version {stored.get('version')!r}, and this batchlens "
                f"reads version {_VERSION}.",
                "Upgrade batchlens.",
            )
        if missing := [name for name in Manifest._fields if name not in stored]:
            raise BatchlensError(f"{self.path / MANIFEST} is damaged: it has no {missing[0]}.")
        return Manifest(*map(stored.get, Manifest._fields))  # type: ignore[arg-type]

    @property
    def is_unused(self) -> bool:
        if not self.path.is_dir():
            return not os.path.lexists(self.path)
        return all(file.match(atomic.DRAFTS) for file in self.path.iterdir())

    def table(self) -> ScoreTable:
        """If two runs at once have both scored a sample, one of the two counts."""
        tables = [pa.schema(_SAMPLE_COLUMNS).empty_table()]
        parts = sorted(file.name for file in self.path.glob(_PARTS))
        for part in parts:
            with self._reading(part) as file:
                tables.append(file.read(list(_SAMPLE_COLUMNS)).cast(tables[0].schema))
        sizes, whole = list(map(len, tables)), pa.concat_tables(tables)
        table = ScoreTable(
            *(whole[name].to_numpy() for name in _SAMPLE_COLUMNS),
            np.repeat(np.array(["", *parts], object), sizes),
        )  # type: ignore[call-arg]
        return table.take(np.unique(table.indices, return_index=True)[1])

    def tokens(self, table: ScoreTable, guesses: int) -> Iterator[tuple[int, TokenScores]]:
        """For each sample of the table, in no fixed order: its index, and its tokens' scores."""
        by_part: dict[str, list[int]] = {}
        for part, index in zip(table.parts, table.indices.tolist(), strict=True):
            by_part.setdefault(part, []).append(index)
        for part, wanted in by_part.items():
            with self._reading(part) as file:
                for group in range(file.num_row_groups):
                    indices = file.read_row_group(group, ["index"])["index"].to_numpy()
                    if len(rows := np.flatnonzero(np.isin(indices, wanted))):
                        columns = file.read_row_group(group, list(_TOKEN_COLUMNS)).columns
                        for row in rows.tolist():
                            arrays = [column[row].values.to_numpy() for column in columns]
                            arrays[3:] = [array.reshape(-1, guesses) for array in arrays[3:]]
                            yield int(indices[row]), TokenScores(*arrays)

    def clear(self) -> None:
        for file in self.path.glob(_PARTS):
            file.unlink()

    def start(self, manifest: Manifest) -> None:
        content = {"format": _FORMAT, "version": _VERSION, **manifest._asdict()}
        atomic.write_bytes(self.path / MANIFEST, json.dumps(content, indent=2).encode() + b"\n")

    def add(self, samples: Sequence[ScoredSample]) -> None:
        samples = sorted(samples, key=lambda sample: sample.index)
        trained = [len(sample.scores.losses) for sample in samples]
        values = (
            [sample.index for sample in samples],
            [s.scores.loss if len(s.scores.losses) else None for s in samples],
            trained,
            [sample.sample_digest for sample in samples],
            [sample.input_digest for sample in samples],
        )
        columns = list(map(pa.array, values, _SAMPLE_COLUMNS.values()))
        for name, kind in _TOKEN_COLUMNS.items():
            rows = [getattr(sample.scores, name).ravel() for sample in samples]
            offsets = pa.array(np.cumsum([0, *map(len, rows)]), pa.int32())
            columns.append(pa.ListArray.from_arrays(offsets, pa.array(np.concatenate(rows), kind)))
        # The random part lets runs on several GPUs share the folder.
        name = _PARTS.replace("*", f"{samples[0].index:09}-{os.urandom(4).hex()}")
        self._write(name, pa.table(columns, [*_SAMPLE_COLUMNS, *_TOKEN_COLUMNS]))

    def discard(self, table: ScoreTable) -> None:
        """Delete the samples of this table."""
        for part in set(table.parts):
            if not (self.path / part).exists():
                continue
            with self._reading(part) as file:
                rows = file.read()
            rows = rows.filter(~np.isin(rows["index"].to_numpy(), table.indices))
            if len(rows):
                self._write(part, rows)
            else:
                (self.path / part).unlink()

    def _write(self, part: str, rows: Any) -> None:
        tokens = int(rows["trained"].to_numpy().sum())
        group = max(_ROW_GROUP_TOKENS * len(rows) // max(tokens, _ROW_GROUP_TOKENS), 1)
        with atomic.replacing(self.path / part) as stream:
            pq.write_table(rows, stream, group, compression="zstd", write_page_checksum=True)

    @contextmanager
    def _reading(self, part: str) -> Iterator[Any]:
        try:
            with pq.ParquetFile(self.path / part, page_checksum_verification=True) as file:
                yield file
        except (OSError, KeyError, ValueError, pa.ArrowException) as error:
            raise BatchlensError(
                f"Cannot read {self.path / part}: {reason(error)}.",
                "If it is damaged, delete it: `batchlens score` then scores its samples again.",
            ) from error
