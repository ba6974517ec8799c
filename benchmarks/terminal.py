"""A program on a real pseudo-terminal, and the screen that it has drawn. The tests use it too."""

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
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "TMUX")}
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={**inherited, "TERM": "xterm-256color", "COLORTERM": "", **(env or {})},
            start_new_session=True,
            # A shell's background jobs ignore SIGINT, and their children would too.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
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
