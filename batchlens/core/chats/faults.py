"""What is wrong with a raw chat or pair, as far as it shows without a tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.chats.preparation import ANSWERING_ROLES
from batchlens.core.endings import is_rollout, may_be_cut_off

_ANSWERING = (*ANSWERING_ROLES, "tool_call")
_ROLES = {
    *("system", "developer", "user", "assistant", "model", "tool", "ipython", "environment"),
    *("function", "function_call", "observation", "tool_call", "tool_response"),
}
_SHAREGPT_ROLES = _ROLES | {"human", "gpt"}
_ALWAYS_CHATS = ("messages", "conversations", "chosen_messages", "rejected_messages")
_BESIDE_TEXT = ("tool_calls", "function_call", "function_calls", "refusal", "audio")
_REASONING = ("reasoning_content", "thinking", "reasoning")
_ABOUT_A_TURN = ("role", "from", "content", "value", "name", "weight")


class Kind(Enum):
    NO_TURN = "no turn"
    UNKNOWN_ROLE = "unknown role"
    NO_CONTENT = "no content"
    EMPTY_ANSWER = "empty answer"
    NO_ANSWER = "no answer"
    """Only a fault among rows that have one."""
    NOT_A_LIST = "not a list"
    """Only a fault among rows that are lists."""


class ChatFault(NamedTuple):
    kind: Kind
    path: str
    note: str


def chat_fault(
    row: Mapping[str, Any],
    prompts: Sequence[str],
    answers: Sequence[str],
    knows_role: Callable[[str], bool],
) -> ChatFault | None:
    """The first fault. `answers` names a whole chat, an answer, or the two sides of a pair.

    An empty side of a pair is not a fault here: see `pair_fault`.
    """
    for path in (*prompts, *answers):
        if turns := _turns(row.get(path)):
            may_end_empty = path in answers and (len(answers) > 1 or _was_sampled(row, turns[-1]))
            if found := next(_turn_faults(turns, knows_role, may_end_empty), None):
                return ChatFault(found[0], path, found[1])
    if prompts and (absence := _absence(row, prompts[0])):
        return ChatFault(Kind.NO_TURN, prompts[0], absence)
    return next(filter(None, (_answer_fault(row, path, answers) for path in answers)), None)


def _was_sampled(row: Mapping[str, Any], last_turn: Any) -> bool:
    """A rollout may be empty, and a completion that was cut off may not get past its reasoning."""
    return is_rollout(row) or (_is_only_reasoning(last_turn) and may_be_cut_off(row))


def _is_only_reasoning(turn: Any) -> bool:
    return _is_empty(turn, False) and not _is_empty(turn, True)


def _absence(row: Mapping[str, Any], path: str) -> str:
    if (value := row.get(path)) is None:
        return f"{path} is {'null' if path in row else 'missing'}"
    is_empty = value == [] if isinstance(value, list) else getattr(value, "size", None) == 0
    return f"{path} is an empty list" if is_empty else ""


def ends_in_answer(value: Any) -> bool:
    """Of a field without a fault. A chat of prompts may hold earlier answers."""
    turns = _turns(value)
    return not turns or _role(turns[-1]) in _ANSWERING


def _turns(value: Any) -> list[Any]:
    """An answer in LLaMA-Factory's pairs is one turn."""
    if isinstance(value, Mapping):
        return [value] if "role" in value or "from" in value else []
    is_chat = isinstance(value, list) and any(isinstance(turn, Mapping) for turn in value)
    return value if is_chat else []


def _role(turn: Any) -> Any:
    if not isinstance(turn, Mapping):
        return None
    return turn.get("from") if turn.get("role") is None else turn["role"]


def _content(turn: Mapping[str, Any]) -> Any:
    return turn.get("value") if turn.get("content") is None else turn["content"]


def _is_blank(value: Any) -> bool:
    """It has no text, and no part that stands for something else, such as a picture."""
    if isinstance(value, str):
        return not value or value.isspace()
    if isinstance(value, Mapping):
        if value.get("type") not in (None, "text"):
            return False
        return all(_is_blank(part) for key, part in value.items() if key != "type")
    if isinstance(value, list):
        return all(map(_is_blank, value))
    return value is None or (isinstance(value, np.ndarray) and not value.size)


