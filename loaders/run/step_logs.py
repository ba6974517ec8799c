"""A folder of an RL trainer's step logs as a run: its rows by step, each knowing its step."""

from __future__ import annotations

import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from batchlens.core.conventions.convention import Role
from batchlens.core.detection.detect import detect
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import format_indices
from batchlens.core.sample import Sample
from batchlens.core.values import real_array
from batchlens.files import strict_json
from batchlens.loaders.discovery.folder import FolderReader
from batchlens.loaders.file import DataFile, FilePart, data_file
from batchlens.loaders.formats.json.lines import WINDOW, JsonLines
from batchlens.loaders.formats.sniffing import open_file
from batchlens.loaders.request import Request
from batchlens.loaders.run.split import StepRow, not_kept_error
from batchlens.loaders.run.step_files import StepFile, step_files
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Split, SplitFiles, Stage
from batchlens.loaders.splits import ConcatSplit
from batchlens.runs.format.folder import KeptBatch, Origin, StepId

WRITING_SECONDS = 600
"""For so long after its last change, a broken file of the newest step counts as unfinished."""
_TRIED_FILES = 3
_TRIED_ROWS = 4
_OPEN_FILES = 2


class StepLogs:
    """It lists the folder whenever it is asked, since the job may still be writing."""

    def __init__(self, path: Path, stage: Stage | None = None) -> None:
        self.path, self._stage = path, stage
        self._opened: LRUCache[StepFile, Source] = LRUCache(_OPEN_FILES)

    def files(self) -> list[StepFile]:
        """Those of training, which make the run."""
        return [file for file in step_files(self.path) if file.split == DEFAULT_SPLIT]

    def step(self, step: int, files: Sequence[StepFile] | None = None) -> StepSplit:
        """The rows of all its ranks, since a group may span them."""
        files = self.files() if files is None else files
        return StepSplit(self, [file for file in files if file.step == step], files)

    def open(self, file: StepFile) -> Source:
        if file not in self._opened:
            self._opened[file] = open_file(self.path / file.name, stage=self._stage)
        return self._opened[file]

    def source(self, request: Request) -> Source:
        listed = step_files(self.path)
        splits: dict[str, Split] = {}
        notes: list[str] = []
        for name in sorted({file.split for file in listed}, reverse=True):
            own = [file for file in listed if file.split == name]
            chosen = [f for f in own if request.part.covers(step=f.step, rank=f.rank, attempt=1)]
            if chosen:
                splits[name] = split = StepSplit(self, chosen, own)
                notes += map(_unfinished_note, split.unfinished)
        if not splits:
            raise self._selection_error(request, listed)
        kind = Source("jsonl", {})
        for file in listed[:_TRIED_FILES]:
            with suppress(BatchlensError):
                kind = self.open(file)
                break
        folder = FolderReader(self.path, read={file.name for file in listed})
        return Source(
            kind.format,
            splits,
            kind.stage,
            tuple(notes),
            changing=bool(notes),
            find_left_out=partial(folder.left_out, kind.format, cause="it is no step's log"),
        )

    def _selection_error(self, request: Request, listed: Sequence[StepFile]) -> BatchlensError:
        step, rank, attempt = request.part
        if attempt not in (None, 1):
            return BatchlensError("Step logs have no attempts.", "Leave out --attempt.")
        if step is not None and all(file.step != step for file in listed):
            return not_kept_error(step, (StepId(1, file.step, 0) for file in listed))
        if ranks := sorted({file.rank for file in listed if step in (None, file.step)}):
            hint = f"Its ranks are {format_indices(ranks)}."
            return BatchlensError(f"{self.path} has no rank {rank}.", hint)
        return BatchlensError(f"{self.path} holds no step logs any more.")


def kept_steps(files: Iterable[StepFile]) -> list[KeptBatch]:
    """As in a recorded run of one rank and one attempt."""
    return [KeptBatch(StepId(1, step, 0), step) for step in sorted({file.step for file in files})]


def _unfinished_note(name: str) -> str:
    return f"{name} seems to be still being written, so only its complete rows are read."


