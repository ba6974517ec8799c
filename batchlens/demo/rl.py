"""The RL demo: a policy learns to use a calculator, until its sampler goes wrong.

The rollouts are scripted and laid out as TRL's GRPO does, and a real tap records them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.values import Array
from batchlens.demo.text import tokenizer_for
from batchlens.runs.recorder.tap import tap

STEPS = 110
BROKEN_AT = 84
"""From here on the sampler often picks a token that the trainer never would, and then loops."""
WRONG_TOKEN = " Wait"
_PROMPTS, _GROUP = 4, 4
_MAX_TOKENS = 128
_PAD, _END = 0, 3
_MARKERS = [
    f"<{end}{name}>" for name in ("think", "tool_call", "tool_response") for end in ("", "/")
]
_THINGS = (
    ("crates", "apples"),
    ("shelves", "books"),
    ("trays", "seedlings"),
    ("coaches", "seats"),
    ("boxes", "screws"),
)
_THOUGHTS = (
    "There are {a} {big} with {b} {small} each, so I need {a} times {b}.",
    "This is a product: {a} {big}, and {b} {small} in each. The calculator is safer than my head.",
    "Each of the {a} {big} holds {b} {small}. I will multiply.",
)
_LOOP = ", let me check that again."


class _Task(NamedTuple):
    big: str
    small: str
    a: int
    b: int

    @classmethod
    def draw(cls, random: Random) -> _Task:
        return cls(*random.choice(_THINGS), random.randint(12, 99), random.randint(12, 99))

    @property
    def prompt(self) -> str:
        question = f"How many {self.small} are in {self.a} {self.big} of {self.b} each?"
        return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"

    def answer(self, random: Random, is_right: bool) -> tuple[str, str, str]:
        """The call, what the tool returns, and the reply."""
        thought = random.choice(_THOUGHTS).format(**self._asdict())
        sign, result = ("*", self.a * self.b) if is_right else ("+", self.a + self.b)
        return (
            f"<think>{thought}</think>\n<tool_call>{self.a} {sign} {self.b}</tool_call>",
            f"\n<tool_response>{result}</tool_response>\n",
            f"There are {result} {self.small}.",
        )


def _rollout(
    task: _Task, skill: float, is_broken: bool, encode: Callable[[str], list[int]], random: Random
) -> dict[str, Any]:
    is_right = random.random() < skill
    call, output, reply = map(encode, task.answer(random, is_right))
    ids = [*call, *output, *reply, _END]
    if is_broken:
        ids = [*call, *output, *encode(WRONG_TOKEN + _LOOP) * _MAX_TOKENS][:_MAX_TOKENS]
    tool_mask = np.ones(len(ids), np.int64)
    after_tool = len(call) + len(output)
    tool_mask[len(call) : after_tool] = 0
    noise = np.random.default_rng(random.getrandbits(32))
    sampler = -(noise.exponential(1, len(ids)) ** 2) * 0.15
    trainer = np.minimum(sampler + noise.normal(0, 0.008, len(ids)), 0)
    if is_broken:
        sampler[after_tool], trainer[after_tool] = -0.2, -random.uniform(7, 12)
    correct, tidy = float(is_right and not is_broken), float(not is_broken)
    return {
        "prompt_ids": encode(task.prompt),
        "completion_ids": ids,
        "tool_mask": tool_mask,
        "sampling_per_token_logps": np.float32(sampler * tool_mask),
        "old_per_token_logps": np.float32(trainer),
        "ref_per_token_logps": np.float32(trainer - np.abs(noise.normal(0, 0.1, len(ids)))),
        "entropies": np.float32(np.sqrt(-sampler)),
        "reward": 0.8 * correct + 0.2 * tidy,
        "rewards.correct": correct,
        "rewards.format": tidy,
        "finish_reason": "length" if is_broken else "stop",
    }


def _padded(rows: Sequence[Any], left: bool = False, fill: int = _PAD) -> Array:
    width = max(map(len, rows))
    batch = np.full((len(rows), width), fill, np.asarray(rows[0]).dtype)
    for row, values in zip(batch, rows, strict=True):
        row[slice(width - len(values), None) if left else slice(len(values))] = values
    return batch


def _batch(step: int, encode: Callable[[str], list[int]], random: Random) -> dict[str, Any]:
    skill = 0.85 - 0.5 * 0.96**step
    tasks = [_Task.draw(random) for _ in range(_PROMPTS)]
    rows = [
        _rollout(task, skill, step >= BROKEN_AT and random.random() < 0.85, encode, random)
        for task in tasks
        for _ in range(_GROUP)
    ]
    batch: dict[str, Any] = {}
    for name, first in rows[0].items():
        column = [row[name] for row in rows]
        if not np.ndim(first):
            batch[name] = column if isinstance(first, str) else np.array(column, np.float32)
            continue
        batch[name] = _padded(column, left=name == "prompt_ids", fill=int(name == "tool_mask"))
        if name.endswith("_ids"):
            batch[name.replace("_ids", "_mask")] = (batch[name] != _PAD).astype(np.int64)
    rewards = batch["reward"].reshape(_PROMPTS, _GROUP)
    centred = rewards - rewards.mean(axis=1, keepdims=True)
    batch["advantages"] = np.ravel(centred / (rewards.std(axis=1, ddof=1, keepdims=True) + 1e-4))
    batch["group"] = [f"{step}-{row // _GROUP}" for row in range(len(rows))]
    return batch


def write_rl_run(folder: Path) -> None:
    random = Random(7)
    tasks = [_Task.draw(random) for _ in range(200)]
    texts = [task.prompt + "".join(task.answer(random, True)) for task in tasks]
    tokenizer = tokenizer_for([*texts, (WRONG_TOKEN + _LOOP) * 50])
    tokenizer.add_tokens(_MARKERS)
    hf_tokenizer = SimpleNamespace(
        backend_tokenizer=tokenizer,
        name_or_path="tiny-reasoner",
        special_tokens_map={"pad_token": "<pad>", "eos_token": "<|im_end|>"},
    )
    encode = cache(lambda text: tokenizer.encode(text).ids)
    batches = (_batch(step, encode, random) for step in range(STEPS))
    with tap(batches, folder, keep=12, tokenizer=hf_tokenizer, rank=0) as loader:
        for _ in loader:
            loader.log(loss=random.gauss(0, 0.01))
