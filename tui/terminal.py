"""The line to the terminal, which may be slow, suspended or gone, and the signals that say so."""

from __future__ import annotations

import asyncio
import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from textual.app import App
from textual.binding import Binding
from textual.drivers.linux_driver import LinuxDriver

_SIGNAL_SECONDS = 0.2
_ENDINGS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_TAKEN_BY_TEXTUAL = (
    signal.SIGCONT,
    signal.SIGTSTP,
    signal.SIGTTIN,
    signal.SIGTTOU,
    signal.SIGWINCH,
)


class _Line:
    """Textual's writer dies of a failed write, and the app then waits for it for ever."""

    def __init__(self, file: IO[str]) -> None:
        self.taken = self._buffered = 0
        self.fileno = file.fileno
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)
        self._buffered += len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()
        self.taken = self._buffered


class _Driver(LinuxDriver):
    _app: TerminalApp

    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        assert self._file is not None
        self._line, self._given, self._suspended = _Line(self._file), 0, False
        self._file = self._line  # type: ignore[assignment]

    @property
    def is_behind(self) -> bool:
        return self._line.taken < self._given

    def write(self, data: str) -> None:
        if not self._suspended:
            self._given += len(data)
            super().write(data)

    def stop_application_mode(self) -> None:
        if not self._suspended:  # A job that is stopped and then killed has left the screen.
            super().stop_application_mode()

    def disable_input(self) -> None:
        if not self._suspended:
            super().disable_input()

    def suspend_application_mode(self) -> None:
        if not self._suspended:
            super().suspend_application_mode()
            self._suspended = True

    def resume_application_mode(self) -> None:
        """After `kill -STOP`, Textual would start again, and take raw mode for the usual one."""
        if self._suspended and not _in_foreground():
            time.sleep(_SIGNAL_SECONDS)  # `kill %1` sends SIGTERM too, maybe to another thread.
            if not self._app.ending:
                os.kill(os.getpid(), signal.SIGSTOP)
            return
        if self._suspended:
            self._suspended = False
            super().resume_application_mode()
        self._loop.call_soon_threadsafe(self._app.refresh)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, and so has no foreground for us.
        return True


def _let_go() -> None:
    """What is printed on a terminal that has gone goes nowhere, rather than fail."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        if not os.isatty(descriptor):
            os.dup2(nowhere, descriptor)
    os.close(nowhere)


class TerminalApp(App[None]):
    BINDINGS = [
        Binding("ctrl+c", "quit", "Quit", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", "Suspend", show=False, priority=True),
    ]

    def __init__(self) -> None:
        super().__init__(_Driver, ansi_color=True if "NO_COLOR" in os.environ else None)
        self.ending: signal.Signals | None = None
        """The signal that closed the app."""

    @property
    def is_behind(self) -> bool:
        """The terminal has yet to take what was drawn, so another frame would only wait."""
        return isinstance(self._driver, _Driver) and self._driver.is_behind

    def on_mount(self) -> None:
        if self.ending:
            self.exit()
        elif sys.platform == "linux" and not self.is_headless:
            self.run_worker(self._end_on_hang_up())

    async def _end_on_hang_up(self) -> None:
        """No SIGHUP comes to a job that was disowned, which would spin on its dead terminal."""
        loop, gone = asyncio.get_running_loop(), asyncio.Event()
        with select.epoll() as watch:
            watch.register(0, select.EPOLLHUP)
            loop.add_reader(watch.fileno(), gone.set)
            try:
                await gone.wait()
            finally:
                loop.remove_reader(watch.fileno())
        _let_go()
        self.exit()

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """A signal closes the app, and has its usual effect once the block has tidied up.

        A script that called `browse` gets its own handlers back.
        """
        before = {number: signal.getsignal(number) for number in (*_ENDINGS, *_TAKEN_BY_TEXTUAL)}

        def end(number: int, frame: object) -> None:
            self.ending = ending = signal.Signals(number)
            if ending is signal.SIGHUP:  # It comes twice: from the kernel, and from the shell.
                _let_go()
            else:
                signal.signal(ending, before[ending])  # A second one does not wait.
            with suppress(RuntimeError):  # The app has not started yet, or has closed.
                asyncio.get_running_loop().call_soon_threadsafe(self.exit)

        for number in _ENDINGS:
            if before[number] not in (signal.SIG_IGN, None):
                signal.signal(number, end)
        try:
            yield
        finally:
            for number, handler in before.items():
                if handler is not None:
                    signal.signal(number, handler)
        if self.ending and before[self.ending] == signal.SIG_DFL:
            raise SystemExit(128 + self.ending)
        if self.ending:
            signal.raise_signal(self.ending)
