"""The source's side: which texts of a sample a recorded sequence must have, and which it may."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.raw_text import raw_sequences
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import leaves
from batchlens.runs.matching.sequences import REASONING_TAGS, RecordedTexts, as_text, composed

WORD = re.compile(r"\w+|\S")
_ROUND_TRIP_TEST = "Ab  é\n{x},y's ."
_SYSTEM_ROLES = ("system", "developer")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_FIELDS_TRIED = 3


@dataclass(frozen=True, eq=False)
class SampleTexts:
    """One way in which a sample may have become a sequence."""

    index: int
    required: Sequence[str]
    """In order. Only a cut excuses their absence."""
    optional: Sequence[str]
    """System prompts and reasoning, which templates move or leave out."""
    other: Sequence[str]
    """The other columns, which a formatting function may have used."""
    structures: Sequence[Any]
    """Tools and their calls, which each template spells in its own way."""
    content: Any
    is_guess: bool = False
    """`required` is one column of several, so it may well be a label that many samples share."""

    @cached_property
    def digest(self) -> int:
        """Equal for samples that are copies of each other, whatever their ids."""
        return xxhash.xxh3_64_intdigest(_as_json(self.content, ensure_ascii=True).encode())

    @cached_property
    def words(self) -> frozenset[str]:
        """Those of `structures`, with and without JSON's escapes."""
        texts = [_as_json(value, escapes) for value in self.structures for escapes in (False, True)]
        texts += [re.sub(r"\\+[nrt]", " ", text) for text in texts]
        return frozenset(WORD.findall(" ".join(texts)))


def _as_json(value: Any, ensure_ascii: bool) -> str:
    def plain(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else str(part)

    return json.dumps(value, ensure_ascii=ensure_ascii, default=plain, skipkeys=True)


class TextReader:
    """Takes the texts from samples, spelled as they would be after tokenizing and decoding."""

    def __init__(self, recorded: RecordedTexts, tokenizer: Tokenizer | None) -> None:
        self._recorded, self._tokenizer = recorded, tokenizer
        self._is_lossy = recorded.has_unknown or (
            self._round_trip(_ROUND_TRIP_TEST).strip() != _ROUND_TRIP_TEST
        )

    def of_ids(self, reading: Reading) -> Iterator[SampleTexts]:
        """For a sample that is already tokenized."""
        texts = [as_text(track.unpadded, self._tokenizer) for track in reading.tracks]
        for group in [[text] for text in texts] + ([texts] if texts[1:] else []):
            required = [piece for text in group for piece in self._split(text)]
            yield SampleTexts(reading.sample.index, required, (), (), (), texts)

    def of_raw(self, sample: Sample) -> Iterator[SampleTexts]:
        sequences = [sequence.parts for sequence in raw_sequences(sample).values()]
        if not sequences:
            yield from self._by_column(sample)
            return
        used = {name for parts in sequences for name in parts} | {"tools"}
        other = self._pieces(_strings(v for n, v in sample.fields.items() if n not in used))
        tools = sample.fields.get("tools")
        groups = [list(parts.values()) for parts in sequences]
        # Beside a whole chat, a prompt that is text only repeats the first question.
        groups = [group[1:] if _repeats_prompt(group) else group for group in groups]
        for group in groups:
            yield self._joined(sample.index, group, other, tools, [sequences, tools])
            if self._recorded.is_by_field and group[1:]:
                for part in (group[:-1], group[-1:]):
                    yield self._joined(sample.index, part, other, tools, [sequences, tools])

    def _joined(
        self, index: int, parts: Sequence[Any], other: Sequence[str], tools: Any, content: Any
    ) -> SampleTexts:
        required: list[str] = []
        optional: list[str] = []
        structures = [] if tools is None else [tools]
        for part in parts:
            if isinstance(part, str):
                required.append(part)
                continue
            for message in part:
                text = _content(message, optional, structures)
                (optional if message["role"] in _SYSTEM_ROLES else required).extend(text)
        return SampleTexts(
            index, self._pieces(required), self._pieces(optional), other, structures, content
        )

    def _by_column(self, sample: Sample) -> Iterator[SampleTexts]:
        """For columns of unknown names, in an unknown order. Each of the longest gets a turn."""
        texts = sorted(_strings(sample.fields.values()), key=len, reverse=True)
        values = (value for _, value in leaves(sample.fields))
        numbers = [str(value) for value in values if _is_number(value)]
        pieces = [self._pieces([text]) for text in texts + numbers]
        for turn, required in enumerate(pieces[: min(len(texts), _FIELDS_TRIED)]):
            other = [piece for each in pieces if each is not required for piece in each]
            yield SampleTexts(sample.index, required, (), other, (), texts, is_guess=turn > 0)

    def _pieces(self, texts: Iterable[str]) -> list[str]:
        spelled = map(self._round_trip, texts) if self._is_lossy else texts
        return [piece for text in spelled for piece in self._split(text)]

    def _split(self, text: str) -> Iterator[str]:
        return filter(None, map(str.strip, self._recorded.markers.split(composed(text))))

    def _round_trip(self, text: str) -> str:
        tokenizer = self._tokenizer
        if tokenizer is None or not isinstance(tokenizer, TextEncoder):
            return text
        try:
            return tokenizer.decode(tokenizer.encode(text, False))
        except BatchlensError:  # Then the job could not tokenize it either.
            return text


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray) and np.ndim(value) == 0


def _repeats_prompt(parts: Sequence[Any]) -> bool:
    first, last = parts[0], parts[-1]
    return isinstance(first, str) and isinstance(last, list) and last[0]["role"] != "assistant"


def _content(message: Mapping[str, Any], reasoning: list[str], structures: list[Any]) -> list[str]:
    """The texts of a message. The rest of it is added to the two lists."""
    content, texts = message.get("content"), []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, Mapping) and part.get("type") == "text":
            part = part.get("text") or part.get("value")
        if isinstance(part, str) and message["role"] != "function_call":
            thoughts, _, answer = part.rpartition(REASONING_TAGS[1])
            reasoning.append(thoughts)
            texts.append(answer)
        elif part is not None:
            structures.append(part)
    for key, value in message.items():
        if key in _REASONING_KEYS and isinstance(value, str):
            reasoning.append(value)
        elif key not in ("role", "content"):
            structures.append({key: value})
    return texts


def _strings(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping):
            yield from _strings(part for key, part in value.items() if key not in ("role", "from"))
        elif isinstance(value, list | tuple):
            yield from _strings(value)
