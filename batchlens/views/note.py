"""Text with a tone, which the panes and `show` turn into a colour."""

from __future__ import annotations

from typing import Literal, NamedTuple

Tone = Literal["text", "muted", "trained", "warning", "error"]


class Note(NamedTuple):
    text: str
    tone: Tone = "text"
