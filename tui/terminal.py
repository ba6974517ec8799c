"""An app that copes with a terminal that is slow, suspended or gone, and with signals."""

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

from textual.drivers.linux_driver import LinuxDriver

from batchlens.tui.keymap import Keymap
from batchlens.tui.textual_internals import CrashKeepingApp, wrap_output

_SIGNAL_SECONDS = 0.2
_EXIT_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_TEXTUAL_SIGNALS = (signal.SIGCONT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGWINCH)


class _TerminalOutput:
    """Counts what the terminal has taken, and ignores failed writes.

    Textual's writer thread dies of a failed write, and the app then waits for it for ever.
    """

    def __init__(self, file: IO[str]) -> None:
        self.queued = self.flushed = self._written = 0
        self.fileno = file.fileno
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)
        self._written += len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()
        self.flushed = self._written


class _TerminalDriver(LinuxDriver):
    def __init__(self, app: TerminalApp, **options: Any) -> None:
        super().__init__(app, **options)
        app.output = self._output = wrap_output(self, _TerminalOutput)
        self._owner, self._event_loop, self._suspended = app, asyncio.get_running_loop(), False

    def write(self, data: str) -> None:
        if not self._suspended:
            self._output.queued += len(data)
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
        """After `kill -STOP`, Textual would restart, and save raw mode as the one to restore."""
        if self._suspended and not _in_foreground():
            time.sleep(_SIGNAL_SECONDS)  # `kill %1` sends SIGTERM too, maybe to another thread.
            if not self._owner.exit_signal:
                os.kill(os.getpid(), signal.SIGSTOP)
            return
        if self._suspended:
            self._suspended = False
            super().resume_application_mode()
        self._event_loop.call_soon_threadsafe(self._owner.refresh)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, and so has no foreground for us.
        return True


def _discard_output() -> None:
    """Send output to /dev/null, since printing to a closed terminal would fail."""
    null = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        if not os.isatty(descriptor):
            os.dup2(null, descriptor)
    os.close(null)


class TerminalApp(CrashKeepingApp):
    """It holds all that a widget needs to know of its app."""

    def __init__(self, keys: Keymap) -> None:
        super().__init__(_TerminalDriver, ansi_color=True if "NO_COLOR" in os.environ else None)
        self.keys = keys
        self.key_repeats = False
        """The same key is next in the queue, so a frame would be stale before it is seen."""
        self.output: _TerminalOutput | None = None
        self.exit_signal: signal.Signals | None = None
        """The signal that closed the app."""

    @property
    def is_behind(self) -> bool:
        """The terminal has yet to take what was drawn, so another frame would only wait."""
        return self.output is not None and self.output.flushed < self.output.queued

    def on_mount(self) -> None:
        if self.exit_signal:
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
        _discard_output()
        self.exit()

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """A signal closes the app, and has its normal effect after the block has cleaned up.

        A script that called `browse` gets its own handlers back.
        """
        numbers = (*_EXIT_SIGNALS, *_TEXTUAL_SIGNALS)
        before = {number: signal.getsignal(number) for number in numbers}

        def end(number: int, frame: object) -> None:
            self.exit_signal = signal.Signals(number)
            if number == signal.SIGHUP:  # It comes twice: from the kernel, and from the shell.
                _discard_output()
            else:  # A second one takes effect at once.
                signal.signal(number, before[self.exit_signal])
            with suppress(RuntimeError):  # The app has not started yet, or has closed.
                asyncio.get_running_loop().call_soon_threadsafe(self.exit)

        for number in _EXIT_SIGNALS:
            if before[number] not in (signal.SIG_IGN, None):
                signal.signal(number, end)
        try:
            yield
        finally:
            for number, handler in before.items():
                if handler is not None:
                    signal.signal(number, handler)
        if self.exit_signal and before[self.exit_signal] == signal.SIG_DFL:
            raise SystemExit(128 + self.exit_signal)
        if self.exit_signal:
            signal.raise_signal(self.exit_signal)
