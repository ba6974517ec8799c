"""The app: themes, the palette, and the path from the reader's thread to the screen."""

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
from batchlens.tui.key_queue import KeyQueue, spelling
from batchlens.tui.preferences import remember_theme
from batchlens.tui.screens.browser import Browser
from batchlens.tui.state.navigator import Notice
from batchlens.tui.state.session import Session
from batchlens.tui.terminal import TerminalApp

_NOTICE_SECONDS = {"information": 5, "warning": 8, "error": 12}
_TICK_SECONDS = 0.3
_RETRY_SECONDS = 0.01
_NOT_COMMANDS = ("pane(", "next_pane(", "app.")


class _Wake(Message):
    """The session has changed, or its worker has an answer."""


class BatchlensApp(TerminalApp):
    TITLE = "batchlens"
    CSS_PATH = Path(themes.__file__).with_name("app.tcss")

    def __init__(self, session: Session, theme: str | None = None) -> None:
        super().__init__()
        self.session = session
        self.browser = Browser(session)
        self.keys = KeyQueue(self, super().on_event, session)
        self.crash: Exception | None = None
        self.awake = False
        """Whether a redraw is on its way. Any number of changes before it cost one frame."""
        self.animation_level = "none"
        for ours in textual_themes():
            self.register_theme(ours)
        # Assigning to `theme` would parse every stylesheet a second time before the first frame.
        self.set_reactive(App.theme, NO_COLOUR if self.no_color else theme or THEME_NAMES[0])
        self.stylesheet.set_variables(self.get_css_variables())

    def get_default_screen(self) -> Screen[Any]:
        return self.browser

    def on_mount(self) -> None:
        self.session.worker.wake = self._wake
        self.run_worker(self.keys.run())
        if self.session.process is not None:
            self.set_interval(_TICK_SECONDS, self._tick)
        self._wake()
        self.call_after_refresh(self.session.painted)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.keys.put(event)
        else:
            await super().on_event(event)

    def _tick(self) -> None:
        """Progress for the user's code, and a look at its files. Otherwise it draws nothing."""
        if self.session.request.code.watch:
            self.session.reload_if_saved()
        if self.session.process is not None and self.session.process.activity is not None:
            self._wake()

    def _wake(self) -> None:
        if not self.awake:
            self.awake = True
            self.post_message(_Wake())

    def on__wake(self) -> None:
        if self.is_behind:
            self.set_timer(_RETRY_SECONDS, self.on__wake)
            return
        self.awake = False
        self.session.worker.deliver()
        if not self.screen_stack:  # It is shutting down.
            return
        self.session.check_shown()
        self.browser.redraw()
        if self.screen is not self.browser and hasattr(self.screen, "redraw"):
            self.screen.redraw()
        if self.session.worker.idle and not self.keys.pending:
            self.call_after_refresh(self.browser.prepare)
        while self.session.notices:
            text, severity = self.session.notices.pop(0)
            self.notify(
                visible(text), severity=severity, timeout=_NOTICE_SECONDS[severity], markup=False
            )

    def post_display_hook(self) -> None:
        if not self._batch_count:
            self.session.worker.release()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        bindings = {b.action: b for b in reversed(self.browser.sections()["Everywhere"])}
        for action, binding in bindings.items() if screen is self.browser else ():
            if not action.startswith(_NOT_COMMANDS):
                key = self.get_key_display(binding).replace("[", "\\[")
                yield SystemCommand(
                    binding.description, key, partial(self.browser.run_action, action)
                )
        for name in () if self.no_color else THEME_NAMES:
            yield SystemCommand(f"Theme: {name}", "", partial(self._choose_theme, name))

    def _choose_theme(self, name: str) -> None:
        self.theme = name
        if not remember_theme(name):
            self.session.notify(Notice("The cache cannot be written, so this theme is not kept."))

    def get_key_display(self, binding: Binding) -> str:
        moved = self.session.keys.moved.get(spelling(binding.key))
        return super().get_key_display(binding.with_key(moved[0]) if moved else binding)

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own report prints local variables, and here those are the user's data."""
        self.crash = self.crash or error
        super()._handle_exception(error)
        self._exit_renderables.clear()
