"""Work out what a template always writes between two turns, by rendering many kinds of chat."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any

from batchlens.core.chat_format import ASSISTANT, Header, Seam
from batchlens.core.errors import BatchlensError
from batchlens.pretrained.chat_template import ChatTemplates

_PLACEHOLDER = re.compile(r"Qzx(\d+)xzq")
_END = -1
_PAIRS = (("user", ASSISTANT), (ASSISTANT, "user"), ("system", "user"))
_FUNCTION = {"name": "qzxfunction", "description": "A tool.", "parameters": {"properties": {}}}
_CALL = {"type": "function", "id": "qzxcallid", "function": {**_FUNCTION, "arguments": {}}}
_USER, _ANSWER = {"role": "user"}, {"role": ASSISTANT}
_REASONED, _CALLING = {**_ANSWER, "reasoning": "Well."}, {**_ANSWER, "tool_calls": [_CALL]}
_PICTURED = {**_USER, "picture": True}
_THINKING = ("enable_thinking", "thinking")
# Each chat, with the arguments that it is rendered with.
_CHATS: tuple[tuple[list[dict[str, Any]], dict[str, Any]], ...] = (
    ([_USER, _ANSWER, _USER, _ANSWER], {}),
    ([{"role": "system"}, _USER, _REASONED, _USER, _REASONED], {}),
    ([{"role": "system"}, _USER, _CALLING, _USER, _CALLING], {"tools": [{"function": _FUNCTION}]}),
    ([_USER, _ANSWER, _USER, _CALLING | {"content": ""}], {"tools": [{"function": _FUNCTION}]}),
    ([_PICTURED, _ANSWER, _PICTURED, _ANSWER], {}),
    *(
        ([_USER, _ANSWER, _USER], {"add_generation_prompt": True, **dict.fromkeys(_THINKING, on)})
        for on in (False, True)
    ),
)


def seams(templates: ChatTemplates, headers: Sequence[Header], as_parts: bool) -> Iterator[Seam]:
    """Only what all the chats share, so reasoning, tools and pictures are no part of a seam."""
    gaps = list(_gaps(templates, as_parts))
    firsts = {header.speaker: header for header in reversed(headers)}
    for previous, speaker in _PAIRS:
        if previous not in firsts or speaker not in firsts:
            continue
        mark = firsts[speaker].mark
        cut = str.partition if speaker == ASSISTANT else str.rpartition
        found = [(who, cut(gap, mark)) for who, to, gap in gaps if to == speaker and mark in gap]
        if leads := [lead[::-1] for who, (lead, _, _) in found if who == previous]:
            rest = _common_start([rest for _, (_, _, rest) in found])
            lead = _from_end_marker(_common_start(leads)[::-1], firsts[previous].end)
            yield Seam(previous, speaker, lead, mark + re.sub("<[^>]*$", "", rest))


def _gaps(templates: ChatTemplates, as_parts: bool) -> Iterator[tuple[str, str, str]]:
    """The text between each two messages, after the roles of both."""
    for chat, options in _CHATS:
        with suppress(BatchlensError):
            messages = [_message(kind, number, as_parts) for number, kind in enumerate(chat)]
            _, *pieces = _PLACEHOLDER.split(templates.render(messages, options=options))
            roles = [*(message["role"] for message in chat), ASSISTANT]
            # A tool call has an end of its own, which is not the end of an answer.
            ended = ["" if "tool_calls" in message else message["role"] for message in chat]
            numbers = [*map(int, pieces[::2]), _END]
            for (number, following), gap in zip(pairwise(numbers), pieces[1::2], strict=True):
                if number in range(len(chat)) and following in (number + 1, _END):
                    yield ended[number], roles[number + 1], gap


def _message(kind: dict[str, Any], number: int, as_parts: bool) -> dict[str, Any]:
    text = kind.get("content", f"Qzx{number}xzq")
    parts = [{"type": "image"}] * ("picture" in kind) + [{"type": "text", "text": text}]
    return {**kind, "content": parts if as_parts or "picture" in kind else text}


def _common_start(texts: list[str]) -> str:
    columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in columns)


def _from_end_marker(lead: str, end: str) -> str:
    """Without one, only white space is kept: anything else may be the template's own prose."""
    return lead[lead.rindex(end) :] if end and end in lead else lead[len(lead.rstrip()) :]
