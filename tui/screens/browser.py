"""The main screen's keys: which of them apply to the data, and what they do to the session."""

from __future__ import annotations

from textual.binding import Binding

from batchlens.tui.panes.sample_pane import SamplePane
from batchlens.tui.screens.browser_keys import BROWSER_KEYS
from batchlens.tui.screens.dialog_actions import DialogActions
from batchlens.tui.widgets.key_bar import declared_bindings
from batchlens.tui.widgets.pane import Pane

_NEED_SAMPLES = (
    *("export_as", "go_to", "tokenizer", "select", "find"),
    *("sort", "columns", "group", "pin", "random"),
)
_NEED_MATCHES = ("match", "select_all")  # The help lists them before there are any.


class Browser(DialogActions):
    BINDINGS = BROWSER_KEYS

    def global_bindings(self) -> list[Binding]:
        return declared_bindings([Browser])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case _ if action in _NEED_SAMPLES:
                return self.session.reader.count > 0
            case _ if action in _NEED_MATCHES:
                return self.navigator.matches is not None
            case "dataset":
                return self.session.choices is not None
            case "output":
                return self.session.process is not None
            case "tokens":
                return self.main_pane is self.text
            case "shading" | "worst_token":
                return self.text.can_shade
            case "picture":
                return bool(self.session.shown and self.session.shown.pictures)
            case "clock" | "context":
                return self.main_pane is self.events
        return True

    def key_labels(self) -> dict[str, str | None]:
        labels: dict[str, str | None] = (
            {"export": "Export ✓"} if self.navigator.selection else {"drop": None}
        )
        if self.navigator.collated:
            labels["collate"] = "Stored"
        if self.navigator.matches is not None and self.navigator.matches.groups is not None:
            labels |= {"match(1)": "Next group", "select_all": "Select group"}
        return labels | dict.fromkeys(self.unused_actions())  # Their keys work, and say why not.

    def unused_actions(self) -> set[str]:
        """Those that would only say that this data has no use for them."""
        dataset = self.session.dataset
        is_used = {
            "collate": dataset and dataset.collator,
            "split": dataset and len(dataset.source.splits) > 1,
            "score": self.session.request.model is not None,
        }
        return {action for action, used in is_used.items() if not used}

    def _applicable_bindings(self) -> list[Binding]:
        unused = self.unused_actions()
        return [
            binding
            for binding in self.global_bindings()
            if (action := binding.action.partition("(")[0]) not in unused
            and (action in _NEED_MATCHES or self.check_action(action, ()))
        ]

    def action_help(self) -> None:
        from batchlens.tui.screens.help import HelpDialog

        anywhere = [*declared_bindings([Pane]), *self._applicable_bindings()]
        by_pane = {pane.TITLE: declared_bindings([type(pane)]) for pane in self.panes}
        self.app.push_screen(HelpDialog(anywhere, by_pane))

    def action_back(self) -> None:
        if self.zoomed is not None:
            self.zoom(None)
        elif self.session.table.cancel():
            return
        elif (matches := self.navigator.chosen_matches) is not None:
            self.navigator.set_matches(matches.within)
        else:
            self.navigator.select(())

    def action_select(self) -> None:
        self.navigator.toggle_selected(self.navigator.index)

    def action_sample(self, step: int) -> None:
        self.navigator.step(step)

    def action_batch(self, step: int) -> None:
        self.navigator.step_batch(step)

    def action_match(self, step: int) -> None:
        if self.navigator.matches is not None and self.navigator.matches.groups is not None:
            self.navigator.step_group(step)
        else:
            self.navigator.step(step, wrap=True)

    def action_random(self) -> None:
        self.navigator.move_to_random()

    def action_restore_selection(self) -> None:
        self.navigator.restore_selection()

    def action_select_all(self) -> None:
        from batchlens.tui.state.search import select_matches

        if self.navigator.matches is not None:
            select_matches(self.session, self.navigator.matches)

    def action_sort(self) -> None:
        matches, scoring = self.navigator.chosen_matches, self.session.scoring
        if matches is not None and len(matches.orders) > 1:
            matches.next_order()
            self.navigator.move_to_match(0)
        elif matches is None and scoring is not None and scoring.has_losses:
            scoring.rank()
        else:
            self.ask_for_order(group=False)

    def action_scan(self) -> None:
        if self.session.dataset is not None:
            key = self.session.keys["scan"]
            self.session.triage_loader.when_loaded(lambda triage: triage.toggle_full_scan(key))

    def action_score(self) -> None:
        self.session.start_scoring().score_shown()

    def action_split(self) -> None:
        self.session.next_split()

    def action_reload(self) -> None:
        self.session.load()

    def action_collate(self) -> None:
        self.navigator.toggle_collated()

    def action_cancel(self) -> None:
        if self.navigator.matches is not None:
            self.navigator.matches.stop()
        self.session.table.cancel_all()
        self.session.cancel()
        self.session.worker.wake()

    def action_clock(self) -> None:
        self.timeline.toggle_time_axis()

    def action_tokens(self) -> None:
        self.text.by_token = not self.text.by_token
        self.text.redraw()

    def action_shading(self) -> None:
        self.text.next_shading()

    def action_worst_token(self) -> None:
        self.text.go_to_worst_token()

    def action_export(self) -> None:
        self.session.exporter.export()

    def action_quit(self) -> None:
        self.app.exit()

    def action_copy(self) -> None:
        from batchlens.tui.clipboard import copy

        pane = self.focused if isinstance(self.focused, SamplePane) else self.main_pane
        copy(self.app, self.session, pane.copy_text())
