"""The prompt and the completion of a rollout that is stored as text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from batchlens.core.conventions.roles import COMPLETION_FIELDS
from batchlens.core.reading.raw_text import chat_of, message_text
from batchlens.core.sample import Sample

PROMPT_FIELDS = ("prompt", "input", "question", "query")
# Logs hold a decoded chat, from which the special tokens may have been dropped.
_USER_HEADER = re.compile(r"(?:^|[\n>])user(?:<\|\w+\|>)?\n")
_OPEN_TURN = re.compile(r"(?:<[^<>\s]+>|\s)*(?:assistant|model)(?:<[^<>\s]+>|\s)*\Z")
_OPEN_TURN_CHARACTERS = 120


def _first_of(sample: Sample, names: Sequence[str]) -> Any:
    return next((sample[name] for name in names if name in sample), None)


def question_of(sample: Sample) -> str:
    """The user's last turn or, if the prompt is no chat, all of it."""
    if chat := chat_of(prompt := _first_of(sample, PROMPT_FIELDS)):
        return message_text(next((m for m in chat[::-1] if m["role"] == "user"), chat[-1]))
    if not isinstance(prompt, str):
        return ""
    *earlier, turn = _USER_HEADER.split(prompt)
    opened = _OPEN_TURN.search(turn, max(len(turn) - _OPEN_TURN_CHARACTERS, 0))
    return turn[: opened.start()] if earlier and opened else turn


def completion_text(cell: Any) -> str | None:
    """Of a chat, what the model wrote."""
    if chat := chat_of(cell):
        return "\n".join(message_text(m) for m in chat if m["role"] == "assistant")
    return cell if isinstance(cell, str) else None


def completion_field(sample: Sample) -> str:
    return next((name for name in COMPLETION_FIELDS if name in sample), "")
