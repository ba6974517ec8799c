"""The app's whole state. It builds the parts, and tells them when another dataset is opened."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from batchlens.core.errors import BatchlensError
from batchlens.core.reading.sample import Reading
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.several_datasets import SeveralDatasetsError
from batchlens.loaders.opening import process_for
from batchlens.loaders.request import Request
from batchlens.pretrained import tokenizer_search
from batchlens.tui.keymap import Keymap
from batchlens.tui.state.exporter import Exporter, ExportFailure
from batchlens.tui.state.navigator import Navigator
from batchlens.tui.state.notices import Notice, NoticeQueue
from batchlens.tui.state.opening import (
    OpenedData,
    TokenizerLoader,
    TriageLoader,
    open_for_screen,
    with_convention,
)
from batchlens.tui.state.reader import END, DatasetReader
from batchlens.tui.state.samples import SampleCache, Snapshot
from batchlens.tui.state.table import Table
from batchlens.tui.state.worker import Slot, Worker

if TYPE_CHECKING:
    from batchlens.tui.state.places import Places
    from batchlens.tui.state.scoring import Scoring
    from batchlens.tui.state.triage import Triage

_EXPORT_WAIT_SECONDS = 3


class StepSource(Protocol):
    """A recorded run. It opens one step after another as the session's dataset."""

    @property
    def is_moving(self) -> bool: ...
    def load(self) -> None: ...
    def remarks(self, index: int) -> list[tuple[str, str]]: ...


class DatasetChoices(NamedTuple):
    """A folder that holds several datasets."""

    folder: Request
    names: Sequence[str]
    about: Mapping[str, str]


