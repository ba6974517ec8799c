"""How a chat is written down: what starts each speaker's turn, and what ends it."""

from __future__ import annotations

from typing import NamedTuple

ASSISTANT = "assistant"


class Header(NamedTuple):
    """The text before a turn's body, cut into parts: markers, words and single spaces."""

    speaker: str
    parts: tuple[str, ...]
    required: int
    """This many parts tell the speaker. A turn may leave out the others, such as `<think>`."""
    end: str = ""
    """The marker that ends the turn. It is "" if only the next header does."""

    @property
    def mark(self) -> str:
        return "".join(self.parts[: self.required])


class Seam(NamedTuple):
    """What a template writes between two turns, whatever they hold."""

    previous: str
    speaker: str
    lead: str
    """The end of the previous turn."""
    header: str


class ChatFormat(NamedTuple):
    """What a chat template writes. It is empty for a tokenizer that has none."""

    headers: tuple[Header, ...] = ()
    stops: tuple[str, ...] = ()
    """The markers that end an answer or a tool call. Generation need not stop on all of them."""
    seams: tuple[Seam, ...] = ()
    opens_with_bos: bool = False
    """Every chat starts with a BOS that is no part of a header."""
    always_prompts: bool = False
    """It writes a generation prompt after the last answer, whether asked to or not."""
    adds_system: bool = False
    """It starts a chat that has no system turn with one of its own."""
