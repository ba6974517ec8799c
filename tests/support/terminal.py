"""A program on a real pseudo-terminal, and the screen that it has drawn."""

from __future__ import annotations

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pyte


def _as_at_a_prompt() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGHUP):  # A background job's children would ignore them.
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(
        self,
        command: Sequence[str | Path],
        size: tuple[int, int] = (160, 45),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.screen = pyte.Screen(*size)
        self.output = b""
        self.arrived = 0.0
        """When the last bytes came."""
        self._stream = pyte.ByteStream(self.screen)
        self._master, slave = pty.openpty()
        self._name = os.ttyname(slave)
        self.resize(*size)
        inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "TMUX")}
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={**inherited, "TERM": "xterm-256color", "COLORTERM": "", **(env or {})},
            start_new_session=True,
            preexec_fn=_as_at_a_prompt,
        )
        os.close(slave)

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def text(self) -> str:
        rows = (self.screen.buffer[y] for y in range(self.screen.lines))
        return "\n".join("".join(row[x].data for x in range(self.screen.columns)) for row in rows)

    @property
    def modes(self) -> list[object]:
        return termios.tcgetattr(self._master)

    def resize(self, width: int, height: int) -> None:
        self.screen.resize(height, width)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", height, width, 0, 0))

    def flow(self, on: bool) -> None:
        """Off, the line takes no output, as when the network stalls."""
        slave = os.open(self._name, os.O_RDWR | os.O_NOCTTY)
        termios.tcflow(slave, termios.TCOON if on else termios.TCOOFF)
        os.close(slave)

    def hang_up(self) -> None:
        """As when the connection drops."""
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), self._master)

    def send(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def read(self, timeout: float, quiet: float = 0.002) -> int:
        """Take one burst of output, and say how many bytes it had."""
        burst = b""
        while select.select([self._master], [], [], quiet if burst else timeout)[0]:
            try:
                data = os.read(self._master, 1 << 16)
            except OSError:  # The program has ended.
                data = b""
            if not data:
                break
            burst += data
            self.arrived = time.perf_counter()
        # Emulating is slow, so it waits until the burst is over and has been timed.
        self.output += burst
        self._stream.feed(burst)
        return len(burst)

    def wait_for(self, wanted: str | Callable[[], bool], timeout: float = 60) -> None:
        seen = wanted if callable(wanted) else lambda: wanted in self.text
        deadline = time.monotonic() + timeout
        while not seen():
            ended = self.process.poll() is not None
            if (not self.read(0.1) and ended and not seen()) or time.monotonic() > deadline:
                raise TimeoutError(f"{wanted!r} never came. The screen:\n{self.text}")

    def wait_for_exit(self, timeout: float = 60) -> int:
        self.wait_for(lambda: self.process.poll() is not None, timeout)
        self.read(0)
        return self.process.returncode
