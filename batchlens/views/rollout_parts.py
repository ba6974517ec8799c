"""The parts of a rollout's text: what the model wrote, its reasoning, and what tools returned."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from batchlens.core.chat_format import ASSISTANT
from batchlens.core.reading.sample import Reading
from batchlens.core.reading.spelling import Speller
from batchlens.core.reading.turns import turns
from batchlens.core.rollouts.block import rollout_of
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

_REASONING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|channel|>analysis": "<|end|>",
    "<|channel>thought": "<channel|>",
}
_TOKENS_AFTER_OPENING = 2  # A generation prompt that opens the reasoning may add a line break.


class RolloutParts(NamedTuple):
    """Each has a flag for every position of a reading."""

    prompt: Array
    generated: Array
    reasoning: Array
    """It is generated too."""
    tool_output: Array
    """What the mask leaves out, and the turns of anyone but the model, even if they are trained."""


@lru_cache(8)
def rollout_parts(reading: Reading) -> RolloutParts | None:
    if not reading.convention.rollouts or (answer := rollout_of(reading).track) is None:
        return None
    rollout, rows = rollout_of(reading), [track.row for track in reading.tracks]
    start = reading.offsets[rows.index(answer)]
    completion, tool_output = np.zeros((2, reading.length), np.bool_)
    completion[start:][: len(answer.ids)] = rollout.completion
    tool_output[start:][: len(answer.ids)] = rollout.tool_output
    for turn in turns(answer, reading.tokenizer):
        tool_output[start + turn.start : start + turn.stop] |= turn.speaker != ASSISTANT
    tool_output &= completion
    prompt = ~completion & ~np.concatenate([row.padding for row in rows])
    generated = completion & ~tool_output
    reasoning = np.zeros(reading.length, np.bool_)
    if reading.tokenizer is not None and generated.any():
        reasoning = _reasoning(reading, reading.tokenizer, generated) & generated
    return RolloutParts(prompt, generated, reasoning, tool_output)


def _reasoning(reading: Reading, tokenizer: Tokenizer, generated: Array) -> Array:
    """From an opening mark to its closing one, or to the end of a rollout that was cut off."""
    inside, opened, closing = np.zeros(reading.length, np.bool_), 0, None
    for track, offset in zip(reading.tracks, reading.offsets, strict=False):
        found = _speller(tokenizer).find(track.row.ids, track.row.layout)
        for start, stop, mark in found.select(np.arange(len(found.starts))):
            start, stop = start + offset, stop + offset
            # A mark deeper in the prompt is an instruction to use it.
            if not generated[start : stop + _TOKENS_AFTER_OPENING + 1].any():
                continue
            if closing is None and mark in _REASONING_MARKS:
                opened, closing = start, _REASONING_MARKS[mark]
            elif mark == closing:
                inside[opened:stop], closing = True, None
    inside[opened:] |= closing is not None
    return inside


@lru_cache(2)
def _speller(tokenizer: Tokenizer) -> Speller:
    return Speller(tokenizer, [*_REASONING_MARKS, *_REASONING_MARKS.values()], added=True)
