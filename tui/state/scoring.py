"""Losses in the app: those of `--scores`, and those of the samples that the user has scored."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from batchlens.checks.tally import Place
from batchlens.core.errors import BatchlensError
from batchlens.core.token_scores import TokenScores
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import Split
from batchlens.scoring.model import ScoringModel
from batchlens.scoring.saved import SavedScores, with_scores
from batchlens.search.find import Match
from batchlens.tui.keymap import Keymap
from batchlens.tui.state.matches import Matches, loss_orders
from batchlens.tui.state.navigator import Navigator
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.samples import SampleCache, SampleKey, Snapshot
from batchlens.tui.state.worker import Slot


class _Loaded(NamedTuple):
    split_name: str
    split: Split
    saved: SavedScores
    losses: dict[int, float]


class Scoring:
    def __init__(
        self,
        reader: DatasetReader,
        cache: SampleCache,
        navigator: Navigator,
        notices: NoticeQueue,
        keys: Keymap,
    ) -> None:
        self.status: str | None = None
        """What the model is doing."""
        self._reader, self._cache, self._navigator = reader, cache, navigator
        self._notices, self._keys = notices, keys
        self._loaded: _Loaded | None = None
        self._shown: _Loaded | None = None
        """What the list and the cache last caught up with."""
        self._model: ScoringModel | None = None
        self._tokens: dict[SampleKey, TokenScores] = {}
        self._losses: dict[int, float] = {}
        """Of the samples that were scored here."""
        cache.annotate = self._annotated

    @property
    def _current(self) -> _Loaded | None:
        dataset, loaded = self._reader.dataset, self._loaded
        return loaded if dataset and loaded and loaded.split is dataset.split else None

    @property
    def has_losses(self) -> bool:
        return bool(self._losses or (self._current and self._current.losses))

    def loss_of(self, index: int) -> float | None:
        return self._losses.get(index, self._current.losses.get(index) if self._current else None)

    def switch_to(self, dataset: Dataset) -> None:
        """Another tokenizer leaves the saved scores and the list as they are."""
        self._tokens.clear()
        self._losses.clear()
        if dataset.request.scores is None:
            return
        if (shown := self._shown) is not None:
            is_other_split = shown.split_name != dataset.split_name
            if is_other_split or shown.split is dataset.split:
                return
        self._reader.submit(Slot.SCORES, dataset.split, self._load, self._show_loaded)

    def _load(self, dataset: Dataset) -> Matches:
        """It runs on the worker's thread, so every sample that is read after it has its scores."""
        (saved := SavedScores.of(dataset)).spot_check(dataset)
        table = saved.table.take(saved.table.trained > 0)
        losses = dict(zip(table.indices.tolist(), table.hardness.tolist(), strict=True))
        self._loaded = _Loaded(dataset.split_name, dataset.split, saved, losses)
        return self._ranking(losses)

    def _show_loaded(self, ranking: Matches) -> None:
        navigator, loaded = self._navigator, self._loaded
        assert loaded is not None
        is_first, self._shown = self._shown is None, loaded
        self._cache.snapshots.clear()
        if is_first:
            navigator.collated = loaded.saved.manifest.collator is not None
        if navigator.chosen_matches is None and ranking.items:
            navigator.set_matches(ranking)
        if is_first and ranking.items and not (navigator.index or navigator.pending_move):
            navigator.move_to_match(0)
        else:
            navigator.refresh()

    def _ranking(self, losses: dict[int, float]) -> Matches:
        ranking = Matches("by loss", orders=loss_orders(self.loss_of))
        hardest_first = sorted(losses, key=lambda index: (-losses[index], index))
        ranking.extend([Match(Place(index), math.nan, math.nan) for index in hardest_first])
        return ranking

    def rank(self) -> None:
        """List the scored samples, the hardest first."""
        saved = self._current.losses if self._current else {}
        self._navigator.set_matches(self._ranking(saved | self._losses))
        self._navigator.move_to_match(0)

    def _annotated(self, dataset: Dataset, snapshot: Snapshot) -> Snapshot:
        """It runs on the worker's thread."""
        loaded, reading = self._loaded, snapshot.reading
        if reading is None:
            return snapshot
        if (scores := self._tokens.get(snapshot.key)) is not None:
            return replace(snapshot, reading=replace(reading, scores=scores))
        if loaded is None or loaded.split is not dataset.split:
            return snapshot
        try:
            stored = dataset.split.sample(snapshot.index) if snapshot.key.collated else None
            scores = loaded.saved.tokens_of(reading.sample if stored is None else stored)
        except BatchlensError as error:
            loaded.losses.pop(snapshot.index, None)
            return replace(snapshot, score_notice=str(error))
        if scores is None:
            return snapshot
        if (scored := with_scores(reading, scores)) is not None:
            return replace(snapshot, reading=scored)
        return replace(snapshot, score_notice=self._why_unshaded(dataset, loaded.saved, snapshot))

    def _why_unshaded(self, dataset: Dataset, saved: SavedScores, snapshot: Snapshot) -> str:
        collator = saved.manifest.collator
        if dataset.collator and snapshot.key.collated != (collator is not None):
            how = "collated" if collator else "as stored"
            return f"It was scored {how}. Press {self._keys['collate']} to see the losses."
        if collator and not dataset.collator:
            return f"It was scored through the collator {collator}. Pass --collate to see that."
        return "Other tokens were scored, so these are not shaded. Open it with the same flags."

    # The sample on screen

    def score_shown(self) -> None:
        dataset, shown = self._reader.dataset, self._navigator.shown
        if dataset is None or shown is None or shown.reading is None or self.status is not None:
            return
        try:
            model = self._model = self._model or ScoringModel(dataset)
        except BatchlensError as error:
            self._notices.error(error)
            return

        def done(result: TokenScores | BatchlensError) -> None:
            self.status = None
            if isinstance(result, TokenScores):
                if self._reader.dataset is dataset:
                    self._show_scored(shown, result)
            elif not result.cancelled:
                result.detail = ""  # The key for tracebacks shows another process's output.
                self._notices.error(result, f"#{shown.index} was not scored. ")

        doing = "Scoring" if model.is_loaded else f"Loading {model.name} to score"
        self.status = f"{doing} #{shown.index}… {self._keys['cancel']} cancels"
        work = partial(model.score_reading, shown.reading, dataset.max_length)
        self._reader.worker.spawn(work, done, done)
        self._reader.worker.wake()

    def _show_scored(self, shown: Snapshot, scores: TokenScores) -> None:
        assert shown.reading is not None
        if not len(scores.losses):
            self._notices.inform(f"#{shown.index} trains no token, so it has no loss.")
            return
        self._tokens[shown.key] = scores
        self._losses[shown.index] = math.inf if math.isnan(scores.loss) else scores.loss
        reading = replace(shown.reading, scores=scores)
        self._cache.snapshots[shown.key] = replace(shown, reading=reading, score_notice=None)
        self._navigator.refresh()
        if self._navigator.wanted == shown.key and not self._navigator.position:
            self._navigator.move_cursor(scores.peak)

    def unload_model(self) -> None:
        """It also ends the scoring that is in progress."""
        if self._model is not None:
            self._model.close()
        self._model = None
