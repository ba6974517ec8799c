"""One rollout's values for `show`, and where they come from for `explain`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.endings import ABORTED, LENGTH, STOP
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading
from batchlens.core.rollouts.block import TOKEN_VALUES, Rollouts, rollout_of
from batchlens.core.values import Array
from batchlens.views.note import Note

_ENDINGS = {STOP: "it stopped", LENGTH: "it was cut off", ABORTED: "it was aborted"}
_SHOWN = ("reward", "advantage")


def rollout_json(reading: Reading) -> dict[str, Any]:
    rollout = rollout_of(reading)
    generated = _number(rollout.generated)
    return {
        "reward": _number(rollout.rewards),
        "reward_parts": {name: _number(values) for name, values in rollout.reward_parts.items()},
        "advantage": _number(rollout.advantages),
        "group": _stored(reading, Role.GROUP),
        "step": _stored(reading, Role.STEP),
        "ending": rollout.endings[0] or None,
        "generated": None if generated is None else int(generated),
        "tool_output": None if generated is None else int(rollout.tool_output.sum()),
        "tokens": {name: each for name in TOKEN_VALUES if (each := _over_tokens(rollout, name))},
    }


def _number(values: Array) -> float | None:
    return float(values[0]) if math.isfinite(values[0]) else None


def _stored(reading: Reading, role: Role) -> Any:
    value = reading.sample.get(reading.convention.roles.get(role, ""))
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def _over_tokens(rollout: Rollouts, name: str) -> dict[str, Any] | None:
    """The mean over the trained tokens, and the one that is furthest from 0."""
    values, track = rollout.token_values(name), rollout.track
    if values is None or track is None or not len(known := np.flatnonzero(np.isfinite(values))):
        return None
    at = int(known[np.abs(values[known]).argmax()])
    extreme = {"extreme": float(values[at]), "field": track.path, "position": at}
    return {"mean": float(values[known].mean()), **extreme}


def rollout_rows(reading: Reading) -> Iterator[tuple[str, Note]]:
    """Each under its label."""
    facts = rollout_json(reading)
    parts = ", ".join(f"{k} {v:.4g}" for k, v in facts["reward_parts"].items() if v is not None)
    if facts["reward"] is not None:
        yield "reward", Note(f"{facts['reward']:.4g}" + (f" ({parts})" if parts else ""), "text")
    if facts["advantage"] is not None:
        yield "advantage", Note(f"{facts['advantage']:+.4g}", "text")
    clauses = [f"{name} {facts[name]}" for name in ("step", "group") if facts[name] is not None]
    if facts["generated"] is not None:
        tools = f" and {facts['tool_output']:,} from tools" if facts["tool_output"] else ""
        clauses.append(f"{counted(facts['generated'], 'token')} generated{tools}")
    if ending := facts["ending"]:
        clauses.append(_ENDINGS[ending])
    if clauses:
        yield "rollout", Note(" · ".join(clauses), "text" if ending in (STOP, None) else "warning")
    for name, each in facts["tokens"].items():
        if name != "advantage":
            place = f"{each['field']}[{each['position']}]"
            yield name, Note(f"mean {each['mean']:.3g}, {each['extreme']:.3g} at {place}", "text")


def rollout_sources(reading: Reading) -> Iterator[tuple[str, str]]:
    """How each value is read from the fields, under its label."""
    roles, facts = reading.convention.roles, rollout_json(reading)
    reward, parts = roles.get(Role.REWARD), ", ".join(facts["reward_parts"])
    if reward is not None:
        is_by_token = np.size(reading.sample.get(reward, 0)) > 1
        text = f"It is {reward}" + (", taken over its tokens." if is_by_token else ".")
        text += f" Its parts are {parts}." if parts else ""
    else:
        text = f"It is the sum of {parts}." if parts else "None is stored."
    numbers = [f"{name} is {facts[name]:.4g}" for name in _SHOWN if facts[name] is not None]
    example = f" In sample {reading.sample.index}, the {' and the '.join(numbers)}."
    yield "reward", text + (example if numbers else "")
    shared = filter(None, (roles.get(Role.STEP), roles.get(Role.GROUP, "prompt")))
    yield "group", f"Rollouts with the same {' and '.join(shared)} are compared."
    if Role.FINISH_REASON in roles:
        yield "ending", f"It is what {roles[Role.FINISH_REASON]} says."
    elif reading.convention.has_tokens:
        yield "ending", "A rollout that fills its row and has no stop token was cut off."
    policy = roles.get(Role.LOGPROBS)
    if policy and Role.SAMPLER_LOGPROBS in roles:
        yield "gap", f"It is {policy} less {roles[Role.SAMPLER_LOGPROBS]}."
    if (policy := policy or roles.get(Role.SAMPLER_LOGPROBS)) and Role.REFERENCE_LOGPROBS in roles:
        yield "kl", f"It is {policy} less {roles[Role.REFERENCE_LOGPROBS]}."
