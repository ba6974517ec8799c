"""Messages for the user, queued until the app shows them as toasts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.tui.keymap import Keymap


class Notice(NamedTuple):
    text: str
    severity: Literal["information", "warning", "error"]


class NoticeQueue:
    def __init__(self, keys: Keymap, wake: Callable[[], None]) -> None:
        self.pending: list[Notice] = []
        self._keys, self._wake = keys, wake

    def add(self, notice: Notice) -> None:
        self.pending.append(notice)
        self._wake()

    def inform(self, text: str) -> None:
        self.add(Notice(text, "information"))

    def warn(self, text: str) -> None:
        self.add(Notice(text, "warning"))

    def error(self, error: BatchlensError, prefix: str = "", kind: type[Notice] = Notice) -> None:
        hint = f" Press {self._keys['output']} for the traceback." if error.detail else ""
        self.add(kind(f"{prefix}{error}{hint}", "error"))
