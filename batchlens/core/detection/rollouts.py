"""Whether samples are RL rollouts, and which fields hold their rewards and log-probabilities."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import COMPLETION_FIELDS, ROLLOUT_NAMES, is_named
from batchlens.core.detection.fields import Fields
from batchlens.core.values import real_array

_ONLY_IN_RL = re.compile(
    r"advantages?$|(old|rollout|sampling|inference)_\w*log_?p(rob)?s$|per_token_logps$"
)
_ANY_TYPE = (Role.GROUP, Role.FINISH_REASON)


def has_rl_fields(fields: Fields) -> bool:
    return any(map(_ONLY_IN_RL.search, fields.values))


def with_rollout_roles(convention: Convention, fields: Fields) -> Convention:
    """A reward alone makes no rollout: data for reward models and for robots has one too."""
    has_answer = any(isinstance(fields.values.get(name), str | list) for name in COMPLETION_FIELDS)
    is_text = convention.task is Task.UNKNOWN and has_answer
    if not is_text and convention.task not in (Task.CAUSAL, Task.COMPLETION):
        return replace(convention, rollouts=convention.rollouts and convention.has_tokens)
    roles = {**convention.roles}
    for role, names in ROLLOUT_NAMES.items():
        if role not in fields.given and (path := _field_for(role, names, fields.values, roles)):
            roles[role] = path
    is_sampled = convention.rollouts or Role.REWARD in fields.given
    if reward := roles.get(Role.REWARD):
        # Any dataset may have a `score` and a `uid`.
        is_sampled |= Role.STEP in roles or (
            "reward" in reward.lower() and (Role.GROUP in roles or Role.COMPLETION in roles)
        )
    return replace(convention, roles=roles, rollouts=True) if is_sampled else convention


def _field_for(
    role: Role, names: tuple[str, ...], values: Mapping[str, Any], taken: Mapping[Role, str]
) -> str | None:
    free = sorted(values.keys() - taken.values(), key=lambda path: (len(path), path))
    # A trainer's own field goes before one in its `info` or `metadata`.
    found = [name for name in names if name in free]
    found += (path for name in names for path in free if is_named(path, name))
    return next((path for path in found if _can_play(role, values[path])), None)


def _can_play(role: Role, value: Any) -> bool:
    if role in _ANY_TYPE:
        return isinstance(value, str | int) or (isinstance(value, np.ndarray) and value.size == 1)
    if isinstance(value, list):  # JSON has null for a token without a value.
        return all(each is None or isinstance(each, int | float) for each in value)
    return real_array(value) is not None or (value is None and role is Role.REWARD)
