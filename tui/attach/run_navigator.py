"""Where the user is in a recorded run, and the polls that keep up with the job. No Textual."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from batchlens.checks.tally import Place
from batchlens.core.errors import BatchlensError
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.request import Request, RunPart
from batchlens.loaders.run.source import require_rank, select_batches
from batchlens.loaders.run.split import not_kept_error
from batchlens.runs.format.folder import StepId
from batchlens.runs.format.journal import Spike
from batchlens.runs.history import RunState
from batchlens.runs.ranking import OUTLIER_THRESHOLD, RankedRow, RowLocator
from batchlens.scan.recorded_step import RecordedStep, step_to_inspect, worst_spike
from batchlens.scan.run_summary import format_number
from batchlens.scan.step_log_reader import StepLogReader, run_reader
from batchlens.search.find import Match
from batchlens.tui.attach.step_checker import StepChecker
from batchlens.tui.state.matches import Matches
from batchlens.tui.state.opening import OpenedData, open_for_screen
from batchlens.tui.state.samples import read_rows
from batchlens.tui.state.session import Session
from batchlens.tui.state.worker import Slot
from batchlens.views.summary import ListEntry

if TYPE_CHECKING:
    from batchlens.search.ordering import PromptOrder
    from batchlens.tui.attach.source_finder import SourceFinder

ChooseStep = Callable[[RunState], StepId | None]

_MEASURE_SECONDS = 0.04


@dataclass(frozen=True)
class _OpenedStep:
    state: RunState
    step_id: StepId | None = None
    dataset: Dataset | BatchlensError | None = None
    opened_run: OpenedData | None = None
    """Set if the run itself had to be opened first."""
    ranked_rows: Sequence[RankedRow] = ()
    rows: Mapping[int, ListEntry] = field(default_factory=dict)
    groups: PromptOrder | None = None


def _newest(state: RunState) -> StepId | None:
    """While the job runs, the newest step that has its loss: the one after it is under way."""
    last, loss = state.step_ids[-2:], state.metrics.get("loss")
    if state.state == "running" and loss and last and loss.at(last[-1].step) is None:
        return last[0] if loss.at(last[0].step) is not None else last[-1]
    return last[-1] if last else None


class RunNavigator:
    """It becomes the session's `StepSource`."""

    def __init__(self, session: Session, data: Request | None = None) -> None:
        self.session, session.steps = session, self
        self.state = RunState()
        self.step_id: StepId | None = None
        self.following = session.request.part.step is None
        self.checker = StepChecker(session.worker)
        self.poll_failure: BatchlensError | None = None
        self._history = run_reader(session.request)
        self._rank = session.request.part.rank
        self._last_opened: Dataset | None = None
        self._ranked_rows: dict[int, RankedRow] = {}
        self._opened_size: int | None = None
        self._pending_move: object = None
        self._warnings_shown: set[str] = set()
        self.finder: SourceFinder | None = None
        if data is not None:
            from batchlens.tui.attach import source_finder

            self.finder = source_finder.SourceFinder(session, data)

    def close(self) -> None:
        if self.finder is not None:
            self.finder.reset()

    @property
    def is_moving(self) -> bool:
        return self._pending_move is not None and not self.following

    @property
    def _template(self) -> Dataset | None:
        """An open step, whose tokenizer and convention the other steps reuse."""
        return self._last_opened and (self.session.dataset or self._last_opened)

    def remarks(self, index: int) -> list[tuple[str, str]]:
        if (row := self._ranked_rows.get(index)) is None:
            return []
        hint = f"Press {self.session.keys['trail']} to find it in your data."
        remarks = [(row.locator.name or hint, "accent" if row.locator.field else "muted")]
        if row.ranked_by is not None and not row.locator.field:  # A rollout is in no dataset.
            remarks = []
        if self.finder is not None:
            own_id = remarks if row.locator.field else []
            remarks = [*self.finder.remarks(self.step_id, index), *own_id]
        if row.reasons:
            remarks.append((" · ".join(row.reasons), "warning"))
        return remarks

    def find_origin(self, then: Callable[[int, RowLocator], None]) -> None:
        """Of the row in view. This pauses, since rows are compared with others only then."""
        index, step = self.session.navigator.index, self.step_id

        def report() -> None:
            if self.step_id == step and (row := self._ranked_rows.get(index)):
                self.session.navigator.go_to(index)
                then(index, row.locator)
            else:
                self.session.notices.warn("There is no row to find.")

        if self.following and step is not None:
            self.pause_at(lambda _: step, report)
        else:
            report()

    def search_source(self) -> None:
        """Not while following, when the step changes sooner than a search could end."""
        session = self.session
        is_still = session.painted and not (self.following or session.is_moving)
        if is_still and self.finder and self.step_id and session.dataset:
            self.finder.search(self.step_id, self.state, session.dataset)

    def keep_selection(self) -> None:
        """Select the source's samples of the selected rows, once the search has found them."""
        finder, step_id, navigator = self.finder, self.step_id, self.session.navigator
        if finder is None or step_id is None or self.session.dataset is None:
            return
        if step_id in finder.steps or not (finder.is_searching or self.following):
            finder.select_rows(step_id, navigator.selection, navigator.position)
            navigator.selection = finder.rows_selected(step_id)

    # Polling

    def poll(self, stay: bool = False) -> None:
        """`stay`: do not follow to a newer step for now, as when a dialog is about this one."""
        session, navigator = self.session, self.session.navigator

        def done(state: RunState) -> None:
            self.poll_failure = None
            if self._pending_move is not None or self._rank not in (None, state.rank):
                return
            self.state = state
            chosen = navigator.chosen_matches
            is_filtered = chosen is not None and (chosen.order is None or chosen.within is not None)
            if self.following and (navigator.selection or is_filtered):
                self.following = False  # The user is working with these rows.
            has_grown = self.step_id and state.sizes.get(self.step_id) != self._opened_size
            if self.following and not stay and (has_grown or _newest(state) != self.step_id):
                self._move(_newest)
            elif self.step_id is None:
                session.show_failure(BatchlensError("No batch has been recorded yet."))
            self._after_update()

        session.worker.submit(
            Slot.POLL_RUN, lambda: self._history.poll(self._rank), done, self._poll_failed
        )

    def _after_update(self) -> None:
        warnings = {status.trouble for status in self.state.statuses.values() if status.trouble}
        if new := warnings - self._warnings_shown:
            self.session.notices.warn(f"The recorder warned: {min(new)}")
            self._warnings_shown |= new
        if self.state.has_more:
            self.poll()
        if self.session.painted:
            self.check_steps()

    def check_steps(self) -> None:
        if (template := self._template) is None:
            return
        self.checker.check(self.state, template)
        if isinstance(self._history, StepLogReader):
            work = partial(self._history.measure, template, _MEASURE_SECONDS)
            self.session.worker.submit(Slot.MEASURE_STEPS, work, self._measured, self._poll_failed)

    def _measured(self, has_news: bool) -> None:
        if has_news:
            self.poll(stay=True)

    def _poll_failed(self, error: BatchlensError) -> None:
        self.poll_failure = error

    # Moving

    def load(self) -> None:
        self._last_opened = None
        self.checker.worst.clear()
        if self.finder is not None:
            self.finder.reset()
            self.session.navigator.select(())
        step, part, run = self.step_id, self.session.request.part, self._history.run
        if self.following:
            self._move(_newest)
        elif isinstance(self._history, StepLogReader):
            self._move(lambda _: step or StepId(1, part.step or 0, 0))
        else:
            self._move(lambda _: step or select_batches(run, part)[0][0].step_id)

    def toggle_following(self) -> None:
        """Pausing ranks the rows that are on screen."""
        self.following, step = not self.following, self.step_id
        if self.finder is None:  # The source's samples stay selected from step to step.
            self.session.navigator.select(())
        self.session.table.keep_order()
        self.session.navigator.set_matches(None)
        self._move(_newest if self.following or step is None else lambda _: step)

    def pause_at(self, choose: ChooseStep, then: Callable[[], None] = lambda: None) -> None:
        self.following = False
        self._move(choose, then)

    def next_spike(self, direction: int) -> None:
        """It wraps around. From following, the first step back may be onto the step in view."""
        spikes = self.state.first_spikes
        if self.step_id is not None and not self.following:
            here = self.step_id.attempt, self.step_id.step
            later = [s for s in spikes if (s.step_id.attempt, s.step_id.step) > here]
            earlier = [s for s in spikes if (s.step_id.attempt, s.step_id.step) < here]
            spikes = (later if direction > 0 else earlier) or spikes
        self.go_to_spike(spikes[0 if direction > 0 else -1] if spikes else None)

    def go_to_worst_spike(self) -> None:
        self.go_to_spike(worst_spike(self.state))

    def go_to_spike(self, spike: Spike | None) -> None:
        if spike is None:
            key = self.session.keys["findings"]
            self.session.notices.inform(f"There is no spike. {key} lists what the rules found.")
        else:
            self.pause_at(partial(step_to_inspect, spike, template=self._template))

    def next_step(self, direction: int) -> None:
        if (here := self.step_id) is None:
            return
        if direction > 0:
            self.pause_at(lambda state: min((s for s in state.step_ids if s > here), default=here))
        else:
            self.pause_at(lambda state: max((s for s in state.step_ids if s < here), default=here))

    def go_to_step(self, step: int, warn_if_missing: bool = True) -> None:
        """Or to the nearest one that was kept."""
        if not (kept := self.state.kept):
            return
        near = min(
            kept, key=lambda k: (abs(k.step_id.step - step), not k.pinned, -k.step_id.attempt)
        )
        if warn_if_missing and near.step_id.step != step:
            self.session.notices.warn(str(not_kept_error(step, self.state.step_ids)))
        self.pause_at(lambda _: near.step_id)

    def next_rank(self) -> None:
        ranks, here = list(self.state.ranks), self.step_id
        if len(ranks) < 2:
            self.session.notices.inform("The run has only one rank.")
            return
        self._rank = rank = next((r for r in ranks if r > self.state.rank), ranks[0])
        self._move(
            _newest if self.following or here is None else lambda _: here._replace(rank=rank)
        )

    def _move(self, choose: ChooseStep, then: Callable[[], None] = lambda: None) -> None:
        self.keep_selection()
        self._pending_move = move = object()
        session = self.session

        def finished(result: _OpenedStep | BatchlensError) -> None:
            if self._pending_move is not move:
                return
            self._pending_move = None
            if isinstance(result, _OpenedStep):
                self._show(result)
                then()
            elif session.dataset is None:
                session.show_failure(result)
            else:
                session.notices.error(result)

        work = partial(self._open_step, choose, self._rank, self._template, not self.following)
        session.worker.submit(Slot.OPEN, work, finished, finished)

    def _open_step(
        self, choose: ChooseStep, rank: int | None, template: Dataset | None, rank_rows: bool
    ) -> _OpenedStep:
        """It runs on the worker's thread."""
        state, opened_run = self._history.poll(rank), None
        require_rank(self._history.run, rank)
        if (step := choose(state)) is None:
            return _OpenedStep(state)
        if step.rank != state.rank:
            state = self._history.poll(step.rank)
        try:
            if template is None:
                request = replace(self.session.request, part=RunPart(rank=step.rank))
                opened_run = open_for_screen(request, self.session.process)
                template = opened_run.dataset
            recorded = RecordedStep.at(step, template, state.kept)
        except BatchlensError as error:
            return _OpenedStep(state, step, error)
        # A step's logs may hold thousands of rollouts, so only those of a marked step are ranked.
        spike = state.spike_at(step)
        rank_rows &= step not in state.sizes or spike is not None
        metric = state.main_metric if spike is None else spike.metric
        ranked = recorded.suspects({s.step_id for s in state.spikes}, metric) if rank_rows else []
        # Read now, or the list would be blank for a frame at every step that is followed.
        rows = read_rows(recorded.dataset, range(recorded.dataset.split.known))
        groups = None
        if recorded.dataset.convention.rollouts and self.session.painted:
            from batchlens.tui.state.prompt_groups import groups_at_once

            groups = groups_at_once(recorded.dataset)
        return _OpenedStep(state, step, recorded.dataset, opened_run, ranked, rows, groups)

    def _show(self, opened: _OpenedStep) -> None:
        session, navigator = self.session, self.session.navigator
        self.state, self.step_id, dataset = opened.state, opened.step_id, opened.dataset
        self._rank = self.state.rank if self.state.ranks else self._rank
        self._opened_size = self.state.sizes.get(self.step_id) if self.step_id else None
        self._ranked_rows = {row.index: row for row in opened.ranked_rows}
        navigator.selection, navigator.position = set(), 0
        session.table.keep_order()
        navigator.set_matches(None)
        if isinstance(dataset, BatchlensError):
            session.show_failure(dataset)
        elif dataset is not None:
            if opened.ranked_rows:
                navigator.index = opened.ranked_rows[0].index
            self._last_opened, session.failure = dataset, None
            has_own_order = session.table.wanted is not None or dataset.convention.rollouts
            if session.painted:
                session.table.goes_to_top = not opened.ranked_rows
            if opened.groups is not None:
                session.table.prompt_groups().switch_to(dataset, opened.groups)
            if opened.opened_run is None:
                session.show_dataset(dataset)
            else:
                session.show_opened(opened.opened_run._replace(dataset=dataset))
            session.cache.rows.update(opened.rows)
            if self.finder is not None:
                navigator.select(self.finder.rows_selected(self.step_id))
            if opened.ranked_rows:
                navigator.set_matches(_as_matches(opened.ranked_rows))
                navigator.move_to_match(0)
                if has_own_order:  # Only the cursor goes to the first of the ranked rows.
                    navigator.set_matches(None)
        self._after_update()


def _as_matches(rows: Sequence[RankedRow]) -> Matches:
    if rows[0].loss is None:
        matches = Matches("by outlier score", score_heading="score")
    else:
        matches = Matches("by loss", score_heading="loss")
    matches.extend([Match(Place(row.index, *row.peak), math.nan, math.nan) for row in rows])
    for row in rows:
        text = f"{row.outlier_score:.1f}" if row.loss is None else format_number(row.loss, 3)
        role = "warning" if row.outlier_score >= OUTLIER_THRESHOLD else "type"
        matches.scores[row.index] = text, role
    return matches
