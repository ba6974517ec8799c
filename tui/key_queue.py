"""Keys, one at a time.

Over SSH keys come in bursts. Textual routes each one as it arrives, so `:37` and Enter would go to
the list before the dialog has opened. Here a key waits until the one before it has had its effect.
While a held key repeats faster than it can be drawn, only its last effect is.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import islice

from textual.events import Event, Key
from textual.keys import _character_to_key
from textual.message_pump import MessagePump

from batchlens.tui.keymap import USUAL
from batchlens.tui.state.session import Session
from batchlens.tui.terminal import TerminalApp

_PATIENCE_SECONDS = 1.5
_POLL_SECONDS = 0.005
_BLIND_SECONDS = 0.1
_CHARACTERS = {_character_to_key(key): key for key in USUAL.values() if len(key) == 1}


def spelling(key: str) -> str:
    """Textual's name of a key, as a `Keymap` has it."""
    return _CHARACTERS.get(key, key)


def key_event(spelled: str) -> Key:
    if len(spelled) == 1:
        return Key(_character_to_key(spelled), spelled)
    return Key(spelled, " " if spelled == "space" else None)


class KeyQueue:
    def __init__(
        self, app: TerminalApp, route: Callable[[Event], Awaitable[None]], session: Session
    ) -> None:
        self.repeating = False
        """The same key comes next, so a frame would be stale before it is seen."""
        self._app, self._route, self._session = app, route, session
        self._events: deque[Event] = deque()
        self._filled = asyncio.Event()

    @property
    def pending(self) -> int:
        return len(self._events)

    def put(self, event: Event) -> None:
        self._events.append(event)
        self._filled.set()

    async def run(self) -> None:
        events, drawn = self._events, 0.0
        while await self._filled.wait():
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._app.is_behind and not self.repeating and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
            keys = [event.key for event in islice(events, 2) if isinstance(event, Key)]
            skipped, now = self.repeating, time.monotonic()
            drawn = drawn if skipped else now
            is_due = now - drawn > _BLIND_SECONDS and not self._app.is_behind
            self.repeating = len(keys) == 2 and keys[0] == keys[1] and not is_due
            waiting = self._session.in_transit
            if (event := self._meant(events[0])) is not None:
                self._session.worker.hold()
                await self._route(event)
            if skipped and not self.repeating:
                self._session.changed()
            await self._settled(waiting, time.monotonic() + _PATIENCE_SECONDS)
            events.popleft()
            if not events:
                self._filled.clear()

    def _meant(self, event: Event) -> Event | None:
        keys, focused = self._session.keys, self._app.focused
        is_typing = focused is not None and focused.check_consume_key("a", "a")
        if not isinstance(event, Key) or not keys.moved or is_typing:
            return event
        pressed = (event.is_printable and (event.character or "").strip()) or event.key
        meant = keys.meaning(pressed)
        return None if meant is None else event if meant == pressed else key_event(meant)

    async def _settled(self, was_in_transit: bool, deadline: float) -> None:
        app, quiet = self._app, 0
        # A key bubbles up to the app; then what its action posted does, such as a submission.
        while quiet < 2 and app.screen_stack and time.monotonic() < deadline:
            state = app.screen, app.focused
            for node in (app.focused or app.screen).ancestors_with_self:
                await _drained(node, deadline)
            quiet = quiet + 1 if app.screen_stack and state == (app.screen, app.focused) else 0
        while self._session.in_transit and not was_in_transit and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


async def _drained(node: MessagePump, deadline: float) -> None:
    """Until the node has handled the messages that it has now, or has closed."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):
        while not reached.done() and node.is_running and time.monotonic() < deadline:
            # Not wait_for, which before Python 3.12 can swallow the cancellation that ends us.
            await asyncio.wait([reached], timeout=_POLL_SECONDS)
