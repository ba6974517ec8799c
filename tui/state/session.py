"""What is open: the data, its tokenizer and the user's code. It knows no widget."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted
from batchlens.core.tokenizer import Tokenizer
from batchlens.files.remote.url import without_secrets
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import process_for
from batchlens.loaders.request import Request
from batchlens.pretrained import tokenizer_search
from batchlens.tui.keymap import Keymap
from batchlens.tui.state.navigator import END, Navigator, Notice
from batchlens.tui.state.opening import Opened, detected, open_for_screen
from batchlens.tui.state.worker import Slot

if TYPE_CHECKING:
    from batchlens.core.model import Model
    from batchlens.tui.state.triage import Triage

_EXPORT_PATIENCE_SECONDS = 3
_NOT_EXPORTED = "Not exported. "


class Session(Navigator):
    def __init__(
        self,
        request: Request,
        start: int = 0,
        export_folder: Path = Path(),
        scan: bool = False,
        keys: Keymap | None = None,
    ) -> None:
        """`scan`: start the full scan at once."""
        super().__init__(start, request.stage == "batch", keys or Keymap())
        self.request = request
        self.export_folder = export_folder
        self.process = process_for(request)
        self.failure: BatchlensError | None = None
        self.tokenizer_status: str | None = None
        self.choices: tuple[Request, Sequence[str]] | None = None
        """The request for a folder of several datasets, and their names."""
        self.must_choose = False
        self.exported: list[Path] = []
        self.triage: Triage | None = None
        """The rules are loaded after the first frame."""
        self._after_rules: list[Callable[[Triage], object]] = [methodcaller("start")] * scan
        self._loading_tokenizer: str | None = None
        self._choosing = False
        self._left_at: dict[str, tuple[int, dict[int, None]]] = {}
        self.reload()

    @property
    def in_transit(self) -> bool:
        """What the next key would act on is about to change."""
        return bool(
            self._asked.keys() & {Slot.OPEN, Slot.TOKENIZER} or self.sought or self._choosing
        )

    @property
    def slow_activity(self) -> str | None:
        """What the user's code is doing, once that has taken long enough to notice."""
        activity = self.process.activity if self.process else None
        return str(activity) if activity and time.monotonic() - activity.since > 1 else None

    def remarks(self, index: int) -> list[tuple[str, str]]:
        """Lines about a sample that stand above it, each with its colour role."""
        origin = self.dataset and self.dataset.split.origin(index)
        return [(f"Recorded at {origin}.", "muted")] if origin else []

    def wait_for_first_sample(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.shown and not self.failure and (left := deadline - time.monotonic()) > 0:
            self.worker.deliver(left)

    def close(self) -> list[Notice]:
        """Wait for the exports. Returns their failures that came too late for the screen."""
        self.narrow(None)
        if self.triage is not None:
            self.triage.stop()
        if self.dataset is not None and not self.worker.exporting:
            self.dataset.split.cancel()
        self.dataset = None  # Or an answer that is on its way could start another job.
        if self.process is not None:  # The user's code may hang, so it gets only a moment.
            self.worker.wait_for_exports(_EXPORT_PATIENCE_SECONDS)
            self.process.close()
        self.worker.close()
        return [notice for notice in self.notices if notice.text.startswith(_NOT_EXPORTED)]

    def reload(self) -> None:
        """The cursor and the split stay, also through a reload that fails."""
        if self.dataset is not None:
            self.request = replace(self.request, split=self.dataset.split_name)
        self.cancel()
        first = self.sought.target if self.sought and self.sought.target != END else self.index
        request = replace(self.request, voters=(0, 1, first))
        work = partial(open_for_screen, request, self.process)
        self.worker.submit(Slot.OPEN, work, self._opened, self._not_opened)

    def cancel(self) -> None:
        """Stop a query, and the user's code if it is slow: quick work may be innocent."""
        if self.process is not None and self.slow_activity is not None:
            self.process.cancel()
        if self.dataset is not None:
            self.dataset.split.cancel()

    def reload_if_saved(self) -> None:
        if self.process is not None and self.process.code_was_saved():
            self.reload()

    def _opened(self, opened: Opened) -> None:
        if self.dataset is not None or self.failure is not None:
            self.notify(Notice("Reloaded."))
        self._warn(opened.dataset.source.notes)
        self.failure, self.tokenizer_status = None, opened.tokenizer_problem
        self.narrow(None)
        if self.triage is not None:  # The model's code may have changed too.
            self.triage.stop()
            self.triage = None
        self._adopt(opened.dataset)
        if opened.pending_tokenizer is not None:
            self._load_tokenizer(opened.pending_tokenizer)
        if self.process is not None:  # This also has the collator loaded before it is asked for.
            self.worker.aside(opened.dataset.unused_settings, self._warn, self.fail)

    def _warn(self, notes: Sequence[str]) -> None:
        self.notices += [Notice(note, "warning") for note in notes]

    def _not_opened(self, error: BatchlensError) -> None:
        self.failure, self.dataset, self.shown = error, None, None
        if names := getattr(error, "choices", ()):  # A SeveralDatasetsError.
            self.choices, self.must_choose = (self.request, names), True

    @property
    def awaits_choice(self) -> bool:
        return self.choices is not None and self.choices[0].source == self.request.source

    def choose_dataset(self, name: str) -> None:
        assert self.choices is not None
        folder = self.choices[0]
        if self.dataset is not None:  # Else --idx is yet to be honoured.
            self.index = 0
        self.cancel()
        self.request = replace(folder, source=str(Path(folder.source, name)))
        self.dataset = self.failure = self.shown = self.sought = self._landing = None
        self.selection, self._left_at = {}, {}
        self.reload()

    def _adopt(self, dataset: Dataset) -> None:
        super()._adopt(dataset)
        chosen = self.request.tokenizer
        if isinstance(chosen, Tokenizer) and dataset.tokenizer is not chosen:
            self._use_tokenizer(chosen)  # It arrived while this split was being opened.
        if self.triage is not None:
            self.triage.adopt(dataset)
        elif self._painted:
            self._load_rules(dataset)

    def painted(self) -> None:
        super().painted()
        if self.dataset is not None:
            self._load_rules(self.dataset)

    def _load_rules(self, dataset: Dataset) -> None:
        def work() -> Model | None:
            import_module("batchlens.tui.state.triage")
            return dataset.model()

        def done(model: Model | None) -> None:
            from batchlens.tui.state.triage import Triage

            if self.dataset is dataset and self.triage is None:
                self.triage = Triage(self, model)
                self.triage.adopt(dataset)
                while self._after_rules:
                    self._after_rules.pop(0)(self.triage)

        def failed(error: BatchlensError) -> None:
            self.fail(error, "The rules run without the model. ")
            done(None)

        self.worker.aside(work, done, failed)

    def with_triage(self, use: Callable[[Triage], object]) -> None:
        """At once, or as soon as the rules have been loaded."""
        if self.triage is not None:
            use(self.triage)
        elif self.dataset is not None:
            self._after_rules.append(use)

    def check_shown(self) -> None:
        if self.triage is not None and self.shown is not None:
            self.triage.look(self.shown, self._snapshots.values())

    def next_split(self) -> None:
        if (dataset := self.dataset) is None:
            return
        names = list(dataset.source.splits)
        if len(names) == 1:
            self.notify(Notice(f"{names[0]} is the only split."))
        else:
            self.switch_split(names[(names.index(dataset.split_name) + 1) % len(names)])

    def switch_split(self, name: str, then: Callable[[], None] = lambda: None) -> None:
        if (dataset := self.dataset) is None or name == dataset.split_name:
            then()
            return

        def switched(other: Dataset) -> None:
            self._left_at[dataset.split_name] = self.index, self.selection
            self.index, self.selection = self._left_at.get(name, (0, {}))
            self.sought = self.shown = self._landing = None
            self.narrow(None)
            self._adopt(other)
            then()

        self.ask(Slot.OPEN, name, lambda d: detected(replace(d, split_name=name)), switched)

    def choose_tokenizer(self, name: str) -> None:
        self._choosing = True
        self._load_tokenizer(name, remember=True)

    def _load_tokenizer(self, name: str, remember: bool = False) -> None:
        self._loading_tokenizer = name
        self.tokenizer_status = f"Loading the tokenizer {without_secrets(name)}…"
        self.changed()

        def loaded(tokenizer: Tokenizer) -> None:
            if self._loading_tokenizer == name:
                self.request = replace(self.request, tokenizer=tokenizer)
                self.tokenizer_status = None
                if remember and (path := self.request.key) is not None:
                    tokenizer_search.remember_tokenizer(path, tokenizer.name)
                if remember and self.process is not None:  # The user's code may have taken it.
                    self._choosing = False
                    self.reload()
                else:
                    self._use_tokenizer(tokenizer)

        def failed(error: BatchlensError) -> None:
            if self._loading_tokenizer == name:
                self.tokenizer_status, self._choosing = str(error), False
                if self.dataset is not None and self.dataset.tokenizer is not None:
                    self.fail(error)

        self.worker.aside(partial(tokenizer_search.load_tokenizer, name), loaded, failed)

    def _use_tokenizer(self, tokenizer: Tokenizer) -> None:
        self._choosing = False
        self.ask(
            Slot.TOKENIZER, tokenizer, lambda d: detected(d.with_tokenizer(tokenizer)), self._adopt
        )

    def export(
        self, path: Path | None = None, keep_all: bool = False, context: object = None
    ) -> None:
        """Write the current batch, or the sample that `context` is of.

        No file is replaced: a name that is taken gets a number.
        """
        if (dataset := self.dataset) is None or not self.count:
            self.notify(Notice("There is nothing to export.", "warning"))
            return
        selected, index, folder = sorted(self.selection), self.index, self.export_folder

        def work() -> tuple[Path, int]:
            from batchlens.export import write

            # Worked out here: the cursor's sample may not have been read when the key came.
            indices = [index] if context else selected or dataset.batch_at(index)
            contexts = {index: context} if context else None
            target = path or folder / write.suggested_name(dataset.split_name, indices)
            written = write.export_new(dataset, indices, target.absolute(), keep_all, contexts)
            return written, len(indices)

        def done(written: tuple[Path, int]) -> None:
            self.exported.append(written[0])
            self.notify(Notice(f"Exported {counted(written[1], 'sample')} to {written[0]}"))

        self.worker.submit(Slot.EXPORT, work, done, partial(self.fail, lead=_NOT_EXPORTED))
