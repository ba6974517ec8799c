"""Keys, one at a time.

Over SSH keys come in bursts. Textual routes each one as it arrives, so `:37` and Enter would go to
the list before the dialog has opened. Here a key waits until the one before it has had its effect.
While a held key repeats faster than it can be drawn, the frames in between are skipped.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import islice

from textual.events import Event, Key
from textual.message_pump import MessagePump

from batchlens.tui.state.session import Session
from batchlens.tui.terminal import TerminalApp

_MAX_WAIT_SECONDS = 1.5
_POLL_SECONDS = 0.005
_MAX_SKIP_SECONDS = 0.1


class KeyQueue:
    def __init__(
        self, app: TerminalApp, route: Callable[[Event], Awaitable[None]], session: Session
    ) -> None:
        self.pending: deque[Event] = deque()
        self._app, self._route, self._session = app, route, session
        self._not_empty = asyncio.Event()

    def put(self, event: Event) -> None:
        self.pending.append(event)
        self._not_empty.set()

    async def run(self) -> None:
        app, session, last_frame = self._app, self._session, 0.0
        while await self._not_empty.wait():
            deadline = time.monotonic() + _MAX_WAIT_SECONDS
            while app.is_behind and not app.key_repeats and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
            keys = [event.key for event in islice(self.pending, 2) if isinstance(event, Key)]
            was_skipping, now = app.key_repeats, time.monotonic()
            last_frame = last_frame if was_skipping else now
            frame_is_due = now - last_frame > _MAX_SKIP_SECONDS and not app.is_behind
            app.key_repeats = len(keys) == 2 and keys[0] == keys[1] and not frame_is_due
            was_moving = session.is_moving
            session.worker.pause_for_frame()
            await self._route(self.pending[0])
            if was_skipping and not app.key_repeats:
                session.worker.wake()
            await self._wait_for_effect(was_moving, time.monotonic() + _MAX_WAIT_SECONDS)
            self.pending.popleft()
            if not self.pending:
                self._not_empty.clear()

    async def _wait_for_effect(self, was_moving: bool, deadline: float) -> None:
        app, quiet_rounds = self._app, 0
        # Two rounds: the key bubbles up to the app, and then any message that its action posted.
        while quiet_rounds < 2 and app.screen_stack and time.monotonic() < deadline:
            before = app.screen, app.focused
            for node in (app.focused or app.screen).ancestors_with_self:
                await _drain(node, deadline)
            unchanged = app.screen_stack and before == (app.screen, app.focused)
            quiet_rounds = quiet_rounds + 1 if unchanged else 0
        while self._session.is_moving and not was_moving and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


async def _drain(node: MessagePump, deadline: float) -> None:
    """Wait until the node has handled the messages that it has now, or has closed."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):
        while not reached.done() and node.is_running and time.monotonic() < deadline:
            # Not wait_for, which before Python 3.12 can swallow the cancellation that ends us.
            await asyncio.wait([reached], timeout=_POLL_SECONDS)
