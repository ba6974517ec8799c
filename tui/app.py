"""The app. It queues the keys, delivers the worker's results, and has the screens redrawn."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.message import Message
from textual.screen import Screen

from batchlens import themes
from batchlens.core.printable import visible
from batchlens.themes import THEME_NAMES
from batchlens.themes.palette import NO_COLOUR, textual_themes
from batchlens.tui.key_queue import KeyQueue
from batchlens.tui.preferences import remember_theme
from batchlens.tui.screens.browser import Browser
from batchlens.tui.terminal import TerminalApp
from batchlens.tui.widgets.canvas import Canvas

_NOTICE_SECONDS = {"information": 5, "warning": 8, "error": 12}
_PROCESS_POLL_SECONDS = 0.3
_RETRY_SECONDS = 0.01
_ACTIONS_NOT_IN_PALETTE = ("pane(", "next_pane(", "app.")


class BatchlensApp(TerminalApp):
    TITLE = "batchlens"
    CSS_PATH = Path(themes.__file__).with_name("app.tcss")
    BINDINGS = [
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("ctrl+q", "quit", show=False, priority=True, id="ctrl+q"),
        Binding("ctrl+z", "suspend_process", show=False, priority=True),
        Binding("ctrl+p", "command_palette", show=False, priority=True, id="palette"),
    ]

    class Wake(Message):
        """The session has changed, or its worker has a result."""

    def __init__(self, browser: Browser, theme: str | None = None) -> None:
        super().__init__(browser.session.keys)
        self.browser, self.session = browser, browser.session
        self.key_queue = KeyQueue(self, super().on_event, self.session)
        self._redraw_pending = False
        self.animation_level = "none"
        for each in textual_themes():
            self.register_theme(each)
        # Assigning to `theme` would parse every stylesheet a second time before the first frame.
        self.set_reactive(App.theme, NO_COLOUR if self.no_color else theme or THEME_NAMES[0])
        self.stylesheet.set_variables(self.get_css_variables())

    @property
    def is_idle(self) -> bool:
        """Every key has had its effect, and all that was asked for has been read and drawn."""
        return self.session.worker.idle and not (self._redraw_pending or self.key_queue.pending)

    def get_default_screen(self) -> Screen[Any]:
        return self.browser

    def on_mount(self) -> None:
        self.set_keymap(self.keys.for_textual())
        self.session.worker.on_wake = self._wake
        self.run_worker(self.key_queue.run())
        if self.session.process is not None:
            self.set_interval(_PROCESS_POLL_SECONDS, self._poll_process)
        self._wake()
        self.call_after_refresh(self.session.after_first_frame)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.key_queue.put(event)
        else:
            await super().on_event(event)

    def _poll_process(self) -> None:
        """Reload the user's code if it was saved, and show its progress while it is busy."""
        process = self.session.process
        assert process is not None
        if self.session.request.code.watch and process.code_was_saved():
            self.session.load()
        if process.activity is not None:
            self._wake()

    def _wake(self) -> None:
        if not self._redraw_pending:  # So any number of changes cost one frame.
            self._redraw_pending = True
            self.post_message(self.Wake())

    def on_batchlens_app_wake(self) -> None:
        if self.is_behind:
            self.set_timer(_RETRY_SECONDS, self.on_batchlens_app_wake)
            return
        session, self._redraw_pending = self.session, False
        session.worker.deliver()
        if not self.screen_stack:  # It is shutting down.
            return
        if session.triage is not None and session.shown is not None:
            session.triage.samples.check(session.shown, session.navigator.neighbours())
        self.browser.redraw()
        if self.screen is not self.browser:
            for canvas in self.screen.query(Canvas):
                canvas.redraw()
        if session.worker.idle and not self.key_queue.pending:
            self.call_after_refresh(self.browser.lay_out_next_sample)
        while session.notices.pending:
            notice = session.notices.pending.pop(0)
            text, seconds = visible(notice.text), _NOTICE_SECONDS[notice.severity]
            self.notify(text, severity=notice.severity, timeout=seconds, markup=False)

    def post_display_hook(self) -> None:
        self.session.worker.resume()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "command_palette" and len(key := self.keys["palette"]) == 1:
            # Its binding has priority, so it would take a character that is being typed.
            return not (self.focused and self.focused.check_consume_key(key, key))
        return True

    def get_key_display(self, binding: Binding) -> str:
        """The help and the palette pass the declared bindings, which have the default keys."""
        if binding.id is not None and binding.id in self.keys.rebound:
            binding = binding.with_key(self.keys[binding.id])
        return super().get_key_display(binding)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        bindings = {b.action: b for b in reversed(self.browser.global_bindings())}
        for action, binding in bindings.items() if screen is self.browser else ():
            if not action.startswith(_ACTIONS_NOT_IN_PALETTE):
                key = self.get_key_display(binding).replace("[", "\\[")
                run = partial(self.browser.run_action, action)
                yield SystemCommand(binding.description, key, run)
        for name in () if self.no_color else THEME_NAMES:
            yield SystemCommand(f"Theme: {name}", "", partial(self._choose_theme, name))

    def _choose_theme(self, name: str) -> None:
        self.theme = name
        if not remember_theme(name):
            self.session.notices.inform("The theme is not saved: the cache cannot be written.")
