"""Scoring many samples: a window at a time, so that it can be sorted by length, and resumed."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from batchlens.checks.setting import Setting
from batchlens.checks.tally import Tally
from batchlens.core.block import blocks_of
from batchlens.core.coverage import LeftOut, first_names, samples_left_out
from batchlens.core.errors import SampleError
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.raw_text import Rendering
from batchlens.core.reading.sample import Reading
from batchlens.core.token_scores import TokenScores
from batchlens.loaders.dataset import Dataset
from batchlens.scan.unchecked import fields_without_role, gaps_in
from batchlens.scoring.digests import input_digest, sample_digest
from batchlens.scoring.folder import Manifest, ScoredSample, ScoreFolder, ScoreTable
from batchlens.scoring.groups import GroupLabels
from batchlens.scoring.inputs import ModelFacts, ModelInput, model_inputs
from batchlens.scoring.model import ScoringModel, joined
from batchlens.scoring.rows import ModelRow, collator_of, model_rows

_WINDOW_TOKENS = 1 << 20
_WINDOW_SAMPLES = 4096
_SAVE_SECONDS = 30
_CHECKED_AT_ONCE = 64


class _Waiting(NamedTuple):
    index: int  # type: ignore[assignment]
    sample_digest: int
    input_digest: int
    inputs: list[ModelInput]


class ScoreRun:
    def __init__(
        self,
        dataset: Dataset,
        model: ScoringModel,
        folder: ScoreFolder,
        manifest: Manifest,
        groups: GroupLabels,
    ) -> None:
        self.indices: list[int] = []
        """The samples that were reached, with or without a score."""
        self.done = 0.0
        """How many of them are finished. Those of a window count by its share of tokens."""
        self.reused = 0
        self.tokens = 0
        """How many were given to the model."""
        self.on_progress: Callable[[], None] = lambda: None
        self._dataset, self._model, self._folder, self._groups = dataset, model, folder, groups
        self._facts = ModelFacts(manifest.is_seq2seq, manifest.vocabulary, manifest.max_positions)
        self._stored = folder.table()
        self._stale: list[int] = []
        """Rows of `_stored` whose samples have changed."""
        self._unsaved: list[ScoredSample] = []
        self._saved_at = time.monotonic()
        self._failures: dict[str, tuple[SampleError, list[int]]] = {}
        self._unused_fields = Tally()

    def score(self, indices: Iterable[int]) -> ScoreTable:
        """What is finished is saved, however this ends."""
        try:
            for window in self._windows(indices):
                self._score_window(window)
                self._dataset.split.release(self.indices[-1] - self._dataset.batch_size)
            if (split := self._dataset.split).complete and split.damage is None:
                self._stale += np.flatnonzero(self._stored.indices >= split.known).tolist()
        finally:
            self._save()
        table = self._folder.table()
        return table.take(np.isin(table.indices, self.indices))

    def left_out(self) -> list[LeftOut]:
        dataset, split = self._dataset, self._dataset.split_name
        left_out = dataset.source.left_out_of([split])
        for error, indices in self._failures.values():
            cause, hint = error.cause, error.hint
            names = first_names([f"#{index}" for index in indices[:3]], len(indices))
            why = f"{cause[:1].lower()}{cause[1:].rstrip('.')} ({names})"
            left_out.append(samples_left_out(split, len(indices), why, hint))
        gaps = gaps_in(self._unused_fields, split, collator_of(dataset) is not None)
        return left_out + [gap.left_out for gap in gaps]

    def _windows(self, indices: Iterable[int]) -> Iterator[list[_Waiting]]:
        window: list[_Waiting] = []
        tokens, read = 0, 0
        for index, row in self._checked(model_rows(self._dataset, indices)):
            self.indices.append(index)
            if (waiting := self._waiting(index, row)) is None:
                self.done += 1
            else:
                window.append(waiting)
                tokens += sum(each.length for each in waiting.inputs)
            read += 1
            if tokens >= _WINDOW_TOKENS or read >= _WINDOW_SAMPLES:
                yield window
                window, tokens, read = [], 0, 0
        if read:
            yield window

    def _checked(
        self, rows: Iterator[tuple[int, ModelRow | SampleError]]
    ) -> Iterator[tuple[int, ModelRow | SampleError]]:
        """On the way it looks for masks that have no role, which would make the losses wrong."""
        readings: list[Reading] = []
        for index, row in rows:
            if isinstance(row, ModelRow) and not isinstance(row.reading, Rendering):
                readings.append(row.reading)
            if len(readings) >= _CHECKED_AT_ONCE:
                self._note_unused_fields(readings)
                readings = []
            yield index, row
        if readings:
            self._note_unused_fields(readings)

    def _note_unused_fields(self, readings: Sequence[Reading]) -> None:
        convention, off = readings[0].convention, self._dataset.request.overrides.switched_off
        setting = Setting(convention, tokenizer=self._dataset.tokenizer, switched_off=off)
        for block in blocks_of([each.sample for each in readings], set(convention.roles.values())):
            reading = BlockReading(block, convention, setting.specials)
            self._unused_fields.merge(fields_without_role(reading, setting, max_listed=1))

    def _waiting(self, index: int, row: ModelRow | SampleError) -> _Waiting | None:
        """None if it cannot be scored, or already is."""
        stored, waiting = self._stored, None
        try:
            if isinstance(row, SampleError):
                raise row
            inputs = model_inputs(row.reading, self._facts, self._dataset.max_length)
            waiting = _Waiting(index, sample_digest(row.sample), input_digest(inputs), inputs)
            self._groups.add(index, row)
        except SampleError as error:
            self._fail(index, error)
        if (at := stored.row_of(index)) is None:
            return waiting
        digests = int(stored.sample_digests[at]), int(stored.input_digests[at])
        if waiting is None or digests != (waiting.sample_digest, waiting.input_digest):
            self._stale.append(at)
            return waiting
        self.reused += 1
        return None

    def _fail(self, index: int, error: SampleError) -> None:
        """Causes that differ only in their numbers are one, which the first sample's stands for."""
        kind = re.sub(r"[\d,]+", "", error.cause)
        self._failures.setdefault(kind, (copy(error), []))[1].append(index)

    def _score_window(self, window: Sequence[_Waiting]) -> None:
        owners = [waiting for waiting in window for _ in waiting.inputs]
        inputs = [each for waiting in window for each in waiting.inputs]
        share = len(window) / max(sum(each.length for each in inputs), 1)
        finished = self.done + len(window)
        self._unsaved += [ScoredSample(*w[:3], joined([])) for w in window if not w.inputs]
        results: dict[int, dict[int, TokenScores | SampleError]] = {}
        for number, result in self._model.score(inputs):
            owner = owners[number]
            (own := results.setdefault(owner.index, {}))[number] = result
            self.tokens += inputs[number].length
            self.done += inputs[number].length * share
            if len(own) == len(owner.inputs):
                self._finish(owner, [own[key] for key in sorted(results.pop(owner.index))])
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self._save()
            self.on_progress()
        self.done = finished

    def _finish(self, sample: _Waiting, results: Sequence[TokenScores | SampleError]) -> None:
        try:
            self._unsaved.append(ScoredSample(*sample[:3], joined(results)))
        except SampleError as error:
            self._fail(sample.index, error)

    def _save(self) -> None:
        stale, unsaved, self._stale, self._unsaved = self._stale, self._unsaved, [], []
        if stale:
            self._folder.discard(self._stored.take(np.array(stale)))
        if unsaved:
            self._folder.add(unsaved)
        self._saved_at = time.monotonic()
