"""Keys, one at a time.

Over SSH keys come in bursts. Textual routes each one as it arrives, so `:37` and Enter would go to
the list before the dialog has opened. Here a key waits until the one before it has had its effect.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from textual.app import App
from textual.events import Event
from textual.message_pump import MessagePump

_PATIENCE_SECONDS = 1.5
_POLL_SECONDS = 0.005


class KeyQueue:
    def __init__(
        self,
        app: App[Any],
        route: Callable[[Event], Awaitable[None]],
        in_transit: Callable[[], bool],
    ) -> None:
        self.pending = 0
        self._app, self._route, self._in_transit = app, route, in_transit
        self._queue: asyncio.Queue[Event] = asyncio.Queue()

    def put(self, event: Event) -> None:
        self.pending += 1
        self._queue.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            waiting = self._in_transit()
            await self._route(event)
            await self._settled(waiting, time.monotonic() + _PATIENCE_SECONDS)
            self.pending -= 1

    async def _settled(self, was_in_transit: bool, deadline: float) -> None:
        app, quiet = self._app, 0
        # A key bubbles up to the app; then what its action posted does, such as a submission.
        while quiet < 2 and app.screen_stack and time.monotonic() < deadline:
            state = app.screen, app.focused
            for node in (app.focused or app.screen).ancestors_with_self:
                await _drained(node, deadline)
            quiet = quiet + 1 if app.screen_stack and state == (app.screen, app.focused) else 0
        while self._in_transit() and not was_in_transit and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


async def _drained(node: MessagePump, deadline: float) -> None:
    """Until the node has handled the messages that it has now, or has closed."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(lambda: reached.set_result(None)):
        while not reached.done() and node.is_running and time.monotonic() < deadline:
            # Not wait_for, which before Python 3.12 can swallow the cancellation that ends us.
            await asyncio.wait([reached], timeout=_POLL_SECONDS)
