"""The list that rollouts open with: grouped by prompt, in the background."""

from __future__ import annotations

from functools import partial

from batchlens.core.errors import BatchlensError
from batchlens.core.rollouts.measures import PROMPT_GROUP
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.source import Split
from batchlens.scan.options import Options
from batchlens.scan.walk import ScanProgress
from batchlens.search.ordering import PromptOrder, by_prompt
from batchlens.tui.state.matches import ListOrder
from batchlens.tui.state.navigator import Navigator
from batchlens.tui.state.notices import NoticeQueue
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.sorting import as_matches
from batchlens.tui.state.streaming_job import StreamingJob, options_for
from batchlens.tui.state.worker import Slot

_FEW_ROLLOUTS = 1024  # Starting a process would take longer than reading them.
_ROWS_BETWEEN_KEYS = 64


def _is_small(split: Split) -> bool:
    return split.complete and split.known <= _FEW_ROLLOUTS


def groups_at_once(dataset: Dataset) -> PromptOrder | None:
    """For the worker's thread. None if they are too many to wait for."""
    if not _is_small(dataset.split):
        return None
    *_, found = by_prompt(dataset, Options())
    assert isinstance(found, PromptOrder)
    return found


class PromptGroups:
    ORDER = ListOrder(group=PROMPT_GROUP)

    def __init__(self, reader: DatasetReader, navigator: Navigator, notices: NoticeQueue) -> None:
        self.found: PromptOrder | None = None
        self.status = ""
        """The progress. Until it ends, the later rollouts stand in a group of their own."""
        self._reader, self._navigator, self._notices = reader, navigator, notices
        self._is_shown = True
        self._split: Split | None = None
        self._is_tried = False
        self._job: StreamingJob[ScanProgress | PromptOrder] | None = None

    def switch_to(self, dataset: Dataset, found: PromptOrder | None = None) -> None:
        if dataset.split is not self._split:
            self.cancel()
            self._split, self._is_tried = dataset.split, False
            self._use(found)

    def start(self, is_asked_for: bool = False) -> None:
        """Unasked, it does not run the user's code on every sample, or download a large split."""
        if (dataset := self._reader.dataset) is None:
            return
        self.switch_to(dataset)
        if self.found is not None or self.status:
            return
        split = dataset.split
        is_cheap = split.is_stored and (split.store is None or _is_small(split))
        if not is_asked_for and (self._is_tried or split.on_demand or not is_cheap):
            return
        options = Options(block_rows=_ROWS_BETWEEN_KEYS) if _is_small(split) else None
        work = partial(by_prompt, options=options or options_for(dataset))
        self.status, self._is_tried, worker = "grouping…", True, self._reader.worker
        self._job = StreamingJob(
            worker, Slot.GROUP, dataset, work, self._on_update, self._on_end, _is_small(split)
        )
        worker.wake()

    def _on_update(self, update: ScanProgress | PromptOrder) -> None:
        if isinstance(update, ScanProgress):
            self.status = f"grouping {update.brief}"
        elif update.groups.is_complete or self._navigator.index < update.groups.samples:
            self._use(update)

    def _on_end(self, error: BatchlensError | None) -> None:
        self.cancel()
        if error is not None:
            self._notices.error(error)

    def _use(self, found: PromptOrder | None) -> None:
        self.found, matches = found, None
        if found is not None and len((groups := found.groups).indices) and self._is_shown:
            matches = as_matches(self.ORDER, found.ordered, None)
            flat, count = int(groups.stats.is_flat.sum()), len(groups.firsts)
            matches.title = (
                f"{flat:,} of {count:,} groups flat" if flat and groups.is_complete else "by prompt"
            )
        self._navigator.set_default_matches(matches)

    def show(self, is_shown: bool) -> None:
        """The choice holds for later splits and steps too."""
        self._is_shown = is_shown
        self._use(self.found)
        if is_shown:
            self.start(is_asked_for=True)

    def cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()
        self.status = ""
        if self.found is not None and not self.found.groups.is_complete:
            self._use(None)  # A group may lack some of its rollouts.
