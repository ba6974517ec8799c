"""How a rollout ended, in the words of RL trainers and inference servers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import ROLLOUT_NAMES
from batchlens.core.values import real_array

STOP, LENGTH, ABORTED, UNKNOWN = "stop", "length", "aborted", ""
_ENDINGS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "truncated"), LENGTH),
    **dict.fromkeys(("abort", "aborted", "failed"), ABORTED),
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "completed"), STOP),
    **dict.fromkeys(("tool_calls", "tool_use"), STOP),
}


def stated_ending(path: str, value: Any) -> str:
    """From a field that holds a reason, or a flag that is set if the rollout was cut off."""
    if isinstance(value, str):
        return _ENDINGS.get(value.lower(), UNKNOWN)
    flag = real_array(value)
    # vLLM's `stop_reason` may be the id of a token.
    if flag is None or flag.size != 1 or path.endswith(("reason", "status")):
        return UNKNOWN
    return LENGTH if flag.item() else STOP


def is_verl_log(row: Mapping[str, Any]) -> bool:
    """Its `input` is the prompt with its template, and its `output` the completion."""
    return all(name in row for name in ("input", "output", "score", "step"))


def is_rollout(row: Mapping[str, Any]) -> bool:
    return "advantage" in row or "advantages" in row or is_verl_log(row)


def may_be_cut_off(row: Mapping[str, Any]) -> bool:
    """The row says that generation was cut off, or is a rollout and does not say that it ended.

    TRL's log has no such field, and drops the stop token from the completions that had one.
    """
    stated = {stated_ending(name, row.get(name)) for name in ROLLOUT_NAMES[Role.FINISH_REASON]}
    return bool(stated & {LENGTH, ABORTED}) or (is_rollout(row) and STOP not in stated)
