"""Stretches of positions: runs of a mask, and the turns of a chat."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from batchlens.core.reading.sample import Track
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

# Tokens that are followed by the speaker's name: ChatML, Llama 3, Gemma, Granite, Harmony.
HEADERS = (
    "<|im_start|>",
    "<|start_header_id|>",
    "<start_of_turn>",
    "<|start_of_role|>",
    "<|start|>",
)
# Markers that name the speaker themselves. Some vocabularies spell them in ordinary pieces.
_SPEAKERS = {
    "system": ("<|system|>", "[SYSTEM_PROMPT]", "### System:"),
    "user": ("<|user|>", "<｜User｜>", "[INST]", "### Instruction:", "### Human:", "### User:"),
    "assistant": ("<|assistant|>", "<｜Assistant｜>", "[/INST]", "### Response:", "### Assistant:"),
}
SPEAKER_OF = {marker: name for name, markers in _SPEAKERS.items() for marker in markers}
_SPELLED = re.compile(
    "|".join(map(re.escape, SPEAKER_OF)) + r"|<\|im_start\|>(system|user|assistant|tool)\b"
)
_HEADER_NAME = re.compile(r"\s*([A-Za-z_]{1,16})(?:\s*\n|<\|)")
# Spelled markers take a decode of the whole row, which a long row cannot afford on every key.
_MAX_SPELLED_TOKENS = 8192


@dataclass(frozen=True)
class Turn:
    speaker: str
    start: int
    stop: int


def runs(flags: Array) -> tuple[Array, Array]:
    """The starts and stops of the runs of True."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def turns(track: Track, tokenizer: Tokenizer | None) -> list[Turn]:
    """Each turn runs from its marker to the next one, or to the end of its document."""
    real = np.flatnonzero(~track.padding)
    if tokenizer is None or not len(real):
        return []
    ids = track.ids[: real[-1] + 1]
    marks = _marked(ids, tokenizer)
    if not marks and len(ids) <= _MAX_SPELLED_TOKENS:
        marks = _spelled(ids, tokenizer)
    ends = np.sort(np.concatenate([[start for start, _ in marks], track.documents, [len(ids)]]))
    return [
        Turn(speaker, start, int(ends[np.searchsorted(ends, start, side="right")]))
        for start, speaker in marks
    ]


def _marked(ids: Array, tokenizer: Tokenizer) -> list[tuple[int, str]]:
    added = tokenizer.specials.added
    marks = []
    for marker in added.keys() & {*HEADERS, *SPEAKER_OF}:
        for start in np.flatnonzero(ids == added[marker]).tolist():
            if marker in SPEAKER_OF:
                marks.append((start, SPEAKER_OF[marker]))
            elif name := _HEADER_NAME.match(tokenizer.decode(ids[start + 1 : start + 9])):
                marks.append((start, name.group(1)))
    return sorted(marks)


def _spelled(ids: Array, tokenizer: Tokenizer) -> list[tuple[int, str]]:
    found = list(_SPELLED.finditer(tokenizer.decode(ids)))
    if len(found) < 2:  # One alone is a quotation, not a chat.
        return []
    ends = np.cumsum([len(text) for text in tokenizer.texts(ids)])
    return [
        (int(np.searchsorted(ends, m.start(), side="right")), m.group(1) or SPEAKER_OF[m.group()])
        for m in found
    ]