class StepSplit(ConcatSplit):
    """`listed` has the files of all steps, which tell whether one of `chosen` is the newest."""

    def __init__(
        self, logs: StepLogs, chosen: Sequence[StepFile], listed: Sequence[StepFile]
    ) -> None:
        self.logs, self._chosen = logs, chosen
        self._steps = [file.step for file in chosen]
        self.unfinished: dict[str, Split] = {}
        """By file name, the rows that it has so far."""
        for file in chosen:
            is_recent = time.time() - file.modified < WRITING_SECONDS
            may_grow = is_recent and file.step == listed[-1].step
            if may_grow and (rows := self._rows_so_far(file)) is not None:
                self.unfinished[file.name] = rows
        files = SplitFiles(logs.path, [file.name for file in chosen])
        super().__init__([partial(self._open, file) for file in chosen], files)

    def _rows_so_far(self, file: StepFile) -> Split | None:
        """None if the file is whole."""
        try:
            if file.name.endswith(".jsonl"):
                stored = data_file(self.logs.path / file.name)
                if 0 < (size := _size_of_whole_lines(stored)) < stored.size:
                    return JsonLines(FilePart(stored, 0, size), 0)
                if not size:
                    return ConcatSplit([])
            self.logs.open(file)
        except BatchlensError:
            return ConcatSplit([])
        return None

    def _open(self, file: StepFile) -> Split:
        if (split := self.unfinished.get(file.name)) is None:
            if not file.size and file.name.endswith(".jsonl"):
                return ConcatSplit([])
            split, *others = self.logs.open(file).splits.values()
            if others:
                raise BatchlensError(f"{file.name} holds several splits.", "Open it by itself.")
        with suppress(BatchlensError):
            if "step" not in split.sample(0):
                return _WithStep(split, file.step)
        return split

    def _files_of_step(self, index: int) -> range:
        step = self._steps[self.part_at(index)]
        return range(bisect_left(self._steps, step), bisect_right(self._steps, step))

    def read(self, index: int) -> Sample:
        row, files = super().read(index), self._files_of_step(index)
        while self.counted_parts < files.stop:
            self.advance()
        step = range(self.rows_of(files[0]).start, self.rows_of(files[-1]).stop)
        return StepRow(index, row.fields, row.batch, row.row, row.form, step)

    def origin(self, index: int) -> Origin | None:
        if not 0 <= index < self.known:
            return None
        file = self._chosen[number := self.part_at(index)]
        return Origin(StepId(1, file.step, file.rank), 0, index - self.first_of(number))

    def epoch_of(self, index: int) -> int:
        return self._steps[self.part_at(index)]


class _WithStep(Split):
    """Rows whose step is only in the name of their file."""

    def __init__(self, rows: Split, step: int) -> None:
        self._rows, self._step = rows, step
        self.known, self.complete = rows.known, rows.complete

    def advance(self) -> None:
        if not self._rows.complete:
            self._rows.advance()
        self.known, self.complete = self._rows.known, self._rows.complete

    def read(self, index: int) -> Sample:
        row = self._rows.read(index)
        return replace(row, fields={**row.fields, "step": self._step})

    def original(self, index: int) -> Any:
        return self._rows.original(index)


def _size_of_whole_lines(file: DataFile) -> int:
    """A last line that lacks only its line break is whole."""
    start = file.size
    while start:
        before = max(start - WINDOW, 0)
        raw = file.read(before, start)
        if found := max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1:
            start = before + found
            break
        start = before
    if not (last := file.read(start, file.size)).lstrip().startswith(b"{"):
        return file.size  # Not a record cut short: reading it says what it is.
    try:
        strict_json.parse(last)
    except ValueError:
        return start
    return file.size


def holds_rollouts(folder: Path, files: Sequence[StepFile]) -> bool | None:
    """None if the first files cannot be read. Ordinary shards may be numbered as steps are."""
    verdicts = (_is_log_of_step(folder.absolute(), file) for file in files[:_TRIED_FILES])
    return next((verdict for verdict in verdicts if verdict is not None), None)


@lru_cache(8)
def _is_log_of_step(folder: Path, file: StepFile) -> bool | None:
    try:
        splits = open_file(folder / file.name).splits.values()
        if len(splits) != 1:
            return False
        samples: list[Sample] = []
        for index in range(_TRIED_ROWS):
            with suppress(BatchlensError):
                samples.append(next(iter(splits)).sample(index))
        if not samples:
            return None
        convention = detect(samples)
    except BatchlensError:
        return None
    step = real_array(samples[0].get(convention.roles.get(Role.STEP, "")))
    return convention.rollouts and (step is None or bool((step == file.step).all()))
