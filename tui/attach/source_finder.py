"""`attach --data` in the app: the search of the source, and its selected samples. No Textual."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from batchlens.core.errors import BatchlensError
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.request import Request
from batchlens.runs.format.folder import StepId
from batchlens.runs.history import RunState
from batchlens.runs.matching.members import Member, StepMembers, indices_to_drop, suspects_in
from batchlens.scan.recorded_step import RecordedStep, spike_steps
from batchlens.scan.source_rows import SourceSearch, SourceUpdate, find_parts, open_source
from batchlens.scan.source_summary import describe_row
from batchlens.tui.state.session import Session
from batchlens.tui.state.streaming_job import StreamingJob, options_for
from batchlens.tui.state.worker import Slot


class SourceFinder:
    """Each search is a pass over the source, so it takes all the new spikes along."""

    def __init__(self, session: Session, request: Request) -> None:
        self.name = request.name
        self.source: Dataset | None = None
        self.steps: dict[StepId, StepMembers] = {}
        self.selected: dict[tuple[StepId, int], Sequence[Member]] = {}
        """By step and row."""
        self.is_searching = False
        self._session, self._request = session, request
        self._searched: set[StepId] = set()
        self._job: StreamingJob[SourceUpdate] | None = None
        self._progress = ""
        self._failure: BatchlensError | None = None
        self._warned: set[str] = set()
        self._generation = 0
        self._tokenizer: Tokenizer | None = None

    def of_row(self, step_id: StepId | None, row: int) -> Sequence[Member]:
        return self.steps.get(step_id, {}).get(row, ()) if step_id else ()

    def remarks(self, step_id: StepId | None, row: int) -> list[tuple[str, str]]:
        if members := self.of_row(step_id, row):
            role = "error" if suspects_in(members) else "accent"
            return [(text, role) for text, _ in describe_row(members, self.name)]
        return [(self.status, "error" if self._failure else "muted")]

    @property
    def status(self) -> str:
        """Why a row has no samples yet."""
        if self._failure is not None:
            return f"✖ {self._failure}"
        if self.is_searching or self.source is None:
            return f"Searching {self.name}… {self._progress}"
        return f"{self._session.keys['reload']} searches {self.name} again."

    def reset(self) -> None:
        """The file or the tokenizer may have changed, and with them the indices."""
        if self._job is not None:
            self._job.cancel()
        if self.source is not None and self.source.process is not None:
            self.source.process.close()
        self.source, self._failure, self.is_searching = None, None, False
        self.steps, self.selected, self._searched = {}, {}, set()
        self._generation += 1

    def search(self, step_id: StepId, state: RunState, template: Dataset) -> None:
        """Unless this step and every spike have been searched for."""
        if template.tokenizer is not self._tokenizer:
            self.reset()
            self._tokenizer = template.tokenizer
        spikes = {spike.step_id for spike in state.spikes}
        if self.is_searching or self._failure or not (new := {step_id, *spikes} - self._searched):
            return
        searched, source, generation = set(self._searched), self.source, self._generation
        self._searched |= new
        self.is_searching, self._progress = True, ""

        def prepare() -> tuple[Dataset, SourceSearch]:
            steps = {step.step_id: step for step in spike_steps(state, template, searched)}
            if step_id in new:
                with suppress(BatchlensError):  # The job may have deleted it since.
                    steps[step_id] = RecordedStep.at(step_id, template)
            opened = source or open_source(self._request, template.tokenizer)
            return opened, SourceSearch(list(steps.values()), spikes)

        def start(prepared: tuple[Dataset, SourceSearch]) -> None:
            if generation == self._generation:
                self._start(*prepared)

        def failed(error: BatchlensError) -> None:
            if generation == self._generation:
                self._end(error)

        self._session.worker.spawn(prepare, start, failed)

    def _start(self, source: Dataset, search: SourceSearch) -> None:
        def on_update(update: SourceUpdate) -> None:
            self._progress = update.progress.brief
            if update.parts is not None:
                self.steps |= search.members(update.parts)
                for note in {*source.source.notes, *map(str, update.left_out)} - self._warned:
                    self._session.notices.warn(note)
                    self._warned.add(note)

        self.source, worker = source, self._session.worker
        if not search.has_rows:
            self._end(None)
            return
        work = partial(find_parts, recorded=search.texts, options=options_for(source))
        self._job = StreamingJob(worker, Slot.FULL_SCAN, source, work, on_update, self._end)

    def _end(self, error: BatchlensError | None) -> None:
        self.is_searching, self._failure = False, error

    # The selection

    @property
    def indices(self) -> list[int]:
        return indices_to_drop(member for members in self.selected.values() for member in members)

    def rows_selected(self, step_id: StepId | None) -> set[int]:
        return {row for step, row in self.selected if step == step_id}

    def select_rows(self, step_id: StepId, rows: Iterable[int], position: int) -> None:
        """Make these the step's selected rows, as far as their samples are known.

        Of a pack it takes the suspects, or else the sample at the cursor's `position`.
        """
        rows, before = set(rows), self.rows_selected(step_id)
        for row in before - rows:
            del self.selected[step_id, row]
        for row in sorted(rows - before):
            members = self.of_row(step_id, row)
            begun = [member for member in members if member.positions.start <= position]
            self._select(step_id, row, suspects_in(members) or begun[-1:] or members[:1])

    def select_suspects(self) -> None:
        """Those of every spike."""
        for step_id, rows in self.steps.items():
            for row, members in rows.items():
                if suspects := suspects_in(members):
                    self._select(step_id, row, suspects)

    def _select(self, step_id: StepId, row: int, members: Sequence[Member]) -> None:
        if indices_to_drop(members):
            self.selected[step_id, row] = members
        if not members:
            why = f"it was not searched for in {self.name}"
        elif not all(member.indices for member in members):
            why = f"no sample of {self.name} matches"
        elif not all(member.are_copies for member in members):
            why = "its candidates differ. Choose among them with `batchlens drop --idx`"
        else:
            return
        self._session.notices.warn(f"A sample in row {row} of {step_id} is not selected: {why}.")