class Session:
    """Nothing is opened until `load` is called."""

    def __init__(
        self,
        request: Request,
        start: int = 0,
        export_folder: Path = Path(),
        keys: Keymap | None = None,
    ) -> None:
        self.request = request
        self.keys = keys or Keymap()
        self.process = process_for(request)
        self.worker = Worker()
        self.notices = NoticeQueue(self.keys, self.worker.wake)
        self.reader = DatasetReader(self.worker, self.notices.error)
        self.cache = SampleCache(self.reader)
        self.navigator = Navigator(self.reader, self.cache, self.notices, start)
        self.navigator.collated = request.stage == "batch" or bool(
            request.script and not request.stage
        )
        self.exporter = Exporter(self.reader, self.navigator, self.notices, export_folder)
        self.table = Table(self.reader, self.cache, self.navigator, self.notices)
        self.places: Places | None = None
        """If the place in each dataset is kept across a restart."""
        self.tokenizer_loader = TokenizerLoader(self.worker)
        self.triage_loader = TriageLoader(self.reader, self.notices)
        self.scoring: Scoring | None = None
        self.steps: StepSource | None = None
        self.failure: BatchlensError | None = None
        """Why no dataset is open."""
        self.choices: DatasetChoices | None = None
        self.painted = False
        self._full_tokenizer: Tokenizer | None = None
        self._split_places: dict[str, tuple[int, set[int]]] = {}
        """The index and the selection at which each split was left."""

    @property
    def dataset(self) -> Dataset | None:
        return self.reader.dataset

    @property
    def shown(self) -> Snapshot | None:
        return self.navigator.shown

    @property
    def reading(self) -> Reading | None:
        return self.shown.reading if self.shown else None

    @property
    def triage(self) -> Triage | None:
        return self.triage_loader.triage

    @property
    def is_moving(self) -> bool:
        """What the next key would act on is about to change."""
        return (
            self.reader.is_pending(Slot.OPEN)
            or self.reader.is_pending(Slot.TOKENIZER)
            or self.reader.is_pending(Slot.SCORES)
            or self._full_tokenizer is not None
            or self.tokenizer_loader.user_is_waiting
            or self.navigator.pending_move is not None
            or (self.steps is not None and self.steps.is_moving)
        )

    @property
    def slow_activity(self) -> str | None:
        """What the user's code is doing, once that has taken long enough to notice."""
        activity = self.process.activity if self.process else None
        return str(activity) if activity and time.monotonic() - activity.since > 1 else None

    @property
    def awaits_choice(self) -> bool:
        return self.choices is not None and self.choices.folder.source == self.request.source

    def remarks(self, index: int) -> list[tuple[str, str]]:
        """Lines to show above a sample, each with its colour role."""
        if self.steps is not None:
            return self.steps.remarks(index)
        origin = self.dataset and self.dataset.split.origin(index)
        return [(f"Recorded at {origin}.", "muted")] if origin else []

    def wait_for_first_sample(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.shown and not self.failure and (left := deadline - time.monotonic()) > 0:
            self.worker.deliver(left)

    def after_first_frame(self) -> None:
        self.painted = True
        self.navigator.start_counting()
        self._finish_opening()
        self._restore_list()

    def _restore_list(self) -> None:
        """The order waits for the tokenizer, without which raw text has no length."""
        if self.places is not None:
            self.places.restore_selection()
        if not (self.reader.is_pending(Slot.TOKENIZER) or self.tokenizer_loader.is_loading):
            self.table.arrange_as_wanted()

    def _leave_split(self) -> None:
        self.table.cancel_all()
        if self.places is not None:
            self.places.save()

    def _finish_opening(self) -> None:
        """The rules wait for the chat template, since they judge by its stop tokens."""
        if (tokenizer := self._full_tokenizer) is None:
            self.triage_loader.load()
        else:
            self._full_tokenizer = None
            self._read_with(tokenizer)

    def cancel(self) -> None:
        """Stop a query, and the user's code if it is slow: quick work may be unrelated."""
        if self.process is not None and self.slow_activity is not None:
            self.process.cancel()
        if self.dataset is not None:
            self.dataset.split.cancel()
        if self.scoring is not None and self.scoring.status is not None:
            self.scoring.unload_model()

    def start_scoring(self) -> Scoring:
        if self.scoring is None:
            from batchlens.tui.state.scoring import Scoring

            self.scoring = Scoring(self.reader, self.cache, self.navigator, self.notices, self.keys)
        return self.scoring

    def close(self) -> list[Notice]:
        """Wait for the exports. Returns their failures that came too late for the screen."""
        self._leave_split()
        self.navigator.set_matches(None)
        self.triage_loader.unload()
        if self.scoring is not None:
            self.scoring.unload_model()
        if self.dataset is not None and not self.worker.exporting:
            self.dataset.split.cancel()
        self.reader.switch_to(None)  # Or a result that is on its way could start more work.
        if self.process is not None:  # The user's code may hang, so it gets only a moment.
            self.worker.wait_for_exports(_EXPORT_WAIT_SECONDS)
            self.process.close()
        self.worker.close()
        return [notice for notice in self.notices.pending if isinstance(notice, ExportFailure)]

    # Opening

    def load(self) -> None:
        """Open the data, or reload it. The cursor and the split stay, even if that fails."""
        if self.steps is not None:
            self.steps.load()
            return
        if self.dataset is not None:
            self.request = replace(self.request, split=self.dataset.split_name)
        self.cancel()
        move = self.navigator.pending_move
        first = move.target if move and move.target != END else self.navigator.index
        request = replace(self.request, wanted_indices=(0, 1, first))
        work = partial(open_for_screen, request, self.process, hurry=not self.painted)
        self.worker.submit(Slot.OPEN, work, self.show_opened, self.show_failure)

    def show_opened(self, opened: OpenedData) -> None:
        if self.dataset is not None or self.failure is not None:
            self.notices.inform("Reloaded.")
        self._warn_each(opened.dataset.source.notes)
        self.failure, self.tokenizer_loader.status = None, opened.tokenizer_problem
        self.table.keep_order()
        self.navigator.set_matches(None)
        self.triage_loader.unload()  # The model's code may have changed too.
        if self.scoring is not None and self.steps is None:
            self.scoring.unload_model()
        self._full_tokenizer = opened.full_tokenizer
        if (name := opened.pending_tokenizer) is not None:
            self.tokenizer_loader.load(name, self._use_tokenizer, self._tokenizer_failed)
        self.show_dataset(opened.dataset)
        if self.process is not None:  # This also loads the collator before it is needed.
            self.worker.spawn(opened.dataset.unused_settings, self._warn_each, self.notices.error)

    def show_dataset(self, dataset: Dataset) -> None:
        """For a new source, and also for another split, tokenizer or step of the same one."""
        self.reader.switch_to(dataset)
        self.cache.clear()
        if self.scoring is not None or dataset.request.scores is not None:
            self.start_scoring().switch_to(dataset)
        self.table.switch_to(dataset)
        if self.places is not None:
            self.places.enter(dataset)
        self.navigator.enter(dataset)
        chosen = self.request.tokenizer
        if isinstance(chosen, Tokenizer) and chosen not in (
            dataset.tokenizer,
            self._full_tokenizer,
        ):
            self._use_tokenizer(chosen)  # It arrived while this split was being opened.
        if self.triage is not None:
            self.triage.switch_to(dataset)
        elif self.painted:
            self._finish_opening()
        if self.painted:
            self._restore_list()

    def show_failure(self, error: BatchlensError) -> None:
        self._leave_split()
        self.failure, self.navigator.shown, self._full_tokenizer = error, None, None
        self.reader.switch_to(None)
        if isinstance(error, SeveralDatasetsError):
            self.choices = DatasetChoices(self.request, error.choices, error.about)

    def _warn_each(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.notices.warn(note)

    def choose_dataset(self, name: str) -> None:
        assert self.choices is not None
        folder = self.choices.folder
        move = self.navigator.pending_move if self.dataset is None else None  # From --idx.
        self._leave_split()
        self.table.pinned = None
        self.cancel()
        source = (folder.url / name).address if folder.url else str(Path(folder.source, name))
        self.request = replace(folder, source=source)
        self.failure, self._split_places = None, {}
        self.reader.switch_to(None)
        self.navigator.reset()
        self.navigator.pending_move = move
        self.load()

    def next_split(self) -> None:
        if (dataset := self.dataset) is None:
            return
        names = list(dataset.source.splits)
        if len(names) == 1:
            self.notices.inform(f"{names[0]} is the only split.")
        else:
            self.switch_split(names[(names.index(dataset.split_name) + 1) % len(names)])

    def switch_split(self, name: str, then: Callable[[], None] = lambda: None) -> None:
        if (dataset := self.dataset) is None or name == dataset.split_name:
            then()
            return

        def done(other: Dataset) -> None:
            self._leave_split()
            self._split_places[dataset.split_name] = self.navigator.index, self.navigator.selection
            self.navigator.reset(*self._split_places.get(name, (0, set())))
            self.show_dataset(other)
            then()

        self.reader.submit(
            Slot.OPEN, name, lambda old: with_convention(replace(old, split_name=name)), done
        )

    def choose_tokenizer(self, name: str) -> None:
        def done(tokenizer: Tokenizer) -> None:
            self.request = replace(self.request, tokenizer=tokenizer)
            if (path := self.request.cache_key) is not None:
                tokenizer_search.remember_tokenizer(path, tokenizer.name)
            if self.process is not None:  # The user's code may take it as an argument.
                self.load()
            else:
                self._use_tokenizer(tokenizer)

        self.tokenizer_loader.user_is_waiting = True
        self.tokenizer_loader.load(name, done, self._tokenizer_failed)

    def _use_tokenizer(self, tokenizer: Tokenizer) -> None:
        self.request = replace(self.request, tokenizer=tokenizer)
        self._read_with(tokenizer)

    def _read_with(self, tokenizer: Tokenizer) -> None:
        def work(dataset: Dataset) -> Dataset:
            return with_convention(dataset.with_tokenizer(tokenizer))

        self.reader.submit(Slot.TOKENIZER, tokenizer, work, self.show_dataset)

    def _tokenizer_failed(self, error: BatchlensError) -> None:
        # With no tokenizer at all, the text pane already shows the loader's status.
        if self.dataset is not None and self.dataset.tokenizer is not None:
            self.notices.error(error)
        if self.painted:
            self.table.arrange_as_wanted()