def _is_empty(turn: Any, reasoning_counts: bool) -> bool:
    if not isinstance(turn, Mapping) or not _is_blank(_content(turn)):
        return False
    others = (*_BESIDE_TEXT, *_REASONING) if reasoning_counts else _BESIDE_TEXT
    return all(_is_blank(turn.get(key)) for key in others)


def _turn_faults(
    turns: list[Any], knows_role: Callable[[str], bool], may_end_empty: bool
) -> Iterator[tuple[Kind, str]]:
    for at, turn in enumerate(turns):
        if not isinstance(role := _role(turn), str):
            yield Kind.UNKNOWN_ROLE, f"turn {at} has no role"
            continue
        is_sharegpt, is_last = turn.get("role") is None, at + 1 == len(turns)
        if role not in (_SHAREGPT_ROLES if is_sharegpt else _ROLES) and not knows_role(role):
            yield Kind.UNKNOWN_ROLE, f"turn {at} has the role {role[:40]!r}"
        elif role in _ANSWERING:
            goes_on = not is_last and _role(turns[at + 1]) in _ANSWERING
            is_excused = is_last and may_end_empty and not _is_null(turn)
            if _is_empty(turn, goes_on) and not is_excused:
                yield Kind.EMPTY_ANSWER, f"turn {at} {_emptiness(turn)}"
        elif _content(turn) is None and _has_nothing_else(turn):
            yield Kind.NO_CONTENT, f"turn {at} {_emptiness(turn)}"


def _is_null(turn: Mapping[str, Any]) -> bool:
    return _content(turn) is None and not _is_only_reasoning(turn)


def _has_nothing_else(turn: Mapping[str, Any]) -> bool:
    """A system turn may hold only the tools, under a key of its own."""
    return all(value is None or key in _ABOUT_A_TURN for key, value in turn.items())


def _emptiness(turn: Mapping[str, Any]) -> str:
    if _is_only_reasoning(turn):
        return "has only reasoning"
    if _content(turn) is not None:
        return "is empty"
    return "has a null content" if "content" in turn or "value" in turn else "has no `content`"


def _answer_fault(row: Mapping[str, Any], path: str, answers: Sequence[str]) -> ChatFault | None:
    value, is_chat = row.get(path), path in _ALWAYS_CHATS
    if turns := _turns(value):
        is_answered = any(_role(turn) in _ANSWERING for turn in turns)
        note = f"{path} has no assistant turn"
        return None if is_answered else ChatFault(Kind.NO_ANSWER, path, note)
    if absence := _absence(row, path):
        return ChatFault(Kind.NO_TURN if is_chat else Kind.NO_ANSWER, path, absence)
    if is_chat:
        return ChatFault(Kind.NOT_A_LIST, path, f"{path} is not a list of turns")
    if _is_blank(value) and len(answers) == 1 and not is_rollout(row):
        return ChatFault(Kind.EMPTY_ANSWER, path, f"{path} is empty")
    return None


def pair_fault(chosen: Any, rejected: Any) -> str:
    """Why two sides, as texts or as chats, teach no preference. "" if they do."""
    sides = {"chosen": chosen, "rejected": rejected}
    if empty := [name for name, side in sides.items() if _has_empty_answer(side)]:
        return f"{' and '.join(empty)} {'are' if empty[1:] else 'is'} empty"
    return "chosen equals rejected" if _are_equal(chosen, rejected) else ""


def _has_empty_answer(side: Any) -> bool:
    if isinstance(side, str):
        return _is_blank(side)
    return _role(side[-1]) in _ANSWERING and _is_empty(side[-1], True)


def _are_equal(one: Any, other: Any) -> bool:
    """Unlike `==`, it takes arrays, as a tool call's arguments may be."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_are_equal(one[k], other[k]) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return type(one) is type(other) and np.array_equal(one, other)
    return bool(one == other)
