"""Data that is not tokenized yet: which fields hold its text, and how they are shown."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from batchlens.core.endings import is_verl_log, may_be_cut_off
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.core.values import leaves

if TYPE_CHECKING:
    from batchlens.core.chats.preparation import RawSequence

Chat: TypeAlias = list[dict[str, Any]]

NOT_TOKENIZED = "This is text that is not tokenized yet. With a tokenizer it is shown as tokens."
RENDERED = "Tokenized by batchlens, not by your trainer, whose tokens and loss mask may differ."
RENAMED_ROLES = "`human` and `gpt` are read as LLaMA-Factory reads them. TRL does not rename them."
LEFT_OPEN = "A completion that may have been cut off gets no stop token."
# The fields that make one sequence, in order of preference.
_SEQUENCE_FIELDS = (
    *(("prompt", "chosen"), ("conversations", "chosen"), ("messages", "chosen")),
    *(("instruction", "input", "chosen"), ("instruction", "chosen")),
    *(("chosen",), ("chosen_messages",), ("prompt", "completion")),
    *(("messages",), ("conversations",), ("conversation",)),
    *(("prompt", "response"), ("question", "answer")),
    *(("instruction", "input", "output"), ("instruction", "output")),
    *(("text",), ("content",), ("sentence",), ("prompt",)),
)
REJECTED_FIELDS = {"chosen": "rejected", "chosen_messages": "rejected_messages"}
_VERL_PARTS = {"input": "prompt", "output": "completion"}
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_MEDIA = ("image", "video", "audio")


class Rendering(Reading):
    """A reading whose tracks batchlens tokenized. Its sample is still the stored one."""


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(value.get("role"), str) or ("value" in value and "from" in value)


def _stored_messages(value: Any) -> Chat:
    """Empty unless it is a chat or, as an answer in LLaMA-Factory's pairs, one message."""
    if isinstance(value, list):
        return value if all(map(_is_message, value)) else []
    return [value] if _is_message(value) and ("content" in value or "value" in value) else []


def chat_of(value: Any) -> Chat | None:
    """Its messages with `role` and `content`, and without the null keys that Arrow gives them."""
    chat = [{k: v for k, v in m.items() if v is not None} for m in _stored_messages(value)]
    for message in chat:
        if "role" not in message:
            speaker = str(message.pop("from", None))
            message["role"] = _SHAREGPT_ROLES.get(speaker, speaker)
        if "value" in message and "content" not in message:
            message["content"] = message.pop("value")
    return chat or None


def _as_text(value: Any) -> str:
    def plain(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray) else str(part)

    try:
        return (
            value
            if isinstance(value, str)
            else json.dumps(value, ensure_ascii=False, default=plain)
        )
    except TypeError:  # It has a key that JSON lacks.
        return str(value)


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return _as_text(part)
    kind = str(part.get("type"))
    if any(medium in kind for medium in _MEDIA):
        return f"⟨{kind}⟩"
    rest = {key: value for key, value in part.items() if key != "type" and value is not None}
    text = _as_text(next(iter(rest.values())) if len(rest) == 1 else part.get("text") or rest)
    return text if kind == "text" or part.get("type") is None else f"{kind}: {text}"


def message_text(message: dict[str, Any]) -> str:
    content = message.get("content", [])
    words = list(map(_part_text, content)) if isinstance(content, list) else [_as_text(content)]
    rest = (f"{k}: {_as_text(v)}" for k, v in message.items() if k not in ("role", "content"))
    return "\n".join(filter(None, [*words, *rest]))


def titled_texts(sample: Sample) -> Iterator[tuple[str, str]]:
    """Every text of a sample under its title: a field's path, or who speaks in a chat."""
    # In a list, a lone message is not taken apart into fields.
    fields = {name: _stored_messages(value) or value for name, value in sample.fields.items()}
    for path, value in leaves(fields):
        if chat := chat_of(value):
            yield from ((f"{path} · {m['role']}", message_text(m)) for m in chat)
        elif path in _VERL_PARTS and isinstance(value, str) and is_verl_log(fields):
            yield f"{path} · {_VERL_PARTS[path]}", value
        elif isinstance(value, str) or (path in ("tools", "history") and isinstance(value, list)):
            yield path, _as_text(value)
        elif isinstance(value, list) and value and all(isinstance(word, str) for word in value):
            is_words = all(len(word.split()) < 2 for word in value)
            yield path, (" " if is_words else "\n").join(value)


def preview(sample: Sample) -> str | None:
    """The text that best tells rows apart, so not an id or a system prompt."""
    names = sequence_fields(sample)
    texts = [(title.split(" · "), text) for title, text in titled_texts(sample)]
    main = (text for title, text in texts if title[0] in names and title[1:] != ["system"])
    return next(main, texts[0][1] if texts else None)


def sequence_fields(sample: Sample) -> tuple[str, ...]:
    """The text fields that a trainer would join into one sequence."""
    fields = sample.everything
    texts = {name for name, v in fields.items() if isinstance(v, str) or _stored_messages(v)}
    if texts.issuperset(_VERL_PARTS) and is_verl_log(fields):
        return tuple(_VERL_PARTS)
    if "chosen" in texts and isinstance(fields["chosen"], list):
        # Beside an answer that is a whole chat, these only repeat it.
        texts -= {"conversations", "messages", "instruction"}
    return next(filter(texts.issuperset, _SEQUENCE_FIELDS), ())


def _speaks_sharegpt(sample: Sample, names: tuple[str, ...]) -> bool:
    messages = (m for name in names for m in _stored_messages(sample[name]))
    return any(str(message.get("from")) in _SHAREGPT_ROLES for message in messages)


def notice(*readings: Reading) -> str | None:
    """What to say above samples that are not tokenized."""
    if samples := [reading.sample for reading in readings if isinstance(reading, Rendering)]:
        notes = [RENDERED]
        if any(_speaks_sharegpt(sample, sequence_fields(sample)) for sample in samples):
            notes.append(RENAMED_ROLES)
        if any(may_be_cut_off(sample.everything) for sample in samples):
            notes.append(LEFT_OPEN)
        return " ".join(notes)
    return NOT_TOKENIZED if any(sequence_fields(each.sample) for each in readings) else None


def facts(reading: Reading) -> dict[str, Any]:
    """What `show --json` adds for such a sample."""
    if isinstance(reading, Rendering):
        return {"tokenized_by": "batchlens"}
    texts = [{"title": title, "text": text} for title, text in titled_texts(reading.sample)]
    return {"text": texts} if texts else {}


def raw_sequences(sample: Sample) -> dict[str, RawSequence]:
    """By the name of its track: one sequence, the two of a pair, or none if it has no text."""
    from batchlens.core.chats.preparation import RawSequence

    if not (names := sequence_fields(sample)):
        return {}
    row, sharegpt = sample.everything, _speaks_sharegpt(sample, names)
    parts = {name: chat_of(row[name]) or row[name] for name in names}
    stored = row.get(rejected := REJECTED_FIELDS.get(names[-1], ""))
    if not rejected or (other := stored if isinstance(stored, str) else chat_of(stored)) is None:
        return {"input": RawSequence(row, parts, sharegpt)}
    prompt = {name: parts[name] for name in names[:-1]}
    return {
        "chosen": RawSequence(row, parts, sharegpt, other),
        "rejected": RawSequence(row, prompt | {rejected: other}, sharegpt, parts[names[-1]]),
    }
