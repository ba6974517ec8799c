"""The dialog that lists the groups of rollouts, each with its prompt and its rewards."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from textual.app import App
from textual.content import Content

from batchlens.core.printable import counted
from batchlens.loaders.dataset import Dataset
from batchlens.search.rollout_groups import RolloutGroups
from batchlens.tui.layout.lines import padded
from batchlens.tui.layout.rollout_list import group_facts
from batchlens.tui.screens.table import MAX_LISTED_GROUPS, GroupsDialog
from batchlens.tui.state.matches import Groups
from batchlens.tui.state.samples import read_row
from batchlens.tui.state.session import Session
from batchlens.tui.state.worker import Slot
from batchlens.views.previews import where_they_part

_PROMPT_CELLS = 46


class PromptGroupsDialog(GroupsDialog):
    LISTED = "first"

    def __init__(self, groups: Groups, rollouts: RolloutGroups, prompts: Sequence[str]) -> None:
        title = f"{counted(rollouts.stats.is_flat.sum(), 'flat group')} of {len(rollouts.firsts):,}"
        super().__init__(title, groups, prompts.__getitem__)
        self._rollouts = rollouts

    def row(self, group: int) -> Content:
        first, listed = self.groups.values[group], len(self.groups.rows_of(group))
        facts = group_facts({} if first is None else self._rollouts.measures_of(first), listed, 0)
        prompt = padded(self.name_of(group), _PROMPT_CELLS)
        return Content(f" {prompt} {''.join(text for text, _ in facts)}")


def ask_for_group(
    app: App[None], session: Session, groups: Groups, then: Callable[[int], None]
) -> None:
    """It opens once the prompts have been read."""
    firsts, screen = groups.values[:MAX_LISTED_GROUPS], app.screen

    def read(dataset: Dataset) -> list[str]:
        prompts = ["" if first is None else read_row(dataset, first).prompt for first in firsts]
        return where_they_part([(each or "no prompt", "") for each in prompts], _PROMPT_CELLS)

    def ask(prompts: list[str]) -> None:
        shown, rollouts = session.navigator.matches, session.table.rollout_groups
        if app.screen is screen and shown and shown.groups is groups and rollouts:
            PromptGroupsDialog(groups, rollouts, prompts).ask(app, then)

    session.reader.submit(Slot.COMPARE, firsts, read, ask)
