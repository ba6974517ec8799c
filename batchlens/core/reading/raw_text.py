"""Data that is not tokenized yet: its text, and our own rendering of that as tokens.

A rendering is only for display. Rules, collators and exports get the stored sample.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.sample import Sample
from batchlens.core.values import leaves

Chat: TypeAlias = list[dict[str, Any]]

NOT_TOKENIZED = "This is text that is not tokenized yet. With a tokenizer it is shown as tokens."
RENDERED = "Tokenized by batchlens, not by your trainer, whose tokens and loss mask may differ."
# The fields that make one sequence, in order of preference.
_SEQUENCE_FIELDS = (
    *(("prompt", "chosen"), ("chosen",), ("messages",), ("conversations",), ("conversation",)),
    *(("prompt", "completion"), ("prompt", "response"), ("question", "answer")),
    *(("instruction", "input", "output"), ("instruction", "output")),
    *(("text",), ("content",), ("sentence",), ("prompt",)),
)
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_MAX_CHARACTERS = 1 << 20


@runtime_checkable
class TextEncoder(Protocol):
    chat_templates: Any

    def encode(self, text: str, add_special: bool) -> list[int]: ...


class Rendering(Reading):
    """A reading whose tracks batchlens tokenized. Its sample is still the stored one."""


def chat_of(value: Any) -> Chat | None:
    if not isinstance(value, list) or not value or not all(isinstance(m, dict) for m in value):
        return None
    if all("from" in m and "value" in m for m in value):
        return [
            {"role": _SHAREGPT_ROLES.get(str(m["from"]), m["from"]), "content": m["value"]}
            for m in value
        ]
    # Arrow gives each message the keys of all, and templates ask whether a key is there.
    turns = [{k: v for k, v in m.items() if v is not None or k == "content"} for m in value]
    return turns if all("role" in m for m in turns) else None


def _message_text(message: dict[str, Any]) -> str:
    content = message.get("content")
    if not isinstance(content, list):
        content = [] if content is None else [content]
    words = [
        str(part.get("text") or f"⟨{part.get('type')}⟩") if isinstance(part, dict) else str(part)
        for part in content
    ]
    rest = [f"{key}: {value}" for key, value in message.items() if key not in ("role", "content")]
    return "\n".join(words + rest)


def titled_texts(sample: Sample) -> Iterator[tuple[str, str]]:
    """Every text of a sample under its title: a field's path, or who speaks in a chat."""
    for path, value in leaves(sample.fields):
        if isinstance(value, str):
            yield path, value
        for message in chat_of(value) or ():
            yield f"{path} · {message['role']}", _message_text(message)


def preview(sample: Sample) -> str | None:
    """The text that best tells rows apart, so not an id or a system prompt."""
    names = sequence_fields(sample)
    texts = [(title.split(" · "), text) for title, text in titled_texts(sample)]
    main = (text for title, text in texts if title[0] in names and title[1:] != ["system"])
    return next(main, texts[0][1] if texts else None)


def sequence_fields(sample: Sample) -> tuple[str, ...]:
    """The text fields that a trainer would join into one sequence."""

    def is_text(name: str) -> bool:
        return isinstance(value := sample.get(name), str) or chat_of(value) is not None

    return next((names for names in _SEQUENCE_FIELDS if all(map(is_text, names))), ())


def notice(*readings: Reading) -> str | None:
    """What to say above samples that are not tokenized."""
    if any(isinstance(reading, Rendering) for reading in readings):
        return RENDERED
    return NOT_TOKENIZED if any(sequence_fields(each.sample) for each in readings) else None


def facts(reading: Reading) -> dict[str, Any]:
    """What `show --json` adds for such a sample."""
    if isinstance(reading, Rendering):
        return {"tokenized_by": "batchlens"}
    texts = [{"title": title, "text": text} for title, text in titled_texts(reading.sample)]
    return {"text": texts} if sequence_fields(reading.sample) else {}


def rendered(reading: Reading) -> Reading:
    """The reading with its text tokenized, if it has a tokenizer and no ids of its own."""
    sample, encoder = reading.sample, reading.tokenizer
    if reading.length or reading.tracks or reading.problems or not isinstance(encoder, TextEncoder):
        return reading
    if not (names := sequence_fields(sample)):
        return reading
    sequences = {"input": names}
    if names[-1] == "chosen" and type(sample.get("rejected")) is type(sample["chosen"]):
        sequences = {"chosen": names, "rejected": (*names[:-1], "rejected")}
    try:
        tracks = tuple(_track(name, sample, parts, encoder) for name, parts in sequences.items())
    except BatchlensError as error:
        return replace(reading, problems=(f"batchlens cannot tokenize it. {error}",))
    return Rendering(sample, reading.convention, reading.tokenizer, tracks)


def _track(name: str, sample: Sample, paths: tuple[str, ...], encoder: TextEncoder) -> Track:
    values = [sample[path] for path in paths]
    chats = [chat for chat in map(chat_of, values) if chat]
    templated = None
    if chats:
        # An answer that is a whole chat repeats its prompt.
        turns = chats[-1] if chats[-1][0]["role"] != "assistant" else [m for c in chats for m in c]
        if encoder.chat_templates:
            tools = sample.get("tools")
            templated = encoder.chat_templates.render(
                turns, tools if isinstance(tools, list) else None
            )
        text = templated or "".join(f"{m['role']}: {_message_text(m)}\n" for m in turns)
    else:  # Trainers join a prompt and its completion as they are.
        text = ("" if paths[0] == "prompt" else "\n").join(filter(None, map(str, values)))
    if len(text) > _MAX_CHARACTERS:
        raise BatchlensError(f"It has over {_MAX_CHARACTERS:,} characters.")
    ids = encoder.encode(text, add_special=not templated)
    return Track.of_ids(name, paths[-1], np.array(ids, np.int64))
