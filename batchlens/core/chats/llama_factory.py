"""LLaMA-Factory's roles, parts and columns, as the messages that chat templates read."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from batchlens.core.errors import BatchlensError

_Message: TypeAlias = dict[str, Any]
_Render: TypeAlias = Callable[[list[_Message]], str]

_ROLES = {"function_call": "assistant", "observation": "tool"}
_MEDIA = {"image_url": "image", "video_url": "video", "audio_url": "audio"}
_MARK = "batchlensprobe"
_QUESTION, _ANSWER = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}


def is_its_message(message: _Message) -> bool:
    return message["role"] in _ROLES or _has_typed_values(message.get("content"))


def _has_typed_values(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("value"), str) for part in content
    )


def earlier_messages(row: Mapping[str, Any], messages: list[_Message]) -> list[_Message]:
    """Those of the columns `system` and `history`. A chat's own system message wins."""
    earlier, system, history = [], row.get("system"), row.get("history")
    if isinstance(system, str) and system and messages[0]["role"] != "system":
        earlier.append({"role": "system", "content": system})
    if "instruction" in row and isinstance(history, list):
        for pair in history:
            if not isinstance(pair, list) or len(pair) != 2:
                raise BatchlensError("Its history is not a list of [question, answer] pairs.")
            earlier += [_QUESTION | {"content": pair[0]}, _ANSWER | {"content": pair[1]}]
    return earlier


def standard_tool(tool: dict[str, Any]) -> dict[str, Any]:
    return tool if "function" in tool else {"type": "function", "function": tool}


def standard_messages(messages: list[_Message], render: _Render, has_media: bool) -> list[_Message]:
    """Whatever the template has no place for becomes plain text, so that none of it is lost.

    LLaMA-Factory does the same, with templates of its own that have a place for everything.
    """
    call = _ANSWER | {
        "content": "",
        "tool_calls": [_call({"name": "f", "arguments": {"a": _MARK}})],
    }
    result = {"role": "tool", "content": _MARK}
    keeps_tools = _marks(render, [_QUESTION, call, result, _ANSWER]) >= 2
    keeps_reasoning = _marks(render, [_QUESTION, _ANSWER | {"reasoning_content": _MARK}]) > 0
    chat = [_standard(m, keeps_tools, keeps_reasoning, has_media) for m in messages]
    has_system = len(chat) > 1 and chat[0]["role"] == "system"
    if has_system and not _marks(
        render, [{"role": "system", "content": _MARK}, _QUESTION, _ANSWER]
    ):
        system, first = chat[0].get("content"), chat[1].get("content")
        if isinstance(system, str) and isinstance(first, str):
            return [chat[1] | {"content": f"{system}\n\n{first}"}, *chat[2:]]
    return chat


def _marks(render: _Render, probe: list[_Message]) -> int:
    try:
        return render(probe).count(_MARK)
    except BatchlensError:
        return 0


def _standard(
    message: _Message, keeps_tools: bool, keeps_reasoning: bool, has_media: bool
) -> _Message:
    role, content = _ROLES.get(message["role"], message["role"]), message.get("content")
    standard: _Message = message | {"role": "user" if role == "tool" and not keeps_tools else role}
    if message["role"] == "function_call" and isinstance(content, str):
        content = [{"type": "tool_call", "value": content}]
    if content is None or not _has_typed_values(content):
        return standard
    parts = []
    for part in content:
        kind, value = str(part.get("type")), part["value"]
        if kind == "reasoning" and keeps_reasoning:
            standard["reasoning_content"] = f"{standard.get('reasoning_content', '')}{value}"
        elif kind == "tool_call" and keeps_tools and (calls := _calls(value)):
            standard["tool_calls"] = [*standard.get("tool_calls", ()), *calls]
        elif kind in _MEDIA and has_media:
            parts.append({"type": _MEDIA[kind]})
        else:
            parts.append({"type": "text", "text": f"<{_MEDIA[kind]}>" if kind in _MEDIA else value})
    is_text = all("text" in part for part in parts)
    return standard | {"content": "".join(part["text"] for part in parts) if is_text else parts}


def _calls(text: str) -> list[dict[str, Any]]:
    """Empty unless the text is nothing but one call, or a list of them, in JSON."""
    try:
        parsed = json.loads(text)
        return [_call(each) for each in (parsed if isinstance(parsed, list) else [parsed])]
    except (KeyError, RecursionError, TypeError, ValueError):
        return []


def _call(stored: dict[str, Any]) -> dict[str, Any]:
    function = {"name": stored["name"], "arguments": stored["arguments"]}
    return {"type": "function", "function": function}
