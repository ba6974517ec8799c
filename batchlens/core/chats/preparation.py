"""One raw sequence as the ids that TRL's trainers make of it, before they truncate or pack."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.chats import llama_factory
from batchlens.core.chats.encoder import ChatRenderer, TextEncoder
from batchlens.core.errors import BatchlensError, reason

_MAX_CHARACTERS = 1 << 20
# TRL ends plain text with the EOS if it is in one of these fields.
_ENDED_FIELDS = ("text", "completion", "chosen", "rejected")


class RawSequence(NamedTuple):
    row: Mapping[str, Any]
    """All the fields of the sample."""
    parts: Mapping[str, Any]
    """The fields that make the sequence, in order. Each is a text or a list of messages."""
    speaks_sharegpt: bool
    """It was stored with the roles `human` and `gpt`."""


def prepared_ids(
    sequence: RawSequence, encoder: TextEncoder, message_text: Callable[[dict[str, Any]], str]
) -> list[int]:
    """`message_text` spells a message out for a tokenizer that has no chat template."""
    templates, add_special = encoder.chat_templates, True
    is_chat = any(isinstance(part, list) for part in sequence.parts.values())
    if templates and (is_chat or "instruction" in sequence.parts):
        text = _chat_text(sequence, templates)
        # A processor adds the tokenizer's special tokens, unless the template wrote the BOS.
        bos = templates.tokens.get("bos_token")
        add_special = templates.of_processor and not (bos and text.startswith(bos))
    elif is_chat:
        text = "".join(f"{m['role']}: {message_text(m)}\n" for m in _messages(sequence))
    elif "instruction" in sequence.parts:
        text = "\n".join(filter(None, map(message_text, _messages(sequence))))
    else:
        text = _plain_text(sequence, encoder)
    if len(text) > _MAX_CHARACTERS:
        raise BatchlensError(f"It has over {_MAX_CHARACTERS:,} characters.")
    return encoder.encode(text, add_special)


def _plain_text(sequence: RawSequence, encoder: TextEncoder) -> str:
    names = list(sequence.parts)
    text = ("" if names[0] == "prompt" else "\n").join(filter(None, sequence.parts.values()))
    eos = encoder.eos_text
    if not eos or names[-1] not in _ENDED_FIELDS or sequence.parts[names[-1]].endswith(eos):
        return text
    # TRL trains decoders. A masked LM's tokenizer closes the text by itself, as T5's does.
    is_masked_lm = encoder.specials.mask is not None and len(encoder.encode("", True)) > 1
    return text if encoder.encoder_decoder or is_masked_lm else text + eos


def _is_llama_factory(sequence: RawSequence) -> bool:
    chats = (part for part in sequence.parts.values() if isinstance(part, list))
    return (
        sequence.speaks_sharegpt
        or "instruction" in sequence.parts
        or isinstance(sequence.row.get("chosen"), dict)
        or any(llama_factory.is_its_message(message) for chat in chats for message in chat)
    )


def _messages(sequence: RawSequence) -> list[dict[str, Any]]:
    *prompts, answer = sequence.parts.values()
    messages: list[dict[str, Any]] = []
    if prompts and isinstance(prompts[0], list):
        messages += prompts[0]
    elif prompts and (isinstance(answer, str) or answer[0]["role"] == "assistant"):
        # Otherwise the answer is a whole chat, and the text beside it repeats its prompt.
        texts = (prompt for prompt in prompts if prompt and isinstance(prompt, str))
        messages.append({"role": "user", "content": "\n".join(texts)})
    messages += answer if isinstance(answer, list) else [{"role": "assistant", "content": answer}]
    if _is_llama_factory(sequence):
        return llama_factory.earlier_messages(sequence.row, messages) + messages
    return messages


def _chat_text(sequence: RawSequence, templates: ChatRenderer) -> str:
    row, messages = sequence.row, _messages(sequence)
    options = row.get("chat_template_kwargs")
    if options is not None and not isinstance(options, Mapping):
        raise BatchlensError("Its chat_template_kwargs is not a mapping of names to values.")
    is_prompt = list(sequence.parts) == ["prompt"]
    tools = _tools(row.get("tools"))

    def render(chat: list[dict[str, Any]]) -> str:
        chat = _as_parts(chat, row) if templates.of_processor else chat
        return templates.render(chat, tools, is_prompt, options)

    if _is_llama_factory(sequence):
        tools = tools and list(map(llama_factory.standard_tool, tools))
        messages = llama_factory.standard_messages(messages, render, templates.of_processor)
    if not (text := render(messages)):
        raise BatchlensError("The chat template gave no text for these messages.")
    return text


def _tools(stored: Any) -> list[Any] | None:
    """None for no tools, since some templates announce even an empty list."""
    try:
        tools = json.loads(stored or "[]") if isinstance(stored, str) else stored
    except (RecursionError, ValueError) as error:
        raise BatchlensError(f"Its tools are not valid JSON: {reason(error)}.") from error
    tools = tools.tolist() if isinstance(tools, np.ndarray) else tools
    if tools and not (isinstance(tools, list) and all(isinstance(t, dict) for t in tools)):
        raise BatchlensError("Its tools are not a list of JSON schemas.")
    return tools or None


def _as_parts(messages: list[dict[str, Any]], row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A processor's template gets texts as parts, and the pictures before the first question."""
    images = row.get("images")
    count = len(images) if isinstance(images, list) else int(row.get("image") is not None)
    converted = []
    for message in messages:
        if isinstance(text := message.get("content"), str):
            parts = [{"type": "text", "text": text}]
            if message["role"] == "user":
                parts, count = [{"type": "image"}] * count + parts, 0
            message = {**message, "content": parts}
        converted.append(message)
    return converted
