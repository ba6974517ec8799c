"""Answers that a model generated, as RL trainers and inference servers log them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

_REASON_FIELDS = ("finish_reason", "stop_reason", "done_reason", "status")
_CUT_REASONS = ("length", "max_tokens", "max_output_tokens", "truncated", "abort", "aborted")
_ENDED_REASONS = ("stop", "eos", "eos_token", "end_turn", "tool_calls", "tool_use", "completed")
_CUT_FLAGS = ("truncated", "is_truncated", "clipped", "is_clipped")


def is_rollout(row: Mapping[str, Any]) -> bool:
    return "advantage" in row or "advantages" in row


def may_be_cut_off(row: Mapping[str, Any]) -> bool:
    """The row says that generation was cut off, or is a rollout and does not say that it ended.

    TRL's log has no such field, and drops the stop token from the completions that had one.
    """
    reasons = [r.lower() for name in _REASON_FIELDS if isinstance(r := row.get(name), str)]
    flags = [bool(flag) for name in _CUT_FLAGS if _is_flag(flag := row.get(name))]
    if any(flags) or any(reason in _CUT_REASONS for reason in reasons):
        return True
    return is_rollout(row) and not flags and not any(r in _ENDED_REASONS for r in reasons)


def _is_flag(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "biu"
    return isinstance(value, int)
